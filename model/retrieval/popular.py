"""The bundle's eligible items that are highest by a fixed number, such as their popularity in the training log."""

from weakref import WeakKeyDictionary

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.retrieval.selection import Selection, is_in_sorted
from splitrec.model.retrieval.topk import best

_CACHED_ITEMS = 2000  # enough for nearly any page, after what is hidden


class PopularItems:
    def __init__(self, popularity: Floats) -> None:
        self._popularity = popularity
        self._whole_catalog = self._leaders_of(Selection(np.arange(len(popularity))))
        self._leaders: WeakKeyDictionary[Selection, Ints] = WeakKeyDictionary()

    def top(self, params: SearchParams) -> Ints:
        """The items, most popular first."""
        items = self._cached_leaders(params.allowed)[:_CACHED_ITEMS]
        is_all = len(items) < _CACHED_ITEMS
        if len(params.hidden):
            items = items[~np.isin(items, params.hidden)]
        if len(items) < params.length and not is_all:
            items = params.allowed.items if params.allowed else np.arange(len(self._popularity))
            items = items[~np.isin(items, params.hidden)]
            return items[best(self._popularity[items], params.length)]
        return items[: params.length]

    def _cached_leaders(self, allowed: Selection | None) -> Ints:
        if allowed is None or allowed.size == len(self._popularity):
            return self._whole_catalog
        if allowed not in self._leaders:
            self._leaders[allowed] = self._leaders_of(allowed)
        return self._leaders[allowed]

    def _leaders_of(self, allowed: Selection) -> Ints:
        """A selection's most popular items, ties by index. A base keeps enough that its edits cannot use them up."""
        if allowed.base is allowed:
            items, count = allowed.items, _CACHED_ITEMS + allowed.max_edits
        else:
            items, count = np.sort(self._cached_leaders(allowed.base)), _CACHED_ITEMS
            items = np.sort(np.concatenate([items[~is_in_sorted(items, allowed.removed)], allowed.added]))
        return items[best(self._popularity[items], count)]
