"""Text columns as indexes into their distinct values, which are numbered in order of first appearance."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.training.data.readers.cells import Cells
from splitrec.training.data.readers.database import Database
from splitrec.training.data.readers.sorting import rows_that_may_match

_FETCH_ROWS = 250_000


@dataclass(frozen=True)
class Labels:
    """A text column: each row's index into the distinct values, or -1 where the cell is empty."""

    values: list[str]
    index: Ints

    def __getitem__(self, row: int) -> str | None:
        return self.values[self.index[row]] if self.index[row] >= 0 else None


def read_labels(cells: Cells, column: int, mostly_distinct: bool = False, is_json: bool = False) -> Labels:
    if not cells.has(column):
        return Labels([], np.broadcast_to(np.int64(-1), len(cells)))
    if mostly_distinct:
        return _distinct_labels(cells, column)
    index = number_rows(cells.database, "cells", cells.plain(column) if is_json else cells.text(column), len(cells))
    return Labels(cells.database.arrays("SELECT value FROM firsts")[0].tolist(), index)


def number_rows(database: Database, table: str, column: str, length: int) -> Ints:
    """Give each row the number of its value, or -1 for NULL.

    This leaves a table `firsts`, with each `value` and its `first_row`, in the order of their numbers.
    """
    database.run(
        f"""CREATE OR REPLACE TABLE firsts AS
        SELECT {column} AS value, min(rowid) AS first_row FROM {table} WHERE {column} IS NOT NULL
        GROUP BY ALL ORDER BY first_row"""
    )
    # A join may give its rows in any order.
    kind = "INTEGER" if length < 2**31 else "BIGINT"
    rows, numbers = database.arrays(
        f"SELECT {table}.rowid::{kind} AS row, firsts.rowid::{kind} AS number "
        f"FROM {table} JOIN firsts ON {column} = value"
    )
    index = np.full(length, -1, dtype=np.int64)
    index[rows] = numbers
    return index


def _distinct_labels(cells: Cells, column: int) -> Labels:
    """Compare only the cells whose hashes match. Grouping them all would hold several more copies of the column."""
    database, text = cells.database, cells.text(column)
    is_filled = database.arrays(f"SELECT {text} IS NOT NULL FROM cells")[0]
    rows = rows_that_may_match(database.arrays(f"SELECT hash({text}) FROM cells WHERE {text} IS NOT NULL")[0])
    texts: list[str] = []
    for start in range(0, len(cells), _FETCH_ROWS):
        within = f"rowid >= {start} AND rowid < {start + _FETCH_ROWS}"
        texts += database.arrays(f"SELECT {text} FROM cells WHERE {within} AND {text} IS NOT NULL")[0].tolist()
    cells.drop(column)
    seen: dict[str, int] = {}
    firsts = np.array([seen.setdefault(texts[row], row) for row in rows.tolist()], dtype=np.int64)
    is_first = np.ones(len(texts), dtype=bool)
    is_first[rows] = firsts == rows
    numbers = np.cumsum(is_first) - 1
    numbers[rows] = numbers[firsts]
    index = np.full(len(cells), -1, dtype=np.int64)
    index[is_filled] = numbers
    return Labels(texts if is_first.all() else list(compress(texts, is_first.tobytes())), index)
