"""Re-ranking a caller's own list: blending in its scores, and giving back every candidate."""

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.ranking.explain import Recommendation
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.ranking.strategies import Order
from splitrec.model.ranking.top_k import TopK
from splitrec.model.retrieval.search import Search


class BlendedCandidates:
    """The weighted mean of the model's score and the caller's.

    The caller's may be in any unit, so they are first given the mean and the deviation that the model's have over the
    candidates. A candidate without a score counts as average.
    """

    def __init__(self, order: Order, request: RecommendRequest, catalog: LiveCatalog) -> None:
        self._order = order
        given = {catalog.find(item): score for item, score in request.candidate_scores.items()}
        items = np.unique(catalog.indexes(request.filters.candidates or ()))
        scored = order.scored(items)
        theirs = np.array([given.get(item, np.nan) for item in items.tolist()])
        self._all = scored._replace(scores=_blended(scored.scores, theirs, request.candidate_weight))

    def top(self, search: Search) -> TopK:
        found = self._all.take(np.flatnonzero(search.is_eligible(self._all.items)))
        return found.with_gains(search).first(search.length)

    def scored(self, items: Ints) -> TopK:
        found, is_candidate = self._order.scored(items), np.isin(items, self._all.items)
        found.scores[is_candidate] = self._all.scores[self._all.items.searchsorted(items[is_candidate])]
        return found

    def parts(self, item: int) -> dict[str, float]:
        parts = self._order.parts(item)
        return parts | {"candidate_score": self.scored(np.array([item])).scores.item() - sum(parts.values())}


def _blended(own: Floats, theirs: Floats, weight: float) -> Floats:
    if not len(known := theirs[~np.isnan(theirs)]):
        return own
    standard = np.nan_to_num((theirs - known.mean()) / (known.std() or 1))
    return ((1 - weight) * own + weight * (own.mean() + (own.std() or 1) * standard)).astype(np.float32)


def for_all_candidates(request: RecommendRequest) -> RecommendRequest:
    """The request that ranks every candidate that can be ranked."""
    return request._replace(offset=0, k=max(1, len(request.filters.candidates or ()) + len(request.pins)))


def with_every_candidate(
    ranked: list[Recommendation], request: RecommendRequest, catalog: LiveCatalog, above: list[str]
) -> list[Recommendation]:
    """The request's page. Candidates that are unknown or ruled out come last, by the caller's scores or order.

    Those that are in the lists `above` it do not come again.
    """
    listed = {*above, *(entry.item for entry in ranked)}
    score = min((entry.score for entry in ranked), default=0.0)
    rest = [item for item in dict.fromkeys(request.filters.candidates or ()) if item not in listed]
    if request.candidate_weight:
        rest.sort(key=lambda item: -request.candidate_scores.get(item, -np.inf))
    # A token may name any id, so it learns nothing of one that may not be listed.
    titles = (None if at is None or request.is_by_token else catalog.titles[at] for at in map(catalog.find, rest))
    kept = [Recommendation(item, score, None, None, own, "candidate") for item, own in zip(rest, titles, strict=True)]
    return [*ranked, *kept][request.offset : request.offset + request.k]
