"""Queries for the items on a page or in a cart: their alternatives, and what is had with them."""

from typing import Self

import numpy as np

from splitrec.model.arrays import Floats, Ints, unit
from splitrec.model.bundle.tables import BIAS, TREND, Neighbors, Tables, with_typical_best_of_one
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.score import Score
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.retrieval.exhaustive import ExhaustiveRetriever

# What a cosine of 1 is worth in a score, and how much the user's own score counts beside it.
SIMILAR_SHARPNESS, _SIMILAR_TASTE = 16, 0.25
_TOGETHER_SHARPNESS = 6
# A partner gains this much, so that a user's liking for an alternative cannot outweigh it, and more by its weight.
_ANY_PARTNER, _PARTNER_POWER, _PARTNER_SCALE = 6, 4, 10
_UNKNOWN_USERS_WEIGHTS = (1, 1)  # of an item's bias and its trend
_LENDERS = 5  # an item with no partners borrows those of so many of the nearest items


class Related:
    """Its batches have one user, and are for its `ranker`. `taste` is that user's own batch, if they have a history.

    It gives no batch for items that have neither a vector nor partners, and so say nothing of any other.
    """

    def __init__(self, ranker: Ranker, partners: Neighbors | None) -> None:
        """Where the model's vectors differ in length, it ranks with normalized copies."""
        self._model_rows, tables = ranker.score.rows, ranker.score.tables
        if not ranker.score.has_bounded_products:
            score = Score(tables._replace(vectors=unit(tables.vectors)))
            ranker = Ranker(score, ExhaustiveRetriever(score))
        self.ranker, self._rows, self._partners = ranker, ranker.score.rows, partners or _from_neighbors(tables)

    def up_to_date(self) -> Self:
        """Renews its copies of the live items' vectors, if it has any."""
        if (rows := self._rows) is not (own := self._model_rows):
            rows.live, rows.live_vectors[: own.live] = own.live, unit(own.live_vectors[: own.live])
        return self

    def _nearest(self, items: Ints) -> QueryBatch:
        """Scores an item by its cosine to these, times SIMILAR_SHARPNESS, and by nothing else."""
        return QueryBatch.toward(SIMILAR_SHARPNESS * self._rows.query_toward(items))

    def similar(self, items: Ints, taste: QueryBatch | None) -> QueryBatch | None:
        if not (batch := self._nearest(items)).queries.any():
            return None
        if taste is None:
            return batch
        taste = taste._replace(masses=np.zeros_like(taste.masses), with_shifts=False)
        return taste.leaning(batch.queries, _SIMILAR_TASTE)

    def together(self, items: Ints, taste: QueryBatch | None) -> QueryBatch | None:
        """The items' partners come first. The query points at those, so that what follows is no alternative either."""
        partners, weights = map(np.concatenate, zip(*map(self._partners_of, items.tolist()), strict=True))
        partners, which = np.unique(partners, return_inverse=True)
        weights = np.bincount(which, weights, len(partners)).astype(np.float32)
        toward = self._rows.query_toward(partners, weights**2) if len(partners) else self._rows.query_toward(items)
        if not (len(partners) or toward.any()):
            return None
        batch = QueryBatch.toward(_TOGETHER_SHARPNESS * toward)
        batch.term_weights[:, [BIAS, TREND]] = _UNKNOWN_USERS_WEIGHTS
        batch = taste.leaning(batch.queries, 1) if taste else batch._replace(with_shifts=True)
        return batch._replace(gains=(partners, _ANY_PARTNER + _PARTNER_POWER * np.log1p(_PARTNER_SCALE * weights)))

    def causes(self, listed: Ints, items: Ints, are_partners: bool) -> Ints:
        """For each listed item, the one of `items` that did most for it."""
        if len(items) == 1:
            return items.repeat(len(listed))
        parts = self._rows.cosines(items, listed)
        for own, item in zip(parts, items.tolist() if are_partners else (), strict=False):
            partners, weights = self._partners_of(item)
            own += (_ANY_PARTNER + _PARTNER_SCALE * weights) @ (partners[:, None] == listed)
        return items[parts.argmax(0)]

    def _partners_of(self, item: int) -> tuple[Ints, Floats]:
        if not self._rows.trained:
            return self.ranker.score.live.had_next_to(item)
        found = self._stored(np.array([item]))
        if len(found[0]) or not self._rows.vectors(np.array([item])).any():
            return found
        (lenders,) = self.ranker.top(self._nearest(np.array([item])), [SearchParams(_LENDERS)], [False])
        partners, weights = self._stored(lenders.items)
        return partners, weights / np.float32(_LENDERS)

    def _stored(self, items: Ints) -> tuple[Ints, Floats]:
        rows, partners, weights = self._partners
        own = rows[items[items < len(rows)]]
        is_partner = weights[own] > 0
        return partners[own][is_partner].astype(np.int64), weights[own][is_partner]


def _from_neighbors(tables: Tables) -> Neighbors:
    """For a model whose log had no baskets: the items that the same users have had, at any time."""
    return with_typical_best_of_one(Neighbors(tables.neighbor_rows, tables.neighbors, tables.neighbor_weights))
