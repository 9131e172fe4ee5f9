"""Where a selection's items lie in the index. A *position* is a row of the index's codes, which are sorted by list."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints, ranges
from splitrec.model.retrieval.selection import is_in_sorted


class ListCounts(NamedTuple):
    """How many members each of the index's L lists has."""

    counts: Ints  # [L]
    absent: Floats  # [L] minus infinity for a list with no member, else zero
    mean: float  # over the lists that have one

    @staticmethod
    def of(counts: Ints) -> "ListCounts":
        absent = np.where(counts > 0, np.float32(0), np.float32(-np.inf))
        return ListCounts(counts, absent, int(counts.sum()) / max(1, int(np.count_nonzero(counts))))


class Members:
    """A selection's positions, ascending. Arrays as long as the index are made only if a search of lists needs them."""

    def __init__(self, positions: Ints | None, list_bounds: Ints) -> None:
        """None stands for every position. `list_bounds` has each list's first position, and then the last's end."""
        self.positions, self._list_bounds = positions, list_bounds

    @cached_property
    def by_list(self) -> ListCounts:
        return ListCounts.of(np.diff(self._bounds))

    def everywhere(self) -> Ints:
        return np.arange(self._list_bounds[-1]) if self.positions is None else self.positions

    def in_lists(self, lists: Ints) -> Ints:
        places = ranges(self._bounds[lists], self.by_list.counts[lists])
        return places if self.positions is None else self.positions.take(places)

    def among(self, positions: Ints) -> Ints:
        if self.positions is None:
            return positions
        return positions[(self._bitmap.take(positions >> 3) >> (positions & 7)) & 1 > 0]

    def lists_of(self, positions: Ints) -> Ints:
        return self._list_bounds.searchsorted(positions, "right") - 1

    @cached_property
    def _bitmap(self) -> NDArray[np.uint8]:
        """A bit for each position. A binary search of the members would miss the processor's cache at each step."""
        is_member = np.zeros(self._list_bounds[-1], bool)
        is_member[self.positions] = True
        return np.packbits(is_member, bitorder="little")

    @cached_property
    def _bounds(self) -> Ints:
        """Where each list starts among the members."""
        return self._list_bounds if self.positions is None else self.positions.searchsorted(self._list_bounds)


class EditedMembers:
    """A base's members with a few added and removed, which a search treats just as it would a copy with those edits.

    The removed positions are still listed. The search hides them, as it does seen items.
    """

    def __init__(self, base: Members, added: Ints, removed: Ints) -> None:
        self._base, self.added, self.removed = base, added, removed
        self._added_lists = base.lists_of(added)

    @cached_property
    def by_list(self) -> ListCounts:
        counts = self._base.by_list.counts.copy()
        np.add.at(counts, self._added_lists, 1)
        np.subtract.at(counts, self._base.lists_of(self.removed), 1)
        return ListCounts.of(counts)

    def everywhere(self) -> Ints:
        return np.concatenate([self._base.everywhere(), self.added])

    def in_lists(self, lists: Ints) -> Ints:
        is_chosen = np.zeros(len(self.by_list.counts), bool)
        is_chosen[lists] = True
        return np.concatenate([self._base.in_lists(lists), self.added[is_chosen[self._added_lists]]])

    def among(self, positions: Ints) -> Ints:
        return np.concatenate([self._base.among(positions), positions[is_in_sorted(positions, self.added)]])
