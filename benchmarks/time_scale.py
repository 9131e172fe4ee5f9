"""Checks on real histories that an interest can return after a month, and that it fades when it is left for a year."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from benchmarks.results import Result
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.times import DAY_US, SECOND_US
from splitrec.training.data.splits import Case
from splitrec.training.evaluation.judge import Judge
from splitrec.training.evaluation.ranking import rank, rows_for
from splitrec.training.evaluation.reason_metrics import returning_users

PAUSES_DAYS = (1, 30, 400)
_NEW_EVENTS = 3


def by_pause(pipeline: Pipeline, judge: Judge, cases: Sequence[Case]) -> Result:
    users = returning_users(cases, 400)
    return {
        str(days): {"rejoins": _rejoins(pipeline, users, days), "old_share": _old_share(pipeline, judge, users, days)}
        for days in PAUSES_DAYS
    }


def _rejoins(pipeline: Pipeline, users: Sequence[Case], days: int) -> float:
    """Puts a pause before each user's newest event that joined a thread, and gives how often it still joins it."""
    paused, threads = [], []
    for case, own in zip(users, rank(pipeline, users, keep_seen=False), strict=True):
        if len(joins := np.flatnonzero(own.threads != np.arange(len(own.threads)))):
            history, thread = case.history.take(np.arange(joins[-1] + 1)), own.threads[joins[-1]]
            idle_since_us = history.time_us[:-1][own.threads[: joins[-1]] == thread][-1]
            history.time_us[-1] = idle_since_us + days * DAY_US
            if history.time_us[-1] >= history.time_us[-2]:
                paused.append(replace(case, history=history))
                threads.append(thread)
    return float(
        np.mean([own.threads[-1] == thread for own, thread in zip(rank(pipeline, paused, False), threads, strict=True)])
    )


def _old_share(pipeline: Pipeline, judge: Judge, users: Sequence[Case], days: int) -> float:
    """Gives each user the next one's first few events after a pause, and asks a day later.

    Of the listed items that fit only the old events or only the new, it gives the share that fit the old.
    """
    moved_on, ids = [], pipeline.catalog.ids
    for case, other in pairwise(users):
        start_us = case.history.time_us[-1] + days * DAY_US
        new = replace(
            other.history.take(slice(_NEW_EVENTS)), time_us=start_us + 60 * SECOND_US * np.arange(_NEW_EVENTS)
        )
        moved_on.append(replace(case, history=History.join([case.history, new]), at_us=int(start_us + DAY_US)))
    fits = []
    for case, (row,) in zip(moved_on, rows_for(pipeline, moved_on, RecommendRequest(None, 0)), strict=True):
        parts = np.split(case.history.items, [-_NEW_EVENTS])
        fits += [[any(judge.fits(entry.item, ids[item]) for item in part) for part in parts] for entry in row.items]
    return float(np.mean([old for old, new in fits if old != new]))
