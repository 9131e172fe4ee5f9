"""Every item's fields as they stand now, by the model's rows, and which rows a filter matches."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from splitrec.model.arrays import Bools, Ints
from splitrec.model.attributes.column import Column, Rows, as_tuples
from splitrec.model.attributes.filters import Filter
from splitrec.model.attributes.groups import Groups
from splitrec.model.attributes.masks import Mask
from splitrec.model.attributes.values import CATEGORY, GROUP, ITEM, RESERVED_NAMES, Value

Matches = TypeVar("Matches", Bools, Mask)


def combined(filter: Filter, of_parts: Iterator[Matches]) -> Matches:
    """What a filter matches, given what each of its parts does."""
    if filter.kind == "not":
        return ~next(of_parts)
    return reduce(operator.and_ if filter.kind == "and" else operator.or_, of_parts)


class FieldTable:
    def __init__(
        self,
        fields: Mapping[str, Sequence[Any]],
        categories: Sequence[list[str]],
        available: Bools,
        rows_of: Callable[[Sequence[str]], Ints],
    ) -> None:
        """`available` has an entry for every row that there can be. Its owner changes it, and then calls `set`."""
        self._available, self._rows_of, self.first_rows = available, rows_of, len(categories)
        given = {GROUP: [], **fields, CATEGORY: as_tuples(categories)}
        self.columns = {name: Column(len(available), values) for name, values in given.items()}
        self.groups = Groups(self.columns[GROUP])

    @property
    def attribute_names(self) -> list[str]:
        return [name for name, column in self.columns.items() if len(column) and name not in RESERVED_NAMES]

    def get(self, row: int, name: str) -> Value | None:
        column = self.columns.get(name)
        return None if column is None else column.get(row)

    def of_item(self, row: int) -> dict[str, Value]:
        return {name: value for name, column in self.columns.items() if (value := column.get(row)) is not None}

    def set(self, rows: Ints, fields: Sequence[Mapping[str, Any]]) -> Bools:
        """Replaces all of some distinct items' fields, and gives whether that was a change for each."""
        has_changed = np.zeros(len(rows), bool)
        for name in dict.fromkeys(chain(self.columns, *fields)):
            values = [own.get(name) for own in fields]
            if name not in self.columns:
                if values.count(None) == len(values):
                    continue
                self.columns[name] = Column(len(self._available))
            has_changed |= (differs := self.columns[name].set(rows, values))
            if name == GROUP:
                self.groups.note_changes(rows[differs])
            elif not len(self.columns[name]) and name not in RESERVED_NAMES:
                del self.columns[name]
        return has_changed

    def matches(self, filter: Filter, rows: Rows) -> Bools:
        if filter.kind == "available":
            return self._available[rows]
        if filter.field:
            return self._meets(filter, rows)
        if not filter.parts:
            return np.ones_like(self._available[rows])
        return combined(filter, (self.matches(part, rows) for part in filter.parts))

    def _meets(self, condition: Filter, rows: Rows) -> Bools:
        if condition.field == ITEM:
            found = np.full(len(self._available), condition.kind == "exists")
            found[self._rows_of(list(map(str, condition.others)))] = True
            return found[rows]
        if (column := self.columns.get(condition.field)) is None:
            return np.zeros_like(self._available[rows])
        if condition.kind == "among":
            return column.among(rows, condition.others, condition.numbers)
        return column.exists(rows) if condition.kind == "exists" else column.within(rows, *condition.numbers)
