"""The sources of candidates, and how their nominations are merged. To add one, put its function in `SOURCES`.

A source gives entries with scores above zero, which only order its own nominations. An item may come several times.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from splitrec.model.arrays import Bools, Floats, Ints
from splitrec.model.attributes.filters import AVAILABLE
from splitrec.model.counts.trends import DAYS_7, FOLLOWERS, HOURS_12, MINUTES_30
from splitrec.model.entries import NO_ENTRIES, Columns, Entries
from splitrec.model.inference.context import Context, Knowledge
from splitrec.model.retrieval.ordering import Ordering
from splitrec.model.retrieval.scan import Retriever
from splitrec.model.retrieval.search import Search, by_rules, hidden_entries
from splitrec.model.topk import best


def covisits(context: Context) -> Entries:
    """What other users have lately had just after and just before the recent items."""
    if not context.is_live:
        return NO_ENTRIES
    lists = context.covisits
    places, directions = np.divmod(lists.places, 2)
    weights = context.recency[lists.rows, places] * np.array(context.policy.covisit_weights, np.float32)[directions]
    return lists.entries(weights, FOLLOWERS)


def neighbors(context: Context) -> Entries:
    """What the users of the recent items also had, in the training log."""
    lists = context.neighbors
    return lists.entries(context.recency[lists.rows, lists.places], context.policy.neighbor_nominees)


def category(context: Context) -> Entries:
    """Items of the newest items' categories at about their prices: the popular ones, and those of the same brand."""
    lookalikes, policy = context.catalog.lookalikes, context.policy
    if not lookalikes.has_categories:
        return NO_ENTRIES
    newest = context.recent.items[:, : policy.category_items]
    cells = (lookalikes.categories(newest) * context.recency[:, : policy.category_items]).nonzero()
    items = lookalikes.nearest(newest[cells], policy.category_reach)
    brands = lookalikes.brands(newest[cells])[:, None]
    scores = 1 + context.rows.log_counts.take(items)
    if context.is_live:
        scores += np.log(1 + context.counts.users_of(items), dtype=np.float32)
    scores *= 1 + ((lookalikes.brands(items) == brands) & (brands > 0))
    scores *= _by_price_rank(policy.category_reach) * (items < context.rows.blank)
    floors = np.sort(scores)[:, -policy.category_nominees, None]
    return Entries.of(cells[0], items, scores * (scores >= floors) * context.recency[cells][:, None])


@cache
def _by_price_rank(reach: int) -> Floats:
    return 1 / (1 + 2 * np.abs(np.linspace(-1, 1, reach, dtype=np.float32)))


def own_items(context: Context) -> Entries:
    """What the user has had, for a list that may repeat it."""
    batch, events = context.batch, context.batch.history
    if not batch.may_repeat.any():
        return NO_ENTRIES
    events_ago = (batch.bounds().take(events.rows + 1) - np.arange(len(events.rows))).astype(np.float32)
    shares = events.masses / (np.bincount(events.rows, events.masses).take(events.rows) + 1e-30)
    return Entries.of(events.rows, events.items, (1 / events_ago + shares).astype(np.float32))


def focus(context: Context) -> Entries:
    return context.batch.focus.gains if context.batch.focus else NO_ENTRIES


SOURCES: dict[str, Callable[[Context], Entries]] = {
    "covisits": covisits,
    "neighbors": neighbors,
    "category": category,
    "own items": own_items,
    "focus": focus,
}


