"""Writing a bulk job's rows as CSV, TSV, JSON Lines or Parquet, in memory that does not grow with their number."""

import csv
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import orjson

from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.database import scratch_database
from splitrec.training.data.readers.sources import open_text, suffix_of
from splitrec.training.data.readers.spreadsheet import escape

Batches = AsyncIterator[Sequence[Sequence[Any]]]

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_JSON, _PARQUET = (".jsonl", ".ndjson"), ".parquet"
_OWN_START = re.compile(r'"?user"?[,\t]"?rank"?[,\t]|\{"user":".*?","rank":')


def check_name(path: Path) -> None:
    if suffix_of(path) not in (*_SEPARATORS, *_JSON) and path.suffix.lower() != _PARQUET:
        raise SplitrecError(f"cannot write {path}: its name must end in .csv, .tsv, .jsonl (or with .gz) or .parquet")


def is_ranking(path: Path) -> bool:
    """Whether a file starts as one that a bulk job wrote."""
    try:
        if suffix_of(path) != _PARQUET:
            with open_text(path) as text:
                return bool(_OWN_START.match(text.readline(4096)))
        with scratch_database() as database:
            (link := database.folder / "table.parquet").symlink_to(path.resolve())
            return database.connection.read_parquet(str(link)).columns[:2] == ["user", "rank"]
    except (ValueError, OSError, EOFError, duckdb.Error):
        return False


async def write_table(path: Path, columns: Mapping[str, str], batches: Batches) -> int:
    """`columns` has each one's DuckDB type. Gives the number of rows."""
    if (suffix := suffix_of(path)) == _PARQUET:
        with scratch_database() as database:
            count = await write_table(lines := database.folder / "rows.jsonl", columns, batches)
            database.run("SET memory_limit = '400MB'; SET threads = 1")
            table = database.connection.read_json(str(lines), columns=dict(columns), format="newline_delimited")
            try:
                table.write_parquet(str(path.resolve()))
            except duckdb.IOException as error:
                raise SplitrecError(f"cannot write {path.name}: {error}") from None
        return count
    count = 0
    with open_text(path, "utf-8", "wt") as file:
        write = _json_writer(file, columns) if suffix in _JSON else _csv_writer(file, columns, _SEPARATORS[suffix])
        async for rows in batches:
            write(rows)
            count += len(rows)
    return count


def _json_writer(file: Any, columns: Mapping[str, str]) -> Callable[[Sequence[Sequence[Any]]], object]:
    def line(row: Sequence[Any]) -> bytes:
        return orjson.dumps(dict(zip(columns, row, strict=True)), option=orjson.OPT_APPEND_NEWLINE)

    return lambda rows: file.write(b"".join(map(line, rows)).decode())


def _csv_writer(file: Any, columns: Mapping[str, str], separator: str) -> Callable[[Sequence[Sequence[Any]]], object]:
    """Text is quoted and escaped, so that no spreadsheet runs it as a formula."""
    writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(escape, columns))

    def cell(value: Any) -> Any:
        return escape(value) if type(value) is str else escape("|".join(value)) if type(value) is tuple else value

    return lambda rows: writer.writerows(map(cell, row) for row in rows)
