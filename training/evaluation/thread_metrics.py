"""Metrics of a model's threads: how many there are, and whether their items belong together."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy import sparse

from splitrec.model.arrays import Bools, Ints
from splitrec.model.catalog.catalog import Catalog
from splitrec.training.data.splits import Case

LONG_HISTORY = 10
_USERS = 5000


class ThreadMetrics(BaseModel):
    per_user: float
    # In histories of ten events or more, the share of threads that hold two or more different items.
    with_several_items: float | None
    # How often two different items of one user share a category, if they are in one thread and if not.
    same_category_within: float | None
    same_category_across: float | None
    # Agreement with known threads: the mean over users of the adjusted Rand index.
    adjusted_rand_index: float | None


def thread_metrics(
    catalog: Catalog, cases: Sequence[Case], allocated: Sequence[Ints], known_threads: Ints | None
) -> ThreadMetrics:
    """`allocated` has the thread of each event of each case. `known_threads` labels each row of the log."""
    sample = [(cases[at], allocated[at]) for at in range(0, len(cases), -(-len(cases) // _USERS)) if len(allocated[at])]
    categories = _category_matrix(catalog.categories)
    counts, several, agreement = [], [], []
    pairs = np.zeros((2, 2))  # [in one thread, share a category]
    for case, threads in sample:
        items = case.history.items
        items_by_thread = Counter(thread for thread, _ in set(zip(threads.tolist(), items.tolist(), strict=True)))
        counts.append(len(items_by_thread))
        if len(items) >= LONG_HISTORY:
            several += [count > 1 for count in items_by_thread.values()]
        if known_threads is not None and len(items) > 1:
            agreement.append(adjusted_rand_index(threads, known_threads[case.rows]))
        if categories.nnz:
            own = categories[items]
            described = own.sum(axis=1) > 0
            counted = _pairs(described[:, None] & described) & ~_same(items)
            shares = _pairs((own @ own.T).toarray() > 0)
            pairs += np.bincount((2 * _same(threads) + shares)[counted], minlength=4).reshape(2, 2)
    across, within = (float(row[1] / row.sum()) if row.sum() else None for row in pairs)
    return ThreadMetrics(
        per_user=float(np.mean(counts)),
        with_several_items=float(np.mean(several)) if several else None,
        same_category_within=within,
        same_category_across=across,
        adjusted_rand_index=float(np.mean(agreement)) if agreement else None,
    )


def adjusted_rand_index(found: Ints, known: Ints) -> float:
    a, b = _same(found), _same(known)
    expected, most = a.sum() * b.sum() / len(a), (a.sum() + b.sum()) / 2
    return 1.0 if most == expected else float(((a & b).sum() - expected) / (most - expected))


def _pairs(square: NDArray[np.bool_]) -> Bools:
    return square[~np.tri(len(square), dtype=bool)]


def _same(labels: Ints) -> Bools:
    return _pairs(labels[:, None] == labels)


def _category_matrix(categories: Sequence[Sequence[str]]) -> sparse.csr_array:
    numbers: dict[str, int] = {}
    columns = [numbers.setdefault(name.casefold(), len(numbers)) for names in categories for name in names]
    starts = np.cumsum([0, *map(len, categories)])
    return sparse.csr_array((np.ones(len(columns)), columns, starts), shape=(len(categories), len(numbers) + 1))
