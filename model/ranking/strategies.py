"""A strategy is one way of ordering items for one request: by the ranker, by trends, by age. Any rule works on any."""

from collections.abc import Callable
from typing import Protocol

from splitrec.model.arrays import Ints
from splitrec.model.inference.query import QueryBatch
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.ranking.top_k import TopK
from splitrec.model.retrieval.search import Search


class Order(Protocol):
    def top(self, search: Search) -> TopK:
        """The best eligible items, with their boosts in their scores."""

    def scored(self, items: Ints) -> TopK:
        """These distinct items, as they are given, without boosts."""

    def parts(self, item: int) -> dict[str, float]:
        """What `scored` gives one item, as named parts that add up to it."""


class ByRanker:
    __slots__ = ("_batch", "_ranked", "_ranker")

    def __init__(
        self, ranker: Ranker, batch: Callable[[], QueryBatch], ranked: tuple[Search, TopK] | None = None
    ) -> None:
        """`batch` makes a batch of one. `ranked` is an answer that was found along with other lists'."""
        self._ranker = ranker
        self._batch = batch
        self._ranked = ranked

    def top(self, search: Search) -> TopK:
        if self._ranked and self._ranked[0] is search:
            return self._ranked[1]
        return self._ranker.top(self._batch(), [search])[0]

    def scored(self, items: Ints) -> TopK:
        return self._ranker.scored(self._batch(), items)

    def parts(self, item: int) -> dict[str, float]:
        return self._ranker.parts(self._batch(), item)
