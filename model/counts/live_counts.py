"""The live counts, by the catalog's rows. A request only reads them, as they have decayed by its own time."""

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.counts.trends import COMPANIONS, FOLLOWERS, HALF_LIVES_S, PAIR_HALF_LIVES_S, Trends, decay
from splitrec.model.entries import Lists

_DIRECTIONS = np.arange(2)
_PAIR_PRIOR = 2  # added to the total that a pair's count is a share of, so that one pair of one is not a certainty


class LiveCounts:
    def __init__(self, catalog: LiveCatalog) -> None:
        self._catalog = catalog
        self._rows = rows = catalog.rows
        self.trends = Trends()
        self.version = 0  # it rises whenever the counts or the live items change
        self.trend_rows = np.zeros(len(rows), np.int32)  # by the catalog's rows
        self.item_rows = np.full(len(self.trends.users), rows.blank)  # by the trends' rows
        self._companions_used = np.zeros(len(rows.live_vectors), np.int64)
        # The trends that the two kinds of rows were linked for, their numbering, size and version.
        self._linked, self._numbering, self._size, self._version = self.trends, 0, 1, 0

    def catch_up(self) -> None:
        """Takes in the changes to the trends and the live items. Call it after each, before the next request."""
        trends, live, rows = self.trends, self._catalog.live_items, self._rows
        is_renumbered = trends is not self._linked or trends.numbering != self._numbering
        if not (is_renumbered or live.changed or trends.version != self._version):
            return
        if is_renumbered:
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
        return self.item_rows[: self._size]

    def clock_s(self, at_s: Ints) -> Ints:
        """The time that counts are decayed to for each request. It is never before the latest of them."""
        return np.maximum(at_s, self.trends.newest_s)

    def totals_at(self, clock_s: Ints) -> Floats:
        """[B, half-lives] the sum of all items' counts."""
        return self.trends.totals * decay(clock_s - self.trends.newest_s, HALF_LIVES_S)

    def users_of(self, items: Ints) -> Ints:
        return self.trends.users.take(self.trend_rows.take(items))

    def covisits(self, rows: Ints, places: Ints, items: Ints, clock_s: Ints) -> Lists:
        """Two lists for each of these items: what users had just after it, and just before it.

        A list's place is twice its item's, plus that direction. Its amounts are shares of its total, by kind.
        """
        trends, own = self.trends, self.trend_rows.take(items)
        left = decay(clock_s - trends.time_s.take(own), PAIR_HALF_LIVES_S)[:, None]
        scales = np.divide(left, trends.pair_totals.take(own, 0) * left + _PAIR_PRIOR)
        return Lists(
            rows=rows.repeat(2),
            places=(2 * places[:, None] + _DIRECTIONS).ravel(),
            items=self.item_rows.take(trends.followers.take(own, 0)).reshape(-1, FOLLOWERS),
            table=trends.pair_counts.reshape(-1, FOLLOWERS, len(PAIR_HALF_LIVES_S)),
            table_rows=(2 * own[:, None] + _DIRECTIONS).ravel(),
            scales=scales.reshape(-1, len(PAIR_HALF_LIVES_S)),
        )

    def _place_by_users(self) -> None:
        """Gives the live items that have no content their vectors from their first 1, 2, 4 and so on companions.

        Each new vector has the users who have that item replayed, so a vector changes only a few times.
        """
        live, trained, count = self._catalog.live_items, self._rows.trained, self._rows.live
        (places,) = (live.lacks_content[:count] & (self._companions_used[:count] < COMPANIONS)).nonzero()
        rows = self.trend_rows[trained + places]
        counts = 2 ** np.frexp(self.trends.companion_count[rows])[1] // 2
        is_due = counts != self._companions_used[places]
        for at, row, count in zip(*(column[is_due].tolist() for column in (places, rows, counts)), strict=True):
            companions = self.item_rows[self.trends.companions[row, :count]]
            live.place_among(at, companions[companions < trained])
            self._companions_used[at] = count
