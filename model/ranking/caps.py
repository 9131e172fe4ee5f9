"""Keeping count of what a list has so far, so that no item comes twice and no value more often than its cap."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.attributes.filters import Filter, among
from splitrec.model.attributes.table import FieldTable
from splitrec.model.attributes.values import GROUP


def caps_in_force(given: Mapping[str, int], table: FieldTable) -> dict[str, int]:
    """Those on fields that some item has."""
    if not (given or table.groups):
        return {}
    return {name: most for name, most in {GROUP: 1, **given}.items() if len(table.columns.get(name, ()))}


class Tally:
    """An item without a field is under no cap on it. One with a list counts toward each of its entries."""

    def __init__(self, caps: Mapping[str, int], table: FieldTable) -> None:
        self._caps = [(name, table.columns[name].get, most, dict[Any, int]()) for name, most in caps.items()]
        self.items: set[int] = set()

    def has_room(self, item: int) -> bool:
        return item not in self.items and not self.cap_against(item)

    def cap_against(self, item: int) -> str | None:
        """The field whose cap the item would exceed."""
        for name, value_of, most, counts in self._caps:
            for key in keys_of(value_of(item)):
                if counts.get(key, 0) >= most:
                    return name
        return None

    def add(self, item: int) -> None:
        self.items.add(item)
        for _, value_of, _, counts in self._caps:
            for key in keys_of(value_of(item)):
                counts[key] = counts.get(key, 0) + 1

    def listed(self) -> Ints:
        return np.fromiter(self.items, np.int64, len(self.items))

    def full_values(self) -> Iterator[Filter]:
        """Conditions that match the items which a cap keeps out."""
        for name, _, most, counts in self._caps:
            if full := [value_of_key(key) for key, count in counts.items() if count >= most]:
                yield among(name, full)


def keys_of(value: Any) -> Any:
    """True and false are wrapped, or they would be counted with 1 and 0."""
    if isinstance(value, tuple):
        return set(value)
    return () if value is None else ((value,),) if isinstance(value, bool) else (value,)


def value_of_key(key: Any) -> Any:
    return key[0] if isinstance(key, tuple) else key
