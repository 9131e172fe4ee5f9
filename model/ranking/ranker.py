"""The pipeline's middle stages for a batch: candidates, their features, their scores, and the best of them."""

from collections.abc import Sequence

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Floats, Ints
from splitrec.model.attributes.filters import AVAILABLE
from splitrec.model.inference.query import QueryBatch
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.scoring import PARTS, Scorer, focus_gains
from splitrec.model.ranking.causes import causes_of
from splitrec.model.ranking.top_k import NO_TOP, TopK
from splitrec.model.retrieval.search import Search, by_rules
from splitrec.model.retrieval.sources import Sources
from splitrec.model.topk import descending

_CANDIDATES_AT_ONCE = 4096  # for all of a batch's users, so that their features stay in the processor's cache
_COLUMN_STEP = 16  # a matrix product rounds all of its columns alike only if they come in such steps


class Ranker:
    """A list is filled in the policy's tiers. No tier depends on how many items are wanted, so pages agree."""

    def __init__(self, scorer: Scorer, sources: Sources) -> None:
        self.scorer = scorer
        self.sources = sources
        self._catalog = scorer.knowledge.catalog
        self._tiers = scorer.knowledge.runtime.policy.tiers

    def top(self, batch: QueryBatch, searches: Sequence[Search]) -> list[TopK]:
        """Each user's best eligible items, with their boosts in their scores."""
        tops = [NO_TOP] * batch.size
        pending = list(range(batch.size))
        is_small = self._catalog.matches.of(AVAILABLE).count <= self._tiers[1][1]
        while pending:
            by_tier: dict[tuple[int, int], list[int]] = {}
            for row in sorted(pending):
                if tier := self._tier(searches[row], len(tops[row].items), is_small):
                    by_tier.setdefault(tier, []).append(row)
            pending = []
            for (places, count), rows in by_tier.items():
                step = max(1, _CANDIDATES_AT_ONCE // count)
                for some in (rows[start : start + step] for start in range(0, len(rows), step)):
                    further = [_after(searches[row], tops[row], places) for row in some]
                    found = self._best(batch if len(some) == batch.size else batch.take(some), further, count)
                    for row, search, top in zip(some, further, found, strict=True):
                        tops[row] = _extended(tops[row], top)
                        if len(top.items) == search.length and len(tops[row].items) < searches[row].length:
                            pending.append(row)
        return tops

    def scored(self, batch: QueryBatch, items: Ints) -> TopK:
        """These distinct items, as they are given, with their scores for a batch's one user."""
        if not len(items):
            return NO_TOP
        candidates = Candidates(self.scorer.context(batch), items[None])
        features = self.scorer.features(candidates)
        slots, causes = self._causes(candidates, features, np.arange(len(items))[None])
        return TopK(items, self.scorer.scores(candidates, features)[0], slots[0], causes[0])

    def scores(self, batch: QueryBatch, items: Ints) -> Floats:
        """[B, N] for each user's own items [B, N]."""
        candidates = Candidates(self.scorer.context(batch), items)
        return self.scorer.scores(candidates, self.scorer.features(candidates))

    def parts(self, batch: QueryBatch, item: int) -> dict[str, float]:
        """One item's score for a batch's one user, as parts that add up to it."""
        candidates = Candidates(self.scorer.context(batch), np.array([[item]]))
        features, weight = self.scorer.features(candidates), batch.focus.weight if batch.focus else 1
        totals = weight * self.scorer.totals(features).ravel()
        parts = dict(zip(PARTS, np.diff(totals).tolist(), strict=True)) | {"base": totals.item(0)}
        return parts | {"focus": focus_gains(candidates).item()} if batch.focus else parts

    def _causes(self, candidates: Candidates, features: Floats, columns: Ints) -> tuple[Ints, Ints]:
        items = candidates.items[np.arange(len(columns))[:, None], columns]
        is_best_seller = self.sources.are_best_sellers(candidates.context, items)
        return causes_of(self.scorer, candidates, features, columns, is_best_seller)

    def _tier(self, search: Search, listed: int, is_small: bool) -> tuple[int, int] | None:
        """The place up to which the next items are taken, and how many candidates they are taken from."""
        eligible = search.mask.count
        if is_small or search.is_reranking or eligible <= self._tiers[0][1]:
            return (eligible, -(-eligible // _COLUMN_STEP) * _COLUMN_STEP) if listed < eligible else None
        return next((tier for tier in self._tiers if listed < tier[0]), None)

    def _best(self, batch: QueryBatch, searches: Sequence[Search], count: int) -> list[TopK]:
        rows, context = self._catalog.rows, self.scorer.context(batch)
        items = self.sources.candidates(context, searches, count, self.scorer.weights.is_learned)
        candidates = Candidates(context, items)
        features = self.scorer.features(candidates)
        scores = self.scorer.scores(candidates, features)
        for (_, boosts), users in by_rules(searches).items():
            if boosts:
                scores[users] += boosts.of(items[users])
        is_item = items < rows.blank
        keys = descending(np.where(is_item, scores, -np.inf).ravel(), rows.tie_breaks.take(items.ravel()), NO_ITEMS)
        columns = keys.reshape(items.shape).argsort(1)[:, : max(search.length for search in searches)]
        chosen = np.arange(batch.size)[:, None], columns
        best = (items[chosen], scores[chosen], *self._causes(candidates, features, columns))
        lengths = np.minimum(is_item.sum(1), [search.length for search in searches]).tolist()
        return [TopK._make(field[row, :length] for field in best) for row, length in enumerate(lengths)]


def _after(search: Search, top: TopK, places: int) -> Search:
    """The search for what follows `top`, up to this place."""
    if not len(top.items) and search.length <= places:
        return search
    return search.hiding(top.items)._replace(length=min(search.length, places) - len(top.items))


def _extended(top: TopK, further: TopK) -> TopK:
    """An item that an earlier tier has missed comes after that tier, so it is given no higher a score."""
    if not len(top.items):
        return further
    return TopK.join([top, further._replace(scores=np.minimum(further.scores, top.scores[-1]))])
