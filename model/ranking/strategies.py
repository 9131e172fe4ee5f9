"""A strategy is one way of ordering items for one request: by the ranker, by trends, by age. Any rule works on any."""

from typing import NamedTuple, Protocol

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.inference.query import QueryBatch
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.ranking.top_k import TopK
from splitrec.model.retrieval.search import Search


class Order(Protocol):
    def top(self, search: Search) -> TopK:
        """The best eligible items, with their gains in their scores."""

    def scored(self, items: Ints) -> TopK:
        """These distinct items, as they are given, without gains."""

    def parts(self, item: int) -> dict[str, float]:
        """What `scored` gives one item, as named parts that add up to it."""


class ByRanker(NamedTuple):
    ranker: Ranker
    batch: QueryBatch
    row: int
    ranked: tuple[Search, TopK] | None = None  # an answer that was found along with other lists'

    def top(self, search: Search) -> TopK:
        if self.ranked and self.ranked[0] is search:
            return self.ranked[1]
        return self.ranker.top(self.batch.take([self.row]), [search])[0]

    def scored(self, items: Ints) -> TopK:
        return self.ranker.scored(self.batch.take([self.row]), items)

    def parts(self, item: int) -> dict[str, float]:
        return self.ranker.parts(self.batch.take([self.row]), item)

    def without(self, taken: set[int], search: Search) -> "ByRanker":
        """With its answer cut down to that of a search which hides these items too, if enough of it is left."""
        assert self.ranked
        asked, found = self.ranked
        kept = [place for place, item in enumerate(found.items.tolist()) if item not in taken][: search.length]
        is_short = len(kept) < search.length and len(found.items) == asked.length
        return ByRanker(
            self.ranker, self.batch, self.row, None if is_short else (search, found.take(np.array(kept, int)))
        )
