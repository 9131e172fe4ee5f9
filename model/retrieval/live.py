"""Finding candidates among the live items, and among those that the crowd favors. It is the same for every model."""

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.inference.score import Score, UserTerms
from splitrec.model.retrieval.base import NO_ITEMS, SearchParams
from splitrec.model.retrieval.topk import ROUNDING_ERROR, near_top, top_floor

_LOWEST = -1e30  # only minus infinity is below it
_SCANNED_FROM = 48  # fewer live items are all scored in full


class LiveRetriever:
    def __init__(self, score: Score) -> None:
        self._score, self._rows = score, score.rows
        self._is_barred = np.zeros(len(score.rows), bool)  # all false between calls

    def by_model(self, user: UserTerms, params: SearchParams) -> Ints:
        """Eligible live items, among which are those that the model scores highest."""
        first, count = self._rows.trained, len(params.allowed_live)
        self._is_barred[params.hidden] = True
        (places,) = (params.allowed_live > self._is_barred[first : first + count]).nonzero()
        self._is_barred[params.hidden] = False
        if len(places) < _SCANNED_FROM or not self._score.has_bounded_products:
            return first + places
        queries, gates = user.query.queries, user.query.gates
        odds = np.exp(gates - gates.max()) @ np.exp(queries @ self._rows.live_vectors[:count].T)
        estimates = np.log(odds) + self._score.live_item_terms(user, slice(count))
        if user.moves_live:
            (moved,) = ((user.moved >= first) & (user.moved < first + count)).nonzero()
            estimates[user.moved[moved] - first] += user.gains[moved]
        gains = params.boosts.of(first + places) if params.boosts else 0
        return first + places[near_top(estimates[places] + gains, params.length, ROUNDING_ERROR)]

    def by_crowd(self, user: UserTerms, params: SearchParams) -> Ints:
        """Eligible items, among which are those that the crowd scores highest for this user. Some may recur."""
        if not (crowd := user.crowd):
            return NO_ITEMS
        terms, (_, followers, scores, _) = self._score.live, crowd
        boosts = params.boosts
        leaders = terms.crowd_leaders.with_boosts(boosts).first(
            params, params.length + len(params.hidden) + len(user.query.seen)
        )
        self._is_barred[params.hidden] = True
        is_out = self._is_barred.take(followers)
        if params.allowed or self._rows.live:
            is_out |= ~params.is_allowed(followers, self._rows.trained)
        scores = np.where(is_out, -np.inf, scores + boosts.of(followers) if boosts else scores)
        self._is_barred[user.query.seen] = True
        leaders = leaders[~self._is_barred.take(leaders)]
        leading = terms.crowd_scores.take(leaders)
        if boosts:
            leading += boosts.of(leaders)
        order = (-leading).argsort(kind="stable")[: params.length]
        leaders, leading = leaders[order], leading[order]
        self._is_barred[params.hidden] = self._is_barred[user.query.seen] = False
        # No gain is negative, so the last place takes at least what it would among the followers or the leaders alone.
        last_leader = leading.item(-1) if len(leaders) == params.length else _LOWEST
        floor = max(top_floor(scores, params.length), last_leader) - ROUNDING_ERROR
        return np.concatenate([followers[scores >= floor], leaders[leading >= floor]])
