"""Writing rows as CSV, TSV, JSON Lines or Parquet, in memory that does not grow with their number."""

import csv
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import duckdb
import orjson

from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.database import scratch_database
from splitrec.training.data.readers.sources import open_text, suffix_of
from splitrec.training.data.readers.spreadsheet import escape

Row = Sequence[Any] | dict[str, Any]  # only JSON Lines takes a dict, whose keys need not be the columns

SEPARATORS = {".csv": ",", ".tsv": "\t", ".jsonl": None, ".ndjson": None}
_ANY_SEPARATOR = re.compile("[,;\t]")
_RANKING_START = re.compile(r'"?user"?[,\t]"?rank"?[,\t]|\{"user":".*?","rank":')


def check_name(path: Path, takes_parquet: bool = False) -> None:
    if suffix_of(path) not in SEPARATORS and not (takes_parquet and _is_parquet(path)):
        endings = ".csv, .tsv or .jsonl, with or without .gz" + ", or in .parquet" * takes_parquet
        raise SplitrecError(f"cannot write {path}: its name must end in {endings}")


def is_table(path: Path) -> bool:
    return bool(SEPARATORS.get(suffix_of(path)))


def is_ranking(path: Path) -> bool:
    """Whether a file starts as one that a bulk job wrote."""
    try:
        if not _is_parquet(path):
            with open_text(path) as text:
                return bool(_RANKING_START.match(text.readline(4096)))
        with scratch_database() as database:
            (link := database.folder / "table.parquet").symlink_to(path.resolve())
            return database.connection.read_parquet(str(link)).columns[:2] == ["user", "rank"]
    except (ValueError, OSError, EOFError, duckdb.Error):
        return False


async def write_table(path: Path, columns: Mapping[str, str], batches: AsyncIterator[Sequence[Row]]) -> int:
    """`columns` has each one's DuckDB type. Gives the number of rows."""
    if _is_parquet(path):
        return await _write_parquet(path, columns, batches)
    count, separator = 0, SEPARATORS[suffix_of(path)]
    with open_text(path, "utf-8", "wt") as file:
        write = _csv_writer(file, columns, separator) if separator else _json_writer(file, columns)
        async for rows in batches:
            for row in rows:
                write(row)
            count += len(rows)
    return count


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


async def _write_parquet(path: Path, columns: Mapping[str, str], batches: AsyncIterator[Sequence[Row]]) -> int:
    with scratch_database() as database:
        count = await write_table(lines := database.folder / "rows.jsonl", columns, batches)
        database.run("SET memory_limit = '400MB'; SET threads = 1")
        table = database.connection.read_json(str(lines), columns=dict(columns), format="newline_delimited")
        try:
            table.write_parquet(str(path.resolve()))
        except duckdb.IOException as error:
            raise SplitrecError(f"cannot write {path.name}: {error}") from None
    return count


def _json_writer(file: TextIO, columns: Iterable[str]) -> Callable[[Row], object]:
    def write(row: Row) -> None:
        record = row if isinstance(row, dict) else dict(zip(columns, row, strict=True))
        file.write(orjson.dumps(record, default=dict, option=orjson.OPT_APPEND_NEWLINE).decode())

    return write


def _csv_writer(file: TextIO, columns: Iterable[str], separator: str) -> Callable[[Row], object]:
    """No spreadsheet runs its text as a formula."""
    plain, quoting = (csv.writer(file, delimiter=separator, quoting=how) for how in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL))

    def write(row: Iterable[Any]) -> None:
        cells = list(map(_cell, row))
        # A spreadsheet may split at any of these, and so make a formula of `a;=1+1`, unless the cell is in quotes.
        (quoting if _ANY_SEPARATOR.search("".join(cells)) else plain).writerow(cells)

    write(columns)
    return write


def _cell(value: object) -> str:
    if isinstance(value, str):
        return escape(value)
    if isinstance(value, tuple):
        return escape("|".join(value))
    return "" if value is None else str(value)
