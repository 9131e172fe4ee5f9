"""The focus of a list for the items on a page or in a cart: their alternatives, or what is had with them."""

import numpy as np

from splitrec.model.arrays import Floats, Ints, unit
from splitrec.model.attributes.filters import AVAILABLE
from splitrec.model.catalog.tables import Neighbors, Tables, with_typical_best_of_one
from splitrec.model.counts.trends import PAIR_KINDS
from splitrec.model.entries import Entries
from splitrec.model.inference.query import Focus, QueryBatch
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.retrieval.batch_rules import BatchRules
from splitrec.model.retrieval.search import Search


class Related:
    """It gives no focus for items that have neither a vector nor partners, and so say nothing of any other."""

    def __init__(self, ranker: Ranker, partners: Neighbors | None) -> None:
        self._ranker = ranker
        runtime, self._catalog, self._counts = (
            ranker.knowledge.runtime,
            ranker.knowledge.catalog,
            ranker.knowledge.counts,
        )
        self._rows = runtime.rows
        self._policy = runtime.policy
        self._partners = partners or _from_neighbors(runtime.tables)

    def similar(self, items: Ints, has_user: bool) -> Focus | None:
        if not (toward := self._toward(items)).any():
            return None
        return Focus(self._policy.similar_taste * has_user, self._policy.similar_sharpness * toward)

    def together(self, items: Ints) -> Focus | None:
        """The items' partners come first. The focus points at those, so that what follows is no alternative either."""
        partners, weights = map(np.concatenate, zip(*map(self._partners_of, items.tolist()), strict=True))
        partners, places = np.unique(partners, return_inverse=True)
        weights = np.bincount(places, weights).astype(np.float32)
        toward = self._toward(partners, weights**2) if len(partners) else self._toward(items)
        if not (len(partners) or toward.any()):
            return None
        policy = self._policy
        amounts = policy.partner_gain + policy.partner_power * np.log1p(policy.partner_scale * weights)
        return Focus(1, policy.together_sharpness * toward, Entries(partners[None], amounts[None]))

    def causes(self, listed: Ints, items: Ints, are_partners: bool) -> Ints:
        """For each listed item, the one of `items` that did most for it."""
        if len(items) == 1:
            return items.repeat(len(listed))
        links = self._rows.directions(items) @ self._rows.directions(listed).T
        for item_links, item in zip(links, items.tolist() if are_partners else (), strict=False):
            partners, weights = self._partners_of(item)
            gains = self._policy.partner_gain + self._policy.partner_scale * weights
            item_links += gains @ (partners[:, None] == listed)
        return items[links.argmax(0)]

    def _toward(self, items: Ints, weights: Floats | None = None) -> Floats:
        """[1, D] the direction of the items' weighted mean."""
        directions = self._rows.directions(items)
        return unit(directions.sum(0) if weights is None else weights @ directions)[None]

    def _partners_of(self, item: int) -> tuple[Ints, Floats]:
        items = np.array([item])
        if len((found := self._stored(items))[0]):
            return found
        if not (self._rows.trained and (focus := self.similar(items, has_user=False))):
            return self._covisited(item)
        count = self._policy.partner_lenders
        batch, searches = (
            QueryBatch.of_nobody(focus, np.zeros(1, np.int64)),
            [Search(count, self._catalog.matches.of(AVAILABLE))],
        )
        partners, weights = self._stored(self._ranker.nearest.find(batch, searches, BatchRules.of(searches), count)[0])
        return partners, weights / np.float32(count)

    def _stored(self, items: Ints) -> tuple[Ints, Floats]:
        rows, partners, weights = self._partners
        lists = rows[items[(items < len(rows)) & ~self._rows.is_replaced(items)]]
        is_partner = (weights[lists] > 0) & ~self._rows.is_replaced(partners[lists])
        return partners[lists][is_partner].astype(np.int64), weights[lists][is_partner]

    def _covisited(self, item: int) -> tuple[Ints, Floats]:
        """What users have had just before or after the item, with its count as a share of the highest."""
        trends, row = self._counts.trends, self._counts.trend_rows[item]
        items, counts = (
            self._counts.trend_links.items.take(trends.followers[row]),
            trends.pair_counts[row, ..., PAIR_KINDS.index("next")],
        )
        is_known = (items < self._rows.blank) & (counts > 0)
        return items[is_known].astype(np.int64), counts[is_known] / counts[is_known].max(initial=1e-30)


def _from_neighbors(tables: Tables) -> Neighbors:
    """For a model whose log had no baskets: the items that the same users have had, at any time."""
    return with_typical_best_of_one(Neighbors(tables.neighbor_rows, tables.neighbors, tables.neighbor_weights))
