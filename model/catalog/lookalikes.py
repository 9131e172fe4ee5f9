"""Which items are alike by their descriptions: their categories, brand and price.

It learns nothing, so it knows a new item, or a new category, as well as an old one.
"""

from array import array
from bisect import bisect_left

import numpy as np

from splitrec.model.arrays import Codes, Floats, Ints
from splitrec.model.attributes.column import Column
from splitrec.model.attributes.table import FieldTable
from splitrec.model.attributes.values import BRAND, CATEGORY, PRICE
from splitrec.model.catalog.content import ContentModel
from splitrec.model.catalog.item_rows import ItemRows

# A sort key is a category's code, then a price, then an item's tie break.
_PRICE_BITS, _TIE_BITS = 11, 30
_PRICE_STEPS = 64  # to a factor of e
_SORTED_IN = 256  # changes. With more, sorting all of the items again is quicker
_NO_COLUMN = Column(1)


class Lookalikes:
    def __init__(self, fields: FieldTable, rows: ItemRows, content: ContentModel) -> None:
        self._fields = fields
        self._rows = rows
        self._learned = sorted(content.attribute_names)
        # The items that have a category, in the order of their keys.
        self._keys, self._items = array("q"), array("q")
        self._key_by_row = np.zeros(len(rows), np.int64)
        self._sorted_by: tuple[int, Column] | None = None
        self._changed: set[int] = set()

    @property
    def has_categories(self) -> bool:
        return len(self._fields.columns[CATEGORY]) > 0

    def categories(self, items: Ints) -> Codes:
        """A code for each item's whole list of categories, or 0 for none."""
        return self._fields.columns[CATEGORY].codes.take(items)

    def brands(self, items: Ints) -> Codes:
        """A code for each item's brand, or 0 for none. Without that attribute, a learned one of text stands in."""
        return self._column(BRAND, is_number=False).codes.take(items, mode="clip")

    def log_prices(self, items: Ints) -> Floats:
        """It is 0 for an item with no price. Without that attribute, a learned number stands in."""
        prices = self._column(PRICE, is_number=True).numbers.take(items, mode="clip")
        return np.log(1 + np.clip(prices, 0, 1e12).astype(np.float32))

    def note_change(self, item: int) -> None:
        self._changed.add(item)

    def nearest(self, items: Ints, count: int) -> Ints:
        """[N, count] the items of each one's category that are nearest to it in price, and blanks if there are few."""
        self._catch_up()
        keys, wanted = np.frombuffer(self._keys, np.int64), self._key_by_row.take(items)
        places = keys.searchsorted(wanted)[:, None] + np.arange(-count // 2, count // 2)
        is_alike = (keys.take(places, mode="clip") ^ wanted[:, None]) >> (_PRICE_BITS + _TIE_BITS) == 0
        is_alike &= (places >= 0) & (places < len(keys))
        return np.where(is_alike, np.frombuffer(self._items, np.int64).take(places, mode="clip"), self._rows.blank)

    def _column(self, usual_name: str, is_number: bool) -> Column:
        for name in (usual_name, *self._learned):
            column = self._fields.columns.get(name, _NO_COLUMN)
            if column.number_count if is_number else column.other_count > column.number_count:
                return column
        return _NO_COLUMN

    def _keys_of(self, items: Ints) -> Ints:
        prices = (self.log_prices(items) * _PRICE_STEPS).astype(np.int64)
        tie_breaks = self._rows.tie_breaks.take(items) & (2**_TIE_BITS - 1)
        categories = self.categories(items).astype(np.int64)
        return ((categories << _PRICE_BITS | prices) << _TIE_BITS | tie_breaks) * (categories > 0)

    def _catch_up(self) -> None:
        """Moves the changed items to their places. If the keys have come to mean something else, it sorts them all."""
        sorted_by = self._fields.columns[CATEGORY].numbering, self._column(PRICE, is_number=True)
        if sorted_by != self._sorted_by:
            self._sort_all(sorted_by)
        if not self._changed:
            return
        changed, self._changed = np.fromiter(self._changed, np.int64), set()
        keys = self._keys_of(changed)
        has_moved = keys != self._key_by_row.take(changed)
        if has_moved.sum() > _SORTED_IN:
            self._sort_all(sorted_by)
            return
        for item, key in zip(changed[has_moved].tolist(), keys[has_moved].tolist(), strict=True):
            if old := self._key_by_row.item(item):
                at = self._items.index(item, bisect_left(self._keys, old))
                del self._keys[at], self._items[at]
            if key:
                self._keys.insert(at := bisect_left(self._keys, key), key)
                self._items.insert(at, item)
            self._key_by_row[item] = key

    def _sort_all(self, sorted_by: tuple[int, Column]) -> None:
        self._sorted_by, self._changed = sorted_by, set()
        self._key_by_row[: self._rows.used] = keys = self._keys_of(np.arange(self._rows.used))
        order = keys.argsort()[len(keys) - np.count_nonzero(keys) :]
        self._keys, self._items = array("q", keys[order].tobytes()), array("q", order.tobytes())
