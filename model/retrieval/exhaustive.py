"""The retriever that suits any model: every eligible item is a candidate."""

from collections.abc import Iterator, Sequence

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.inference.score import Score, UserTerms
from splitrec.model.retrieval.base import SearchParams


class ExhaustiveRetriever:
    device = "cpu"

    def __init__(self, score: Score) -> None:
        self._size = len(score.tables.vectors)

    def retrieve(self, users: Sequence[UserTerms], params: Sequence[SearchParams]) -> Iterator[Ints]:
        for _, hidden, allowed, *_ in params:
            visible = np.ones(self._size, bool)
            visible[hidden] = False
            yield allowed.items[visible[allowed.items]] if allowed else visible.nonzero()[0]
