"""The cells of a file in a DuckDB table. Every format is loaded into it, so the rules of reading are written once."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import orjson

from splitrec.model.arrays import Ints
from splitrec.training.data.readers.database import Database

Row = tuple[int, Sequence[object]]  # a line's number, and a value for each column

NOT_TEXT = "\0"  # a cell that starts with it is JSON: a fraction, true, false, a list or an object
# A float that is larger may have lost digits. It lies above the times in microseconds, and below most long ids.
EXACT_BELOW = 2**51

_BATCH_ROWS = 20_000


class Cells:
    """The table `cells`, in file order: `rowid` counts its rows from 0. A cell is text, or NULL where it is empty."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.lines: Ints = np.empty(0, np.int64)  # each row's in the file
        self._stored = {0}  # further columns are added when a row has them, since even an empty one takes memory
        database.run("CREATE TABLE cells (text_0 VARCHAR)")

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, column: int) -> bool:
        return column in self._stored

    def text(self, column: int) -> str:
        """SQL for a cell's text."""
        return f"text_{column}" if self.has(column) else "NULL::VARCHAR"

    def plain(self, column: int) -> str:
        """SQL for a cell's text or JSON."""
        return f"if(ascii({self.text(column)}) = 0, {self.text(column)}[2:], {self.text(column)})"

    def distinct(self, column: int) -> Iterator[tuple[int, str]]:
        """Each text after the first line that has it, in file order."""
        text = self.text(column)
        query = f"SELECT min(rowid) AS place, {text} FROM cells WHERE {text} NOT NULL GROUP BY 2 ORDER BY place"
        return ((self.lines.item(row), cell) for row, cell in self.database.rows(query))

    def where(self, condition: str, parameters: Sequence[object] = ()) -> Ints:
        return self.database.arrays(f"SELECT rowid FROM cells WHERE {condition} ORDER BY rowid", parameters)[0]

    def fill(self, column: int, sql: str, condition: str = "true", parameters: Sequence[object] = ()) -> None:
        self._add_columns([column])
        self.database.run(f"UPDATE cells SET text_{column} = {sql} WHERE {condition}", parameters)

    def drop(self, column: int) -> None:
        """Free the memory of a column that has been read. The first stays, as a table needs one."""
        if column and self.has(column):
            self.database.run(f"ALTER TABLE cells DROP COLUMN text_{column}")
            self._stored.remove(column)

    def remove(self, rows: Ints) -> None:
        """Removes these rows, and numbers the others from 0 again."""
        if len(rows):
            self.lines = np.delete(self.lines, rows)
            self.database.connection.register("removed", {"place": rows})
            kept = "SELECT * FROM cells WHERE rowid NOT IN (SELECT place FROM removed) ORDER BY rowid"
            self.database.run(f"CREATE OR REPLACE TABLE cells AS {kept}")

    def add_query(self, picks: Mapping[int, str], source: str, parameters: Sequence[object] = ()) -> int:
        """Adds the rows of `SELECT picks source`, and counts them. The caller sets their lines."""
        self._add_columns(picks)
        names = ", ".join(map(self.text, picks))
        return self.database.run(
            f"INSERT INTO cells ({names}) SELECT {', '.join(picks.values())} {source}", parameters
        )[0][0]

    def add_rows(self, rows: Iterable[Row], keep_numbers: bool = False) -> None:
        """Whole numbers become text, unless they are to be kept."""
        remaining, lines = iter(rows), [self.lines]
        while batch := list(islice(remaining, _BATCH_ROWS)):
            numbers, values = zip(*batch, strict=True)
            columns = enumerate(zip(*values, strict=True))
            filled = {at: cells for at, cells in columns if not at or cells.count(None) < len(cells)}
            cell = """nullif(unnest(from_json(?, '["VARCHAR"]')), '')"""
            self.add_query(
                dict.fromkeys(filled, cell), "", [_as_json(cells, keep_numbers) for cells in filled.values()]
            )
            lines.append(np.array(numbers, np.int64))
        self.lines = np.concatenate(lines)

    def _add_columns(self, columns: Iterable[int]) -> None:
        for column in set(columns) - self._stored:
            self.database.run(f"ALTER TABLE cells ADD COLUMN text_{column} VARCHAR")
            self._stored.add(column)


def float_text(number: float) -> str:
    """pandas stores ids with gaps as floats, so a whole one loses its `.0`. One that may be rounded shows that."""
    return f"{number:.16e}" if abs(number) >= EXACT_BELOW else str(number).removesuffix(".0")


def as_cell(value: object, keep_numbers: bool = False) -> str | None:
    if value is None or isinstance(value, str):
        return value or None
    if value != value:
        return None
    if not keep_numbers and (type(value) is int or (isinstance(value, float) and value.is_integer())):
        return float_text(value) if isinstance(value, float) else str(value)
    return NOT_TEXT + (repr(value) if type(value) is float and math.isfinite(value) else json.dumps(value))


def value_of(cell: str) -> Any:
    return json.loads(cell[1:]) if cell[0] == NOT_TEXT else cell


def _as_json(values: Sequence[object], keep_numbers: bool) -> str:
    if set(map(type, values)) <= {str, type(None), str if keep_numbers else int}:
        with suppress(orjson.JSONEncodeError):  # for an integer of over 64 bits
            return orjson.dumps(values).decode()
    return orjson.dumps([as_cell(value, keep_numbers) for value in values]).decode()
