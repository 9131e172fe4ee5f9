"""The pipeline's first two stages: retrieve and score."""

from collections.abc import Iterator, Sequence

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.score import Score, Scores, UserTerms
from splitrec.model.ranking.top_k import FOLLOWER, TRENDING, TopK
from splitrec.model.retrieval.base import Retriever, SearchParams
from splitrec.model.retrieval.live import LiveRetriever
from splitrec.model.retrieval.topk import best

_CANDIDATES_AT_ONCE = 2048  # users are scored together until they have so many, which bounds the memory
_SORTED_WHOLE = 256  # up to so many candidates, one sort is quicker than a partition and a sort


class Ranker:
    """A score is the higher of two, so the best by it are among the best by each. Each is retrieved apart."""

    def __init__(self, score: Score, retriever: Retriever) -> None:
        self.score, self.retriever, self._live = score, retriever, LiveRetriever(score)

    def top(self, batch: QueryBatch, params: Sequence[SearchParams], include_seen: Sequence[bool]) -> list[TopK]:
        users = self.score.prepare(batch, include_seen)
        tops: list[TopK] = []
        group, size = [], 0
        for user, found, own in zip(users, self._candidates(users, params), params, strict=True):
            group.append((user, found, own))
            size += len(found)
            if size >= _CANDIDATES_AT_ONCE or user is users[-1]:
                tops += self._best(*zip(*group, strict=True))
                group, size = [], 0
        return tops

    def scored(self, batch: QueryBatch, items: Ints, include_seen: bool) -> TopK:
        """These items, as they are given, with their scores for a batch's one user."""
        scores = self.score(self.score.prepare(batch, [include_seen])[0], items)
        return TopK(items, scores.total, _slots(scores))

    def _candidates(self, users: Sequence[UserTerms], params: Sequence[SearchParams]) -> Iterator[Ints]:
        rows = self.score.rows
        trained_only = zip(*map(self._without_live, users, params), strict=True) if rows.live else (users, params)
        for user, own, found in zip(users, params, self.retriever.retrieve(*trained_only), strict=True):
            if len(own.allowed_live):
                found = np.concatenate([found, self._live.by_model(user, own)])
            if user.crowd:
                found = np.array(sorted({*found.tolist(), *self._live.by_crowd(user, own).tolist()}), np.int64)
            yield found

    def _without_live(self, user: UserTerms, params: SearchParams) -> tuple[UserTerms, SearchParams]:
        trained = self.score.rows.trained
        hidden = params.hidden[params.hidden < trained]
        if user.moves_live:
            is_kept = user.moved < trained
            user = user._replace(moved=user.moved[is_kept], gains=user.gains[is_kept])
        return user, SearchParams(params.length, hidden, params.allowed, boosts=params.boosts)

    def _best(
        self, users: Sequence[UserTerms], candidates: Sequence[Ints], params: Sequence[SearchParams]
    ) -> Iterator[TopK]:
        found = self.score.of_batch(users, candidates)
        slots, end = _slots(found), 0
        for items, (length, *_, boosts) in zip(candidates, params, strict=True):
            own = slice(end, end := end + len(items))
            scores = found.total[own] + boosts.of(items) if boosts else found.total[own]
            order = (-scores).argsort(kind="stable")[:length] if len(items) <= _SORTED_WHOLE else best(scores, length)
            yield TopK(items[order], scores[order], slots[own][order])


def _slots(scores: Scores) -> Ints:
    slots = scores.affinities.argmax(1)
    if scores.is_crowds is None or scores.is_follower is None:
        return slots
    return np.where(scores.is_crowds, np.where(scores.is_follower, FOLLOWER, TRENDING), slots)
