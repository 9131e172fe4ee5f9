"""How likely each of some users is to want one item, on a scale that is the same for all of them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from splitrec.model.inference.runtime import States
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest, ThreadedHistory
from splitrec.model.ranking.rules import RuleContext, search_params
from splitrec.model.times import DAY_US

_RIVALS = 100  # a user's best so many items stand for the whole catalog
_HALF_LIFE_US = 30 * DAY_US


def expected_events(
    pipeline: Pipeline, item: int, request: RecommendRequest, states: States, histories: Sequence[ThreadedHistory]
) -> NDArray[np.float64]:
    """The item's share of each user's next event, times their recent events. It is 0 where their list would hide it."""
    found = np.zeros(len(histories))
    params = [search_params(RuleContext(request, pipeline.catalog, own))._replace(length=_RIVALS) for own in histories]
    if not (rows := [row for row, own in enumerate(histories) if len(own.events) and item not in params[row].hidden]):
        return found
    histories = [histories[row] for row in rows]
    score = pipeline.ranker.score
    may_repeat = [request.may_repeat] * len(rows)
    pipeline.live.set_clock(request.at_us)
    batch = pipeline.queries([request] * len(rows), states.take(np.array(rows)), histories)
    own = score.of_batch(score.prepare(batch, may_repeat), [np.array([item])] * len(rows)).total
    for at, (row, top) in enumerate(
        zip(rows, pipeline.ranker.top(batch, [params[row] for row in rows], may_repeat), strict=True)
    ):
        share = np.exp(float(own[at] - np.logaddexp.reduce(top.scores[top.items != item], initial=own[at])))
        ages_us = np.maximum(request.at_us - histories[at].events.time_us, 0)
        found[row] = share * (0.5 ** (ages_us / _HALF_LIFE_US)).sum()
    return found
