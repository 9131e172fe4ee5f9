"""The parts of the catalog that requests narrow themselves to, and what is popular in each."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from model.arrays import Floats, Ints
from model.runtime.catalog import Catalog
from model.runtime.top import best
from service.scoring.base import MAX_RANK, NO_ITEMS, Selection, Want

MAX_EXCLUDED = 1000
MAX_CATEGORIES = 100


class Selections:
    def __init__(self, catalog: Catalog, popularity: Floats) -> None:
        self._catalog, self._popularity = catalog, popularity
        members = defaultdict(list)
        for item, names in enumerate(catalog.categories):
            for name in names:
                members[name].append(item)
        self._categories = {name: Selection(np.array(items)) for name, items in members.items()}
        self._everything = Selection(np.arange(len(catalog)))
        self._most_popular: WeakKeyDictionary[Selection, Ints] = WeakKeyDictionary()
        self._union = lru_cache(maxsize=32)(self._union_of)

    def in_categories(self, names: Sequence[str]) -> Selection | None:
        """The items that have any of these categories; None if no category is named."""
        if not names:
            return None
        known = frozenset(filter(self._categories.__contains__, names))
        return self._categories[min(known)] if len(known) == 1 else self._union(known)

    def known(self, ids: Sequence[str]) -> Ints:
        index = self._catalog.index
        return np.array([index[item] for item in ids if item in index], np.int64) if ids else NO_ITEMS

    def popular(self, want: Want) -> tuple[Ints, Floats]:
        """The items for a user with no history, and their scores."""
        allowed = want.allowed or self._everything
        if allowed not in self._most_popular:
            self._most_popular[allowed] = allowed.items[best(self._popularity[allowed.items], MAX_RANK + MAX_EXCLUDED)]
        items = self._most_popular[allowed]
        if len(want.excluded):
            items = items[~np.isin(items, want.excluded)]
        return items[: want.length], np.log1p(self._popularity[items[: want.length]])

    def _union_of(self, names: frozenset[str]) -> Selection:
        chosen = np.zeros(len(self._catalog), bool)
        for name in names:
            chosen[self._categories[name].items] = True
        return Selection(chosen.nonzero()[0])
