"""Choosing items for `explore`: those that the fewest users have had, drawn at random with a lean to the user's taste.

A draw depends only on the user, the item and the hour, so pages and workers agree.
"""

import zlib
from collections.abc import Callable

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.inference.context import Knowledge
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.ranking.top_k import EXPLORED, EXPLORING, NEW, TopK
from splitrec.model.retrieval.ordering import Ordering
from splitrec.model.retrieval.search import MAX_RANK, Search
from splitrec.model.times import HOUR_US
from splitrec.model.topk import best


class Exploration:
    def __init__(self, knowledge: Knowledge) -> None:
        self._counts = knowledge.counts
        self._policy = knowledge.runtime.policy
        self._rows = rows = knowledge.catalog.rows
        trained = np.arange(rows.trained)
        self._least_known = Ordering(trained, np.subtract(_uniform(trained, 0) / 2, self._events_in_log(trained)), rows)

    def top(self, request: RecommendRequest, search: Search, scored: Callable[[Ints], TopK]) -> TopK:
        seed, rows = zlib.crc32(f"{request.at_us // HOUR_US}{request.user}".encode()), self._rows
        live = np.setdiff1d(rows.trained + search.mask.array[rows.trained :].nonzero()[0], search.hidden)
        live = live[best(_uniform(rows.tie_breaks.take(live), seed + 1) - self._tiers(live), MAX_RANK)]
        trained = self._least_known.first(MAX_RANK + len(search.hidden), search.mask)
        items = np.concatenate([trained[~np.isin(trained, search.hidden)][:MAX_RANK], live])
        scores = scored(items).boosted(search.boosts).scores
        # Adding Gumbel noise and sorting draws without replacement.
        noise = -np.log(-np.log(_uniform(rows.tie_breaks.take(items), seed)))
        draws = self._policy.exploration_taste * scores + noise
        order = np.lexsort((-draws, self._tiers(items)))[: search.length]
        causes = np.where(items < rows.trained, EXPLORED, NEW)
        return TopK(items, scores, np.full(len(items), EXPLORING), causes).take(order)

    def _events_in_log(self, items: Ints) -> Floats:
        return np.expm1(self._rows.log_counts.take(items)).round()

    def _tiers(self, items: Ints) -> Floats:
        """Within a tier, live items come first, as nothing else may bring them into a list."""
        users = np.maximum(self._events_in_log(items), self._counts.users_of(items))
        tiers = np.floor(np.log(users + 1.001) / np.log(self._policy.exploration_tier_ratio))
        return 2 * tiers + (items < self._rows.trained)


def _uniform(keys: Ints, seed: int) -> Floats:
    """A number strictly between 0 and 1 for each key, by multiplicative hashing."""
    mixed = (keys.astype(np.uint64) ^ np.uint64(seed << 31)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return ((mixed >> np.uint64(42)).astype(np.float32) + np.float32(0.5)) / 2**22
