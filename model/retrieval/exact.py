"""The retriever for a small catalog: one fast scan estimates every item's score, so it misses nothing."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.bundle.graphs import Graph
from splitrec.model.inference.score import Score, UserTerms
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.retrieval.topk import ROUNDING_ERROR, top_floor

# These share one pass over the items. With more, their products would not stay in the processor's cache.
_USERS_AT_ONCE = 8
_HEADROOM = 10  # taken off every score, so that the largest product plus the largest gain does not overflow
_UNDERFLOW = 1e-20  # below such odds, an item that has rounded to zero could be among the best, so all are candidates


def numpy_scan(vectors: Floats) -> Graph:
    """Does what a bundle's `scan` graph does, for a model that has not been exported."""
    return lambda queries, mixing: [mixing @ np.exp(queries @ vectors.T)]


class ExactRetriever:
    device = "cpu"

    def __init__(self, score: Score, scan: Graph) -> None:
        self._scan, self._term_values = scan, np.ascontiguousarray(score.term_values.T)
        self._score, self._last_factors = score, ((b"", 0), self._term_values[0])

    def retrieve(self, users: Sequence[UserTerms], params: Sequence[SearchParams]) -> Iterator[Ints]:
        for start in range(0, len(users), _USERS_AT_ONCE):
            group = slice(start, start + _USERS_AT_ONCE)
            for odds, user, own in zip(self._odds(users[group]), users[group], params[group], strict=True):
                odds *= self._item_factors(user)
                odds[user.moved] = odds.take(user.moved) * np.exp(user.gains)
                if own.boosts:
                    odds *= own.boosts.factors
                odds[own.hidden] = -1
                if own.allowed is None:
                    yield _leading(odds, own.length)
                else:
                    yield own.allowed.items[_leading(odds[own.allowed.items], own.length)]

    def _odds(self, users: Sequence[UserTerms]) -> Floats:
        """[B, V] the exponentials of the scores without any terms, times a constant for each user.

        They rank as the scores do, and a logarithm for every item would add a twentieth to a request's time.
        """
        queries = np.concatenate([user.query.queries for user in users])
        # A row has the weights of one user's own slots. Taking off the largest gate keeps them finite.
        weights, end = np.zeros((len(users), len(queries)), np.float32), 0
        for row, user in enumerate(users):
            gates = user.query.gates.tolist()
            start, end, peak = end, end + len(gates), max(gates) + _HEADROOM
            weights[row, start:end] = [math.exp(gate - peak) for gate in gates]
        return self._scan(queries, weights)[0]

    def _item_factors(self, user: UserTerms) -> Floats:
        """[V] the item terms' factor in the odds. It is kept, as one user's weights are nearly always the next's."""
        if (key := (user.weights.tobytes(), user.shifts_version)) != self._last_factors[0]:
            terms = user.weights @ self._term_values
            if user.shifts_version:
                terms += self._score.live.shifts[: len(terms)]
            self._last_factors = (key, np.exp(terms - terms.max()))
        return self._last_factors[1]


def _leading(odds: Floats, k: int) -> Ints:
    """The positions of all odds that may be among the k highest. Negative ones are hidden."""
    floor = top_floor(odds, k) * (1 - 2 * ROUNDING_ERROR)
    return (odds >= (floor if floor > _UNDERFLOW else 0)).nonzero()[0]
