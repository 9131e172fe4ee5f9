"""Choosing items for `explore`: those that the fewest users have had, drawn at random with a lean to the user's taste.

A draw depends only on the user, the item and the hour, so pages and workers agree.
"""

import zlib
from collections.abc import Callable

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.bundle.tables import LOG_COUNT
from splitrec.model.inference.item_rows import ItemRows
from splitrec.model.live.terms import LiveTerms
from splitrec.model.ranking.live_catalog import LiveCatalog
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.ranking.top_k import EXPLORED, TopK
from splitrec.model.retrieval.base import MAX_RANK, SearchParams
from splitrec.model.retrieval.popular import PopularItems
from splitrec.model.retrieval.topk import best
from splitrec.model.times import HOUR_US

_TIER_RATIO = 4  # items of up to 2 users come first, then those of up to 14, and so on
_TASTE = 0.5  # an item's odds of being drawn, as a power of its odds by the score


class Exploration:
    def __init__(self, rows: ItemRows, catalog: LiveCatalog, live: LiveTerms) -> None:
        self._catalog, self._live = catalog, live
        self._events = rows.padded(np.expm1(rows.tables.terms[:, LOG_COUNT]).round())  # in the training log
        self._least_known = PopularItems(_uniform(np.arange(rows.trained), 0) / 2 - self._events[: rows.trained])

    def top(self, request: RecommendRequest, params: SearchParams, scored: Callable[[Ints], TopK]) -> TopK:
        seed, trained = zlib.crc32(f"{request.at_us // HOUR_US}{request.user}".encode()), self._catalog.trained
        live = np.setdiff1d(trained + params.allowed_live.nonzero()[0], params.hidden)
        live = live[best(_uniform(self._catalog.keys(live), seed + 1) - self._tiers(live), MAX_RANK)]
        items, scores, _ = scored(np.concatenate([self._least_known.top(params._replace(length=MAX_RANK)), live]))
        if params.boosts:
            scores = scores + params.boosts.of(items)
        # Adding Gumbel noise and sorting draws without replacement.
        draws = _TASTE * scores - np.log(-np.log(_uniform(self._catalog.keys(items), seed)))
        order = np.lexsort((-draws, self._tiers(items)))[: params.length]
        return TopK(items[order], scores[order], np.full(len(order), EXPLORED))

    def _tiers(self, items: Ints) -> Floats:
        """Within a tier, live items come first, as nothing else may bring them into a list."""
        users = np.maximum(self._events.take(items), self._live.users_of(items))
        return 2 * np.floor(np.log(users + 1.001) / np.log(_TIER_RATIO)) + (items < self._catalog.trained)


def _uniform(keys: Ints, seed: int) -> Floats:
    """A number strictly between 0 and 1 for each key, by multiplicative hashing."""
    mixed = (keys.astype(np.uint64) ^ np.uint64(seed << 31)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return ((mixed >> np.uint64(42)).astype(np.float32) + np.float32(0.5)) / 2**22
