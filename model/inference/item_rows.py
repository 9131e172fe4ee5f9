"""The model's row for each item: the bundle's items first, and then the live ones, which have come since."""

import numpy as np

from splitrec.model.arrays import Floats, Ints, unit
from splitrec.model.bundle.tables import Tables

MAX_LIVE_ITEMS = 100_000
# The length of every item vector with `unit_vectors`. It puts their values on the scale of a recurrent cell's.
ITEM_LENGTH = 2


class ItemRows:
    """Room for every live item is reserved at once. Memory is taken only as rows are written."""

    def __init__(self, tables: Tables) -> None:
        self.tables, self.trained, self.live = tables, len(tables.vectors), 0
        self.blank = self.trained + MAX_LIVE_ITEMS  # the last row, which stands for an item that has none
        self.live_vectors = np.zeros((MAX_LIVE_ITEMS + 1, tables.vectors.shape[1]), np.float32)
        self.live_biases = np.zeros(MAX_LIVE_ITEMS + 1, np.float32)

    def __len__(self) -> int:
        return self.blank + 1

    def vectors(self, items: Ints) -> Floats:
        if not self.trained:
            return self.live_vectors.take(items, 0)
        found = self.tables.vectors.take(items, 0, mode="clip")
        if self.live and (is_live := items >= self.trained).any():
            found[is_live] = self.live_vectors.take(items[is_live] - self.trained, 0)
        return found

    def directions(self, items: Ints) -> Floats:
        return unit(self.vectors(items))

    def cosines(self, items: Ints, others: Ints) -> Floats:
        """[..., N, M] of items [..., N] to others [..., M]."""
        first, second = self.vectors(items), self.vectors(others)
        squares = np.vecdot(first, first)[..., None] * np.vecdot(second, second)[..., None, :]
        return first @ second.mT / np.sqrt(squares + np.float32(1e-18))

    def query_toward(self, items: Ints, weights: Floats | None = None) -> Floats:
        """A query whose product with an item as long as these is that item's cosine to their weighted mean."""
        vectors = self.vectors(items)
        length = max(float(np.linalg.norm(vectors, axis=1).max()), 1e-9)
        return unit(vectors.sum(0) if weights is None else weights @ vectors) / length

    def padded(self, column: np.ndarray) -> np.ndarray:
        """A copy of one of the bundle's columns, with zeros for the live items."""
        whole = np.zeros((len(self), *column.shape[1:]), column.dtype)
        whole[: self.trained] = column
        return whole
