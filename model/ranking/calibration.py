"""Putting the crowd's score on the scale of the model's, which is a log-probability only up to a constant."""

import numpy as np

from splitrec.model.arrays import Floats
from splitrec.model.history import History
from splitrec.model.inference.query import NEVER
from splitrec.model.inference.runtime import Runtime, States
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.ranking.request import ThreadedHistory
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.retrieval.topk import best
from splitrec.model.times import LATEST_US, SECOND_US

_USERS, _BEST_ITEMS, _SAMPLED_ITEMS = 8, 50, 500


def trial_users(runtime: Runtime) -> tuple[States, list[ThreadedHistory]]:
    """Made-up users, each of whom has had one of the most popular items."""
    items = np.resize(best(runtime.tables.popularity, _USERS), (_USERS, 1))
    events = [History(own, np.array([LATEST_US])) for own in items]
    states, allocations = runtime.advance(runtime.start([""] * _USERS), events)
    return states, [ThreadedHistory(own, found.threads) for own, found in zip(events, allocations, strict=True)]


def crowd_offsets(runtime: Runtime, ranker: Ranker, states: States, histories: list[ThreadedHistory]) -> Floats:
    """That constant, for no goal and then for each. Fitted live weights already include the first."""
    events, at_us = [own.events for own in histories], np.full(_USERS, LATEST_US + 30 * SECOND_US)
    step, params = -(-runtime.rows.trained // _SAMPLED_ITEMS), [SearchParams(_BEST_ITEMS, own.items) for own in events]
    sample, offsets = np.arange(0, runtime.rows.trained, step), np.zeros(1 + len(runtime.types), np.float32)
    is_fitted = ranker.score.live.weights.is_fitted
    for goal in range(0 if is_fitted and not runtime.types else len(offsets)):
        batch = runtime.query(states, events, at_us, goals=np.full(_USERS, goal))
        for user, top in zip(
            ranker.score.prepare(batch, [False] * _USERS), ranker.top(batch, params, [False] * _USERS), strict=True
        ):
            rest = ranker.score(user, np.setdiff1d(sample, np.r_[top.items, user.query.seen])).total + np.log(step)
            total = np.logaddexp.reduce(np.r_[top.scores, rest], initial=NEVER)
            offsets[goal] += (total - np.logaddexp.reduce(user.query.gates)) / _USERS
    return (offsets - is_fitted * offsets[0]).round(2)
