"""Picking the highest scores without sorting them all."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints
from splitrec.model.compiling import inlined, kernel

_LOWEST = np.finfo(np.float32).min
_MOST_IN_GROUP = 32
_TIE_BITS = 20  # with a score's 32, this leaves room for 2,048 rows


def near_top(scores: NDArray[np.floating[Any]], k: int) -> Ints:
    """The positions, ascending, of the k highest finite scores, and of a few more."""
    return near_tops(scores.astype(np.float32, copy=False), np.array([0, len(scores)]), k)


def best(scores: NDArray[np.floating[Any]], k: int) -> Ints:
    """The positions of the k highest finite scores. Ties keep their order, so a longer list extends a shorter."""
    found = near_top(scores, k)
    return found[(-scores[found]).argsort(kind="stable")[:k]]


@kernel
def near_tops(scores: Floats, bounds: Ints, k: int) -> Ints:
    """What `near_top` gives for each span between two bounds, as positions in the whole."""
    found = np.empty(len(scores), np.int64)
    count = 0
    for span in range(len(bounds) - 1):
        own = scores[bounds[span] : bounds[span + 1]]
        floor = _floor(_peaks(own, k), k) if len(own) > k > 0 else _LOWEST
        for place in range(len(own) if k > 0 else 0):
            if own[place] >= floor:
                found[count] = bounds[span] + place
                count += 1
    return found[:count].copy()


@kernel
def descending(scores: Floats, tie_breaks: Ints, rows: Ints) -> Ints:
    """Keys that sort by row, then by score from the highest, then by tie break. With no `rows`, all are in one."""
    bits = scores.view(np.int32)
    keys = np.empty(len(scores), np.int64)
    for at in range(len(scores)):
        # A float's bits rise with it if it is positive, and fall with it if it is negative.
        lower = bits[at] + 2**32 if bits[at] < 0 else 2**31 - 1 - bits[at]
        row = rows[at] if len(rows) else 0
        keys[at] = (row << 32 | lower) << _TIE_BITS | tie_breaks[at] & (2**_TIE_BITS - 1)
    return keys


@inlined
def _peaks(scores: Floats, k: int) -> Floats:
    """The highest of each group of scores, if there are many. The k highest scores reach the k-th of these."""
    size = min(max(len(scores) // (8 * k), 1), _MOST_IN_GROUP)
    groups = len(scores) // size
    peaks = np.full(groups, _LOWEST, np.float32)
    for member in range(size):
        part = scores[member * groups : (member + 1) * groups]
        for group in range(groups):
            peaks[group] = part[group] if part[group] > peaks[group] else peaks[group]
    return peaks


@inlined
def _floor(values: Floats, k: int) -> Any:
    """A value that k of them reach, and few more. It is found by bisecting the floats in the order of their bits."""
    low, high = -np.int64(np.float32(-_LOWEST).view(np.int32)), np.int64(np.float32(np.inf).view(np.int32))
    floor = _LOWEST
    while high - low > 1:
        middle = (low + high) // 2
        value = np.int32(abs(middle)).view(np.float32) * np.float32(-1 if middle < 0 else 1)
        reached = np.int32(0)
        for at in range(len(values)):
            reached = np.int32(reached + (values[at] >= value))
        if reached < k:
            high = middle
            continue
        low, floor = middle, value
        if reached <= k + k // 16:
            break
    return floor
