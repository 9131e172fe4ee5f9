"""How features are named. features.py says what a group of them is."""

from functools import cache
from typing import Any

from numpy.typing import NDArray

Names = tuple[str, ...]
Features = dict[str | Names, NDArray[Any]]


@cache
def named(prefix: str, names: Names) -> Names:
    return tuple(f"{prefix} {name}" for name in names)
