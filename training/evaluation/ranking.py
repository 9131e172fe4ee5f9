"""Ranking for held-out cases through the service's pipeline, in batches of bounded size."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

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

_USERS_AT_ONCE = 512


class Ranked(NamedTuple):
    items: Ints  # a case's top ten, as item indexes
    threads: Ints  # the thread of each event in its history


class Batch(NamedTuple):
    """Some cases, with their histories replayed."""

    cases: Sequence[Case]
    states: States
    histories: list[ThreadedHistory]


def batches(runtime: Runtime, cases: Sequence[Case]) -> Iterator[Batch]:
    for start in range(0, len(cases), _USERS_AT_ONCE):
        group = cases[start : start + _USERS_AT_ONCE]
        states, allocations = runtime.advance(runtime.start([c.user for c in group]), [c.history for c in group])
        histories = [ThreadedHistory(case.history, own.threads) for case, own in zip(group, allocations, strict=True)]
        yield Batch(group, states, histories)


def by_length(cases: Sequence[Case]) -> list[int]:
    """The order to batch cases in. A batch takes as many steps as its longest history has events."""
    return sorted(range(len(cases)), key=lambda at: len(cases[at].history))


def rows_for(pipeline: Pipeline, cases: Sequence[Case], like: RecommendRequest) -> list[list[Row]]:
    """The pipeline's answer to a request like this one from each case's user, at the case's time."""
    order, answers = by_length(cases), []
    for batch in batches(pipeline.runtime, [cases[at] for at in order]):
        requests = [like._replace(user=case.user, at_us=case.at_us) for case in batch.cases]
        for rows in pipeline.recommend(requests, batch.states, batch.histories):
            answers.append([] if isinstance(rows, NotFoundError) else rows)
    return [answers[at] for at in np.argsort(order)]


def rank(
    pipeline: Pipeline,
    cases: Sequence[Case],
    keep_seen: bool,
    filters: Filters = NO_FILTERS,
    progress: Progress = SILENT,
) -> list[Ranked]:
    order, ranked = by_length(cases), []
    with _no_garbage_collection():
        for batch in batches(pipeline.runtime, [cases[at] for at in order]):
            requests = [RecommendRequest(case.user, case.at_us, DEPTH, 0, keep_seen, filters) for case in batch.cases]
            rankings = pipeline.recommend(requests, batch.states, batch.histories)
            for rows, history in zip(rankings, batch.histories, strict=True):
                assert not isinstance(rows, NotFoundError)  # no request names a thread
                items = pipeline.catalog.indexes([each.item for each in rows[0].items])
                ranked.append(Ranked(items, np.asarray(history.threads, np.int64)))
            progress.advance(len(ranked) / len(cases))
    return [ranked[at] for at in np.argsort(order)]


def top_lists(pipeline: Pipeline, cases: Sequence[Case], keep_seen: bool, filters: Filters = NO_FILTERS) -> list[Ints]:
    return [each.items for each in rank(pipeline, cases, keep_seen, filters)]


def best_items(pipeline: Pipeline, cases: Sequence[Case], keep_seen: bool) -> list[Ints]:
    """What `top_lists` gives for cases that have histories, in a catalog with no variants, without finding reasons."""
    order, found = by_length(cases), []
    for batch in batches(pipeline.runtime, [cases[at] for at in order]):
        requests = [RecommendRequest(case.user, case.at_us, DEPTH, 0, keep_seen) for case in batch.cases]
        queries = pipeline.queries(requests, batch.states, batch.histories)
        searches = list(map(pipeline.search, requests, batch.histories))
        found += [
            top.items for top in pipeline.ranker.top(pipeline.runtime.finished(queries), searches, with_causes=False)
        ]
    return [found[at] for at in np.argsort(order)]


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
