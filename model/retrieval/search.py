"""What a list asks of the catalog: how many items, which are eligible, and which are boosted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Bools, Ints
from splitrec.model.attributes.masks import Boosts, Mask
from splitrec.model.entries import Entries

MAX_RANK = 500  # no request looks further down a list


class Search(NamedTuple):
    """An item is eligible if the mask has it and it is not hidden."""

    length: int
    mask: Mask  # requests with the same rules share one
    hidden: Ints = NO_ITEMS  # the few items that this request leaves out besides
    boosts: Boosts | None = None
    is_reranking: bool = False  # whether the mask is the caller's own candidates, which are then all ranked

    def is_eligible(self, items: Ints) -> Bools:
        return self.mask.has(items) & ~np.isin(items, self.hidden)

    def hiding(self, items: Ints) -> "Search":
        return self._replace(hidden=np.concatenate([self.hidden, items]))


def by_rules(searches: Sequence[Search]) -> dict[tuple[Mask, Boosts | None], list[int]]:
    """The rows of the searches that share a mask and boosts. Most often that is all of them."""
    groups: dict[tuple[Mask, Boosts | None], list[int]] = {}
    for row, search in enumerate(searches):
        groups.setdefault((search.mask, search.boosts), []).append(row)
    return groups


def hidden_entries(searches: Sequence[Search]) -> Entries:
    items = np.concatenate([search.hidden for search in searches])
    rows = np.arange(len(searches)).repeat([len(search.hidden) for search in searches])
    return Entries(rows, items, np.full(len(items), -np.inf, np.float32))
