"""Reading an items file's columns as fields. A column that cannot be one is left out, with a note."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from splitrec.model.attributes.values import (
    ADDED_AT,
    GROUP,
    MAX_ATTRIBUTES,
    MAX_URL_LENGTH,
    PREFIX,
    parse_name,
    parse_value,
)
from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.ids import parse_id
from splitrec.model.times import format_time
from splitrec.training.data.readers.cells import NOT_TEXT, Cells, as_cell, value_of
from splitrec.training.data.readers.dates import day_comes_first, read_time
from splitrec.training.data.readers.numbers import BLANKS, WITH_POINT, as_number, decimal_mark

Read = Callable[[Any], Any]

YES_OR_NO = dict.fromkeys(("true", "yes", "y"), True) | dict.fromkeys(("false", "no", "n"), False)
_WITH_UNIT = r"([^\pL\pN\s-]|[A-Z]{3} )? ?\d[\d.,\s]*([^\pL\pN\s]| \pL{1,3})?"
_UNNAMED = re.compile(r"(unnamed: [0-9]+)?")  # pandas's name for its index
_QUOTED = r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\""""
_SAVED_LIST = re.compile(rf"\[(?:[\[\],\s]|{_QUOTED})*\]")
_KINDS = {bool: "true or false", int: "number", float: "number", str: "text", tuple: "list"}


class Field(NamedTuple):
    name: str
    sql: str  # for its cell
    read: Read
    may_remove: bool = False  # whether a null says so


class FieldFinder:
    def __init__(self, cells: Cells, is_typed: bool, note: Callable[[str], None]) -> None:
        self._cells, self._is_typed, self._note = cells, is_typed, note
        self.left_out: set[str] = set()

    def own(self, name: str, column: int) -> Field | None:
        """The group, the URL, the image or the time of adding."""
        try:
            read = _time_reader(self._cells, column) if name == ADDED_AT else _as_id if name == GROUP else _as_url
            self._kinds(column, read)
        except (ValueError, SplitrecError) as error:
            self._note(f"The column of `{name}` is left out: {str(error).partition('. Give --')[0]}")
            self.left_out.add(name)
            return None
        return Field(name, self._cells.text(column), read)

    def attributes(self, columns: Mapping[str, int]) -> list[Field]:
        """The columns go by their headers."""
        fields, kinds = [], dict[str, set[str]]()
        has_points = any(self._has_decimal_points(column) for column in columns.values())
        for header, column in columns.items():
            is_exact = header.startswith(PREFIX)
            if _UNNAMED.fullmatch(name := header.removeprefix(PREFIX) if is_exact else header.strip().lower()):
                continue
            try:
                if parse_name(name) not in kinds and len(kinds) == MAX_ATTRIBUTES:
                    raise ValueError(f"a catalog has at most {MAX_ATTRIBUTES} attributes")
                read = value_of if self._is_typed else from_exact_text if is_exact else self._reader(column, has_points)
                sql = self._cells.text(column)
                if isinstance(read, str):
                    sql, read, found = as_number(sql, read), _as_number, {"number"}
                else:
                    found = self._kinds(column, read := _checking(read))
            except ValueError as error:
                self._note(f"The column {quoted(header)} is left out: {error}")
                self.left_out.add(name)
                continue
            if found == {"text"} and not (self._is_typed or is_exact):
                self._warn_of_amounts(header, column)
            fields.append(Field(name, sql, read, is_exact))
            kinds.setdefault(name, set()).update(found)
        if kinds:
            listed = (f"{quoted(name)} ({' or '.join(sorted(found)) or 'none'})" for name, found in kinds.items())
            self._note(f"Attributes: {', '.join(listed)}")
        return fields

    def _reader(self, column: int, has_points: bool) -> Read | str:
        """Or a decimal mark. One type holds for a whole column, so that a size of 42 beside one of M is text."""
        text = self._cells.text(column)
        answers, others = f"lower({text}) IN {(*YES_OR_NO,)}", f"lower({text}) NOT IN {(*YES_OR_NO, *BLANKS)}"
        if not self._has(others) and self._has(answers):
            return lambda cell: YES_OR_NO.get(cell.lower())
        mark = decimal_mark(self._cells, column)
        if mark == "," and has_points:  # one file has one decimal mark, so these are lists of numbers
            return lambda cell: cell.split(",")
        if mark:
            return mark
        if not self._has(f"NOT regexp_full_match({text}, ?) AND lower({text}) NOT IN {BLANKS}", _SAVED_LIST.pattern):
            return saved_list
        if self._has(f"contains({text}, '|')"):
            return lambda cell: [part.strip() for part in cell.split("|") if part.strip()]
        return str

    def _has_decimal_points(self, column: int) -> bool:
        text = self._cells.text(column)
        is_number = not self._is_typed and not self._has(f"NOT regexp_full_match({text}, ?)", WITH_POINT)
        return is_number and self._has(rf"regexp_matches({text}, '\.[0-9]{{2}}\b')")

    def _has(self, condition: str, *parameters: str) -> bool:
        return bool(self._cells.database.run(f"SELECT 1 FROM cells WHERE {condition} LIMIT 1", parameters))

    def _kinds(self, column: int, read: Read) -> set[str]:
        """Raises ValueError if a cell cannot be read."""
        kinds = set()
        for line, cell in self._cells.distinct(column):
            try:
                kinds.add(type(read(cell)))
            except ValueError as error:
                raise ValueError(f"line {line}: {error}") from None
        return {name for kind, name in _KINDS.items() if kind in kinds}

    def _warn_of_amounts(self, header: str, column: int) -> None:
        """Of a column of text that mostly looks like amounts, such as `$12`."""
        text = self._cells.text(column)
        query = f"""SELECT rowid, {text} FROM cells WHERE NOT regexp_full_match({text}, ?)
            AND (SELECT avg(regexp_full_match({text}, ?)::INTEGER) > 0.5 FROM cells) LIMIT 1"""
        for row, cell in self._cells.database.run(query, [WITH_POINT, _WITH_UNIT]):
            line = self._cells.lines[row]
            self._note(f"The column {quoted(header)} is text, which no range matches: line {line} has {quoted(cell)}")


