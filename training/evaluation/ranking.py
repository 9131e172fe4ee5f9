"""Ranking for held-out cases through the service's pipeline, in batches of bounded size."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.errors import NotFoundError
from splitrec.model.inference.runtime import Runtime, States
from splitrec.model.ranking.explain import Row
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import NO_FILTERS, Filters, RecommendRequest, ThreadedHistory
from splitrec.training.data.splits import Case
from splitrec.training.evaluation.metrics import DEPTH
from splitrec.training.progress import SILENT, Progress

T = TypeVar("T")

_USERS_AT_ONCE = 512


class Ranked(NamedTuple):
    items: Ints  # a case's top ten, as item indexes
    threads: Ints  # the thread of each event in its history


class Batch(NamedTuple):
    """Some cases, with their histories replayed."""

    cases: Sequence[Case]
    states: States
    histories: list[ThreadedHistory]

    def requests(self, like: RecommendRequest) -> list[RecommendRequest]:
        """One like this from each case's user, at the case's time."""
        return [like._replace(user=case.user, at_us=case.at_us) for case in self.cases]


def batches(runtime: Runtime, cases: Sequence[Case]) -> Iterator[Batch]:
    for start in range(0, len(cases), _USERS_AT_ONCE):
        group = cases[start : start + _USERS_AT_ONCE]
        states, allocations = runtime.advance(runtime.start([c.user for c in group]), [c.history for c in group])
        histories = [ThreadedHistory(case.history, own.threads) for case, own in zip(group, allocations, strict=True)]
        yield Batch(group, states, histories)


def by_length(cases: Sequence[Case]) -> list[int]:
    """The order to batch cases in. A batch takes as many steps as its longest history has events."""
    return sorted(range(len(cases)), key=lambda at: len(cases[at].history))


def for_each_case(
    runtime: Runtime,
    cases: Sequence[Case],
    answer: Callable[[Batch, list[int]], Iterable[T]],
    progress: Progress = SILENT,
) -> list[T]:
    """Answer the cases in batches of like lengths. `answer` is also given the places of a batch's cases among all."""
    order, answers = by_length(cases), list[T]()
    for batch in batches(runtime, [cases[at] for at in order]):
        places = order[len(answers) : len(answers) + len(batch.cases)]
        answers += answer(batch, places)
        progress.advance(len(answers) / len(cases))
    return [answers[at] for at in np.argsort(order)]


def listed_ids(
    pipeline: Pipeline, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
) -> Iterator[list[str]]:
    """The items of each request's one list."""
    for rows in pipeline.recommend(requests, states, histories):
        assert not isinstance(rows, NotFoundError)  # no request names a thread
        yield [entry.item for entry in rows[0].items]


def rows_for(pipeline: Pipeline, cases: Sequence[Case], like: RecommendRequest) -> list[list[Row]]:
    """The pipeline's answer to a request like this one from each case's user, at the case's time."""

    def answer(batch: Batch, _: list[int]) -> Iterator[list[Row]]:
        for rows in pipeline.recommend(batch.requests(like), batch.states, batch.histories):
            yield [] if isinstance(rows, NotFoundError) else rows

    return for_each_case(pipeline.runtime, cases, answer)


def rank(
    pipeline: Pipeline,
    cases: Sequence[Case],
    keep_seen: bool,
    filters: Filters = NO_FILTERS,
    progress: Progress = SILENT,
) -> list[Ranked]:
    like = RecommendRequest(None, 0, DEPTH, include_seen=keep_seen, filters=filters)

    def answer(batch: Batch, _: list[int]) -> Iterator[Ranked]:
        lists = listed_ids(pipeline, batch.requests(like), batch.states, batch.histories)
        for ids, history in zip(lists, batch.histories, strict=True):
            yield Ranked(pipeline.catalog.indexes(ids), np.asarray(history.threads, np.int64))

    with _no_garbage_collection():
        return for_each_case(pipeline.runtime, cases, answer, progress)


def top_lists(pipeline: Pipeline, cases: Sequence[Case], keep_seen: bool, filters: Filters = NO_FILTERS) -> list[Ints]:
    return [ranked.items for ranked in rank(pipeline, cases, keep_seen, filters)]


def best_items(pipeline: Pipeline, cases: Sequence[Case], keep_seen: bool) -> list[Ints]:
    """What `top_lists` gives for cases that have histories, in a catalog with no variants, without finding reasons."""

    def answer(batch: Batch, _: list[int]) -> list[Ints]:
        requests = batch.requests(RecommendRequest(None, 0, DEPTH, include_seen=keep_seen))
        queries = pipeline.runtime.finished(pipeline.queries(requests, batch.states, batch.histories))
        searches = list(map(pipeline.search, requests, batch.histories))
        return [top.items for top in pipeline.ranker.top(queries, searches, with_causes=False)]

    return for_each_case(pipeline.runtime, cases, answer)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Ranking makes many small objects and no cycles, and looking for cycles among them takes a sixth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
