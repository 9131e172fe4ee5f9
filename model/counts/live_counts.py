"""The live counts, by the catalog's rows. A request only reads them, as they have decayed by its own time."""

from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Codes, Floats, Ints
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.counts.clicks import ClickCounts
from splitrec.model.counts.contexts import ContextCounts
from splitrec.model.counts.item_table import MAX_ITEMS, ItemTable
from splitrec.model.counts.links import Links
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


class ItemAmounts(NamedTuple):
    rows: Ints  # by the catalog's rows
    amounts: Floats  # [rows, columns] as in `ItemTable`

    def of(self, items: Ints) -> Floats:
        return self.amounts.take(self.rows.take(items), 0)


class ValueCounts(NamedTuple):
    """What ranking reads of `ContextCounts`."""

    whole: ItemAmounts
    items: Codes  # the catalog's row that each member's number stands for
    members: Codes
    counts: Floats


class LogCounts(NamedTuple):
    """The packed tables of a training log, which a bundle holds. No bytes stand for none."""

    clicks: bytes = b""
    contexts: bytes = b""


NO_LOG_COUNTS = LogCounts()


def _amounts_of(table: ItemTable, links: Links) -> ItemAmounts:
    return ItemAmounts(links.rows, table.amounts[: links.size])


class LiveCounts:
    def __init__(self, catalog: LiveCatalog, from_training: LogCounts = NO_LOG_COUNTS) -> None:
        self._catalog = catalog
        self._rows = rows = catalog.rows
        self.trends = Trends()
        self.version = 0  # it rises whenever the counts or the live items change
        self.trend_links = Links(catalog, self.trends, len(self.trends.users))
        self._click_links = Links(catalog, self.trends.clicks, 1 + MAX_ITEMS)
        self.context_links = Links(catalog, self.trends.contexts, 1 + MAX_ITEMS)
        self.trend_rows = self.trend_links.rows  # by the catalog's rows
        self._companions_used = np.zeros(len(rows) - rows.trained, np.int64)
        self._from_training = from_training
        self.start_from(self.trends)

    def start_from(self, trends: Trends) -> None:
        """Where these have no counts of clicks or of contexts, they take the training log's. Call `catch_up` next."""
        self.trends = trends
        if self._from_training.clicks and not trends.clicks:
            trends.clicks = ClickCounts.unpack(self._from_training.clicks)
        if self._from_training.contexts and not trends.contexts:
            trends.contexts = ContextCounts.unpack(self._from_training.contexts)

    def catch_up(self) -> None:
        """Takes in the changes to the trends and the live items. Call it after each, before the next request."""
        trends, changed, rows = self.trends, self._catalog.live_items.changed, self._rows
        for links, table in ((self._click_links, trends.clicks), (self.context_links, trends.contexts)):
            if links.is_behind(table) or (changed and table):
                links.catch_up(table, changed)
                self.version += 1
        if not (changed or self.trend_links.is_behind(trends)):
            return
        renumberings = self.trend_links.renumberings
        linked = self.trend_links.catch_up(trends, changed)
        changed.clear()
        if self.trend_links.renumberings > renumberings:
            self._companions_used[: rows.live] = -1
        self._companions_used[[at - rows.trained for at in linked if at >= rows.trained]] = -1
        if rows.trained:
            self._place_by_users()
        self.version += 1

    @property
    def has_counts(self) -> bool:
        return self.trends.newest_s > 0

    def counted_items(self) -> Ints:
        """The catalog's row for each of the trends' rows. It is blank for an item that the catalog lacks."""
        return self.trend_links.items.astype(np.int64)

    def current(self) -> Counts:
        """Views of the counts, which hold until these change."""
        trends, links = self.trends, self.trend_links
        columns = (getattr(trends, name)[: links.size] for name in Counts._fields[Counts._fields.index("time_s") :])
        return Counts(links.renumberings, trends.newest_s, trends.totals, links.rows, links.items, *columns)

    def current_clicks(self) -> ItemAmounts | None:
        return _amounts_of(self.trends.clicks, self._click_links) if self.trends.clicks else None

    def current_contexts(self) -> ValueCounts | None:
        """None unless some key is telling."""
        table, links = self.trends.contexts, self.context_links
        if not table.priors:
            return None
        size, columns = len(table.labels), table.columns
        return ValueCounts(_amounts_of(table, links), links.items, columns.members[:size], columns.counts[:size])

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
            companions = self.trend_links.items[self.trends.companions[rows]].astype(np.int64)
            is_used = (np.arange(COMPANIONS) < counts[:, None]) & (companions < trained)
            live.place_among(places, list(map(np.extract, is_used, companions)))
            self._companions_used[places] = counts
