"""The items that recent filters match. A change to an item is tested against each kept filter for that item alone."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from splitrec.model.attributes.filters import Filter
from splitrec.model.attributes.masks import Boosts, Mask
from splitrec.model.attributes.table import FieldTable, combined
from splitrec.model.attributes.weighing import BitPlanes, Weighing

_SPARE_ROWS = 256  # a mask has room for some more live items
_MOST_KEPT = 256
# Each of the three caches has room for the largest legal filter, and for so many more bytes for each row.
_FILTER_BYTES, _BYTES_PER_ROW = 8 * 2**20, 48
_DERIVED_BYTES = 8  # about so many are derived from a whole filter's mask, for each of its items

_NO_PLANES = BitPlanes([], [])

Key = TypeVar("Key")
Value = TypeVar("Value")


class _Recent(Generic[Key, Value]):
    """A cache that drops the least recently used entries beyond a count, and beyond a size."""

    def __init__(self, most: int, most_bytes: int) -> None:
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()
        self._most, self._most_bytes, self._size_bytes = most, most_bytes, 0

    def get(self, key: Key) -> Value | None:
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: Key, value: Value, size_bytes: int) -> None:
        self._size_bytes += size_bytes - self._entries.pop(key, (None, 0))[1]
        self._entries[key] = value, size_bytes
        while len(self._entries) > self._most or self._size_bytes > self._most_bytes:
            self._size_bytes -= self._entries.popitem(last=False)[1][1]


class Boost(NamedTuple):
    filter: Filter
    factor: float


_BoostsKey = tuple[Boost | Weighing | None, ...]


@dataclass
class _Matches:
    mask: Mask
    changes_seen: int


class MatchCache:
    def __init__(self, table: FieldTable) -> None:
        self._table = table
        self._start_afresh(table.first_rows + _SPARE_ROWS)

    def _start_afresh(self, rows: int) -> None:
        self._rows, most_bytes = rows, _FILTER_BYTES + _BYTES_PER_ROW * rows
        self._changed: list[int] = []
        # Parts are kept apart, so that they outlast the filters that differ on every request.
        self._wholes = _Recent[Filter, _Matches](_MOST_KEPT, most_bytes)
        self._parts = _Recent[Filter, _Matches](_MOST_KEPT, most_bytes)
        self._boosts = _Recent[_BoostsKey, Boosts](_MOST_KEPT, most_bytes)
        self._planes = _Recent[str, tuple[int, BitPlanes]](4, _FILTER_BYTES)  # with how many of the changes they have

    def note_changes(self, rows: Sequence[int]) -> None:
        """Once there have been many changes, testing every item again costs no more than testing those."""
        self._changed += rows
        if (row := max(rows)) + 1 >= self._rows or len(self._changed) > self._rows // 8:
            self._start_afresh(max(self._rows, row + _SPARE_ROWS))

    def of(self, filter: Filter) -> Mask:
        return self._kept(filter, self._wholes)

    def once(self, filter: Filter) -> Mask:
        """For a filter that is unlikely to come again."""
        return Mask.of(self._table.matches(filter, slice(self._rows)))

    def boosts(self, boosts: Sequence[Boost], weighing: Weighing | None = None) -> Boosts | None:
        planes, power = (self._bit_planes(weighing.field), weighing.power) if weighing else (_NO_PLANES, 0)
        key, masks = (*boosts, weighing), [*(self._part(boost.filter) for boost in boosts), *planes.masks]
        if not masks:
            return None
        kept = self._boosts.get(key)
        if kept is None or kept.masks != masks:
            gains = [*(math.log(boost.factor) for boost in boosts), *(power * gain for gain in planes.gains)]
            kept = Boosts(masks, gains)
            self._boosts.put(
                key, kept, sum(boost.filter.size_bytes for boost in boosts) + len(masks) * len(masks[0].bits)
            )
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
        if (found := kept.get(filter)) is None:
            mask = combined(filter, map(self._part, filter.parts)) if filter.parts else self.once(filter)
            found = _Matches(mask, len(self._changed))
            derived_bytes = _DERIVED_BYTES * mask.count if kept is self._wholes else 0
            kept.put(filter, found, filter.size_bytes + len(mask.bits) + derived_bytes)
        elif found.changes_seen < len(self._changed):
            rows = np.unique(self._changed[found.changes_seen :])
            found.changes_seen = len(self._changed)
            if len(toggled := rows[self._table.matches(filter, rows) != found.mask.has(rows)]):
                found.mask = found.mask.toggled(toggled)
        return found.mask
