"""The list that is the same for everyone: what is trending now, and then what was popular in training."""

from weakref import WeakKeyDictionary

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.inference.item_rows import ItemRows
from splitrec.model.live.terms import LiveTerms
from splitrec.model.ranking.top_k import POPULAR, TRENDING, TopK
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.retrieval.boosts import Boosts
from splitrec.model.retrieval.leaders import Leaders
from splitrec.model.retrieval.popular import PopularItems


class Trending:
    def __init__(self, rows: ItemRows, live: LiveTerms) -> None:
        self._live, self._popular = live, PopularItems(rows.tables.popularity)
        self._popularity = rows.padded(rows.tables.popularity)
        # The log's most popular item stands level with one that a single user's worth of recent events has.
        self._trend_weight = max(1.0, float(rows.tables.popularity.max(initial=0)))
        self._trained, self._boosted = rows.trained, WeakKeyDictionary[Boosts, PopularItems]()
        # The trending items as they were last seen, and the same items in the order of their scores.
        self._scored: tuple[Leaders | None, Leaders] = None, live.crowd_leaders

    def top(self, params: SearchParams) -> TopK:
        popular, trending = self._with_boosts(params.boosts) if params.boosts else (self._popular, self._live.trending)
        leaders = trending.first(params, params.length + len(params.hidden))
        found = {*popular.top(params).tolist(), *leaders.tolist()} - set(params.hidden.tolist())
        top = self.scored(np.array(sorted(found), np.int64))
        if params.boosts:
            top = top._replace(scores=top.scores + params.boosts.of(top.items))
        return top.take((-top.scores).argsort(kind="stable")[: params.length])

    def scored(self, items: Ints) -> TopK:
        popularity, trend = self._popularity.take(items), self._live.trend_of(items)
        is_trending = (self._trend_weight * trend > popularity) & self._live.have_enough_users(items)
        counts = np.maximum(popularity, self._trend_weight * trend)
        return TopK(items, np.log1p(counts), np.where(is_trending, TRENDING, POPULAR))

    def parts(self, item: int) -> dict[str, float]:
        popularity = float(np.log1p(self._popularity[item]))
        return {"popularity": popularity, "trend": self.scored(np.array([item])).scores.item() - popularity}

    def _with_boosts(self, boosts: Boosts) -> tuple[PopularItems, Leaders]:
        """The two orders, by the logarithm that a boost adds to."""
        trending, trained = self._live.trending, self._trained
        if boosts not in self._boosted:
            self._boosted[boosts] = PopularItems(np.log1p(self._popularity[:trained]) + boosts.of_trained())
        if self._scored[0] is not trending:
            self._scored = trending, Leaders(trending.items, self.scored(trending.items).scores, trained)
        return self._boosted[boosts], self._scored[1].with_boosts(boosts)
