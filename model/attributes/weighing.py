"""Weighing items by a number of theirs, such as a price, in a form that every stage of ranking takes: as boosts.

The logarithm of each item's number is rounded to a whole number of steps. Each bit of that is one mask with one gain.
"""

from typing import NamedTuple

import numpy as np

from splitrec.model.attributes.column import Column
from splitrec.model.attributes.masks import Mask

_BITS = 10
_WIDEST_RATIO = 1e9  # of the highest number to the lowest that is told apart. A step is then 2%, and usually under 1%


class Weighing(NamedTuple):
    field: str
    power: float


class BitPlanes(NamedTuple):
    """An item's gains add up to the logarithm of its number over the lowest. One with none above zero has no gain."""

    masks: list[Mask]
    gains: list[float]

    @staticmethod
    def of(column: Column | None, rows: int) -> "BitPlanes":
        numbers = np.zeros(1) if column is None else column.numbers[:rows]
        if not (highest := numbers.max()) > 0:
            return BitPlanes([], [])
        lowest = max(numbers[numbers > 0].min(), highest / _WIDEST_RATIO)
        step = float(np.log(highest / lowest)) / (2**_BITS - 1)
        if not step:
            return BitPlanes([], [])
        steps = np.rint(np.log(np.maximum(numbers / lowest, 1)) / step).astype(np.uint16)
        masks = [Mask.of(steps >> bit & 1 > 0) for bit in range(_BITS)]
        return BitPlanes(masks, [step * 2**bit for bit in range(_BITS)])
