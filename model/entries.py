"""Sparse scores of items for a batch of users, and the few operations that move them about without a loop."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import NO_ITEMS, Bools, Floats, Ints, distinct

_ITEM_BITS = 28
_TIE_BITS = 20  # with a score's 32, this leaves room for 2,048 rows
_BUCKETS = 4096  # for each user, in the table that `Columns` tries first


class Entries(NamedTuple):
    """The cells of a sparse matrix of users by items. Each field has one value for each cell."""

    rows: Ints
    items: Ints
    scores: Floats

    @staticmethod
    def of(rows: Ints, items: Ints, scores: Floats) -> "Entries":
        """Takes items and scores [N, ...] for N rows, and keeps the scores above zero."""
        kept = np.flatnonzero(scores > 0)
        return Entries(
            rows.take(kept // (scores.size // len(rows) if len(kept) else 1)), items.take(kept), scores.take(kept)
        )

    @staticmethod
    def join(parts: Sequence["Entries"]) -> "Entries":
        if len(parts) <= 1:
            return parts[0] if parts else NO_ENTRIES
        return Entries(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def keys(self) -> Ints:
        return self.rows << _ITEM_BITS | self.items

    def take(self, places: Ints | Bools) -> "Entries":
        return Entries(self.rows[places], self.items[places], self.scores[places])

    def summed(self) -> "Entries":
        """Each cell once, with the sum of its scores."""
        keys, which = distinct(self.keys)
        totals = np.bincount(which, self.scores, len(keys)).astype(np.float32)
        return Entries(keys >> _ITEM_BITS, keys & (2**_ITEM_BITS - 1), totals)

    def best(self, count: int, tie_breaks: NDArray[Any]) -> tuple["Entries", Ints]:
        """Up to `count` cells of each row, the best first, and each one's rank from 0. `tie_breaks` are by item."""
        order = descending(self.scores, tie_breaks.take(self.items), self.rows).argsort()
        rows = self.rows.take(order)
        ranks = np.arange(len(rows)) - rows.searchsorted(np.arange(rows[-1] + 1 if len(rows) else 0)).take(rows)
        is_kept = ranks < count
        return self.take(order[is_kept]), ranks[is_kept]


NO_ENTRIES = Entries(NO_ITEMS, NO_ITEMS, np.empty(0, np.float32))


def descending(scores: Floats, tie_breaks: NDArray[Any], rows: Ints | int = 0) -> Ints:
    """Keys that sort by row, then by score from the highest, then by tie break. One sort is far quicker than three."""
    bits = scores.astype(np.float32, copy=False).view(np.int32).astype(np.int64)
    # A float's bits rise with it if it is positive, and fall with it if it is negative.
    lower = np.where(bits < 0, bits + 2**32, 2**31 - 1 - bits)
    return (rows << 32 | lower) << _TIE_BITS | tie_breaks & (2**_TIE_BITS - 1)


class Columns:
    """Finds items among a batch's candidates. It is the join of a sparse matrix with the candidates [B, C]."""

    def __init__(self, candidates: Ints) -> None:
        rows = np.arange(len(candidates))[:, None]
        keys = (rows << _ITEM_BITS | candidates).ravel()
        order = keys.argsort()
        self._keys = keys.take(order)
        self._columns = order % candidates.shape[1]
        self._may_have = np.zeros(len(candidates) * _BUCKETS, bool)
        self._may_have[rows * _BUCKETS + (candidates & (_BUCKETS - 1))] = True

    def find(self, rows: Ints, items: Ints) -> tuple[Ints, Ints]:
        """Takes items [N, M] for N rows. Gives the flat places of those that are candidates, and their columns."""
        # Most are no candidates, and a look into the small table rules out nearly all of those.
        places = np.flatnonzero(self._may_have.take(rows[:, None] * _BUCKETS + (items & (_BUCKETS - 1))))
        wanted = rows.take(places // max(1, items.shape[1])) << _ITEM_BITS | items.take(places)
        found = self._keys.searchsorted(wanted)
        is_found = self._keys.take(found, mode="clip") == wanted
        return places[is_found], self._columns.take(found[is_found])
