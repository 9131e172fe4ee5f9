"""Picking the highest scores without sorting them all."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Ints

_GROUP = 32


def top_floor(values: NDArray[np.floating[Any]], k: int) -> float:
    """A value that the k highest reach. A few more may, because only the largest of each group is partitioned."""
    groups = len(values) // _GROUP
    peaks = np.maximum.reduce(values[: groups * _GROUP].reshape(_GROUP, groups)) if groups >= 4 * k else values.copy()
    if k >= len(peaks):
        return -np.inf
    peaks.partition(-k)
    return float(peaks[-k])


def near_top(estimates: NDArray[np.floating[Any]], k: int) -> Ints:
    """The positions, ascending, of the k highest finite estimates, and of a few more."""
    floor = top_floor(estimates, k)
    return (estimates >= floor if floor > -np.inf else estimates > floor).nonzero()[0]


def best(scores: NDArray[np.floating[Any]], k: int) -> Ints:
    """The positions of the k highest finite scores. Ties keep their order, so a longer list extends a shorter."""
    found = near_top(scores, k)
    return found[(-scores[found]).argsort(kind="stable")[:k]]
