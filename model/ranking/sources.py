"""A source is one way of ranking items for one request: by the model, by trends, by age. Any rule works on any."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.inference.query import QueryBatch
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.ranking.top_k import POPULAR, TopK
from splitrec.model.retrieval.base import NO_ITEMS, SearchParams


class Source(Protocol):
    def top(self, params: SearchParams) -> TopK:
        """The best eligible items, with their boosts in their scores."""

    def scored(self, items: Ints) -> TopK:
        """These items, as they are given, without boosts."""

    def parts(self, item: int) -> dict[str, float]:
        """What `scored` gives one item, as named parts that add up to it."""


class ModelSource:
    __slots__ = ("_batch", "_may_repeat", "_ranked", "_ranker")

    def __init__(
        self,
        ranker: Ranker,
        batch: Callable[[], QueryBatch],
        request: RecommendRequest,
        ranked: tuple[SearchParams, TopK] | None = None,
    ) -> None:
        """`batch` makes a batch of one. `ranked` is an answer that was found along with other lists'."""
        self._ranker, self._batch, self._may_repeat, self._ranked = ranker, batch, request.may_repeat, ranked

    def top(self, params: SearchParams) -> TopK:
        if self._ranked and self._ranked[0] is params:
            return self._ranked[1]
        return self._ranker.top(self._batch(), [params], [self._may_repeat])[0]

    def scored(self, items: Ints) -> TopK:
        return self._ranker.scored(self._batch(), items, self._may_repeat)

    def parts(self, item: int) -> dict[str, float]:
        score = self._ranker.score
        return score.parts(score.prepare(self._batch(), [self._may_repeat])[0], item)


class _NoSource:
    """For a request about items of which nothing is known."""

    def top(self, params: SearchParams) -> TopK:
        return self.scored(NO_ITEMS)

    def scored(self, items: Ints) -> TopK:
        return TopK(items, np.zeros(len(items), np.float32), np.full(len(items), POPULAR))

    def parts(self, item: int) -> dict[str, float]:
        return {}


NO_SOURCE: Source = _NoSource()
