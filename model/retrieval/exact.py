"""The retriever for a small catalog: one fast scan estimates every item's score, so it misses nothing."""

import math
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.bundle.graphs import Graph
from splitrec.model.inference.score import Score, UserTerms
from splitrec.model.retrieval.base import NO_ITEMS, SearchParams
from splitrec.model.retrieval.boosts import Boosts
from splitrec.model.retrieval.selection import Selection
from splitrec.model.retrieval.topk import ROUNDING_ERROR, top_floor

# These share one pass over the items. With more, their products would not stay in the processor's cache.
_USERS_AT_ONCE = 8
_COPY_AFTER_USES, _MOST_COPIES = 12, 16  # a copy costs about as much as it saves in so many requests
_HEADROOM = 10  # taken off every score, so that the largest product plus the largest gain does not overflow
_UNDERFLOW = 1e-20  # below such odds, an item that has rounded to zero could be among the best, so all are candidates


def numpy_scan(vectors: Floats) -> Graph:
    """Does what a bundle's `scan` graph does, for a model that has not been exported."""
    return lambda queries, mixing: [mixing @ np.exp(queries @ vectors.T)]


class _Subset:
    """A copy of the vectors of a selection that requests keep asking for, so that only those are scanned."""

    def __init__(self, selection: Selection, vectors: Floats) -> None:
        self.items, columns = selection.items, np.zeros((vectors.shape[1], selection.size + 1), np.float32)
        columns[:, :-1] = vectors[self.items].T
        self.scan = numpy_scan(columns.T)
        self.places = np.full(len(vectors), selection.size)  # every other item has the last column, a spare one
        self.places[self.items] = np.arange(selection.size)
        self.factors: tuple[Floats | None, Boosts | None, Floats] = None, None, columns[0]  # what from, and the product


class ExactRetriever:
    device = "cpu"

    def __init__(self, score: Score, scan: Graph) -> None:
        self._scan, self._term_values = scan, np.ascontiguousarray(score.term_values.T)
        self._score, self._last_factors = score, ((b"", 0), self._term_values[0])
        self._uses, self._subsets = WeakKeyDictionary[Selection, int](), WeakKeyDictionary[Selection, _Subset]()

    def retrieve(self, users: Sequence[UserTerms], params: Sequence[SearchParams]) -> list[Ints]:
        rows_of: dict[_Subset | None, list[int]] = {}
        for row, own in enumerate(params):
            rows_of.setdefault(self._subset(own.allowed) if own.allowed else None, []).append(row)
        found = [NO_ITEMS] * len(users)
        for subset, rows in rows_of.items():
            for start in range(0, len(rows), _USERS_AT_ONCE):
                group = rows[start : start + _USERS_AT_ONCE]
                by_user = _odds([users[row] for row in group], subset.scan if subset else self._scan)
                for row, odds in zip(group, by_user, strict=True):
                    user, own = users[row], params[row]
                    found[row] = self._of_subset(odds, user, own, subset) if subset else self._of_all(odds, user, own)
        return found

    def _of_all(self, odds: Floats, user: UserTerms, params: SearchParams) -> Ints:
        odds *= self._item_factors(user)
        odds[user.moved] = odds.take(user.moved) * np.exp(user.gains)
        if params.boosts:
            odds *= params.boosts.factors
        odds[params.hidden] = -1
        if params.allowed is None:
            return _leading(odds, params.length)
        return params.allowed.items.take(_leading(odds.take(params.allowed.items), params.length))

    def _of_subset(self, odds: Floats, user: UserTerms, params: SearchParams, subset: _Subset) -> Ints:
        factors, boosts = self._item_factors(user), params.boosts
        if subset.factors[0] is not factors or subset.factors[1] is not boosts:
            subset.factors = factors, boosts, (factors * boosts.factors if boosts else factors).take(subset.items)
        odds[:-1] *= subset.factors[2]
        moved = subset.places.take(user.moved)
        odds[moved] = odds.take(moved) * np.exp(user.gains)
        odds[subset.places.take(params.hidden)] = -1
        return subset.items.take(_leading(odds[:-1], params.length))

    def _subset(self, allowed: Selection) -> _Subset | None:
        if (found := self._subsets.get(allowed)) or 3 * allowed.size > 2 * self._term_values.shape[1]:
            return found
        self._uses[allowed] = self._uses.get(allowed, 0) + 1
        if self._uses[allowed] >= _COPY_AFTER_USES:
            if len(self._subsets) >= _MOST_COPIES:
                del self._subsets[next(iter(self._subsets))]
            self._uses[allowed], self._subsets[allowed] = 0, _Subset(allowed, self._score.tables.vectors)
        return self._subsets.get(allowed)

    def _item_factors(self, user: UserTerms) -> Floats:
        """[V] the item terms' factor in the odds. It is kept, as one user's weights are nearly always the next's."""
        if (key := (user.weights.tobytes(), user.shifts_version)) != self._last_factors[0]:
            terms = user.weights @ self._term_values
            if user.shifts_version:
                terms += self._score.live.shifts[: len(terms)]
            self._last_factors = (key, np.exp(terms - terms.max()))
        return self._last_factors[1]


def _odds(users: Sequence[UserTerms], scan: Graph) -> Floats:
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
    return scan(queries, weights)[0]


def _leading(odds: Floats, k: int) -> Ints:
    """The positions of all odds that may be among the k highest. Negative ones are hidden."""
    floor = top_floor(odds, k) * (1 - 2 * ROUNDING_ERROR)
    return (odds >= (floor if floor > _UNDERFLOW else 0)).nonzero()[0]
