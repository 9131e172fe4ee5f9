"""Building a large catalog's index, and finding how deep a search of it must go."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from splitrec.model.bundle import bundle
from splitrec.model.catalog.tables import BIAS, Tables
from splitrec.model.history import History
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.runtime import Runtime
from splitrec.model.retrieval import index as indexes
from splitrec.model.retrieval.index import CODE_OF_ZERO, Index, IndexArrays
from splitrec.model.retrieval.scan import Slots
from splitrec.model.times import DAY_US
from splitrec.model.topk import best

# For fewer items, each worker builds a coarser index of its own in a moment.
INDEX_FROM_ITEMS = 40_000

_LISTS_PER_ROOT = 8  # of the number of items. With half as many lists, a search must go twice as deep
_SAMPLE_PER_LIST = 32
_ROUNDS = 6
_TRIAL_USERS, _TRIAL_EVENTS = 200, 20
_TRIAL_POOL, _INTEREST_ITEMS = 20_000, 50
_RECALL = 0.99  # of the top ten. Real users are harder than made-up ones, and should still get 0.95
_LEAST_DEPTH = 2048
_SHORTLIST = 100
_USERS_AT_ONCE = 20


def write_index(draft: Path, runtime: Runtime, index_from: int = INDEX_FROM_ITEMS) -> None:
    """Write none for the paper's score, which is no inner product, or for unnormalized vectors, which overflow."""
    if runtime.settings.has_bounded_products and len(runtime.catalog) >= index_from:
        bundle.write_index(draft, build_index(runtime))


def build_index(runtime: Runtime) -> Index:
    tables, rng = runtime.tables, np.random.default_rng(0)
    batch = _queries(runtime, _trial_histories(tables, rng))
    step = float(np.abs(tables.vectors).max()) / (CODE_OF_ZERO - 1)
    codes, biases = indexes.coded(tables.vectors, step), tables.terms[:, BIAS]
    points, count = indexes.points_of(codes, biases, step), round(_LISTS_PER_ROOT * len(codes) ** 0.5)
    centers = indexes.cluster_centers(points[rng.permutation(len(points))[: _SAMPLE_PER_LIST * count]], count, _ROUNDS)
    _, lists, sizes = np.unique(indexes.nearest_centers(points, centers), return_inverse=True, return_counts=True)
    order, terms = lists.argsort(kind="stable"), np.zeros((len(sizes), tables.terms.shape[1]), np.float32)
    starts, sharpness = np.append(0, sizes.cumsum()), float(runtime.settings.sharpness)
    centers, terms[:, BIAS] = indexes.centers_of(codes[order], biases[order], starts, step, sharpness)
    index = Index(IndexArrays(lists.astype(np.int32), codes[order], indexes.coded(centers, step), terms), step, depth=0)
    return replace(index, depth=_depth(index, tables, batch))


def _trial_histories(tables: Tables, rng: np.random.Generator) -> list[History]:
    """Made-up histories to calibrate the depth with, because a refresh has no log to take real ones from.

    Each keeps to one interest. A history of unrelated items would get popular ones, which are too easy to find.
    """
    chances = tables.popularity.astype(np.float64) + tables.popularity.mean()
    pool = rng.choice(len(chances), _TRIAL_POOL, p=chances / chances.sum())
    vectors, trials = tables.vectors[pool], []
    for user in range(_TRIAL_USERS):
        items = rng.choice(pool[best(vectors @ vectors[user], _INTEREST_ITEMS)], 1 + user % _TRIAL_EVENTS)
        trials.append(History(items, DAY_US * np.arange(len(items))))
    return trials


def _queries(runtime: Runtime, trials: list[History]) -> QueryBatch:
    states, allocations = runtime.advance(runtime.start([""] * len(trials)), trials)
    at_us = np.array([history.time_us[-1] + DAY_US for history in trials])
    threads = [allocated.threads for allocated in allocations]
    zeros = np.zeros_like(at_us)
    return runtime.finished(runtime.query(states, trials, threads, at_us, zeros.astype(bool), zeros))


def _depth(index: Index, tables: Tables, batch: QueryBatch) -> int:
    """How many items a search must look at before it has met `_RECALL` of the trial users' best."""
    arrays, biases = index.arrays, np.ascontiguousarray(tables.terms[:, BIAS])
    centers, sizes, needed = indexes.decoded(arrays.center_codes, index.step), np.bincount(arrays.lists), []
    for some in np.array_split(np.arange(batch.size), batch.size // _USERS_AT_ONCE):
        slots = Slots.of(own := batch.take(some))
        scanned = slots.scan(tables.vectors, biases), slots.scan(centers, arrays.center_terms[:, BIAS])
        for row, (scores, list_scores) in enumerate(zip(*scanned, strict=True)):
            scores[seen := own.history.items[own.history.rows == row]] = -np.inf
            # A scan's scores are rough, so the ten best are chosen from its shortlist by their exact ones.
            items = best(scores, _SHORTLIST)
            by_slot = tables.vectors[items] @ own.queries[row].T + own.gates[row]
            items = items[best(np.logaddexp.reduce(by_slot, 1) + biases[items], 10)]
            order = np.argsort(-list_scores)
            met_after = np.empty_like(sizes)
            met_after[order] = sizes[order].cumsum()
            # Another source finds the history's neighbors, wherever they are.
            is_neighbor = np.isin(items, tables.neighbors[tables.neighbor_rows[seen]])
            needed.append(met_after[arrays.lists[items]] * ~is_neighbor)
    return max(_LEAST_DEPTH, int(np.quantile(np.concatenate(needed), _RECALL)))
