"""Metrics of reasons and rows: whether they fit by the judge, and whether the event that is named is a real cause."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from splitrec.model.attributes.filters import AVAILABLE
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.retrieval.search import MAX_RANK, Search
from splitrec.model.times import DAY_US
from splitrec.training.data.splits import Case
from splitrec.training.evaluation.judge import Judge
from splitrec.training.evaluation.ranking import Batch, for_each_case, rows_for

ABSENCE_DAYS = 30  # lists are asked for so long after the user's last event, which is when rows tend to drift
LENGTH, ENOUGH = 5, 3  # a list's length, and how many of a row's items must fit
_USERS, _RECALL_USERS = 200, 1000
_USUAL_EVENTS, _ANY_EVENTS = range(8, 71), range(2, 1001)
_LIST = RecommendRequest(None, 0, LENGTH)


class ReasonMetrics(BaseModel):
    """Each is a share, and is None if there was nothing to count."""

    users: int
    fit_by_chance: float
    rows_that_fit: float | None
    rows_recall: float | None  # of held-out events that are no repeats, in any of the user's rows at the event's time
    with_because: float | None
    because_fits: float | None
    falls_without: float | None  # the item's rank or probability is lower without the event that was named


def reason_metrics(
    pipeline: Pipeline, judge: Judge, cases: Sequence[Case], with_recall: bool = True
) -> ReasonMetrics | None:
    if not (returning := returning_users(cases)):
        return None
    rows = [row for own in rows_for(pipeline, returning, _LIST._replace(in_rows=True)) for row in own if row.because]
    lists = [own[0].items for own in rows_for(pipeline, returning, _LIST)]
    named = [(at, entry.item, entry.because) for at, own in enumerate(lists) for entry in own if entry.because]
    anchors = [row.because or "" for row in rows] or [pipeline.catalog.ids[own.history.items[-1]] for own in returning]
    fitting = [len(judge.fitting(anchor)) for anchor in anchors]
    return ReasonMetrics(
        users=len(returning),
        fit_by_chance=float(np.mean(fitting)) / len(pipeline.runtime.catalog),
        rows_that_fit=_share(
            [sum(judge.fits(own.item, row.because or "") for own in row.items) >= ENOUGH for row in rows]
        ),
        rows_recall=rows_recall(pipeline, cases) if with_recall else None,
        with_because=_share([bool(entry.because) for own in lists for entry in own]),
        because_fits=_share([judge.fits(item, because) for _, item, because in named]),
        falls_without=_share(_falls(pipeline, returning, named)),
    )


def returning_users(cases: Sequence[Case], count: int = _USERS) -> list[Case]:
    """Some users with histories of a usual length or, in a log with none, of any, who come back after an absence."""
    usual, others = ([case for case in cases if len(case.history) in kind] for kind in (_USUAL_EVENTS, _ANY_EVENTS))
    absence_us = ABSENCE_DAYS * DAY_US
    return [replace(case, at_us=int(case.history.time_us[-1]) + absence_us) for case in _spread(usual or others, count)]


def rows_recall(pipeline: Pipeline, cases: Sequence[Case]) -> float | None:
    cases = _spread([case for case in cases if len(case.history) and not case.is_repeat], _RECALL_USERS)
    listed = rows_for(pipeline, cases, _LIST._replace(in_rows=True))
    found = (pipeline.catalog.indexes([entry.item for row in rows for entry in row.items]) for rows in listed)
    return _share([case.target in items for case, items in zip(cases, found, strict=True)])


def _falls(pipeline: Pipeline, cases: Sequence[Case], named: list[tuple[int, str, str]]) -> list[bool]:
    """Whether each item falls without its user's newest event on the item that it names.

    That item stays hidden, or it would push the others down by merely coming back into the list.
    """
    index, before = pipeline.runtime.catalog.index, _standings(pipeline, cases, cases)
    removals = list(dict.fromkeys((at, index[because]) for at, _, because in named))
    without = []
    for at, cause in removals:
        history = cases[at].history
        kept = np.delete(np.arange(len(history)), np.flatnonzero(history.items == cause)[-1])
        without.append(replace(cases[at], history=history.take(kept)))
    after = dict(zip(removals, _standings(pipeline, without, [cases[at] for at, _ in removals]), strict=True))
    falls = []
    for at, item, because in named:
        old, new = (own.get(index[item], (MAX_RANK, -np.inf)) for own in (before[at], after[at, index[because]]))
        falls.append(new[0] > old[0] or new[1] < old[1])
    return falls


def _standings(pipeline: Pipeline, cases: Sequence[Case], hiding: Sequence[Case]) -> list[dict[int, tuple[int, float]]]:
    """The rank and the log-probability of each case's best items, among those that its twin in `hiding` has not had."""

    def answer(batch: Batch, places: list[int]) -> Iterator[dict[int, tuple[int, float]]]:
        searches = [Search(MAX_RANK, pipeline.catalog.matches.of(AVAILABLE), hiding[at].history.items) for at in places]
        queries = pipeline.queries(batch.requests(RecommendRequest(None, 0)), batch.states, batch.histories)
        for top in pipeline.ranker.top(queries, searches):
            chances = top.scores - np.logaddexp.reduce(top.scores, initial=-np.inf)
            yield dict(zip(top.items[:LENGTH].tolist(), enumerate(chances.tolist()), strict=False))

    return for_each_case(pipeline.runtime, cases, answer)


def _spread(cases: Sequence[Case], count: int) -> list[Case]:
    return [cases[at] for at in np.unique(np.linspace(0, len(cases) - 1, min(count, len(cases)), dtype=int))]


def _share(flags: Sequence[bool]) -> float | None:
    return float(np.mean(flags)) if flags else None
