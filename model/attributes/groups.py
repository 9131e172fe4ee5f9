"""Finding the variants of some items: all those that have the same `group`."""

from math import isqrt

import numpy as np

from splitrec.model.arrays import Ints, ranges
from splitrec.model.attributes.column import Column


class Groups:
    """The rows, sorted by group, and those that have changed since they were sorted."""

    def __init__(self, column: Column) -> None:
        self._column, self._codes = column, column.codes
        self._sort()

    def __bool__(self) -> bool:
        return self._column.other_count > 0

    def note_changes(self, rows: Ints) -> None:
        self._changed.update(rows.tolist())

    def product_keys(self, items: Ints) -> Ints:
        """A number for each item, which only its variants share."""
        codes = self._codes.take(items)
        return np.where(codes > 0, -codes, items)

    def with_variants(self, items: Ints) -> Ints:
        """These items and their variants. Some may recur."""
        if not (self and len(items)):
            return items
        if self._numbering != self._column.numbering or len(self._changed) > isqrt(len(self._codes)):
            self._sort()
        wanted = np.unique(self._codes.take(items))
        wanted = wanted[wanted > 0]
        starts = self._sorted_codes.searchsorted(wanted)
        found = self._rows.take(ranges(starts, self._sorted_codes.searchsorted(wanted, "right") - starts))
        if self._changed:
            found = np.concatenate([found, np.fromiter(self._changed, np.int64)])
            found = found[np.isin(self._codes.take(found), wanted)]
        return np.concatenate([items, found])

    def _sort(self) -> None:
        self._numbering = self._column.numbering
        self._changed: set[int] = set()
        rows = np.flatnonzero(self._codes)
        keys = np.sort(self._codes[rows].astype(np.int64) << 32 | rows)
        self._sorted_codes, self._rows = (keys >> 32).astype(np.int32), keys & 0xFFFFFFFF
