"""A strategy is one way of ordering items for one request: by the ranker, by trends, by age. Any rule works on any."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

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


def for_each(order: Order, searches: Sequence[Search]) -> list[Order]:
    """An order for each search. The ranker answers them all in one batch."""
    if not isinstance(order, ByRanker):
        return [order] * len(searches)
    tops = order.ranker.top(order.batch.take([order.row] * len(searches)), searches)
    return [order._replace(ranked=ranked) for ranked in zip(searches, tops, strict=True)]


class Prefetched(NamedTuple):
    """An order that takes a search's items from the answer to a wider one, as long as that has enough."""

    order: Order
    wider: Search
    found: TopK

    @staticmethod
    def of(order: Order, wider: Search) -> "Prefetched":
        return Prefetched(order, wider, order.top(wider))

    def top(self, search: Search) -> TopK:
        (kept,) = search.is_eligible(self.found.items).nonzero()
        if len(kept) < search.length and len(self.found.items) >= self.wider.length:
            return self.order.top(search)
        return self.found.take(kept[: search.length])

    def scored(self, items: Ints) -> TopK:
        return self.order.scored(items)

    def parts(self, item: int) -> dict[str, float]:
        return self.order.parts(item)
