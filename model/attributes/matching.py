"""The items that recent filters match. A change to an item is tested against each kept filter for that item alone."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Bools
from splitrec.model.attributes.filters import Filter
from splitrec.model.attributes.table import FieldTable
from splitrec.model.retrieval.boosts import Boosts
from splitrec.model.retrieval.selection import MaskedSelection

_SPARE_ROWS = 256  # a mask has room for some more live items
# A retriever keeps about 8 bytes a row for each selection, and a part of a filter takes one.
_SELECTION_ROWS_KEPT, _PARTS_PER_SELECTION = 12_000_000, 5
_FEWEST_KEPT, _MOST_KEPT = 8, 256


class Boost(NamedTuple):
    filter: Filter
    factor: float


class Matches:
    __slots__ = ("changes_seen", "mask", "selection")

    def __init__(self, mask: Bools, changes_seen: int, trained: int) -> None:
        self.mask, self.changes_seen = mask, changes_seen  # the mask is by row, live items too
        self.selection = MaskedSelection(mask[:trained])  # a new one whenever the mask has changed


class MatchCache:
    def __init__(self, table: FieldTable) -> None:
        self._table, self._rows = table, table.trained + _SPARE_ROWS
        self._limit = min(max(_SELECTION_ROWS_KEPT // self._rows, _FEWEST_KEPT), _MOST_KEPT)
        self._changed: list[int] = []
        # Each has the least recently used first. Parts are kept apart, so that they outlast the filters that differ
        # on every request.
        self._wholes: OrderedDict[Filter, Matches] = OrderedDict()
        self._parts: OrderedDict[Filter, Matches] = OrderedDict()
        self._boosts: OrderedDict[tuple[Boost, ...], tuple[list[MaskedSelection], Boosts]] = OrderedDict()

    def note_change(self, row: int) -> None:
        """Once there have been many changes, testing every item again costs no more than testing those."""
        self._changed.append(row)
        if row >= self._rows or len(self._changed) > self._rows // 8:
            self._rows = max(self._rows, row + _SPARE_ROWS)
            for kept in (self._changed, self._wholes, self._parts, self._boosts):
                kept.clear()

    def of(self, filter: Filter) -> Matches:
        return self._kept(filter, self._wholes, self._limit)

    def once(self, filter: Filter) -> Matches:
        """For a filter that is unlikely to come again."""
        return Matches(self._table.matches(filter, slice(self._rows)), 0, self._table.trained)

    def boosts(self, boosts: Sequence[Boost]) -> Boosts:
        key, matches = tuple(boosts), [self._part(boost.filter) for boost in boosts]
        selections = [each.selection for each in matches]
        kept = self._boosts.pop(key, None)
        if kept is None or kept[0] != selections:
            gains = [math.log(boost.factor) for boost in boosts]
            kept = selections, Boosts([each.mask for each in matches], gains, self._table.trained)
        self._boosts[key] = kept
        if len(self._boosts) > max(self._limit // 4, _FEWEST_KEPT // 2):
            self._boosts.popitem(last=False)
        return kept[1]

    def _part(self, filter: Filter) -> Matches:
        return self._kept(filter, self._parts, _PARTS_PER_SELECTION * self._limit)

    def _kept(self, filter: Filter, kept: OrderedDict[Filter, Matches], limit: int) -> Matches:
        table = self._table
        if (found := kept.pop(filter, None)) is None:
            mask = table.matches(filter, slice(self._rows), lambda part: self._part(part).mask)
            found = Matches(mask, len(self._changed), table.trained)
        elif found.changes_seen < len(self._changed):
            rows, found.changes_seen = np.array(self._changed[found.changes_seen :]), len(self._changed)
            if ((now := table.matches(filter, rows)) != found.mask[rows]).any():
                found.mask[rows] = now
                found.selection = MaskedSelection(found.mask[: table.trained])
        kept[filter] = found
        if len(kept) > limit:
            kept.popitem(last=False)
        return found
