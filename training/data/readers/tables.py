"""Rows from CSV, TSV, RecBole, JSON Lines and Parquet files, gzipped or not."""

import csv
import gzip
import json
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Literal, TextIO

import duckdb

from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.columns import Column, locate, recognised
from splitrec.training.data.readers.database import Database, scratch_database
from splitrec.training.data.readers.spreadsheet import is_export, unescape

# A row's line number and a cell for each wanted column, None where it is empty or absent.
Row = tuple[int, list[object]]

# What reading a missing, damaged or malformed file raises.
READ_ERRORS = (SplitrecError, UnicodeError, OSError, EOFError, zlib.error)

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50


@contextmanager
def open_table(path: Path, columns: Sequence[Column], with_further: bool = False) -> Iterator[Iterator[Row]]:
    """The rows of a file. Any SplitrecError raised while it is open is prefixed with the file's name.

    `with_further` ends each row with a dict of its other cells that are not empty, by their columns' names.
    """
    with naming_file(path):
        yield read_rows(path, columns, with_further)


@contextmanager
def naming_file(path: Path) -> Iterator[None]:
    """Turn any failure to read a file into a SplitrecError that starts with the file's name."""
    try:
        yield
    except UnicodeError:
        raise SplitrecError(f"{path}: not UTF-8 text. Save it as UTF-8") from None
    except (*READ_ERRORS, duckdb.Error) as error:
        reason = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise SplitrecError(f"{path}: {reason}") from None


def format_of(path: Path) -> Literal["separated", "json", "parquet"]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xls", ".xlsx", ".ods", ".zip"):
        raise SplitrecError(f"{suffix} files are not read. Use CSV, TSV, JSON Lines or Parquet")
    if suffix in (".parquet", ".pq"):
        return "parquet"
    return "json" if suffix in (".jsonl", ".ndjson", ".json") else "separated"


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_text(path: Path) -> TextIO:
    return (gzip.open if is_gzipped(path) else open)(path, "rt", encoding="utf-8-sig", newline="")


def read_rows(path: Path, columns: Sequence[Column], with_further: bool = False) -> Iterator[Row]:
    kind = format_of(path)
    if kind == "parquet":
        yield from _parquet_rows(path, columns, with_further)
        return
    with open_text(path) as text:
        if kind == "json":
            yield from json_rows(text, columns, with_further=with_further)
        else:
            layout, rest = read_layout(text, columns)
            yield from separated_rows(rest, layout, len(layout.top) + 1, with_further)


@dataclass(frozen=True)
class Layout:
    """What the top of a separated file says about its rows."""

    top: list[str]  # the lines down to the header, with their line breaks
    separator: str
    header: list[str]
    positions: list[int | None]  # of the wanted columns
    required: list[int]  # the positions of those that every row must have


def read_layout(text: TextIO, columns: Sequence[Column]) -> tuple[Layout, Iterator[str]]:
    """Find the header. Return the layout, and the lines below the header."""
    top = list(islice(text, _HEADER_WITHIN_LINES))
    above, separator, header = _find_header(top, columns)
    positions = locate(columns, header)
    required = [at for at, column in zip(positions, columns, strict=True) if column.required and at is not None]
    return Layout(top[: above + 1], separator, header, positions, required), chain(top[above + 1 :], text)


def separated_rows(text: Iterable[str], layout: Layout, first_line: int, with_further: bool = False) -> Iterator[Row]:
    header, positions, needed = layout.header, layout.positions, max(layout.required) + 1
    reader = csv.reader(text, delimiter=layout.separator, skipinitialspace=True, strict=True)
    line, is_escaped = first_line, is_export(header)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells) and cells != header:
                if len(cells) < needed or any(cells[len(header) :]):
                    raise SplitrecError(f"line {line} has {len(cells)} fields, but the header has {len(header)}")
                if is_escaped:
                    cells = list(map(unescape, cells))
                cells += [""] * (len(header) - len(cells))
                wanted: list[object] = [None if at is None else cells[at] or None for at in positions]
                yield line, [*wanted, _further(header, cells, positions)] if with_further else wanted
            line = first_line + reader.line_num
    except csv.Error as error:
        raise SplitrecError(f"line {line} is not valid CSV ({error}). Check its quotes") from None


