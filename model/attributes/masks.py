"""Sets of items as masks over their rows, and what boosts add to scores.

Requests share both, and neither changes. What is derived from one may be cached for as long as it lives.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from splitrec.model.arrays import Bools, Bytes, Floats, Ints
from splitrec.model.compiling import inlined, kernel

_WORD_BYTES = 8


class Mask:
    def __init__(self, bits: Bytes) -> None:
        """Eight rows to a byte, from the lowest bit, in whole words. The last word is zero."""
        self.bits = bits

    @staticmethod
    def of(array: Bools) -> "Mask":
        bits = np.packbits(array, bitorder="little")
        return Mask(np.append(bits, np.zeros(-len(bits) % _WORD_BYTES + _WORD_BYTES, np.uint8)))

    def __and__(self, other: "Mask") -> "Mask":
        return Mask(self.bits & other.bits)

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(self.bits | other.bits)

    def __invert__(self) -> "Mask":
        bits = ~self.bits
        bits[-_WORD_BYTES:] = 0
        return Mask(bits)

    @cached_property
    def count(self) -> int:
        return int(np.bitwise_count(self.bits.view(np.uint64)).sum())

    @cached_property
    def items(self) -> Ints:
        return np.unpackbits(self.bits, bitorder="little").view(bool).nonzero()[0]

    def has(self, items: Ints) -> Bools:
        return _has_each(self.bits, items)

    def among(self, items: Ints, are_ascending: bool = False) -> "Mask":
        """The mask of those of these items that this one has."""
        kept = items[self.has(items)]
        kept = kept if are_ascending else np.unique(kept)
        narrowed = Mask(np.zeros(len(self.bits), np.uint8)).toggled(kept)
        narrowed.items, narrowed.count = kept, len(kept)
        return narrowed

    def toggled(self, items: Ints) -> "Mask":
        """With those of these distinct items that this one lacks, and without those that it has."""
        return Mask(_toggled(self.bits, items))


class Boosts:
    def __init__(self, masks: Sequence[Mask], gains: Sequence[float]) -> None:
        """A gain is the logarithm of a factor."""
        self.masks = masks
        self.gains = np.array(gains, np.float32)

    def of(self, items: Ints) -> Floats:
        return np.sum([gain * mask.has(items) for mask, gain in zip(self.masks, self.gains, strict=True)], 0)


@inlined
def has(bits: Bytes, item: Any) -> Any:
    """1 or 0. The last byte stands for all later items."""
    return bits[min(np.uint64(item >> 3), np.uint64(len(bits) - 1))] >> (item & 7) & 1


@kernel
def _has_each(bits: Bytes, items: Ints) -> Bools:
    found = np.empty(len(items), np.bool_)
    for at in range(len(items)):
        found[at] = has(bits, items[at])
    return found


@kernel
def _toggled(bits: Bytes, items: Ints) -> Bytes:
    found = np.empty(len(bits), np.uint8)
    for at in range(len(bits)):
        found[at] = bits[at]
    for item in items:
        found[item >> 3] ^= 1 << (item & 7)
    return found
