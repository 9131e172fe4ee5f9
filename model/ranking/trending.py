"""The list that is the same for everyone: what is trending now, and then what was popular in training."""

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.inference.item_rows import ItemRows
from splitrec.model.live.terms import LiveTerms
from splitrec.model.ranking.rules import TopK
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.retrieval.popular import PopularItems


class Trending:
    def __init__(self, rows: ItemRows, live: LiveTerms) -> None:
        self._live, self._popular = live, PopularItems(rows.tables.popularity)
        self._popularity = rows.padded(rows.tables.popularity)
        # The log's most popular item stands level with one that a single user's worth of recent events has.
        self._trend_weight = max(1.0, float(rows.tables.popularity.max(initial=0)))

    def top(self, params: SearchParams) -> TopK:
        trending = self._live.trending.first(params, params.length + len(params.hidden))
        found = {*self._popular.top(params).tolist(), *trending.tolist()} - set(params.hidden.tolist())
        items, scores, slots = self.scored(np.array(sorted(found), np.int64))
        order = (-scores).argsort(kind="stable")[: params.length]
        return TopK(items[order], scores[order], slots[order])

    def scored(self, items: Ints) -> TopK:
        counts = np.maximum(self._popularity.take(items), self._trend_weight * self._live.trend_of(items))
        return TopK(items, np.log1p(counts), np.full(len(items), -1))
