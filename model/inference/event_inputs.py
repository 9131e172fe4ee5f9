"""How an event's type and value change what the network takes in. `EventEmbedding` is its twin in torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints
from splitrec.model.event_types import type_code

_MOST_DEVIATIONS = 3


@dataclass(frozen=True)
class KnownTypes:
    """The types that a model has learned, the most common first. That one stands in for any other."""

    names: list[str] = field(default_factory=list)  # "" is for events with no type
    # Of the levels of each type's values. A type whose values never differ has a deviation of 0.
    means: list[float] = field(default_factory=list)
    deviations: list[float] = field(default_factory=list)
    low_ratings: dict[str, float] = field(default_factory=dict)  # as in `Roles`

    def __len__(self) -> int:
        return len(self.names)

    def goal(self, name: str | None) -> int:
        """The network's input for a goal: 1 plus the type's row, or 0 for an event of any type."""
        return self.names.index(name) + 1 if name and name in self.names else 0

    def encode(self, codes: NDArray[np.uint32], levels: NDArray[np.float16]) -> tuple[Ints, Floats]:
        """Each event's row, and its value in standard deviations from that type's mean."""
        known_codes, rows_of_known, means, scales = self._arrays
        places = known_codes.searchsorted(codes)
        rows = np.where(known_codes.take(places, mode="clip") == codes, rows_of_known.take(places, mode="clip"), -1)
        values = ((levels - means.take(rows)) * scales.take(rows)).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        values[np.isnan(values) | (rows < 0)] = 0
        return np.maximum(rows, 0, dtype=np.int64), values

    @cached_property
    def _arrays(self) -> tuple[NDArray[np.uint32], Ints, Floats, Floats]:
        """The types' codes in ascending order, and the row of each. Then each row's mean and scale."""
        codes = np.array(list(map(type_code, self.names)), np.uint32)
        scales = [1 / deviation if deviation else 0 for deviation in self.deviations]
        return np.sort(codes), codes.argsort(), np.array(self.means, np.float32), np.array(scales, np.float32)


NO_TYPES = KnownTypes()


class EventInputs:
    def __init__(self, types: KnownTypes, weights: Mapping[str, NDArray[Any]]) -> None:
        """`weights` are the network's, named as in its `state_dict`."""
        self.types, self._of_type, self._of_value = types, weights["events.of_type"], weights["events.of_value"]

    def vectors(self, items: Floats, rows: Ints, values: Floats) -> Floats:
        """The items' vectors [..., D], scaled and shifted by their events' types and values."""
        change = self._of_type[rows] + values[..., None] * self._of_value[rows]
        return items * (1 + change[..., :1]) + change[..., 1:]

    def strengths(self, rows: Ints, values: Floats) -> Floats:
        """How much each event counts for its item, which is that scale where it is positive."""
        return np.maximum(1 + self._of_type[rows, 0] + values * self._of_value[rows, 0], 0)
