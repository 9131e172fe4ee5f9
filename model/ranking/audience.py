"""How likely each of some users is to want one item, on a scale that is the same for all of them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Ints
from splitrec.model.inference.runtime import States
from splitrec.model.policy import DEFAULT_POLICY, Policy
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest, ThreadedHistory
from splitrec.model.times import DAY_US

_RIVALS = 32  # a user's best so many items stand for the whole catalog


def audience_scores(
    pipeline: Pipeline, item: int, request: RecommendRequest, states: States, histories: Sequence[ThreadedHistory]
) -> NDArray[np.float64]:
    """Each user's activity, times the item's share of their next event. It is 0 where their list would hide the item.

    An item that has no vector yet suits everyone alike.
    """
    found, policy = np.zeros(len(histories)), pipeline.runtime.policy
    searches = [pipeline.search(request, history) for history in histories]
    rows = [row for row, history in enumerate(histories) if len(history.events) and item not in searches[row].hidden]
    found[rows] = [recency(request.at_us - histories[row].events.time_us, policy).sum() for row in rows]
    if not (rows and pipeline.runtime.rows.vectors(np.array([item])).any()):
        return found
    batch = pipeline.queries([request] * len(rows), states.take(np.array(rows)), [histories[row] for row in rows])
    batch = pipeline.runtime.finished(batch)
    scores = pipeline.ranker.scores(batch, np.full((len(rows), 1), item))[:, 0]
    tops = pipeline.ranker.top(batch, [searches[row]._replace(length=_RIVALS) for row in rows], with_causes=False)
    for row, score, top in zip(rows, scores, tops, strict=True):
        log_share = float(score - np.logaddexp.reduce(top.scores[top.items != item], initial=score))
        found[row] *= np.exp(policy.audience_power * log_share)
    return found


def recency(ages_us: Ints, policy: Policy = DEFAULT_POLICY) -> NDArray[np.float64]:
    """What each event counts toward its user's activity. It falls quickly at first, and then slowly."""
    return 1 / (1 + np.maximum(ages_us, 0) / (policy.activity_half_days * DAY_US))