def saved_list(cell: str) -> list[str] | None:
    """The texts of a list as pandas, numpy or JSON write it: `['Camping', 'Outdoor']`."""
    if not _SAVED_LIST.fullmatch(cell):
        return None
    return [_unescaped(single or double) for single, double in re.findall(_QUOTED, cell)]


def _unescaped(text: str) -> str:
    """JSON may escape a slash, and writes an emoji as two escapes. Python has other escapes, which JSON refuses."""
    try:
        return json.loads(f'"{text}"')
    except ValueError:
        return text.encode("latin-1", "backslashreplace").decode("unicode_escape", "replace")


def as_exact_text(value: Any) -> str:
    """How an export writes a value in a table: as JSON, but for text that could not be mistaken for any."""
    if (
        isinstance(value, str)
        and value
        and value == value.strip()
        and "\r" not in value
        and from_exact_text(value) == value
    ):
        return value
    return json.dumps(value, ensure_ascii=False)


def from_exact_text(cell: str) -> Any:
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return cell


def _checking(read: Read) -> Read:
    return lambda cell: None if (value := read(cell)) is None or value != value else parse_value(value)


def _as_number(number: float) -> float:
    return int(number) if number.is_integer() else number


def _as_id(cell: str) -> str:
    text = as_cell(value_of(cell)) or ""
    return parse_id(None if text.startswith(NOT_TEXT) else text)


def _as_url(cell: str) -> str:
    if cell.startswith(NOT_TEXT) or len(cell) > MAX_URL_LENGTH:
        raise ValueError(f"must be text of up to {MAX_URL_LENGTH:,} characters")
    return cell


def _time_reader(cells: Cells, column: int) -> Read:
    lines, texts = zip(*cells.distinct(column), strict=True)
    day_first = day_comes_first(texts, np.array(lines))
    return lambda cell: format_time(read_time(value_of(cell), None, day_first))
