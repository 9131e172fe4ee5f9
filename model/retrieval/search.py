"""What a list asks of the catalog: how many items, which are eligible, and which are boosted or lowered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import NO_FLOATS, NO_ITEMS, Bools, Floats, Ints
from splitrec.model.attributes.masks import Boosts, Mask

MAX_RANK = 500  # no request looks further down a list
_COMPARED_IN_PAIRS = 20_000  # up to so many pairs, that is quicker than `isin`


class Search(NamedTuple):
    """An item is eligible if the mask has it and it is not hidden."""

    length: int
    mask: Mask  # requests with the same rules share one
    hidden: Ints = NO_ITEMS  # the few items that this request leaves out besides
    boosts: Boosts | None = None
    is_reranking: bool = False  # whether the mask is the caller's own candidates, which are then all ranked
    lowered: Ints = NO_ITEMS  # ascending: the few items whose scores this request lowers
    penalties: Floats = NO_FLOATS  # by how much
    by_match: Ints = NO_ITEMS  # for a query: the items that match it, the best first

    def is_eligible(self, items: Ints) -> Bools:
        if len(items) * len(self.hidden) > _COMPARED_IN_PAIRS:
            return self.mask.has(items) & ~np.isin(items, self.hidden)
        return self.mask.has(items) & (items[:, None] != self.hidden).all(1)

    def best_matches(self, count: int) -> Ints:
        """The first so many eligible ones."""
        items = self.by_match[self.mask.has(self.by_match)][: count + len(self.hidden)]
        return (items[self.is_eligible(items)] if len(self.hidden) else items)[:count]

    def without_match_order(self) -> "Search":
        return self._replace(lowered=NO_ITEMS, penalties=NO_FLOATS, by_match=NO_ITEMS) if len(self.by_match) else self

    def hiding(self, items: Ints) -> "Search":
        return self._replace(hidden=np.concatenate([self.hidden, items]))

    def lowering(self, items: Ints, penalty: float | Floats) -> "Search":
        lowered, places = np.unique(np.concatenate([self.lowered, items]), return_inverse=True)
        penalties = np.bincount(places, np.append(self.penalties, np.full(len(items), penalty)), len(lowered))
        return self._replace(lowered=lowered, penalties=penalties.astype(np.float32))

    def gains_of(self, items: Ints) -> Floats:
        """What the boosts and the penalties add to these items' scores."""
        gains = self.boosts.of(items) if self.boosts else np.zeros(len(items), np.float32)
        return gains - self.penalties_of(items) if len(self.lowered) else gains

    def penalties_of(self, items: Ints) -> Floats:
        if not len(self.lowered):
            return np.zeros(len(items), np.float32)
        places = self.lowered.searchsorted(items)
        return self.penalties.take(places, mode="clip") * (self.lowered.take(places, mode="clip") == items)


def by_rules(searches: Sequence[Search]) -> dict[tuple[Mask, Boosts | None], list[int]]:
    """The rows of the searches that share a mask and boosts. Most often that is all of them."""
    groups: dict[tuple[Mask, Boosts | None], list[int]] = {}
    for row, search in enumerate(searches):
        groups.setdefault((search.mask, search.boosts), []).append(row)
    return groups
