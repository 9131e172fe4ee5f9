"""Some items in the order of a score that is the same for every user, from which a request takes the first eligible."""

from weakref import WeakKeyDictionary

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.retrieval.boosts import Boosts
from splitrec.model.retrieval.selection import Selection


class Leaders:
    def __init__(self, items: Ints, scores: Floats, trained: int) -> None:
        """Ties go to the lower row, as they do in a list. `trained` is the first row of the live items."""
        self.items, self._scores, ordered = items, scores, items[np.lexsort((items, -scores))]
        self._boosted: WeakKeyDictionary[Boosts, Leaders] = WeakKeyDictionary()
        self._trained, self._live, self._first_live = ordered[ordered < trained], ordered[ordered >= trained], trained
        self._allowed: WeakKeyDictionary[Selection, tuple[Ints, int]] = WeakKeyDictionary()

    def with_boosts(self, boosts: Boosts | None) -> "Leaders":
        if boosts and boosts not in self._boosted:
            self._boosted[boosts] = Leaders(self.items, self._scores + boosts.of(self.items), self._first_live)
        return self._boosted[boosts] if boosts else self

    def first(self, params: SearchParams, count: int) -> Ints:
        """The first `count` of the bundle's items that are allowed, and as many live ones. Some may be hidden."""
        trained = self._trained
        if allowed := params.allowed:
            trained = self._first_allowed(allowed, count)
        if not (len(self._live) and len(params.allowed_live)):
            return trained[:count]
        live = self._live[:count]
        if not params.allowed_live.take(live - self._first_live).all():
            live = self._live[params.allowed_live.take(self._live - self._first_live)][:count]
        return np.concatenate([trained[:count], live])

    def _first_allowed(self, allowed: Selection, count: int) -> Ints:
        """At least `count`, if there are so many. A filter may come only once, so no more are tested than need be."""
        found, tested = self._allowed.get(allowed, (self._trained[:0], 0))
        while len(found) < count and tested < len(self._trained):
            items = self._trained[: (tested := 8 * max(count, tested))]
            found, _ = self._allowed[allowed] = items[allowed.contains(items)], tested
        return found
