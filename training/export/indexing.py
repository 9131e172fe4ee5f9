"""Building a large catalog's index, and finding how deep a search of it must go."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from splitrec.model.arrays import Floats, Ints
from splitrec.model.attributes.masks import Mask
from splitrec.model.catalog.tables import BIAS, Tables
from splitrec.model.history import History
from splitrec.model.inference.graphs import Graph
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.runtime import Runtime
from splitrec.model.retrieval.index import CODE_OF_ZERO, Index, IndexArrays, QuantizedQuery
from splitrec.model.retrieval.scan import Scan
from splitrec.model.retrieval.search import Search
from splitrec.model.times import DAY_US
from splitrec.model.topk import best

_LISTS_PER_ROOT = 8  # of the number of items. With half as many lists, a search must go twice as deep
_SAMPLE_PER_LIST = 32
_ROUNDS = 6
_ROWS_AT_ONCE = 1024
_TRIAL_USERS, _TRIAL_EVENTS = 200, 20
_TRIAL_POOL, _INTEREST_ITEMS = 20_000, 50
# The best item of a loose list is further above its center. Allowing for that saves a third of the depth.
_SPREAD_WEIGHT = 0.45
_RECALL = 0.99  # of the top ten. Real users are harder than made-up ones, and should still get 0.95
_LEAST_DEPTH = 2048
_SHORTLIST = 100


def build_index(runtime: Runtime, scan: Graph) -> Index:
    tables, rng = runtime.tables, np.random.default_rng(0)
    trials = _trial_histories(tables, rng)
    batch = _queries(runtime, trials)
    # A popular item outscores the lookalikes around it, so popularity is one more axis.
    points = np.column_stack([tables.vectors, tables.terms[:, BIAS]])
    lists = np.unique(_clusters(points, round(_LISTS_PER_ROOT * len(points) ** 0.5), rng), return_inverse=True)[1]
    length = float(np.linalg.norm(tables.vectors, axis=1).max())
    step = float(np.abs(tables.vectors).max()) / (CODE_OF_ZERO - 1)
    codes = _coded(tables.vectors, step)
    centers, terms = _means(tables.vectors, lists), _means(tables.terms, lists)
    spreads = np.sqrt((length**2 - np.square(centers).sum(1)).clip(min=0))
    terms[:, BIAS] += _SPREAD_WEIGHT * np.linalg.norm(batch.queries[0, -1]) * spreads
    arrays = IndexArrays(lists.astype(np.int32), codes[lists.argsort(kind="stable")], _coded(centers, step), terms)
    index = Index(arrays, step, depth=0)
    return replace(index, depth=_depth(index, scan, runtime, batch))


def _coded(vectors: Floats, step: float) -> NDArray[np.uint8]:
    return np.rint(vectors / step + CODE_OF_ZERO).astype(np.uint8)


def _clusters(points: Floats, count: int, rng: np.random.Generator) -> Ints:
    """k-means, fitted on a sample."""
    sample = points[rng.permutation(len(points))[: _SAMPLE_PER_LIST * count]]
    centers = sample[:count]
    for _ in range(_ROUNDS):
        centers = _means(sample, np.unique(_nearest(sample, centers), return_inverse=True)[1])
    return _nearest(points, centers)


def _nearest(points: Floats, centers: Floats) -> Ints:
    halves = np.square(centers).sum(1) / 2
    starts = range(0, len(points), _ROWS_AT_ONCE)
    return np.concatenate([(points[at : at + _ROWS_AT_ONCE] @ centers.T - halves).argmax(1) for at in starts])


def _means(rows: Floats, groups: Ints) -> Floats:
    shares = (1 / np.bincount(groups)[groups]).astype(np.float32)
    return sparse.csr_array((shares, (groups, np.arange(len(groups))))) @ rows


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
    return runtime.query(states, trials, threads, at_us, np.zeros(len(trials), bool), np.zeros_like(at_us))


def _depth(index: Index, scan: Graph, runtime: Runtime, batch: QueryBatch) -> int:
    """How many items a search must look at before it has met `_RECALL` of the trial users' best."""
    arrays, tables = index.arrays, runtime.tables
    sizes, needed = np.bincount(arrays.lists), []
    everything = Mask(np.arange(len(arrays.lists) + 1) < len(arrays.lists))
    seen = np.split(batch.history.items, batch.bounds()[1:-1])
    # A scan's scores are rough, so the ten best are chosen from its shortlist by their exact ones.
    near = Scan(runtime).nearest(batch, [Search(10, everything, items) for items in seen], _SHORTLIST)
    by_slot = np.vecdot(batch.queries[near.rows], tables.vectors[near.items, None]) + batch.gates[near.rows]
    scores = np.logaddexp.reduce(by_slot, 1) + tables.terms[near.items, BIAS]
    nearest, _ = near._replace(scores=scores).best(10, runtime.rows.tie_breaks)
    for row in range(batch.size):
        query = QuantizedQuery(index, scan, batch.queries[row], batch.gates[row])
        order = np.argsort(-query.estimate(arrays.center_codes) - arrays.center_terms[:, BIAS])
        met_after = np.empty_like(sizes)
        met_after[order] = sizes[order].cumsum()
        items = nearest.items[nearest.rows == row]
        # Another source finds the history's neighbors, wherever they are.
        is_neighbor = np.isin(items, tables.neighbors[tables.neighbor_rows[seen[row]]])
        needed.append(met_after[arrays.lists[items]] * ~is_neighbor)
    return max(_LEAST_DEPTH, int(np.quantile(np.concatenate(needed), _RECALL)))
