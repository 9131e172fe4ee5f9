"""Joining the rows of a table of counts to the catalog's."""

from collections.abc import Collection

import numpy as np

from splitrec.model.arrays import Codes
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.counts.item_table import ItemTable
from splitrec.model.counts.trends import Trends


class Links:
    def __init__(self, catalog: LiveCatalog, table: Trends | ItemTable, most_rows: int) -> None:
        self._catalog = catalog
        self.rows = np.zeros(len(catalog.rows), np.int64)  # the table's, by the catalog's. It is 0 for none
        self._items = np.zeros(most_rows, np.int32)
        self._items[0] = catalog.rows.blank
        self.size = 1
        self.renumberings = 0
        # The table that they were made for, as it was then.
        self._table = table
        self._numbering = 0
        self._version = 0

    @property
    def items(self) -> Codes:
        """The catalog's rows, by the table's. It is blank for an item that the catalog lacks."""
        return self._items[: self.size]

    def is_behind(self, table: Trends | ItemTable) -> bool:
        return table is not self._table or table.numbering != self._numbering or table.version != self._version

    def catch_up(self, table: Trends | ItemTable, changed: Collection[str]) -> list[int]:
        """`changed` are the live items that have come or gone. Gives the catalog's rows that were linked."""
        blank, find = self._catalog.rows.blank, self._catalog.find
        if table is not self._table or table.numbering != self._numbering:
            self.renumberings += 1
            self.rows[self.items] = 0
            self.size = 1
        self._items[self.size : len(table.ids)] = blank
        for item in changed:  # first, as another item may have taken its row
            row = table.rows.get(item, 0)
            self.rows[self._items[row]] = 0
            self._items[row] = blank
        linked = []
        for item in [*table.ids[self.size :], *changed]:
            if (at := find(item)) is not None:
                self.rows[at] = row = table.rows.get(item, 0)
                self._items[row] = at if row else blank
                linked.append(at)
        self._table, self._numbering, self._version = table, table.numbering, table.version
        self.size = len(table.ids)
        return linked
