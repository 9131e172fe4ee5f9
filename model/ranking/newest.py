"""The list of the items that were added last."""

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Ints
from splitrec.model.attributes.values import ADDED_AT
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.ranking.top_k import NEW, TopK
from splitrec.model.retrieval.search import Search
from splitrec.model.times import DAY_US, SECOND_US
from splitrec.model.topk import near_top

_DAY_S = DAY_US // SECOND_US


class Newest:
    """An item's odds are 1 / (1 + its age in days), which is what a boost multiplies.

    Items without `added_at` count as added in 1970. Of equally old items, the bundle's later rows come first.
    """

    def __init__(self, catalog: LiveCatalog, at_us: int) -> None:
        self._catalog, self._now_s = catalog, at_us / SECOND_US

    def top(self, search: Search) -> TopK:
        is_eligible = search.mask.array.copy()
        is_eligible[search.hidden[search.hidden < len(is_eligible)]] = False
        (items,) = is_eligible.nonzero()
        if not search.boosts:  # which spares a large catalog the logarithms
            items = items[near_top(self._added_s(items), search.length)]
        scores = self._scores(items) + (search.boosts.of(items) if search.boosts else 0)
        leading = near_top(scores, search.length)
        items, scores = items[leading], scores[leading]
        order = np.lexsort((-self._catalog.rows.tie_breaks.take(items).astype(np.int64), -scores))[: search.length]
        return TopK.without_threads(items[order], scores[order].astype(np.float32), NEW)

    def scored(self, items: Ints) -> TopK:
        return TopK.without_threads(items, self._scores(items).astype(np.float32), NEW)

    def parts(self, item: int) -> dict[str, float]:
        return {"age": self.scored(np.array([item])).scores.item()}

    def _scores(self, items: Ints) -> NDArray[np.float64]:
        """In 64 bits, so that items which were added a moment apart keep their order."""
        days = (self._now_s - self._added_s(items)) / _DAY_S
        return -np.sign(days) * np.log1p(np.abs(days))

    def _added_s(self, items: Ints) -> NDArray[np.float64]:
        column = self._catalog.fields.columns.get(ADDED_AT)
        return np.zeros(len(items)) if column is None else column.numbers.take(items)
