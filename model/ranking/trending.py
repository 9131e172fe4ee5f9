"""The list that is the same for everyone in a context: what is trending now, and then what was popular in training."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from splitrec.model.arrays import Bools, Floats, Ints
from splitrec.model.context_values import NO_CONTEXT, ContextValues, labels_of
from splitrec.model.counts.contexts import GOALS, KINDS, LASTING, RECENT
from splitrec.model.counts.trends import DAYS_7, HOURS_2, HOURS_12
from splitrec.model.entries import Entries
from splitrec.model.inference.knowledge import Knowledge
from splitrec.model.ranking.top_k import NEW, POPULAR, TRENDING, TopK
from splitrec.model.retrieval.ordering import Ordering
from splitrec.model.retrieval.search import MAX_RANK, Search
from splitrec.model.times import SECOND_US
from splitrec.model.topk import descending

_CLOCK_STEP_S = 30  # requests within so long share one order
_ORDERS_KEPT = 8  # so that a request for another time does not cost the others theirs
_TIE_BREAK = 1e-6
_SCORED_WHOLE = 1000  # for a mask of so few items, that is quicker than looking for them in an order


class Trending:
    def __init__(self, knowledge: Knowledge, goals: Sequence[str] = ()) -> None:
        """With goals, it lists the best sellers: the items that most users have had with those types."""
        self._goals = goals
        self._counts = knowledge.counts
        self._policy = knowledge.runtime.policy
        self.rows = rows = knowledge.catalog.rows
        self.popularity = rows.padded(rows.tables.popularity)
        # The log's most popular item stands level with one that a single user's worth of recent events has.
        self._trend_weight = max(1.0, float(rows.tables.popularity.max(initial=0)))
        if goals:
            self.popularity *= _TIE_BREAK / self._trend_weight
        for goal in goals:
            if column := knowledge.runtime.types.goal(goal):
                counts = knowledge.runtime.type_popularity[: rows.trained, column - 1 : column].sum(1)
                self.popularity[: len(counts)] += counts
        self.popular = Ordering(np.arange(rows.trained), np.log1p(self.popularity[: rows.trained]), rows)
        self._ordering = lru_cache(_ORDERS_KEPT)(self._new_ordering)

    def at(self, at_us: int, context: ContextValues = NO_CONTEXT) -> "TrendingList":
        clock_s = max(at_us // SECOND_US, self._counts.trends.newest_s) if self._counts.has_counts else 0
        return TrendingList(self, clock_s // _CLOCK_STEP_S * _CLOCK_STEP_S, self._lifts(context))

    def _lifts(self, context: ContextValues) -> Entries | None:
        """The items that lead for the context's telling values, ascending, and how much likelier each is there."""
        table = self._counts.trends.contexts
        if not (context and (telling := table.telling(labels_of(context)))):
            return None
        weights, columns = np.zeros(len(KINDS)), table.columns
        if self._goals:
            weights[GOALS] = 1
        else:
            weights[[RECENT, LASTING]] = 1, self._policy.context_lasting_weight
        rows, priors = map(np.array, zip(*telling, strict=True))
        members = columns.members[rows]
        shares = (table.amounts[members] @ weights + 1e-30) / (columns.whole @ weights + 1e-30)
        from_whole = priors * weights.sum() + (columns.totals[rows] - columns.kept[rows]).clip(min=0) @ weights
        excess = columns.counts[rows] @ weights / (from_whole[:, None] * shares)
        items, places = np.unique(self._counts.context_links.items[members].ravel(), return_inverse=True)
        return Entries(items.astype(np.int64), 1 + np.bincount(places, excess.ravel()).astype(np.float32))

    def ordering(self, clock_s: int) -> Ordering:
        """Of the counted and the live items."""
        return self._ordering(clock_s, self._counts.version)

    def scores(self, items: Ints, clock_s: int, lifts: Floats | float = 1) -> tuple[Floats, Bools]:
        """Also whether each is owed to a trend. Too few users only break ties."""
        if self._goals:
            rows = self._counts.trend_rows.take(items)
            goals = np.sum([self._counts.trends.goals_at(clock_s, goal, rows) for goal in self._goals], 0)
            popularity = self.popularity.take(items)
            return np.log1p(np.maximum(popularity, goals) * lifts), goals > popularity
        half_lives = [HOURS_2, HOURS_12, DAYS_7]
        counts = self._counts.trends.counts_at(clock_s, half_lives, self._counts.trend_rows.take(items))
        are_enough = (counts[:, 1:] > self._policy.trending_users).any(1)
        trends = np.vecdot(counts, np.array(self._policy.trending_weights, np.float32)) * self._trend_weight
        trends[~are_enough] *= _TIE_BREAK
        popularity = self.popularity.take(items)
        return np.log1p(np.maximum(popularity, trends) * lifts), are_enough & (trends > popularity)

    def _new_ordering(self, clock_s: int, version: int) -> Ordering:
        counted = self._counts.counted_items()
        items = np.r_[counted[counted < self.rows.trained], self.rows.trained : self.rows.used]
        return Ordering(items, self.scores(items, clock_s)[0], self.rows)


class TrendingList:
    def __init__(self, trending: Trending, clock_s: int, lifts: Entries | None) -> None:
        self._trending = trending
        self._clock_s = clock_s
        self._lifts = lifts

    def top(self, search: Search) -> TopK:
        items = search.mask.items if search.mask.count <= _SCORED_WHOLE else self._leaders(search)
        top = self.scored(np.setdiff1d(items, search.hidden)).with_gains(search)
        return top.take(descending(top.scores, top.items, self._trending.rows.tie_breaks)[: search.length])

    def _leaders(self, search: Search) -> Ints:
        orderings = self._trending.popular, self._trending.ordering(self._clock_s)
        count = search.length + len(search.hidden) + len(search.lowered)
        matches = []
        if len(search.by_match):  # it takes as many for every page, so that pages agree
            count, matches = MAX_RANK + len(search.hidden), [search.best_matches(MAX_RANK)]
        lifted = [self._lifts.items[search.mask.has(self._lifts.items)]] if self._lifts else []
        leaders = (order.first(count, search.mask, search.boosts) for order in orderings)
        return np.concatenate([*matches, *lifted, *leaders])

    def _lifts_of(self, items: Ints) -> Floats | float:
        if not self._lifts:
            return 1
        places = self._lifts.items.searchsorted(items).clip(max=len(self._lifts.items) - 1)
        return np.where(self._lifts.items[places] == items, self._lifts.scores[places], np.float32(1))

    def scored(self, items: Ints) -> TopK:
        scores, is_trending = self._trending.scores(items, self._clock_s, self._lifts_of(items))
        otherwise = np.where(items < self._trending.rows.trained, POPULAR, NEW)
        return TopK.without_threads(items, scores, np.where(is_trending, TRENDING, otherwise))

    def parts(self, item: int) -> dict[str, float]:
        popularity = float(np.log1p(self._trending.popularity[item]))
        overall = self._trending.scores(np.array([item]), self._clock_s)[0].item()
        parts = {"popularity": popularity, "trend": overall - popularity}
        return parts | {"context": self.scored(np.array([item])).scores.item() - overall} if self._lifts else parts
