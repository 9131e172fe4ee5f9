"""Items in the order of a score that is the same for every user, from which a request takes the first eligible."""

from weakref import WeakKeyDictionary

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Floats, Ints
from splitrec.model.attributes.masks import Boosts, Mask
from splitrec.model.catalog.item_rows import ItemRows
from splitrec.model.topk import descending, near_top

_BOOSTED_SCORES_KEPT = 4_000_000


class Ordering:
    """It sorts no more of the items than requests have needed. A *place* is an index of `items`."""

    def __init__(self, items: Ints, scores: Floats, rows: ItemRows) -> None:
        self._items = items
        self._scores = scores
        self._rows = rows
        self._sorted = NO_ITEMS  # places
        self._boosted: WeakKeyDictionary[Boosts, Ordering] = WeakKeyDictionary()
        self._by_mask: WeakKeyDictionary[Mask, tuple[Ints, int]] = WeakKeyDictionary()

    def first(self, count: int, mask: Mask, boosts: Boosts | None = None) -> Ints:
        """The first `count` of the mask's items, with the boosts added to their scores."""
        if not boosts:
            return self._items.take(self._first_places(count, mask))
        if boosts not in self._boosted:
            if (found := self._first_if_few_are_lowered(count, mask, boosts)) is not None:
                return found
            if len(self._boosted) * len(self._items) > _BOOSTED_SCORES_KEPT:
                self._boosted.clear()
            self._boosted[boosts] = Ordering(self._items, self._scores + boosts.of(self._items), self._rows)
        return self._boosted[boosts].first(count, mask)

    def _first_if_few_are_lowered(self, count: int, mask: Mask, boosts: Boosts) -> Ints | None:
        """If no item gains, and enough of the leading ones lose nothing, no later item can be among the first."""
        if boosts.gains.max() > 0:
            return None
        places = self._first_places(2 * count, mask)
        items = self._items.take(places)
        if np.count_nonzero(gains := boosts.of(items)) > count:
            return None
        return items.take(descending(self._scores.take(places) + gains, items, self._rows.tie_breaks)[:count])

    def _first_places(self, count: int, mask: Mask) -> Ints:
        found, tested = self._by_mask.get(mask, (NO_ITEMS, 0))
        while len(found) < min(count, mask.count) and tested < len(self._items):
            tested = max(2 * count, 8 * tested)
            leading = self._leading(tested)
            found = leading[mask.has(self._items.take(leading))]
            self._by_mask[mask] = found, tested
        return found[:count]

    def _leading(self, count: int) -> Ints:
        if len(self._sorted) < min(count, len(self._items)):
            places = near_top(self._scores, count)
            order = descending(self._scores.take(places), self._items.take(places), self._rows.tie_breaks)
            self._sorted = places.take(order)
        return self._sorted[:count]
