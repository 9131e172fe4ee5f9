"""The list that is the same for everyone: what is trending now, and then what was popular in training."""

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.inference.item_rows import ItemRows
from splitrec.model.live.terms import LiveTerms
from splitrec.model.ranking.top_k import POPULAR, TRENDING, TopK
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
        top = self.scored(np.array(sorted(found), np.int64))
        return top.take((-top.scores).argsort(kind="stable")[: params.length])

    def scored(self, items: Ints) -> TopK:
        popularity, trend = self._popularity.take(items), self._live.trend_of(items)
        is_trending = (self._trend_weight * trend > popularity) & (self._live.users_of(items) > 1)
        counts = np.maximum(popularity, self._trend_weight * trend)
        return TopK(items, np.log1p(counts), np.where(is_trending, TRENDING, POPULAR))
