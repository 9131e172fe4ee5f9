"""Which items are alike by their descriptions: their categories, brand and price.

It learns nothing, so it knows a new item, or a new category, as well as an old one.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Codes, Floats, Ints
from splitrec.model.attributes.column import Column
from splitrec.model.attributes.table import FieldTable
from splitrec.model.attributes.values import BRAND, CATEGORY, PRICE
from splitrec.model.catalog.content import ContentModel
from splitrec.model.catalog.item_rows import ItemRows
from splitrec.model.elementwise import log1p

# A sort key is a category's code, then a price, then an item's tie break.
_PRICE_BITS, _TIE_BITS = 11, 30
_PRICE_STEPS = 64  # to a factor of e
_IN_CATEGORY = 2 ** (_PRICE_BITS + _TIE_BITS) - 1
_HIGHEST_PRICE = 1e12
_MOVED_AT_MOST = 2000  # items. With more changes, sorting all of them again is quicker


class Descriptions(NamedTuple):
    """The first three are by item, with 0 for no value. Each is None if no item has one."""

    categories: Codes | None  # a code for the item's whole list of them
    brands: Codes | None  # without that attribute, a learned one of text stands in
    prices: NDArray[np.float64] | None  # without that attribute, a learned number stands in
    by_price: Codes  # the items that have a category: those of each together, and from the cheapest


class Shelves(NamedTuple):
    """For some items, the stretch of `by_price` around each that is within its category."""

    starts: Ints
    lengths: Ints
    places: Ints  # the item's own, within the stretch
    longest: int


def log_prices(prices: NDArray[np.float64], items: Ints) -> Floats:
    """It is 0 for an item with no price."""
    return log1p(np.minimum(prices.take(items), _HIGHEST_PRICE))


class Lookalikes:
    def __init__(self, fields: FieldTable, rows: ItemRows, content: ContentModel) -> None:
        self._fields = fields
        self._rows = rows
        self._learned = sorted(content.attribute_names)
        # The first `_size` of these two are the items that have a category, in the order of their keys.
        self._keys, self._by_price, self._size = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int32), 0
        self._key_by_row = np.zeros(len(rows), np.int64)
        self._sorted_by: tuple[int, Column | None] | None = None
        self._changed: set[int] = set()

    def note_changes(self, items: Iterable[int]) -> None:
        self._changed.update(items)

    def descriptions(self) -> Descriptions:
        self._catch_up()
        categories, brands, prices = self._fields.columns[CATEGORY], self._column(BRAND), self._column(PRICE)
        return Descriptions(
            categories=categories.codes if categories else None,
            brands=brands.codes if brands else None,
            prices=prices.numbers if prices else None,
            by_price=self._by_price[: self._size],
        )

    def shelves(self, items: Ints, reach: int) -> Shelves:
        """Each has up to `reach` items. Call `descriptions` first, if the catalog has changed."""
        keys = self._key_by_row.take(items)
        first, own, last = self._keys[: self._size].searchsorted([keys & ~_IN_CATEGORY, keys, keys | _IN_CATEGORY])
        starts = np.maximum(first, own - reach // 2)
        lengths = np.minimum(last, own + reach // 2) - starts
        return Shelves(starts, lengths, own - starts, int(lengths.max(initial=0)))

    def _column(self, usual_name: str) -> Column | None:
        for name in (usual_name, *self._learned):
            column = self._fields.columns.get(name)
            if column and (column.number_count if usual_name == PRICE else column.other_count > column.number_count):
                return column
        return None

    def _keys_of(self, items: Ints) -> Ints:
        column = self._column(PRICE)
        prices = (log_prices(column.numbers, items) * _PRICE_STEPS).astype(np.int64) if column else 0
        tie_breaks = self._rows.tie_breaks.take(items) % (2**_TIE_BITS - 1)
        categories = self._fields.columns[CATEGORY].codes.take(items).astype(np.int64)
        return ((categories << _PRICE_BITS | prices) << _TIE_BITS | tie_breaks) * (categories > 0)

    def _catch_up(self) -> None:
        """Moves the changed items to their places. If the keys have come to mean something else, it sorts them all."""
        sorted_by = self._fields.columns[CATEGORY].numbering, self._column(PRICE)
        changed, self._changed = np.fromiter(self._changed, np.int64), set()
        if sorted_by == self._sorted_by and not len(changed):
            return
        keys = self._keys_of(changed)
        (moved,) = (keys != self._key_by_row.take(changed)).nonzero()
        if sorted_by != self._sorted_by or len(moved) > _MOVED_AT_MOST:
            self._sorted_by = sorted_by
            self._sort_all()
        elif len(moved):
            moved = moved[keys[moved].argsort()]
            self._take_out(changed[moved])
            self._key_by_row[changed[moved]] = keys[moved]
            self._put_in(changed[moved[keys[moved] > 0]])

    def _take_out(self, items: Ints) -> None:
        """The stretches between them close up, so that each other item is moved only once."""
        items = items[self._key_by_row.take(items) > 0]
        places = self._keys[: self._size].searchsorted(self._key_by_row.take(items))
        while (is_twin := self._by_price.take(places) != items).any():  # two items may have one key
            places += is_twin
        for gone, (place, stop) in enumerate(pairwise([*sorted(places.tolist()), self._size]), 1):
            self._shift(place + 1, stop, -gone)
        self._size -= len(items)

    def _put_in(self, items: Ints) -> None:
        """They come in the order of their keys."""
        keys = self._key_by_row.take(items)
        places = self._keys[: self._size].searchsorted(keys)
        for before, (place, stop) in reversed(list(enumerate(pairwise([*places.tolist(), self._size]), 1))):
            self._shift(place, stop, before)
        places += np.arange(len(items))
        self._keys[places], self._by_price[places] = keys, items
        self._size += len(items)

    def _shift(self, start: int, stop: int, by: int) -> None:
        for column in (self._keys, self._by_price):
            column[start + by : stop + by] = column[start:stop]

    def _sort_all(self) -> None:
        self._key_by_row[: self._rows.used] = keys = self._keys_of(np.arange(self._rows.used))
        self._size = int(np.count_nonzero(keys))
        self._by_price[: self._size] = order = keys.argsort()[len(keys) - self._size :]
        self._keys[: self._size] = keys[order]
