"""Sets of items as masks over their rows, and what boosts add to scores.

Requests share both. What is derived from one may be cached for as long as it lives.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from splitrec.model.arrays import Bools, Bytes, Codes, Floats, Ints


class Mask:
    """Its array covers every row in use and ends with a false one. Once the array has changed, it must not be used."""

    def __init__(self, array: Bools) -> None:
        self.array = array

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.array))

    @cached_property
    def items(self) -> Ints:
        return self.array.nonzero()[0]

    def has(self, items: Ints | Codes) -> Bools:
        return self.array.take(items, mode="clip")

    @cached_property
    def bits(self) -> Bytes:
        """The array at eight rows to a byte, from the lowest bit. A byte of zeros follows."""
        return np.append(np.packbits(self.array, bitorder="little"), np.uint8(0))

    def among(self, items: Ints, are_ascending: bool = False) -> "Mask":
        """The mask of those of these items that this one has."""
        narrowed = Mask(np.zeros(len(self.array), bool))
        kept = items[self.has(items)]
        narrowed.items = kept if are_ascending else np.unique(kept)
        narrowed.count = len(narrowed.items)
        narrowed.array[narrowed.items] = True
        return narrowed


class Boosts:
    def __init__(self, masks: Sequence[Mask], gains: Sequence[float]) -> None:
        """A gain is the logarithm of a factor."""
        self.masks = masks
        self.gains = np.array(gains, np.float32)

    def of(self, items: Ints) -> Floats:
        return np.sum([gain * mask.has(items) for mask, gain in zip(self.masks, self.gains, strict=True)], 0)
