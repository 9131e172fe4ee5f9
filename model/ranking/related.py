"""The focus of a list for the items on a page or in a cart: their alternatives, or what is had with them."""

from collections.abc import Sequence

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Floats, Ints, unit
from splitrec.model.attributes.values import PRICE
from splitrec.model.catalog.lookalikes import log_prices
from splitrec.model.entries import Entries
from splitrec.model.inference.query import Focus
from splitrec.model.ranking.partners import Partners, joined
from splitrec.model.ranking.ranker import Ranker

NO_CAUSE = -1


class Related:
    """It gives no focus for items that have neither a vector nor partners, and so say nothing of any other."""

    def __init__(self, ranker: Ranker, partners: Partners) -> None:
        self._catalog = ranker.knowledge.catalog
        self._rows = self._catalog.rows
        self._policy = ranker.knowledge.runtime.policy
        self._partners = partners

    def similar(self, items: Ints, has_user: bool, by_price: bool) -> Focus | None:
        if not (toward := self._toward(items)).any():
            return None
        price, column = None, self._catalog.fields.columns.get(PRICE)
        if by_price and column and (prices := list(filter(None, log_prices(column.numbers, items).tolist()))):
            price = np.array([[sum(prices) / len(prices)]], np.float32)
        return Focus(self._policy.similar_taste * has_user, self._policy.similar_sharpness * toward, None, price)

    def together(self, items: Ints) -> Focus | None:
        """The items' partners come first. The focus points at those, so that what follows is no alternative either."""
        partners, weights = joined(list(map(self._partners.of, items.tolist())))
        toward = self._toward(partners, weights**2) if len(partners) else self._toward(items)
        if not (len(partners) or toward.any()):
            return None
        policy = self._policy
        amounts = policy.partner_gain + policy.partner_power * np.log1p(policy.partner_scale * weights)
        return Focus(1, policy.together_sharpness * toward, Entries(partners[None], amounts[None]))

    def after_purchases(self, bought: Sequence[Ints]) -> Focus:
        """For a batch of users. It changes nothing for one who has bought no item."""
        policy, nowhere = self._policy, self._toward(NO_ITEMS)
        parts = [Focus(1, nowhere)] * len(bought)
        for row, items in enumerate(bought):
            if len(items):
                partners, weights = joined(list(map(self._partners.of, items.tolist())))
                amounts = policy.purchase_partner_power * np.log1p(policy.partner_scale * weights)
                parts[row] = Focus(1, nowhere, Entries(partners[None], amounts[None]))
        return Focus.join(parts, self._rows.blank)

    def replaced(self, listed: Ints, items: Ints) -> Ints:
        """For each listed item, the one of `items` that it is an alternative to, or `NO_CAUSE`.

        It must have that one's kind. If that has no kind, it is enough that the two can be compared.
        """
        kinds, categories = list(map(self._catalog.kind_of, items.tolist())), self._catalog.categories
        if len(kinds) == 1 and kinds[0]:  # a product's page, where no cosine is needed
            causes = [items.item() if kinds[0] in categories[item] else NO_CAUSE for item in listed.tolist()]
            return np.array(causes, np.int64)
        links = self._cosines(items, listed)
        for item_links, kind in zip(links, kinds, strict=True):
            is_other = [kind not in categories[item] for item in listed.tolist()] if kind else item_links == 0
            item_links[is_other] = -np.inf
        return _strongest(links, items)

    def completed(self, listed: Ints, items: Ints) -> Ints:
        """For each listed item, the one of `items` that it is most a partner of, or `NO_CAUSE`."""
        links = np.empty((len(items), len(listed)), np.float32)
        for item_links, (partners, weights) in zip(links, map(self._partners.of, items.tolist()), strict=True):
            item_links[:] = weights @ (partners[:, None] == listed)
        return _strongest(np.where(links > 0, links, -np.inf), items)

    def _cosines(self, items: Ints, others: Ints) -> Floats:
        return self._rows.directions(items) @ self._rows.directions(others).T

    def _toward(self, items: Ints, weights: Floats | None = None) -> Floats:
        """[1, D] the direction of the items' weighted mean."""
        directions = self._rows.directions(items)
        if len(items) == 1 and weights is None:
            return directions
        return unit(directions.sum(0) if weights is None else weights @ directions)[None]


def _strongest(links: Floats, items: Ints) -> Ints:
    return np.where(links.max(0) > -np.inf, items[links.argmax(0)], NO_CAUSE)
