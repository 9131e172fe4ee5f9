"""Subsets of the catalog, to which a search is restricted.

A selection never changes. When a few items join or leave it, an `EditedSelection` describes the result without copying
it, so a retriever keeps what it has derived from the original and applies only the edits.
"""

from functools import cached_property
from math import isqrt

import numpy as np

from splitrec.model.arrays import Bools, Ints

_NO_EDITS: Ints = np.empty(0, np.int64)


class Selection:
    """Requests share a selection, and a retriever caches what it derives from one for as long as it lives."""

    added = removed = _NO_EDITS

    def __init__(self, items: Ints) -> None:
        self._items, self.size = items, len(items)

    @property
    def items(self) -> Ints:
        """The items, ascending."""
        return self._items

    @property
    def base(self) -> "Selection":
        """The selection that `added` and `removed` apply to."""
        return self

    @property
    def max_edits(self) -> int:
        """How many edits it takes before a new base is cheaper. A request pays for the edits, a new base for all."""
        return 2 * isqrt(self.size)

    def contains(self, items: Ints) -> Bools:
        return is_in_sorted(items, self._items)

    def mask(self, trained: int) -> Bools:
        """Whether each of the bundle's items is in it. The caller must not change the array."""
        mask = np.zeros(trained, bool)
        mask[self.items] = True
        return mask


class MaskedSelection(Selection):
    """A selection that is held as a mask, as a filter's is. Once the mask has changed, it must not be used."""

    def __init__(self, mask: Bools) -> None:
        self._mask, self.size = mask, int(np.count_nonzero(mask))

    @cached_property
    def items(self) -> Ints:
        return self._mask.nonzero()[0]

    def contains(self, items: Ints) -> Bools:
        if not self.size:
            return np.zeros(len(items), bool)
        return self._mask.take(items, mode="clip") & (items < len(self._mask))

    def mask(self, trained: int) -> Bools:
        return self._mask


class EditedSelection(Selection):
    """A base with at most `base.max_edits` items added or removed. Both arrays are ascending."""

    def __init__(self, base: Selection, added: Ints, removed: Ints) -> None:
        self._base, self.added, self.removed = base, added, removed
        self.size = base.size + len(added) - len(removed)

    @cached_property
    def items(self) -> Ints:
        """This copies the base, so it is for code that passes over every item anyway."""
        kept = np.delete(self._base.items, self._base.items.searchsorted(self.removed))
        return np.insert(kept, kept.searchsorted(self.added), self.added) if len(self.added) else kept

    @property
    def base(self) -> Selection:
        return self._base

    def contains(self, items: Ints) -> Bools:
        return (self._base.contains(items) & ~is_in_sorted(items, self.removed)) | is_in_sorted(items, self.added)


def is_in_sorted(values: Ints, ascending: Ints) -> Bools:
    """Does what `np.isin` does, by binary search, without reading all of `ascending`."""
    if not len(ascending):
        return np.zeros(len(values), bool)
    return ascending.take(ascending.searchsorted(values), mode="clip") == values
