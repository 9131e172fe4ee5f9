"""One index space for all items: the bundle's rows first, and then those of the live items, which have come since."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Codes, Floats, Ints, unit
from splitrec.model.catalog.tables import BIAS, LOG_COUNT, TREND, Tables
from splitrec.model.compiling import FloatMatrix, kernel

MAX_LIVE_ITEMS = 500_000  # a shop may send so many
# There are more rows than that, for items that two workers take at once, and for those known only from events.
LIVE_ROWS = 600_000
# The length of every item vector with `unit_vectors`. It puts their values on the scale of a recurrent cell's.
ITEM_LENGTH = 2


class Vectors(NamedTuple):
    """The bundle's vectors, which workers share, and those that a worker has made from descriptions."""

    bundled: FloatMatrix
    own: FloatMatrix  # row 0 is zeros
    own_rows: Codes  # by item. It is 0 for a trained item that keeps the bundle's

    def take(self, items: Ints, bundled_below: int = 0) -> Floats:
        return gathered(items.ravel(), self, bundled_below).reshape(*items.shape, self.own.shape[1])


@kernel
def gathered(items: Ints, vectors: Vectors, bundled_below: int) -> Floats:
    found = np.empty((len(items), vectors.own.shape[1]), np.float32)
    for at, item in enumerate(items):
        row = vectors.own_rows[item]
        is_own = item >= len(vectors.bundled) or (row > 0 and item >= bundled_below)
        vector, copy = vectors.own[row] if is_own else vectors.bundled[item], found[at]
        for axis in range(len(copy)):
            copy[axis] = vector[axis]
    return found


class ItemRows:
    """Room for every live item is reserved at once. Memory is taken only as rows are written."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.trained = len(tables.vectors)
        self.live = 0
        self.blank = self.trained + LIVE_ROWS  # the last row, which stands for no item
        own = np.zeros((len(self), tables.vectors.shape[1]), np.float32)
        self.all_vectors = Vectors(np.ascontiguousarray(tables.vectors), own, np.zeros(len(self), np.int32))
        self.biases = self.padded(tables.terms[:, BIAS])
        self.log_counts = self.padded(tables.terms[:, LOG_COUNT])
        self.trends = self.padded(tables.terms[:, TREND])
        self.neighbor_rows = self.padded(tables.neighbor_rows.astype(np.int64))
        # Of two items with one score, the lower of these comes first. They are the same on every worker.
        self.tie_breaks = self.padded(np.arange(self.trained, dtype=np.uint32))
        # The item that each of the bundle's rows still stands for. It is blank if its id has gone to another product.
        self.bundled_items = np.arange(self.trained, dtype=np.int32)
        self.own_size = 1  # how many rows of the worker's own vectors have been taken
        self.own_items = np.zeros(len(self), np.int64)  # by those rows. One that is free has the blank item
        self.own_items[0] = self.blank
        self._free: list[int] = []
        self.changed: set[int] = set()  # items whose vectors have changed, until the index has seen it
        self.version = 0  # it rises with each such change

    def __len__(self) -> int:
        return self.blank + 1

    @property
    def used(self) -> int:
        return self.trained + self.live

    def vectors(self, items: Ints) -> Floats:
        """The vectors of the items as they are described now."""
        return self.all_vectors.take(items)

    def event_vectors(self, items: Ints) -> Floats:
        """The vectors that stored states are made from. A trained item's never changes, or they would be outdated."""
        return self.all_vectors.take(items, self.trained)

    def directions(self, items: Ints) -> Floats:
        return unit(self.vectors(items))

    def is_replaced(self, items: Ints | Codes) -> NDArray[np.bool_]:
        """Whether each is a trained item whose id now stands for another product."""
        return (self.all_vectors.own_rows.take(items) > 0) & (items < self.trained)

    def set_vectors(self, items: Ints, vectors: Floats, biases: NDArray[np.floating[Any]]) -> None:
        """The items are distinct. For a trained one, this sets aside all that was learned of it."""
        _, own, own_rows = self.all_vectors
        new = items[own_rows[items] == 0]
        reused = [self._free.pop() for _ in range(min(len(new), len(self._free)))]
        rows = np.array([*reused, *range(self.own_size, self.own_size + len(new) - len(reused))], np.int64)
        self.own_size += len(new) - len(reused)
        own_rows[new], self.own_items[rows] = rows, new
        own[own_rows[items]], self.biases[items] = vectors, biases
        if len(replaced := items[items < self.trained]):
            self.log_counts[replaced] = self.trends[replaced] = self.neighbor_rows[replaced] = 0
            self.bundled_items[replaced] = self.blank
        self.changed.update(items.tolist())
        self.version += 1

    def unset_vector(self, item: int) -> None:
        """A trained item gets back what was learned of it."""
        if not (row := self.all_vectors.own_rows.item(item)):
            return
        self._free.append(row)
        self.all_vectors.own_rows[item], self.own_items[row] = 0, self.blank
        if item < self.trained:
            self.biases[item], self.log_counts[item], self.trends[item] = self.tables.terms[item]
            self.neighbor_rows[item] = self.tables.neighbor_rows[item]
            self.bundled_items[item] = item
        self.changed.add(item)
        self.version += 1

    def padded(self, column: NDArray[Any]) -> NDArray[Any]:
        """A copy of one of the bundle's columns, with zeros for the live items."""
        whole = np.zeros((len(self), *column.shape[1:]), column.dtype)
        whole[: self.trained] = column
        return whole
