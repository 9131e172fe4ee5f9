"""A user's history as the model sees it, and how much of one is kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Bools, Ints

HISTORY_LIMIT = 1000
# Events less than this old count as part of what the user is doing now, such as the basket that they are filling.
SAME_VISIT_S = 300
VISIT_GAP_S = 1800  # a longer pause ends a visit


@dataclass(frozen=True)
class History:
    """Those of a user's events that a model can use, oldest first."""

    items: NDArray[np.signedinteger[Any]]  # [H] indexes into the vocabulary
    time_us: Ints  # [H]
    # As `type_code` and `value_level` give them. Both are None if no event has either.
    types: NDArray[np.uint32] | None = None
    values: NDArray[np.float16] | None = None

    def __len__(self) -> int:
        return len(self.items)

    def take(self, events: Ints | Bools | slice) -> "History":
        if self.types is None or self.values is None:
            return History(self.items[events], self.time_us[events])
        return History(self.items[events], self.time_us[events], self.types[events], self.values[events])

    def types_and_values(self) -> tuple[NDArray[np.uint32], NDArray[np.float16]]:
        if self.types is None or self.values is None:
            return np.zeros(len(self), np.uint32), np.full(len(self), np.nan, np.float16)
        return self.types, self.values

    @staticmethod
    def join(parts: Sequence["History"], with_types: bool = True) -> "History":
        items = np.concatenate([part.items for part in parts], dtype=np.int64)
        time_us = np.concatenate([part.time_us for part in parts])
        if not with_types:
            return History(items, time_us)
        types, values = zip(*(part.types_and_values() for part in parts), strict=True)
        return History(items, time_us, np.concatenate(types), np.concatenate(values))


def retained(length: int, limit: int = HISTORY_LIMIT) -> int:
    """How many of its newest events a history keeps. The slack makes trims, which need a replay, rare."""
    return limit if 4 * length >= 5 * limit else length
