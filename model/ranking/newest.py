"""The list of the items that were added last."""

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Ints
from splitrec.model.attributes.values import ADDED_AT
from splitrec.model.ranking.live_catalog import LiveCatalog
from splitrec.model.ranking.top_k import NEWEST, TopK
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.retrieval.topk import near_top
from splitrec.model.times import DAY_US, SECOND_US

_DAY_S = DAY_US // SECOND_US


class Newest:
    """An item's odds are 1 / (1 + its age in days), which is what a boost multiplies.

    Items without `added_at` count as added in 1970. Of equally old items, the bundle's later rows come first.
    """

    def __init__(self, catalog: LiveCatalog, at_us: int) -> None:
        self._catalog, self._now_s = catalog, at_us / SECOND_US

    def top(self, params: SearchParams) -> TopK:
        catalog = self._catalog
        trained = params.allowed.mask(catalog.trained) if params.allowed else np.ones(catalog.trained, bool)
        is_eligible = np.concatenate([trained, params.allowed_live])
        is_eligible[params.hidden[params.hidden < len(is_eligible)]] = False
        (items,) = is_eligible.nonzero()
        if not params.boosts:  # which spares a large catalog the logarithms
            items = items[near_top(self._added_s(items), params.length)]
        scores = self._scores(items) + (params.boosts.of(items) if params.boosts else 0)
        leading = near_top(scores, params.length)
        items, scores = items[leading], scores[leading]
        order = np.lexsort((-catalog.keys(items), -scores))[: params.length]
        return TopK(items[order], scores[order].astype(np.float32), np.full(len(order), NEWEST))

    def scored(self, items: Ints) -> TopK:
        return TopK(items, self._scores(items).astype(np.float32), np.full(len(items), NEWEST))

    def parts(self, item: int) -> dict[str, float]:
        return {"age": self.scored(np.array([item])).scores.item()}

    def _scores(self, items: Ints) -> NDArray[np.float64]:
        """In 64 bits, so that items which were added a moment apart keep their order."""
        days = (self._now_s - self._added_s(items)) / _DAY_S
        return -np.sign(days) * np.log1p(np.abs(days))

    def _added_s(self, items: Ints) -> NDArray[np.float64]:
        column = self._catalog.fields.columns.get(ADDED_AT)
        return np.zeros(len(items)) if column is None else column.numbers.take(items)