def _find_header(top: Sequence[str], columns: Sequence[Column]) -> tuple[int, str, list[str]]:
    """Find the line and separator that name the most columns. Return (lines above it, separator, names)."""
    options = [
        (above, separator, [name.strip() for name in cells])
        for above, line in enumerate(top)
        if line.strip()
        for separator in _SEPARATORS
        for cells in csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    ]
    if not options:
        raise SplitrecError("the file is empty")
    return max(options, key=lambda option: (recognised(columns, option[2]), len(option[2]) > 1, -option[0]))


def json_rows(
    text: Iterable[str], columns: Sequence[Column], first_line: int = 1, with_further: bool = False
) -> Iterator[Row]:
    positions = lru_cache(maxsize=256)(lambda keys: locate(columns, keys))
    for line, source in enumerate(text, first_line):
        if not source.strip():
            continue
        try:
            record = json.loads(source)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise SplitrecError(f"line {line} is not a JSON object. JSON Lines has one object on each line")
        try:
            found = positions(tuple(record))
        except SplitrecError as error:
            raise SplitrecError(f"line {line}: {error}") from None
        values = list(record.values())
        wanted = [None if at is None or values[at] == "" else values[at] for at in found]
        yield line, [*wanted, _further(record, values, found)] if with_further else wanted


def _further(names: Iterable[str], cells: Sequence[object], taken: Sequence[int | None]) -> dict[str, object]:
    named = enumerate(zip(names, cells, strict=False))
    return {name: cell for at, (name, cell) in named if at not in taken and cell not in (None, "")}


def open_parquet(
    path: Path, columns: Sequence[Column], database: Database
) -> tuple[Path, list[tuple[str, bool] | None]]:
    """Return a copy for DuckDB to read and, for each column that it has, the SQL of a cell and whether it is a list."""
    # DuckDB reads a path as a glob pattern, so it is given a name of our own.
    plain = database.folder / "table.parquet"
    with (gzip.open if is_gzipped(path) else open)(path, "rb") as source, plain.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    try:
        table = database.connection.read_parquet(str(plain))
    except duckdb.Error:
        raise SplitrecError("not a Parquet file, or a damaged one") from None
    return plain, [
        None if at is None else _parquet_cell(f"#{at + 1}", str(table.types[at]))
        for at in locate(columns, table.columns)
    ]


def _parquet_rows(path: Path, columns: Sequence[Column], with_further: bool) -> Iterator[Row]:
    with scratch_database() as database:
        plain, picks = open_parquet(path, columns, database)
        table, count = database.connection.read_parquet(str(plain)), len(picks)
        cells, taken = [pick[0] if pick else "NULL" for pick in picks], locate(columns, table.columns)
        if with_further:
            cells += [_typed_cell(f"#{at}", kind.id) for at, kind in enumerate(table.types, 1)]
        for number, row in enumerate(database.rows(f"SELECT {', '.join(cells)} FROM read_parquet(?)", [str(plain)]), 1):
            yield number, [*row[:count], _further(table.columns, row[count:], taken)] if with_further else list(row)


def _typed_cell(column: str, kind: str) -> str:
    """Build the SQL that reads a cell as the nearest of JSON's types."""
    if kind in ("decimal", "float"):
        return f"{column}::VARCHAR::DOUBLE"  # or 0.1 in single precision would gain digits
    return (
        column
        if kind in ("boolean", "double", "list", "struct", "map") or "int" in kind.removesuffix("interval")
        else f"{column}::VARCHAR"
    )


def _parquet_cell(column: str, kind: str) -> tuple[str, bool]:
    """Build the SQL that reads a cell as text. Whole floats lose their `.0`: pandas stores ids with gaps as floats."""
    if kind.endswith("[]"):
        return column, True
    if kind in ("DOUBLE", "FLOAT"):
        return rf"regexp_replace({column}::VARCHAR, '\.0$', '')", False
    return f"nullif({column}::VARCHAR, '')", False
