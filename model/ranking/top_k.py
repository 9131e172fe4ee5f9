"""A scored list, as it passes from one stage of the pipeline to the next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Floats, Ints
from splitrec.model.inference.query import NO_SLOT
from splitrec.model.retrieval.search import Search

# These stand in place of a cause, for an item that no one past item accounts for.
TASTE, REPEAT, TRENDING, POPULAR, NEW, EXPLORED, PINNED, RELATED = range(-1, -9, -1)
EXPLORING = -2  # in place of a slot, for an item that `explore` has placed


class TopK(NamedTuple):
    items: Ints
    scores: Floats
    slots: Ints  # the slot that each item serves, or NO_SLOT
    causes: Ints  # the past item that did most for each

    @staticmethod
    def without_threads(items: Ints, scores: Floats, causes: Ints | int) -> "TopK":
        return TopK(items, scores, np.full(len(items), NO_SLOT), np.full(len(items), causes))

    @staticmethod
    def join(parts: Sequence["TopK"]) -> "TopK":
        return TopK(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, places: Ints | slice) -> "TopK":
        return TopK(self.items[places], self.scores[places], self.slots[places], self.causes[places])

    def with_gains(self, search: Search) -> "TopK":
        return self._replace(scores=self.scores + search.gains_of(self.items))

    def first(self, count: int) -> "TopK":
        """The highest scores. Ties keep their order."""
        return self.take((-self.scores).argsort(kind="stable")[:count])


NO_TOP = TopK.without_threads(NO_ITEMS, np.empty(0, np.float32), POPULAR)
