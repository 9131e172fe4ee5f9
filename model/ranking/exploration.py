"""Choosing items for `explore`: those that the fewest users have had or seen, drawn with a lean to the user's taste.

A draw depends only on the user, the item and the hour, so pages and workers agree.
"""

import zlib
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.attributes.masks import Mask
from splitrec.model.counts.clicks import CLICKS, EXPECTED, VIEWS
from splitrec.model.inference.knowledge import Knowledge
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.ranking.strategies import Order
from splitrec.model.ranking.top_k import EXPLORED, EXPLORING, NEW, NO_TOP, TopK
from splitrec.model.retrieval.ordering import Ordering
from splitrec.model.retrieval.search import MAX_RANK, Search
from splitrec.model.times import HOUR_US

_KNOWN_LEAST = 2 * MAX_RANK  # so many trained items are drawn from, and so many live ones
_UNWANTED = 1000  # the tier of an item that has been shown often, and never clicked
_POOL = 128  # taste chooses among so many at a time


class Exploration:
    """The items that are known least. Those of one *tier* are known about equally little."""

    def __init__(self, knowledge: Knowledge) -> None:
        self._counts = knowledge.counts
        self.policy = knowledge.runtime.policy
        self.rows = knowledge.catalog.rows
        self._trained: tuple[int, Ordering] | None = None  # with the hour of the views that it is of
        self._live: tuple[tuple[int, int], Ordering] | None = None  # with the hour and the version that it is of
        self._by_mask: WeakKeyDictionary[Mask, tuple[Ints, Floats]] = WeakKeyDictionary()

    def least_known(self, mask: Mask, hour: int) -> tuple[Ints, Floats]:
        """Of the mask's items, with their tiers. Where many live items share a tier, each hour has others."""
        rows = self.rows
        if not self._live or self._live[0] != (hour, self._counts.version):
            live = np.arange(rows.trained, rows.used)
            ordering = Ordering(live, np.subtract(_uniform(rows.tie_breaks.take(live), hour), self.tiers(live)), rows)
            self._live, self._by_mask = ((hour, self._counts.version), ordering), WeakKeyDictionary()
        if mask not in self._by_mask:
            orderings = self._live[1], self._trained_ordering(hour)
            items = np.concatenate([order.first(_KNOWN_LEAST, mask) for order in orderings])
            tiers = self.tiers(items)
            self._by_mask[mask] = items[tiers < _UNWANTED], tiers[tiers < _UNWANTED]
        return self._by_mask[mask]

    def tiers(self, items: Ints) -> Floats:
        """Within a tier, live items come first, as nothing else may bring them into a list."""
        users = np.maximum(self._known(items), self._counts.trends.users.take(self._counts.trend_rows.take(items)))
        tiers = np.floor(np.log(users + 1.001) / np.log(self.policy.exploration_tier_ratio))
        return np.minimum(2 * tiers + (items < self.rows.trained), _UNWANTED).astype(np.float32)

    def _trained_ordering(self, hour: int) -> Ordering:
        hour = hour if self._counts.trends.clicks else 0
        if not self._trained or self._trained[0] != hour:
            trained = np.arange(self.rows.trained)
            scores = np.subtract(_uniform(trained, 0) / 2, self._known(trained).clip(max=1e9))
            self._trained = hour, Ordering(trained, scores, self.rows)
        return self._trained[1]

    def _known(self, items: Ints) -> Floats:
        """How many users' worth the training log and the reported views say of each. An unwanted one has infinity."""
        events, policy = np.expm1(self.rows.log_counts.take(items)).round(), self.policy
        if not (counts := self._counts.current_clicks()):
            return events
        amounts = counts.of(items)
        has_had_chance = (amounts[:, VIEWS] >= policy.unclicked_views) | (
            amounts[:, EXPECTED] >= policy.unclicked_expected
        )
        is_unwanted = has_had_chance & (amounts[:, CLICKS] < 1 / 2)
        return np.where(
            is_unwanted, np.float32(np.inf), np.maximum(events, amounts[:, VIEWS] / policy.exploration_views)
        )


class Explored:
    """One request's draw. The items are shuffled within their tiers, and then scored a pool at a time."""

    def __init__(self, exploration: Exploration, request: RecommendRequest, search: Search) -> None:
        self._exploration = exploration
        self._hour = request.at_us // HOUR_US
        self._seed = zlib.crc32(f"{self._hour}{request.user}".encode())
        self._search = search
        self._shuffled = self._shuffle(search.mask)
        self.first_pool = self._shuffled[:_POOL]
        self.first_scored: TopK | None = None  # its eligible items with their gains, if they were scored in a batch

    def ranking_by(self, order: Order) -> Callable[[Search], TopK]:
        return partial(self._top, order)

    def _top(self, order: Order, search: Search) -> TopK:
        items = self._shuffled if search.mask is self._search.mask else self._shuffle(search.mask)
        found = NO_TOP
        for start in range(0, len(items), _POOL):
            scored = self.first_scored if search is self._search and not start else None
            if scored is None:
                pool = items[start : start + _POOL]
                scored = order.scored(pool[search.is_eligible(pool)]).with_gains(search)
            found = TopK.join([found, self._drawn(scored)])
            if len(found.items) >= search.length:
                break
        return found.take(slice(search.length))

    def _shuffle(self, mask: Mask) -> Ints:
        items, tiers = self._exploration.least_known(mask, self._hour)
        chances = _uniform(self._exploration.rows.tie_breaks.take(items), self._seed + 1)
        return items.take((tiers.astype(np.float64) + chances).argsort())

    def _drawn(self, scored: TopK) -> TopK:
        """Adding Gumbel noise and sorting draws without replacement."""
        (items, scores, *_), rows = scored, self._exploration.rows
        noise = -np.log(-np.log(_uniform(rows.tie_breaks.take(items), self._seed)))
        draws = self._exploration.policy.exploration_taste * scores + noise
        causes = np.where(items < rows.trained, EXPLORED, NEW)
        order = np.lexsort((-draws, self._exploration.tiers(items)))
        return TopK(items, scores, np.full(len(items), EXPLORING), causes).take(order)


def _uniform(keys: Ints, seed: int) -> Floats:
    """A number strictly between 0 and 1 for each key, by multiplicative hashing."""
    mixed = (keys.astype(np.uint64) ^ np.uint64(seed << 31)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return ((mixed >> np.uint64(42)).astype(np.float32) + np.float32(0.5)) / 2**22
