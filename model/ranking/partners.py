"""An item's partners: what is had along with it. One that has few borrows those of its kind, or of its lookalikes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.attributes.filters import AVAILABLE, among
from splitrec.model.attributes.values import CATEGORY
from splitrec.model.catalog.tables import Neighbors, Tables, with_typical_best_of_one
from splitrec.model.counts.trends import PAIR_KINDS
from splitrec.model.inference.query import Focus, QueryBatch
from splitrec.model.ranking.needs import Needs
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.retrieval.batch_rules import BatchRules
from splitrec.model.retrieval.search import Search
from splitrec.model.topk import best

_KEPT = 2048  # of the items' lists, and of the kinds'
_KIND_LENDERS, _KIND_PARTNERS = 256, 48


class Weighted(NamedTuple):
    items: Ints
    weights: Floats


def joined(parts: Sequence[Weighted]) -> Weighted:
    """With the sum of each item's weights."""
    items, weights = map(np.concatenate, zip(*parts, strict=True))
    items, places = np.unique(items, return_inverse=True)
    return Weighted(items, np.bincount(places, weights).astype(np.float32))


class Partners:
    def __init__(self, ranker: Ranker, stored: Neighbors | None, needs: Needs) -> None:
        self._nearest = ranker.nearest
        self._catalog = ranker.knowledge.catalog
        self._counts = ranker.knowledge.counts
        self._policy = ranker.knowledge.runtime.policy
        self._rows = self._catalog.rows
        self._needs = needs
        self._lists = stored or _from_neighbors(self._rows.tables)
        # Each takes the versions of what it reads, as a key.
        self._of_item = lru_cache(_KEPT)(self._find_for_item)
        self._of_kind = lru_cache(_KEPT)(self._find_for_kind)

    def of(self, item: int) -> Weighted:
        counts_version = 0 if self._rows.trained else self._counts.version
        return self._of_item(item, (self._catalog.version, self._rows.version, counts_version))

    def _find_for_item(self, item: int, versions: tuple[int, ...]) -> Weighted:
        found, kind = self._known(np.array([item])), self._catalog.kind_of(item)
        if kind:
            others = self._of_other_kinds(found, kind)
            found = others if self._needs.is_one_enough(kind) else found
            if len(others.items) < self._policy.enough_partners:
                found = joined([found, self._of_kind(kind, versions)])
        return found if len(found.items) or not self._rows.trained else self._of_lookalikes(item)

    def _find_for_kind(self, kind: str, versions: tuple[int, ...]) -> Weighted:
        """The partners of its most common items. They weigh less than any that an item has of its own."""
        members = self._catalog.matches.of(among(CATEGORY, [kind])).items
        users = (
            np.expm1(self._rows.log_counts.take(members)) + self._counts.trends.users[self._counts.trend_rows[members]]
        )
        lenders = members[best(users.astype(np.float32), _KIND_LENDERS)]
        items, weights = joined([self._of_other_kinds(self._known(lenders), kind)])
        # One odd basket makes a partner. A kind of thing that goes with this one is in many.
        _, kinds = np.unique([self._catalog.kind_of(item) or "" for item in items.tolist()], return_inverse=True)
        weights = weights * np.bincount(kinds, weights)[kinds].astype(np.float32)
        strongest = best(weights, _KIND_PARTNERS)
        return Weighted(items[strongest], weights[strongest] * (self._policy.lent_weight / weights.max(initial=1e-30)))

    def _of_lookalikes(self, item: int) -> Weighted:
        count, toward = self._policy.partner_lenders, self._rows.directions(np.array([item]))
        batch = QueryBatch.of_nobody(Focus(0, self._policy.similar_sharpness * toward), np.zeros(1, np.int64))
        searches = [Search(count, self._catalog.matches.of(AVAILABLE))]
        lenders = self._nearest.find(batch, searches, BatchRules.of(searches), count)[0]
        items, weights = self._known(lenders[: count if toward.any() else 0])
        return Weighted(items, weights / np.float32(count))

    def _of_other_kinds(self, found: Weighted, kind: str) -> Weighted:
        is_other = np.array([kind not in self._catalog.categories[item] for item in found.items.tolist()], bool)
        return Weighted(found.items[is_other], found.weights[is_other])

    def _known(self, items: Ints) -> Weighted:
        """The items' lists, end to end: the training log's or, with no model, the live counts'."""
        return self._stored(items) if self._rows.trained else self._covisited(items)

    def _stored(self, items: Ints) -> Weighted:
        rows, partners, weights = self._lists
        lists = rows[items[(items < len(rows)) & ~self._rows.is_replaced(items)]]
        is_partner = (weights[lists] > 0) & ~self._rows.is_replaced(partners[lists])
        return Weighted(partners[lists][is_partner].astype(np.int64), weights[lists][is_partner])

    def _covisited(self, items: Ints) -> Weighted:
        """What users have had just before or after each, with its count as a share of the highest."""
        trends, rows = self._counts.trends, self._counts.trend_rows[items]
        others = self._counts.trend_links.items.take(trends.followers[rows])
        counts = trends.pair_counts[rows, ..., PAIR_KINDS.index("next")]
        is_known = (others < self._rows.blank) & (counts > 0)
        return Weighted(others[is_known].astype(np.int64), counts[is_known] / counts[is_known].max(initial=1e-30))


def _from_neighbors(tables: Tables) -> Neighbors:
    """For a model whose log had no baskets: the items that the same users have had, at any time."""
    return with_typical_best_of_one(Neighbors(tables.neighbor_rows, tables.neighbors, tables.neighbor_weights))
