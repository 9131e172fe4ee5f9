"""Rows from separated text, JSON Lines and Parquet."""

import csv
import json
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import duckdb

from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.columns import Column, is_among, locate, plain_name
from splitrec.training.data.readers.database import Database, scratch_database
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.layout import Layout, read_layout
from splitrec.training.data.readers.nested import flattened
from splitrec.training.data.readers.sources import Source
from splitrec.training.data.readers.spreadsheet import is_export, unescape

# A row's line number and a cell for each wanted column, None where it is empty or absent.
Row = tuple[int, list[object]]

_SAMPLED_ROWS = 200


def read_rows(source: Source, columns: Sequence[Column], with_further: bool = False) -> Iterator[Row]:
    """`with_further` ends each row with a dict of its other cells that are not empty, by their columns' names."""
    if source.kind == "parquet":
        yield from _parquet_rows(source, columns, with_further)
        return
    with source.open_text() as text:
        if source.kind == "json":
            yield from json_rows(text, columns, source.faults, with_further=with_further)
        else:
            layout = read_layout(source, columns)
            below = islice(text, len(layout.top), None)
            yield from separated_rows(below, layout, columns, source.faults, len(layout.top) + 1, with_further)


def sample(source: Source, columns: Sequence[Column]) -> tuple[list[str], list[dict[str, Any]]]:
    """A file's column names, and its first rows by those. It ends quietly at a fault, which reading then names."""
    records: list[dict[str, Any]] = []
    if source.kind == "parquet":
        with scratch_database() as database:
            header = open_parquet(source, database).columns
            query = f"SELECT to_json(own) FROM read_parquet(?) own LIMIT {_SAMPLED_ROWS}"
            return header, [json.loads(record) for (record,) in database.run(query, [str(source.path)])]
    layout = read_layout(source, columns) if source.kind == "separated" else None
    with source.open_text() as text, suppress(csv.Error, UnicodeError, EOFError):
        if layout:
            rows = islice(layout.split(islice(text, len(layout.top), None)), _SAMPLED_ROWS)
            records.extend(dict(zip(layout.header, map(str.strip, cells), strict=False)) for _, cells in rows if cells)
        else:
            records.extend(record for _, record in json_records(islice(text, _SAMPLED_ROWS), Faults(True)))
    if layout:
        return layout.header, records
    keys = dict.fromkeys(key for record in records for key in record)
    return list({plain_name(key): key for key in keys}.values()), records  # records may spell one key in several ways


def separated_rows(
    text: Iterable[str],
    layout: Layout,
    columns: Sequence[Column],
    faults: Faults,
    first_line: int,
    with_further: bool = False,
) -> Iterator[Row]:
    header, positions, is_escaped = layout.header, locate(columns, layout.header), is_export(layout.header)
    needed = 1 + max(at or 0 for at, column in zip(positions, columns, strict=True) if column.required)
    try:
        for above, raw in layout.split(text):
            line, cells = first_line + above, [cell.strip() for cell in raw]
            if not any(cells) or cells == header:
                continue
            if len(cells) < needed or any(cells[len(header) :]):
                problem = f"line {line} has {len(cells)} fields, but the header has {len(header)}"
                faults.add(line, "the number of fields is not the header's", problem)
                continue
            cells = (list(map(unescape, cells)) if is_escaped else cells) + [""] * (len(header) - len(cells))
            wanted: list[object] = [None if at is None else cells[at] or None for at in positions]
            yield line, [*wanted, _further(header, cells, positions)] if with_further else wanted
    except csv.Error as error:
        above, cause = error.args
        raise SplitrecError(f"line {first_line + above} is not valid CSV ({cause}). Check its quotes") from None


def json_records(text: Iterable[str], faults: Faults, first_line: int = 1) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, source in enumerate(text, first_line):
        if source.strip():
            try:
                record = json.loads(source)
            except (ValueError, RecursionError):
                record = None
            if isinstance(record, dict):
                yield line, record
            else:
                problem = f"line {line} is not a JSON object. JSON Lines has one object on each line"
                faults.add(line, "the line is not a JSON object", problem)


def json_rows(
    text: Iterable[str], columns: Sequence[Column], faults: Faults, first_line: int = 1, with_further: bool = False
) -> Iterator[Row]:
    return _record_rows(json_records(text, faults, first_line), columns, faults, with_further)


