"""The live counts, by the catalog's rows. A request only reads them, as they have decayed by its own time."""

from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Codes, Floats, Ints
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.counts.trends import COMPANIONS, Trends


class Counts(NamedTuple):
    """What ranking reads of them. From `items` on, each has a row for each counted item, as in `Trends`."""

    numbering: int  # it rises when the rows are numbered anew
    newest_s: int
    totals: Floats
    rows: Ints  # by the catalog's rows. It is 0 for an item that is not counted
    items: Codes  # the catalog's rows. It is blank for an item that the catalog lacks
    time_s: Ints
    first_s: Ints
    last_s: Ints
    users: Ints
    counts: Floats
    openings: Floats
    pair_totals: Floats
    followers: Codes
    pair_counts: Floats

    def users_of(self, items: Ints) -> Ints:
        return self.users.take(self.rows.take(items))


class LiveCounts:
    def __init__(self, catalog: LiveCatalog) -> None:
        self._catalog = catalog
        self._rows = rows = catalog.rows
        self.trends = Trends()
        self.version = 0  # it rises whenever the counts or the live items change
        self._renumberings = 0
        self.trend_rows = np.zeros(len(rows), np.int64)  # by the catalog's rows
        self.item_rows = np.full(len(self.trends.users), rows.blank, np.int32)  # by the trends' rows
        self._companions_used = np.zeros(len(rows) - rows.trained, np.int64)
        # The trends that the two kinds of rows were linked for, their numbering, size and version.
        self._linked, self._numbering, self._size, self._version = self.trends, 0, 1, 0

    def catch_up(self) -> None:
        """Takes in the changes to the trends and the live items. Call it after each, before the next request."""
        trends, live, rows = self.trends, self._catalog.live_items, self._rows
        is_renumbered = trends is not self._linked or trends.numbering != self._numbering
        if not (is_renumbered or live.changed or trends.version != self._version):
            return
        if is_renumbered:
            self._renumberings += 1
            self.trend_rows[self.item_rows] = 0
            self.item_rows[:] = rows.blank
            self._companions_used[: rows.live] = -1
        for item in live.changed:  # first, as another item may have taken its row
            row = trends.rows.get(item, 0)
            self.trend_rows[self.item_rows[row]] = 0
            self.item_rows[row] = rows.blank
        for item in [*trends.ids[1 if is_renumbered else self._size :], *live.changed]:
            if (at := self._catalog.find(item)) is not None:
                self.trend_rows[at] = row = trends.rows.get(item, 0)
                self.item_rows[row] = at if row else rows.blank
                if at >= rows.trained:
                    self._companions_used[at - rows.trained] = -1
        live.changed.clear()
        self._linked, self._numbering = trends, trends.numbering
        self._size, self._version = len(trends.ids), trends.version
        if rows.trained:
            self._place_by_users()
        self.version += 1

    @property
    def has_counts(self) -> bool:
        return self.trends.newest_s > 0

    def counted_items(self) -> Ints:
        """The catalog's row for each of the trends' rows. It is blank for an item that the catalog lacks."""
        return self.item_rows[: self._size].astype(np.int64)

    def current(self) -> Counts:
        """Views of the counts, which hold until these change."""
        columns = (
            getattr(self.trends, name)[: self._size] for name in Counts._fields[Counts._fields.index("time_s") :]
        )
        rows = self.trend_rows, self.item_rows[: self._size]
        return Counts(self._renumberings, self.trends.newest_s, self.trends.totals, *rows, *columns)

    def _place_by_users(self) -> None:
        """Gives the live items that have no content their vectors from their first 1, 2, 4 and so on companions.

        Each new vector has the users who have that item replayed, so a vector changes only a few times.
        """
        live, trained, count = self._catalog.live_items, self._rows.trained, self._rows.live
        (places,) = (live.lacks_content[:count] & (self._companions_used[:count] < COMPANIONS)).nonzero()
        rows = self.trend_rows[trained + places]
        counts = 2 ** np.frexp(self.trends.companion_count[rows])[1] // 2
        if (is_due := counts != self._companions_used[places]).any():
            places, rows, counts = places[is_due], rows[is_due], counts[is_due]
            companions = self.item_rows[self.trends.companions[rows]].astype(np.int64)
            is_used = (np.arange(COMPANIONS) < counts[:, None]) & (companions < trained)
            live.place_among(places, list(map(np.extract, is_used, companions)))
            self._companions_used[places] = counts
