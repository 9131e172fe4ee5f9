"""The items that recent filters match. A change to an item is tested against each kept filter for that item alone."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from splitrec.model.arrays import Bools
from splitrec.model.attributes.filters import Filter
from splitrec.model.attributes.masks import Boosts, Mask
from splitrec.model.attributes.table import FieldTable
from splitrec.model.attributes.weighing import BitPlanes, Weighing

_SPARE_ROWS = 256  # a mask has room for some more live items
# Up to 8 bytes a row are derived from a whole filter's mask, and a part of a filter takes one.
_MASK_ROWS_KEPT, _PARTS_PER_MASK = 12_000_000, 5
_FEWEST_KEPT, _MOST_KEPT = 8, 256
_FILTER_BYTES_KEPT = 8 * 2**20  # in each of the three caches. One legal filter can take as much

_NO_PLANES = BitPlanes([], [])

Key = TypeVar("Key")
Value = TypeVar("Value")


class _Recent(Generic[Key, Value]):
    """A cache that drops the least recently used entries beyond a count, and beyond a size of their keys."""

    def __init__(self, most: int) -> None:
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()
        self._most, self._size_bytes = most, 0

    def get(self, key: Key) -> Value | None:
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: Key, value: Value, size_bytes: int) -> None:
        self._size_bytes += size_bytes - self._entries.pop(key, (None, 0))[1]
        self._entries[key] = value, size_bytes
        while len(self._entries) > self._most or self._size_bytes > _FILTER_BYTES_KEPT:
            self._size_bytes -= self._entries.popitem(last=False)[1][1]


class Boost(NamedTuple):
    filter: Filter
    factor: float


@dataclass
class _Matches:
    mask: Mask  # a new one whenever its array has changed
    changes_seen: int


class MatchCache:
    def __init__(self, table: FieldTable) -> None:
        self._table = table
        self._start_afresh(table.first_rows + _SPARE_ROWS)

    def _start_afresh(self, rows: int) -> None:
        self._rows, limit = rows, min(max(_MASK_ROWS_KEPT // rows, _FEWEST_KEPT), _MOST_KEPT)
        self._changed: list[int] = []
        # Parts are kept apart, so that they outlast the filters that differ on every request.
        self._wholes = _Recent[Filter, _Matches](limit)
        self._parts = _Recent[Filter, _Matches](_PARTS_PER_MASK * limit)
        self._boosts = _Recent[tuple[Boost | Weighing | None, ...], Boosts](max(limit // 4, 4))
        self._planes = _Recent[str, tuple[int, BitPlanes]](4)  # with how many of the changes they have

    def note_changes(self, rows: Sequence[int]) -> None:
        """Once there have been many changes, testing every item again costs no more than testing those."""
        self._changed += rows
        if (row := max(rows)) + 1 >= self._rows or len(self._changed) > self._rows // 8:
            self._start_afresh(max(self._rows, row + _SPARE_ROWS))

    def of(self, filter: Filter) -> Mask:
        return self._kept(filter, self._wholes)

    def once(self, filter: Filter) -> Bools:
        """For a filter that is unlikely to come again."""
        return self._table.matches(filter, slice(self._rows))

    def boosts(self, boosts: Sequence[Boost], weighing: Weighing | None = None) -> Boosts | None:
        planes, power = (self._bit_planes(weighing.field), weighing.power) if weighing else (_NO_PLANES, 0)
        key, masks = (*boosts, weighing), [*(self._part(boost.filter) for boost in boosts), *planes.masks]
        if not masks:
            return None
        kept = self._boosts.get(key)
        if kept is None or kept.masks != masks:
            gains = [*(math.log(boost.factor) for boost in boosts), *(power * gain for gain in planes.gains)]
            kept = Boosts(masks, gains)
            self._boosts.put(key, kept, sum(boost.filter.size_bytes for boost in boosts))
        return kept

    def _bit_planes(self, field: str) -> BitPlanes:
        kept = self._planes.get(field)
        if kept is None or kept[0] < len(self._changed):
            kept = len(self._changed), BitPlanes.of(self._table.columns.get(field), self._rows)
            self._planes.put(field, kept, len(field))
        return kept[1]

    def _part(self, filter: Filter) -> Mask:
        return self._kept(filter, self._parts)

    def _kept(self, filter: Filter, kept: _Recent[Filter, _Matches]) -> Mask:
        table = self._table
        if (found := kept.get(filter)) is None:
            array = table.matches(filter, slice(self._rows), lambda part: self._part(part).array)
            found = _Matches(Mask(array), len(self._changed))
            kept.put(filter, found, filter.size_bytes)
        elif found.changes_seen < len(self._changed):
            rows, array = np.array(self._changed[found.changes_seen :]), found.mask.array
            found.changes_seen = len(self._changed)
            if ((now := table.matches(filter, rows)) != array[rows]).any():
                array[rows] = now
                found.mask = Mask(array)
        return found.mask
