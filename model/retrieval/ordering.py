"""Items in the order of a score that is the same for every user, from which a request takes the first eligible."""

from weakref import WeakKeyDictionary

from splitrec.model.arrays import Floats, Ints
from splitrec.model.attributes.masks import Boosts, Mask
from splitrec.model.catalog.item_rows import ItemRows
from splitrec.model.topk import descending, near_top


class Ordering:
    """It sorts no more of the items than requests have needed."""

    def __init__(self, items: Ints, scores: Floats, rows: ItemRows) -> None:
        self._items = items
        self._scores = scores
        self._rows = rows
        self._sorted = items[:0]
        self._boosted: WeakKeyDictionary[Boosts, Ordering] = WeakKeyDictionary()
        self._by_mask: WeakKeyDictionary[Mask, tuple[Ints, int]] = WeakKeyDictionary()

    def first(self, count: int, mask: Mask, boosts: Boosts | None = None) -> Ints:
        """The first `count` of the mask's items, with the boosts added to their scores."""
        if boosts:
            if boosts not in self._boosted:
                self._boosted[boosts] = Ordering(self._items, self._scores + boosts.of(self._items), self._rows)
            return self._boosted[boosts].first(count, mask)
        found, tested = self._by_mask.get(mask, (self._items[:0], 0))
        while len(found) < min(count, mask.count) and tested < len(self._items):
            tested = max(2 * count, 8 * tested)
            leading = self._leading(tested)
            found = leading[mask.has(leading)]
            self._by_mask[mask] = found, tested
        return found[:count]

    def _leading(self, count: int) -> Ints:
        if len(self._sorted) < min(count, len(self._items)):
            places = near_top(self._scores, count)
            items = self._items.take(places)
            self._sorted = items.take(descending(self._scores.take(places), items, self._rows.tie_breaks))
        return self._sorted[:count]
