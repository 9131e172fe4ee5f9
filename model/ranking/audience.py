"""How likely each of some users is to want one item, on a scale that is the same for all of them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Ints
from splitrec.model.inference.runtime import States
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest, ThreadedHistory
from splitrec.model.ranking.rules import RuleContext, search_params
from splitrec.model.times import DAY_US

_RIVALS = 100  # a user's best so many items stand for the whole catalog
# Both were chosen on validation events. The power is under 1 because later events are less foreseeable than the next.
_HALF_WEIGHT_US, _SHARE_POWER = 20 * DAY_US, 0.75


def audience_scores(
    pipeline: Pipeline, item: int, request: RecommendRequest, states: States, histories: Sequence[ThreadedHistory]
) -> NDArray[np.float64]:
    """Each user's activity, times the item's share of their next event. It is 0 where their list would hide the item.

    An item that has no vector yet suits everyone alike.
    """
    found = np.zeros(len(histories))
    params = [search_params(RuleContext(request, pipeline.catalog, own))._replace(length=_RIVALS) for own in histories]
    rows = [row for row, own in enumerate(histories) if len(own.events) and item not in params[row].hidden]
    found[rows] = [recency(request.at_us - histories[row].events.time_us).sum() for row in rows]
    if not (rows and pipeline.runtime.rows.vectors(np.array([item])).any()):
        return found
    score, may_repeat = pipeline.ranker.score, [request.may_repeat] * len(rows)
    pipeline.live.set_clock(request.at_us)
    batch = pipeline.queries([request] * len(rows), states.take(np.array(rows)), [histories[row] for row in rows])
    scores = score.of_batch(score.prepare(batch, may_repeat), [np.array([item])] * len(rows)).total
    tops = pipeline.ranker.top(batch, [params[row] for row in rows], may_repeat)
    for row, own, top in zip(rows, scores, tops, strict=True):
        log_share = float(own - np.logaddexp.reduce(top.scores[top.items != item], initial=own))
        found[row] *= np.exp(_SHARE_POWER * log_share)
    return found


def recency(ages_us: Ints) -> NDArray[np.float64]:
    """What each event counts toward its user's activity. It falls quickly at first, and then slowly."""
    return 1 / (1 + np.maximum(ages_us, 0) / _HALF_WEIGHT_US)