class Sources:
    """Besides `SOURCES` there are two that search the whole catalog under the rules: the threads, and the trends."""

    def __init__(self, knowledge: Knowledge, retrievers: Sequence[Retriever]) -> None:
        self._counts = knowledge.counts
        self._rows = knowledge.catalog.rows
        self.retrievers = retrievers
        self._popular = best(self._rows.tables.popularity, knowledge.runtime.policy.best_sellers)
        self._trending: tuple[int, Ordering] | None = None  # with the version of the counts that it is of

    def candidates(self, context: Context, searches: Sequence[Search], count: int, is_learned: bool = True) -> Ints:
        """[B, count] eligible items, the most promising first. Blanks pad them only where there are no more.

        Unless the ranker `is_learned`, it knows only the threads and the user's own items, so only those nominate.
        """
        tie_breaks, batch = self._rows.tie_breaks, context.batch
        if all(search.mask.count <= count for search in searches):
            return self._all_eligible(searches, count)
        found = {
            name: source(context) for name, source in SOURCES.items() if is_learned or name in ("own items", "focus")
        }
        found = {name: entries for name, entries in found.items() if len(entries.rows)}
        sparse = len(found)
        found["threads"] = Entries.join([retriever.nearest(batch, searches, count) for retriever in self.retrievers])
        if context.is_live:
            found["trending"] = self._trending_entries(searches, count // 2)

        # All sources are handled at once, with a row for each pair of a source and a user.
        # With the hidden entries added to each source's, a hidden item's sum is minus infinity.
        hidden = hidden_entries(searches)
        parts = [part for entries in found.values() for part in (entries, hidden)]
        joined = Entries.join(parts)
        first_rows = (np.arange(len(parts)) // 2 * batch.size).repeat([len(part.rows) for part in parts])
        entries = joined._replace(rows=joined.rows + first_rows).summed()
        _apply_rules(entries, searches, unboosted=int(entries.rows.searchsorted(sparse * batch.size)))
        entries, ranks = entries.best(count, tie_breaks)

        # Reciprocal rank fusion (Cormack, Clarke and Büttcher, 2009).
        sources, users = np.divmod(entries.rows, batch.size)
        weights = np.array([context.policy.source_weights.get(name, 1) for name in found], np.float32)
        votes = weights.take(sources) / (ranks + context.policy.fusion_offset * count / context.policy.tiers[0][1])
        chosen, ranks = Entries(users, entries.items, votes).summed().best(count, tie_breaks)
        items = np.full((batch.size, count), self._rows.blank)
        items[chosen.rows, ranks] = chosen.items
        return items

    def are_best_sellers(self, context: Context, items: Ints) -> Bools:
        """Whether each of the items [B, N] leads the live counts or, where those have faded, the training log."""
        in_log = (items[..., None] == self._popular).any(2)
        if not context.is_live:
            return in_log
        leading = self._by_trend().first(context.policy.best_sellers, context.catalog.matches.of(AVAILABLE))
        return np.where(context.trust[:, None] > 1 / 2, (items[..., None] == leading).any(2), in_log)

    def _all_eligible(self, searches: Sequence[Search], count: int) -> Ints:
        items = np.full((len(searches), count), self._rows.blank)
        for (mask, _), rows in by_rules(searches).items():
            items[rows, : mask.count] = mask.items
        return Columns(items).without(hidden_entries(searches), self._rows.blank)

    def _by_trend(self) -> Ordering:
        """All counts of one half-life decay alike, so this order does not depend on a request's time."""
        counts, trends = self._counts, self._counts.trends
        if not self._trending or self._trending[0] != counts.version:
            half_lives = [MINUTES_30, HOURS_12, DAYS_7]
            items = counts.counted_items()
            shares = trends.counts_at(trends.newest_s, half_lives)[: len(items)] @ (1 / (trends.totals[half_lives] + 5))
            self._trending = counts.version, Ordering(items, np.log(shares + np.float32(1e-30)), self._rows)
        return self._trending[1]

    def _trending_entries(self, searches: Sequence[Search], count: int) -> Entries:
        found = []
        for (mask, boosts), rows in by_rules(searches).items():
            lengths = np.array([count + min(count, len(searches[row].hidden)) for row in rows])
            items = self._by_trend().first(int(lengths.max()), mask, boosts)
            users, places = (np.arange(len(items)) < lengths[:, None]).nonzero()
            found.append(Entries(np.take(rows, users), items.take(places), -places.astype(np.float32)))
        return Entries.join(found)


def _apply_rules(entries: Entries, searches: Sequence[Search], unboosted: int) -> None:
    """Sets the scores of ineligible entries to minus infinity, and boosts so many entries at the start."""
    groups = by_rules(searches)
    for (mask, boosts), rows in groups.items():
        is_ruled = np.isin(entries.rows % len(searches), rows) if len(groups) > 1 else np.ones(len(entries.rows), bool)
        np.putmask(entries.scores, is_ruled & ~mask.has(entries.items), -np.inf)
        if boosts:
            gains = boosts.of(entries.items[:unboosted]) * is_ruled[:unboosted]
            entries.scores[:unboosted] *= np.exp(gains.clip(-40, 40))
