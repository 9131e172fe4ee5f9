"""Sets of items as masks over their rows, and what boosts add to scores.

Requests share both. What is derived from one may be cached for as long as it lives.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from splitrec.model.arrays import Bools, Codes, Floats, Ints


class Mask:
    """Its array covers every row in use and ends with a false one. Once the array has changed, it must not be used."""

    def __init__(self, array: Bools) -> None:
        self.array = array
        self._has_all_below: dict[int, bool] = {}

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.array))

    @cached_property
    def items(self) -> Ints:
        return self.array.nonzero()[0]

    def has(self, items: Ints | Codes) -> Bools:
        return self.array.take(items, mode="clip")

    def has_all_below(self, size: int) -> bool:
        if size not in self._has_all_below:
            self._has_all_below[size] = bool(self.array[:size].all())
        return self._has_all_below[size]

    def among(self, items: Ints) -> "Mask":
        """The mask of those of these items that this one has."""
        narrowed = Mask(np.zeros(len(self.array), bool))
        narrowed.items = np.unique(items[self.has(items)])
        narrowed.array[narrowed.items] = True
        return narrowed


class Boosts:
    def __init__(self, masks: Sequence[Mask], gains: Sequence[float]) -> None:
        """A gain is the logarithm of a factor."""
        self.masks = masks
        self._gains = np.array(gains, np.float32)

    def of(self, items: Ints) -> Floats:
        return self.by_row.take(items, mode="clip")

    @cached_property
    def by_row(self) -> Floats:
        return np.sum([gain * mask.array for mask, gain in zip(self.masks, self._gains, strict=True)], 0)

    @cached_property
    def favored(self) -> list[tuple[Mask, float]]:
        """Sets of items, each with its lead over the others: one for each boost, and one for them all."""
        pairs = zip(self.masks, self._gains.tolist(), strict=True)
        found = [(mask if gain > 0 else Mask(~mask.array), abs(gain)) for mask, gain in pairs]
        if len(found) > 1:
            found.append((Mask(self.by_row == self.by_row.max()), float(self.by_row.max() - self.by_row.mean())))
        return found