def nested_rows(text: Iterable[str], columns: Sequence[Column], faults: Faults) -> Iterator[Row]:
    """For an analytics export, in which many events, such as page views, are about no item."""
    (item,) = (column for column in columns if column.role == "item")
    has_item = lru_cache(maxsize=256)(lambda keys: is_among(item, keys))

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        for line, record in json_records(text, faults):
            for row in flattened(record, lambda fields: has_item(tuple(fields))):
                if has_item(tuple(row)):
                    yield line, row
                else:
                    faults.leave_out([line], "the event is about no item")

    return _record_rows(records(), columns, faults, False)


def _record_rows(
    records: Iterable[tuple[int, dict[str, Any]]], columns: Sequence[Column], faults: Faults, with_further: bool
) -> Iterator[Row]:
    positions = lru_cache(maxsize=256)(lambda keys: locate(columns, keys, may_lack_optional=True))
    found = None
    for line, record in records:
        try:
            found = positions(tuple(record))
        except SplitrecError as error:
            # If earlier records had the columns, the advice to name another would not help.
            faults.add(line, "a field is missing", f"line {line}: {str(error).rpartition('. ')[0] if found else error}")
            continue
        values = list(record.values())
        wanted = [None if at is None or values[at] == "" else values[at] for at in found]
        yield line, [*wanted, _further(record, values, found)] if with_further else wanted


def _further(names: Iterable[str], cells: Sequence[object], taken: Sequence[int | None]) -> dict[str, object]:
    named = enumerate(zip(names, cells, strict=False))
    return {name: cell for at, (name, cell) in named if at not in taken and cell not in (None, "")}


def open_parquet(source: Source, database: Database) -> duckdb.DuckDBPyRelation:
    try:
        return database.connection.read_parquet(str(source.path))
    except duckdb.Error:
        raise SplitrecError("not a Parquet file, or a damaged one") from None


def parquet_cells(table: duckdb.DuckDBPyRelation, columns: Sequence[Column]) -> list[tuple[str, bool] | None]:
    """For each column that the table has, the SQL of a cell and whether it is a list."""
    return [
        None if at is None else parquet_cell(f"#{at + 1}", str(table.types[at]))
        for at in locate(columns, table.columns)
    ]


def parquet_as_json(source: Source) -> Generator[str, None, None]:
    with scratch_database() as database:
        yield from (
            line for (line,) in database.rows("SELECT to_json(own) FROM read_parquet(?) own", [str(source.path)])
        )


def _parquet_rows(source: Source, columns: Sequence[Column], with_further: bool) -> Iterator[Row]:
    with scratch_database() as database:
        table, count = open_parquet(source, database), len(columns)
        cells = [pick[0] if pick else "NULL" for pick in parquet_cells(table, columns)]
        if with_further:
            cells += [_typed_cell(f"#{at}", kind.id) for at, kind in enumerate(table.types, 1)]
        taken, query = locate(columns, table.columns), f"SELECT {', '.join(cells)} FROM read_parquet(?)"
        for number, row in enumerate(database.rows(query, [str(source.path)]), 1):
            yield number, [*row[:count], _further(table.columns, row[count:], taken)] if with_further else list(row)


def _typed_cell(column: str, kind: str) -> str:
    """Build the SQL that reads a cell as the nearest of JSON's types."""
    if kind in ("decimal", "float"):
        return f"{column}::VARCHAR::DOUBLE"  # or 0.1 in single precision would gain digits
    is_like_json = kind in ("boolean", "double", "list", "struct", "map") or kind.endswith(("int", "integer"))
    return column if is_like_json else parquet_cell(column, kind.upper())[0]


def parquet_cell(column: str, kind: str) -> tuple[str, bool]:
    """Build the SQL that reads a cell as text. Whole numbers lose their `.0`: pandas stores ids with gaps as floats."""
    if kind.endswith("[]"):
        return column, True
    if kind.startswith(("DOUBLE", "FLOAT", "DECIMAL")):
        return rf"CASE WHEN NOT isnan({column}::DOUBLE) THEN regexp_replace({column}::VARCHAR, '\.0+$', '') END", False
    if kind == "BLOB":  # bytes that are no text, such as a packed UUID, are given in hexadecimal
        return f"nullif(coalesce(try(decode({column})), lower(hex({column}))), '')", False
    return f"nullif({column}::VARCHAR, '')", False
