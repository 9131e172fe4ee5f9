"""Events' types and values, in the compact forms that histories hold, and the roles that a shop gives to types."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

MAX_VALUE = 1e15


@lru_cache(1024)
def type_code(name: str | None) -> int:
    """A 16-bit hash of a type, and 0 for none. Types are free text, so no list of them could be complete."""
    return zlib.crc32(name.encode()) % 0xFFFF + 1 if name else 0


def value_level(value: float | None) -> float:
    """A value on a logarithmic scale, which suits prices and ratings alike and fits half precision. NaN is none."""
    return math.nan if value is None else math.copysign(math.log1p(abs(value)), value)


@dataclass(frozen=True)
class Roles:
    ignored: frozenset[str] = frozenset()
    goals: frozenset[str] = frozenset()
    negatives: frozenset[str] = frozenset()
    # For each type whose values are ratings, the highest that means a dislike. Events with no type are under "".
    low_ratings: Mapping[str, float] = field(default_factory=dict)

    def is_negative(self, kind: str | None, value: float | None) -> bool:
        return kind in self.negatives or (value is not None and value <= self.low_ratings.get(kind or "", -math.inf))
