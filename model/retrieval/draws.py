"""Looking up what a batch's sources need of the worker's sorted tables: the trending items, and the shelves."""

from collections.abc import Sequence

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.attributes.filters import AVAILABLE
from splitrec.model.counts.trends import DAYS_7, HOURS_12, MINUTES_30
from splitrec.model.entries import Entries
from splitrec.model.inference.knowledge import Knowledge
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.recent import Recent
from splitrec.model.retrieval.ordering import Ordering
from splitrec.model.retrieval.search import Search, by_rules
from splitrec.model.retrieval.sources import Draw
from splitrec.model.topk import best


class Draws:
    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge = knowledge
        self._counts = knowledge.counts
        self._rows = knowledge.catalog.rows
        self._policy = knowledge.runtime.policy
        self._popular = best(self._rows.tables.popularity, self._policy.best_sellers)
        self._trending: tuple[int, Ordering] | None = None  # with the version of the counts that it is of

    def of(self, batch: QueryBatch, recent: Recent, searches: Sequence[Search], count: int, is_live: bool) -> Draw:
        policy, shelves = self._policy, None
        if self._knowledge.facts().descriptions.categories is not None:
            newest = recent.items[:, : policy.category_items]
            shelves = self._knowledge.catalog.lookalikes.shelves(newest, policy.category_reach)
        trending = self._trending_entries(searches, count // 2) if is_live else None
        longest_history = int(np.diff(batch.bounds()).max()) if batch.may_repeat.any() else 0
        return Draw(count, shelves, trending, longest_history, self._matches(searches, count))

    def _matches(self, searches: Sequence[Search], count: int) -> Ints | None:
        """Enough to fill the tier's places, so that no poorer match has to."""
        if not any(len(search.by_match) for search in searches):
            return None
        places = next((places for places, candidates in self._policy.tiers if candidates >= count), count)
        items = np.full((len(searches), count), self._rows.blank)
        for row, search in zip(items, searches, strict=True):
            best = search.best_matches(min(places, count))
            row[: len(best)] = best
        return items

    def best_sellers(self, is_live: bool) -> Ints:
        """[2, any] the items that lead the training log, and those that lead the live counts."""
        found = np.full((2, self._policy.best_sellers), self._rows.blank)
        found[0, : len(self._popular)] = self._popular
        if is_live:
            leading = self._by_trend().first(found.shape[1], self._knowledge.catalog.matches.of(AVAILABLE))
            found[1, : len(leading)] = leading
        return found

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
        """So many for each user, and up to as many again to make up for the hidden ones."""
        items = np.full((len(searches), 2 * count), self._rows.blank)
        for (mask, boosts), rows in by_rules(searches).items():
            leading = self._by_trend().first(2 * count, mask, boosts)
            items[rows if len(rows) < len(searches) else slice(None), : len(leading)] = leading
        lengths = np.array([[count + len(search.hidden)] for search in searches], np.float32)
        return Entries(items, np.subtract(lengths, np.arange(2 * count), dtype=np.float32))
