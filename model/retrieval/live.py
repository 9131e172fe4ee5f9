"""Finding candidates among the live items, and among those that the crowd favors. It is the same for every model."""

import numpy as np

from splitrec.model.arrays import Bools, Ints
from splitrec.model.inference.score import Score, UserTerms
from splitrec.model.retrieval.base import NO_ITEMS, SearchParams
from splitrec.model.retrieval.topk import near_top

_ROUNDING_ERROR = 2e-4
_SCANNED_FROM = 48  # fewer live items are all scored in full


class LiveRetriever:
    def __init__(self, score: Score) -> None:
        self._score, self._rows = score, score.rows
        self._marks = np.zeros(len(score.rows), np.int32)

    def by_model(self, user: UserTerms, params: SearchParams) -> Ints:
        """Eligible live items, among which are those that the model scores highest."""
        first, eligible = self._rows.trained, params.allowed_live.copy()
        hidden = params.hidden - first
        eligible[hidden[(hidden >= 0) & (hidden < len(eligible))]] = False
        (places,) = eligible.nonzero()
        if len(places) < _SCANNED_FROM or not self._score.has_bounded_products:
            return first + places
        queries, gates, count = user.query.queries, user.query.gates, len(eligible)
        odds = np.exp(gates - gates.max()) @ np.exp(queries @ self._rows.live_vectors[:count].T)
        estimates = np.log(odds) + self._score.live_item_terms(user, slice(count))
        (moved,) = ((user.moved >= first) & (user.moved < first + count)).nonzero()
        estimates[user.moved[moved] - first] += user.gains[moved]
        return first + places[near_top(estimates[places], params.length, _ROUNDING_ERROR)]

    def by_crowd(self, user: UserTerms, params: SearchParams) -> Ints:
        """Eligible items, among which are those that the crowd scores highest for this user."""
        if not (crowd := user.crowd):
            return NO_ITEMS
        terms, barred = self._score.live, np.concatenate([params.hidden, user.query.seen])
        items = np.concatenate([terms.crowd_leaders.first(params, params.length + len(barred)), crowd.followers])
        scores = terms.crowd_scores.take(items)
        scores[len(items) - len(crowd.gains) :] += crowd.gains
        # Of an item's entries only the last is kept, which has its gain if it has any.
        places = np.arange(len(items), dtype=np.int32)
        self._marks[items] = places
        self._marks[barred] = -1
        is_kept = self._marks.take(items) == places
        if params.allowed or self._rows.live:
            is_kept &= self._is_allowed(items, params)
        items = items[is_kept]
        return items[near_top(scores[is_kept], params.length, _ROUNDING_ERROR)]

    def _is_allowed(self, items: Ints, params: SearchParams) -> Bools:
        first = self._rows.trained
        is_allowed = params.allowed.contains(items) if params.allowed else items < first
        (live,) = ((items >= first) & (items < first + len(params.allowed_live))).nonzero()
        is_allowed[live] = params.allowed_live[items[live] - first]
        return is_allowed
