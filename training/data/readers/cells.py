"""The cells of a file in a DuckDB table. Every format is loaded into it, so a log's rules are written once."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import orjson

from splitrec.model.arrays import Ints
from splitrec.training.data.readers.database import Database
from splitrec.training.data.readers.tables import Row

# SQL for a cell's text, and for whether that text is JSON. The second is None where it never is.
CellSql = tuple[str, str | None]

_BATCH_ROWS = 20_000


class Cells:
    """The table `cells`, in file order: `rowid` counts its rows from 0. Columns go by their place among those wanted.

    A cell is text, or NULL where it is empty. Anything else, such as a number or a list, is kept as JSON and marked so.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        # What stopped the loading. It is raised only once the rows above it have been checked.
        self.failure: Exception | None = None
        self._lines = [np.empty(0, np.int64)]
        # Further columns are added when a row has them, since even an empty one takes memory.
        self._stored = {"text_0"}
        database.run("CREATE TABLE cells (text_0 VARCHAR)")

    def __len__(self) -> int:
        return sum(map(len, self._lines))

    @property
    def lines(self) -> Ints:
        """Each row's line in the file."""
        if len(self._lines) > 1:
            self._lines = [np.concatenate(self._lines)]
        return self._lines[0]

    def has(self, column: int) -> bool:
        return f"text_{column}" in self._stored

    def text(self, column: int) -> str:
        """SQL for a cell's text."""
        return f"text_{column}" if self.has(column) else "NULL::VARCHAR"

    def is_json(self, column: int) -> str:
        """SQL for whether a cell's text is JSON."""
        return f"json_{column}" if f"json_{column}" in self._stored else "false"

    def drop(self, column: int) -> None:
        """Free the memory of a column that has been read. The first stays, as a table needs one."""
        if column and self.has(column):
            self.database.run(f"ALTER TABLE cells DROP COLUMN text_{column}")
            self._stored.remove(f"text_{column}")

    def remove(self, rows: Ints) -> None:
        """Removes these rows, and numbers the others from 0 again."""
        if len(rows):
            self._lines = [np.delete(self.lines, rows)]
            self.database.connection.register("removed", {"place": rows})
            kept = "SELECT * FROM cells WHERE rowid NOT IN (SELECT place FROM removed) ORDER BY rowid"
            self.database.run(f"CREATE OR REPLACE TABLE cells AS {kept}")

    def add_query(
        self, picks: Mapping[int, CellSql], source: str, parameters: Sequence[object], lines: Ints | None = None
    ) -> bool:
        """Add the rows of `SELECT picks source`, unless there is not one for each of `lines`. Say whether they were.

        Without `lines`, rows are numbered from 1.
        """
        selected = {f"text_{column}": text for column, (text, _) in picks.items()}
        selected |= {f"json_{column}": is_json for column, (_, is_json) in picks.items() if is_json}
        for name in sorted(selected.keys() - self._stored):
            kind = "VARCHAR" if name.startswith("text") else "BOOLEAN DEFAULT false"
            self.database.run(f"ALTER TABLE cells ADD COLUMN {name} {kind}")
            self._stored.add(name)
        insert = f"INSERT INTO cells ({', '.join(selected)}) SELECT {', '.join(selected.values())} {source}"
        is_added = False
        self.database.run("BEGIN")
        try:
            [(count,)] = self.database.run(insert, parameters)
            is_added = lines is None or count == len(lines)
        finally:
            self.database.run("COMMIT" if is_added else "ROLLBACK")
        if is_added:
            self._lines.append(np.arange(1, count + 1) if lines is None else lines)
        return is_added

    def add_columns(self, columns: Sequence[Sequence[object]], lines: Ints) -> None:
        """Add rows from Python's values, given column by column."""
        picks: dict[int, CellSql] = {}
        parameters: list[str] = []

        def unnested(array: bytes, kind: str) -> str:
            parameters.append(array.decode())
            return f"""unnest(from_json(${len(parameters)}, '["{kind}"]'))"""

        for column, values in enumerate(columns):
            kinds = set(map(type, values))
            if column and kinds <= {type(None)}:
                continue
            with suppress(orjson.JSONEncodeError):  # for text that is not valid Unicode, or an integer over 64 bits
                if kinds <= {str, type(None)} or kinds == {int}:
                    text = unnested(orjson.dumps(values), "VARCHAR")
                    picks[column] = (f"nullif({text}, '')", "true" if int in kinds else None)
                    continue
            texts, marks = zip(*map(_as_cell, values), strict=True)
            picks[column] = (unnested(orjson.dumps(texts), "VARCHAR"), unnested(orjson.dumps(marks), "BOOLEAN"))
        self.add_query(picks, "", parameters, lines)

    def add_rows(self, rows: Iterable[Row]) -> None:
        """Add the rows of a row reader. If it raises, those that it gave before are still added."""
        remaining = iter(rows)
        while self._add_batch(islice(remaining, _BATCH_ROWS)):
            pass

    def _add_batch(self, rows: Iterator[Row]) -> bool:
        lines: list[int] = []
        cells: list[object] = []
        try:
            for line, row in rows:
                lines.append(line)
                cells += row
        finally:
            if lines:
                width = len(cells) // len(lines)
                self.add_columns([cells[column::width] for column in range(width)], np.array(lines, np.int64))
        return bool(lines)


def cell_value(text: str | None, is_json: bool) -> object:
    """The value that a cell of the table stands for."""
    return json.loads(text) if is_json and text else text


def _as_cell(value: object) -> tuple[str | None, bool]:
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return repr(value), True
    if value is None or isinstance(value, str):
        with suppress(UnicodeError):
            return (value if value and value.encode() else None), False
    return json.dumps(value), True
