"""One index space for all items: the bundle's rows first, and then those of the live items, which have come since."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints, unit
from splitrec.model.catalog.tables import BIAS, LOG_COUNT, TREND, Tables

MAX_LIVE_ITEMS = 500_000  # a shop may send so many
# There are more rows than that, for items that two workers take at once, and for those known only from events.
LIVE_ROWS = 600_000
# The length of every item vector with `unit_vectors`. It puts their values on the scale of a recurrent cell's.
ITEM_LENGTH = 2
_SHARED_FROM = 40_000  # a smaller bundle's vectors are copied, so that one product covers them and the live items


class ItemRows:
    """Room for every live item is reserved at once. Memory is taken only as rows are written."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.trained = len(tables.vectors)
        self.live = 0
        self.blank = self.trained + LIVE_ROWS  # the last row, which stands for no item
        width = tables.vectors.shape[1]
        self._shared = self.trained if self.trained >= _SHARED_FROM else 0
        self._own_vectors = np.zeros((len(self) - self._shared, width), np.float32)
        self._own_vectors[: self.trained - self._shared] = tables.vectors[self._shared :]
        self.live_vectors = self._own_vectors[self.trained - self._shared :]
        self.biases = self.padded(tables.terms[:, BIAS])
        self.log_counts = self.padded(tables.terms[:, LOG_COUNT])
        self.trends = self.padded(tables.terms[:, TREND])
        self.neighbor_rows = self.padded(tables.neighbor_rows)
        # Of two items with one score, the lower of these comes first. They are the same on every worker.
        self.tie_breaks = self.padded(np.arange(self.trained, dtype=np.uint32))
        # Trained items whose ids now stand for other products, and those products' vectors.
        self.replaced: set[int] = set()
        self.is_replaced = np.zeros(len(self), bool)
        self._replacements = np.zeros((self.trained, width), np.float32)

    def __len__(self) -> int:
        return self.blank + 1

    @property
    def used(self) -> int:
        return self.trained + self.live

    def vectors(self, items: Ints) -> Floats:
        """The vectors of the items as they are described now."""
        found = self.event_vectors(items)
        if self.replaced and (is_replaced := self.is_replaced.take(items)).any():
            found[is_replaced] = self._replacements[items[is_replaced]]
        return found

    def event_vectors(self, items: Ints) -> Floats:
        """The vectors that stored states are made from. A trained item's never changes, or they would be outdated."""
        if not self._shared:
            return self._own_vectors.take(items, 0)
        found = self.tables.vectors.take(items, 0, mode="clip")
        if (is_live := items >= self.trained).any():
            found[is_live] = self.live_vectors.take(items[is_live] - self.trained, 0)
        return found

    def blocks(self, with_trained: bool) -> Iterator[tuple[slice | Ints, Floats]]:
        """The rows in use and their vectors, in as few blocks as memory allows. A replaced item comes twice."""
        start = self._shared if with_trained else self.trained
        if with_trained and self._shared:
            yield slice(0, self._shared), self.tables.vectors
        if start < self.used:
            yield slice(start, self.used), self._own_vectors[start - self._shared : self.used - self._shared]
        if self.replaced:
            items = np.array(sorted(self.replaced))
            yield items, self._replacements[items]

    def replace(self, item: int, embedding: Floats | None) -> None:
        """Sets aside all that was learned of a trained item for this vector and bias. None brings it back."""
        self.is_replaced[item] = embedding is not None
        if embedding is None:
            self.replaced.discard(item)
            self.biases[item], self.log_counts[item], self.trends[item] = self.tables.terms[item]
            self.neighbor_rows[item] = self.tables.neighbor_rows[item]
        else:
            self.replaced.add(item)
            self._replacements[item], self.biases[item] = embedding[:-1], embedding[-1]
            self.log_counts[item] = self.trends[item] = self.neighbor_rows[item] = 0

    def directions(self, items: Ints) -> Floats:
        return unit(self.vectors(items))

    def padded(self, column: NDArray[Any]) -> NDArray[Any]:
        """A copy of one of the bundle's columns, with zeros for the live items."""
        whole = np.zeros((len(self), *column.shape[1:]), column.dtype)
        whole[: self.trained] = column
        return whole
