"""Scoring a user's own items for a goal. Their repeat masses are set to whatever gives the scores that are wanted."""

import numpy as np

from splitrec.model.inference.own_items import own_item_features
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.runtime import Runtime
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.ranking.request import ThreadedHistory
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.times import SECOND_US

_RIVALS = 100  # the best so many of the items that the user lacks stand for them all
_MOST_GAIN = 50  # so that its exponential is finite


def set_own_masses(
    batch: QueryBatch, row: int, goal: int, history: ThreadedHistory, runtime: Runtime, ranker: Ranker
) -> None:
    """Changes the masses of the batch's user in `row`. It takes no account of filters, so they change no score."""
    assert runtime.inputs  # only a model with types has goals
    one, events = batch.take([row]), np.flatnonzero(batch.history.rows == row)
    seen, age_s = one.history.items, (one.history.age_us / SECOND_US).astype(np.float32)
    encoded = runtime.types.encode(*history.events.types_and_values())
    newest, features = own_item_features(seen, age_s, *encoded, len(runtime.types))
    logits = runtime.inputs.own_items.logits(features, goal - 1)
    (rivals,) = ranker.top(one, [SearchParams(_RIVALS, seen, None, np.ones(runtime.rows.live, bool))], [False])
    level = np.logaddexp.reduce(rivals.scores) if len(rivals.items) else 0
    unaided = ranker.scored(one._replace(masses=np.zeros_like(one.masses)), seen[newest], include_seen=True).scores
    batch.masses[events] = 0
    batch.masses[events[newest]] = np.exp((level + logits - unaided).clip(-_MOST_GAIN, _MOST_GAIN))
