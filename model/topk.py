"""Picking the highest scores without sorting them all."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints, TieBreaks
from splitrec.model.compiling import FloatMatrix, IntMatrix, helper, inlined, kernel

_LOWEST = np.finfo(np.float32).min
_MOST_IN_GROUP = 32


def near_top(scores: NDArray[np.floating[Any]], k: int) -> Ints:
    """The positions, ascending, of the k highest finite scores, and of a few more."""
    return _near_top(scores.astype(np.float32, copy=False), k)


def best(scores: NDArray[np.floating[Any]], k: int) -> Ints:
    """The positions of the k highest finite scores. Ties keep their order, so a longer list extends a shorter."""
    found = near_top(scores, k)
    return found[(-scores[found]).argsort(kind="stable")[:k]]


def descending(scores: Floats, items: Ints, tie_breaks: TieBreaks) -> Ints:
    """The positions of all the scores, from the highest. `tie_breaks` are by item."""
    return _sort_keys(scores, items, tie_breaks).argsort()


@kernel
def best_of_rows(
    scores: FloatMatrix, items: IntMatrix, tie_breaks: TieBreaks, k: int, blank: int
) -> tuple[Ints, Floats, Ints]:
    """[B, k] each row's items with the highest finite scores, the best first; those scores; and their columns.

    `items` has a row for each row of the scores, or one for them all. Padding is blank, minus infinity and column 0.
    """
    best_items = np.full((len(scores), k), blank, np.int64)
    best_scores = np.full((len(scores), k), -np.inf, np.float32)
    columns = np.zeros((len(scores), k), np.int64)
    for row in range(len(scores)):
        own = items[row % len(items)]
        for rank, column in enumerate(best_places(scores[row], own, tie_breaks, k)):
            best_items[row, rank], best_scores[row, rank], columns[row, rank] = own[column], scores[row, column], column
    return best_items, best_scores, columns


@helper
def best_places(scores: Floats, items: Ints, tie_breaks: TieBreaks, k: int) -> Ints:
    """The positions of the k highest finite scores, the best first."""
    places = leading_places(scores, k)
    keys = np.empty(len(places), np.int64)
    for at, place in enumerate(places):
        keys[at] = _sort_key(scores[place], tie_breaks[items[place]])
    return _in_order(places, keys, k)


@helper
def leading_places(scores: Floats, k: int) -> Ints:
    floor = _floor(scores, k) if len(scores) > k > 0 else _LOWEST
    found = np.empty(len(scores) + 1, np.int64)
    count = 0
    for place in range(len(scores) if k > 0 else 0):
        found[np.uint64(count)] = place
        count += scores[place] >= floor
    return found[:count]


@kernel
def _near_top(scores: Floats, k: int) -> Ints:
    return leading_places(scores, k).copy()


@kernel
def _sort_keys(scores: Floats, items: Ints, tie_breaks: TieBreaks) -> Ints:
    keys = np.empty(len(scores), np.int64)
    for at in range(len(scores)):
        keys[at] = _sort_key(scores[at], tie_breaks[items[at]])
    return keys


@inlined
def _sort_key(score: Any, tie_break: Any) -> Any:
    """A float's bits rise with it if it is positive, and fall with it if it is negative."""
    bits = np.int64(np.float32(score).view(np.int32))
    return (bits + 2**31 if bits < 0 else -1 - bits) << 32 | np.int64(tie_break)


@helper
def _in_order(places: Ints, keys: Ints, k: int) -> Ints:
    """The places of the k lowest keys. For so few, counting the keys below each is quicker than sorting."""
    size = len(keys)
    if size > 2 * k:  # which takes many equal scores
        size, ceiling = 0, _kth_lowest(keys, k)
        for at in range(len(keys)):
            places[size], keys[size] = places[at], keys[at]
            size += keys[size] <= ceiling
    ordered = np.empty(size, np.int64)
    is_taken = np.zeros(size, np.bool_)
    highs = np.empty(size, np.int32)  # a processor compares twice as many of these at once
    for at in range(size):
        highs[at] = keys[at] >> 32
    for at in range(size):
        rank, high = np.int32(0), highs[at]
        for other in range(size):
            rank = np.int32(rank + (highs[other] < high))
        free = rank
        while is_taken[free]:
            free += 1
        is_taken[free] = True
        while free > rank and keys[ordered[free - 1]] > keys[at]:  # among equal scores
            ordered[free] = ordered[free - 1]
            free -= 1
        ordered[free] = at
    return places[ordered[:k]]


@inlined
def _kth_lowest(keys: Ints, k: int) -> int:
    low, high = -(2**63) + 1, 2**63 - 1
    while low < high:
        middle, reached = (low >> 1) + (high >> 1) + (low & high & 1), 0
        for key in keys:
            reached += key <= middle
        low, high = (low, middle) if reached >= k else (middle + 1, high)
    return low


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


@helper
def _floor(scores: Floats, k: int) -> Any:
    """A value that k of them reach, and few more. It is found by bisecting the floats in the order of their bits."""
    values = _peaks(scores, k)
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
