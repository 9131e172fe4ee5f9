"""The list of the items that were added last."""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import NO_ITEMS, Ints
from splitrec.model.attributes.masks import Mask
from splitrec.model.attributes.values import ADDED_AT
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.ranking.top_k import NEW, TopK
from splitrec.model.retrieval.search import Search
from splitrec.model.times import DAY_US, SECOND_US
from splitrec.model.topk import near_top

_DAY_S = DAY_US // SECOND_US


class Arrivals:
    """The newest items of each mask, which are kept until the catalog changes."""

    def __init__(self, catalog: LiveCatalog) -> None:
        self.catalog = catalog
        self._by_mask: WeakKeyDictionary[Mask, tuple[int, Ints]] = WeakKeyDictionary()  # with the catalog's version

    def newest(self, mask: Mask, count: int) -> Ints:
        """At least so many, the newest first."""
        version, items = self._by_mask.get(mask, (-1, NO_ITEMS))
        if version != self.catalog.version or len(items) < min(count, mask.count):
            items = mask.items[near_top(self.added_s(mask.items), 2 * count)]
            items = items[self.in_order(items, self.added_s(items))]
            self._by_mask[mask] = self.catalog.version, items
        return items[:count]

    def in_order(self, items: Ints, scores: NDArray[np.float64]) -> Ints:
        """Of equally old items, the bundle's later rows come first."""
        return np.lexsort((-self.catalog.rows.tie_breaks.take(items).astype(np.int64), -scores))

    def added_s(self, items: Ints) -> NDArray[np.float64]:
        """Items without `added_at` count as added in 1970."""
        column = self.catalog.fields.columns.get(ADDED_AT)
        return np.zeros(len(items)) if column is None else column.numbers.take(items)


class Newest:
    """An item's odds are 1 / (1 + its age in days), which is what a boost multiplies."""

    def __init__(self, arrivals: Arrivals, at_us: int) -> None:
        self._arrivals = arrivals
        self._now_s = at_us / SECOND_US

    def top(self, search: Search) -> TopK:
        count = search.length + len(search.hidden) + len(search.lowered)
        items = search.mask.items if search.boosts else self._arrivals.newest(search.mask, count)
        scores = np.where(np.isin(items, search.hidden), -np.inf, self._scores(items) + search.gains_of(items))
        leading = near_top(scores, search.length)
        order = leading[self._arrivals.in_order(items[leading], scores[leading])[: search.length]]
        return TopK.without_threads(items[order], scores[order].astype(np.float32), NEW)

    def scored(self, items: Ints) -> TopK:
        return TopK.without_threads(items, self._scores(items).astype(np.float32), NEW)

    def parts(self, item: int) -> dict[str, float]:
        return {"age": self.scored(np.array([item])).scores.item()}

    def _scores(self, items: Ints) -> NDArray[np.float64]:
        """In 64 bits, so that items which were added a moment apart keep their order."""
        days = (self._now_s - self._arrivals.added_s(items)) / _DAY_S
        return -np.sign(days) * np.log1p(np.abs(days))
