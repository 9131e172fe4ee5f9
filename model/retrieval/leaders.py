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
        self._allowed: WeakKeyDictionary[Selection, Ints] = WeakKeyDictionary()

    def with_boosts(self, boosts: Boosts | None) -> "Leaders":
        if boosts and boosts not in self._boosted:
            self._boosted[boosts] = Leaders(self.items, self._scores + boosts.of(self.items), self._first_live)
        return self._boosted[boosts] if boosts else self

    def first(self, params: SearchParams, count: int) -> Ints:
        """The first `count` of the bundle's items that are allowed, and as many live ones. Some may be hidden."""
        trained = self._trained
        if allowed := params.allowed:
            if allowed not in self._allowed:
                self._allowed[allowed] = trained[allowed.contains(trained)]
            trained = self._allowed[allowed]
        if not (len(self._live) and len(params.allowed_live)):
            return trained[:count]
        live = self._live[:count]
        if not params.allowed_live.take(live - self._first_live).all():
            live = self._live[params.allowed_live.take(self._live - self._first_live)][:count]
        return np.concatenate([trained[:count], live])
