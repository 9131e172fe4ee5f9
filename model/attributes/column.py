"""One field of every item, as arrays that a filter can test all at once."""

from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from splitrec.model.arrays import Bools, Ints
from splitrec.model.attributes.values import Value, is_number

Rows = Ints | slice

_COMPARED_ONE_BY_ONE = 4  # up to so many codes, comparing with each is quicker than a lookup table
_LONGEST_CHOICE = 256


class Column:
    """A number is held as it is. Any other value is held as a *code*: its place in a list of the distinct values."""

    def __init__(self, capacity: int, values: Sequence[Any] = ()) -> None:
        """`values` are the first rows'. It is quickest where equal ones are one object, as they are in a bundle."""
        self.codes = np.zeros(capacity, np.int32)  # 0 for a number, and for no value
        # Rows that are never written take no memory, which rules out filling these with NaN.
        self.numbers, self._has_number = np.zeros(capacity), np.zeros(capacity, bool)
        self.number_count = self.other_count = 0
        self.numbering = 0  # it rises whenever the values get other codes
        self._start_codes()
        _, firsts, which = np.unique(np.fromiter(map(id, values), np.int64, len(values)), True, True)
        distinct = [values[row] for row in firsts.tolist()]
        self.codes[: len(values)] = np.array(list(map(self._code, distinct)), np.int32)[which]
        if any(map(is_number, distinct)):
            self.numbers[: len(values)] = np.array([value if is_number(value) else 0 for value in distinct])[which]
            self._has_number[: len(values)] = np.array(list(map(is_number, distinct)))[which]
            self.number_count = int(np.count_nonzero(self._has_number))
        self.other_count, self._codes_kept = int(np.count_nonzero(self.codes)), len(self._values)

    def __len__(self) -> int:
        """How many items have a value."""
        return self.number_count + self.other_count

    def get(self, row: int) -> Value | None:
        if (code := self.codes.item(row)) or not self._has_number.item(row):
            return self._values[code]
        number = self.numbers.item(row)
        return int(number) if number.is_integer() else number

    def set(self, rows: Ints, values: Sequence[Any]) -> Bools:
        """The rows are distinct. Gives whether each has changed."""
        has_number = list(map(is_number, values))
        numbers = np.array([value if is_one else 0 for value, is_one in zip(values, has_number, strict=True)], float)
        codes = np.array(
            [0 if is_one else self._code(own) for own, is_one in zip(values, has_number, strict=True)], np.int32
        )
        old_codes, had_number = self.codes[rows], self._has_number[rows]
        has_other_number = (had_number != has_number) | (self.numbers[rows] != numbers)
        has_other_code = old_codes != codes
        # Only what differs is written, as a row that is never written takes no memory.
        self.numbers[rows[has_other_number]] = numbers[has_other_number]
        self._has_number[rows[has_other_number]] = np.array(has_number)[has_other_number]
        self.codes[rows[has_other_code]] = codes[has_other_code]
        self.number_count += sum(has_number) - int(np.count_nonzero(had_number))
        self.other_count += int(np.count_nonzero(codes) - np.count_nonzero(old_codes))
        if len(self._values) > 2 * self._codes_kept + len(self.codes) // 1024:
            self._drop_unused_codes()
        return has_other_number | has_other_code

    def exists(self, rows: Rows) -> Bools:
        return (self.codes[rows] > 0) | self._has_number[rows]

    def within(self, rows: Rows, low: float, high: float) -> Bools:
        found, numbers = self._has_number[rows].copy(), self.numbers[rows]
        if low > -np.inf:
            found &= numbers >= low
        if high < np.inf:
            found &= numbers <= high
        return found

    def among(self, rows: Rows, others: Collection[str | bool], numbers: Collection[float]) -> Bools:
        """Whether each value, or any entry of a list, is one of these."""
        codes = self.codes[rows]
        wanted = array("i", [self._code_of[value] for value in others if value in self._code_of])
        for value in others:
            wanted.extend(self._lists_with.get(value, ()))
        if len(wanted) <= _COMPARED_ONE_BY_ONE:
            found = np.zeros(len(codes), bool)
            for code in wanted:
                found |= codes == code
        else:
            is_wanted = np.zeros(len(self._values), bool)
            is_wanted[np.frombuffer(wanted, np.int32)] = True
            found = is_wanted.take(codes)
        if numbers and self.number_count:
            found |= np.isin(self.numbers[rows], list(numbers)) & self._has_number[rows]
        return found

    def commonest(self, most: int) -> tuple[list[str | bool], bool]:
        """The short values that are no numbers, with each entry of a list by itself, and whether those are all."""
        counts = np.bincount(self.codes[self.codes > 0], minlength=1)
        used = np.flatnonzero(counts)
        found = Counter[Any]()
        for code in used[np.argsort(-counts[used], kind="stable")[:most]].tolist():
            value = self._values[code]
            found.update(dict.fromkeys(value if isinstance(value, tuple) else [value], counts.item(code)))
        short = [value for value, _ in found.most_common(most) if len(str(value)) <= _LONGEST_CHOICE]
        return short, len(used) <= most and len(short) == len(found)

    def _start_codes(self) -> None:
        self._values: list[Value | None] = [None]
        self._code_of: dict[Value, int] = {}
        self._lists_with: dict[str | bool, array[int]] = {}  # the codes of the lists that have each text

    def _code(self, value: Any) -> int:
        if value is None or is_number(value):
            return 0
        if (code := self._code_of.get(value)) is None:
            code = self._code_of[value] = len(self._values)
            self._values.append(value)
            for text in value if isinstance(value, tuple) else ():
                self._lists_with.setdefault(text, array("i")).append(code)
        return code

    def _drop_unused_codes(self) -> None:
        values, rows = self._values, np.flatnonzero(self.codes)
        used = np.flatnonzero(np.bincount(self.codes[rows]))
        if len(used) + 1 == len(values):
            self._codes_kept = len(values)
            return
        self._start_codes()
        renumbered = np.zeros(len(values), np.int32)
        renumbered[used] = [self._code(values[code]) for code in used.tolist()]
        self.codes[rows], self._codes_kept = renumbered[self.codes[rows]], len(self._values)
        self.numbering += 1


def as_tuples(lists: Iterable[list[str]]) -> list[tuple[str, ...] | None]:
    """Lists as a column's values. An empty one is no value, and lists that were one object stay one."""
    made: dict[int, tuple[str, ...] | None] = {}
    return [made.get(id(own)) or made.setdefault(id(own), tuple(own) or None) for own in lists]
