"""Taking a caller's table as a file for the readers, and giving results back as the same kind of table.

Neither pandas nor polars is imported unless the caller has given one of their tables.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import orjson

from splitrec.model.errors import SplitrecError
from splitrec.model.event_types import type_code
from splitrec.training.data.histories import Histories
from splitrec.training.data.readers import tables
from splitrec.training.data.readers.columns import locate
from splitrec.training.data.readers.database import Database
from splitrec.training.data.readers.log_columns import ITEM, USER, LogOptions, log_columns

_LIBRARIES = ("pandas", "polars", "pyarrow")


def library_of(table: object) -> str | None:
    """None for a path, or a list of dicts."""
    if isinstance(table, str | os.PathLike | list):
        return None
    names = (kind.__module__.partition(".")[0] for kind in type(table).__mro__)
    if not (name := next((own for own in names if own in _LIBRARIES), None)) or type(table).__name__ == "Series":
        raise TypeError(f"give a path, or a pandas, polars or Arrow table, and not a {type(table).__name__}")
    return name


def as_file(table: Any, name: str, database: Database) -> Path:
    """A message names a table's row by its line, from 1."""
    if isinstance(table, list):  # of dicts, as a path's results are
        (path := database.folder / f"{name}.jsonl").write_bytes(b"\n".join(map(orjson.dumps, table)))
        return path
    path, library = database.folder / f"{name}.parquet", library_of(table)
    if library is None:
        return Path(table)
    if library == "polars":
        table.lazy().collect().write_parquet(path)
        return path
    if library == "pandas" and any(table.index.names):
        table = table.reset_index(allow_duplicates=False) if set(table.index.names).isdisjoint(table.columns) else table
    if library == "pandas":  # DuckDB takes no periods, intervals and the like
        odd = [column for column in table.columns.unique() if not _is_readable(table[[column]][:0], database)]
        table = table.astype(dict.fromkeys(odd, str)) if odd else table
    try:
        database.connection.register(name, table)
        database.connection.table(name).write_parquet(str(path))
    except duckdb.Error as error:
        raise SplitrecError(f"the table of {name} cannot be read: {str(error).splitlines()[0]}") from None
    return path


def _is_readable(frame: Any, database: Database) -> bool:
    try:
        database.connection.from_df(frame)
    except duckdb.Error:
        return False
    return True


def events_file(histories: Histories, database: Database) -> Path:
    """A Parquet file with the columns user, item, timestamp and type."""
    columns = {
        "user": np.array(histories.user_ids, object)[histories.users],
        "item": np.array(histories.item_ids, object)[histories.items],
        "timestamp": histories.time_us.astype("datetime64[us]"),
    }
    if histories.types is not None:
        names = {type_code(name): name for name in histories.type_names}
        columns["type"] = np.array(list(map(names.get, histories.types.tolist())), object)
    database.connection.register("columns", columns)
    database.connection.table("columns").write_parquet(str(path := database.folder / "columns.parquet"))
    return path


def like(given: Any, events: Path, options: LogOptions, result: Path, database: Database) -> Any:
    """A Parquet result as a table of the given kind, with ids of the caller's types. A path gets a list of dicts."""
    table, library = database.connection.read_parquet(str(result)), library_of(given)
    if library is None:
        return [dict(zip(table.columns, row, strict=True)) for row in table.fetchall()]
    source = database.connection.read_parquet(str(events))
    places = locate(
        [replace(column, required=False) for column in log_columns(options)[: ITEM + 1]], source.columns, True
    )
    roles = {"user": places[USER], "item": places[ITEM], "because": places[ITEM]}
    originals = {name: source.columns[at] for name, at in roles.items() if name in table.columns and at is not None}
    kinds = {name: str(source.types[source.columns.index(own)]) for name, own in originals.items()}
    if kept := [name for name in kinds if not _fits(table, name, kinds[name])]:  # the model has ids of another kind
        originals = {name: own for name, own in originals.items() if own not in map(originals.get, kept)}
    casts = ", ".join(f'{_cast(name, kinds[name])} AS "{name}"' for name in originals)
    table = table.select(f"* REPLACE ({casts})") if casts else table
    return _converted(table, given, library, originals, database.folder / "typed.parquet")


def _cast(name: str, kind: str) -> str:
    return f'encode("{name}")' if kind == "BLOB" else f'TRY_CAST("{name}" AS {kind})'


def _fits(table: duckdb.DuckDBPyRelation, name: str, kind: str) -> bool:
    """Whether every id means the same in that type. As a number, `007` would become another item."""
    back = tables.parquet_cell(_cast(name, kind), kind)
    return not table.filter(f'"{name}" IS DISTINCT FROM {back}').limit(1).fetchall()


def _converted(
    table: duckdb.DuckDBPyRelation, given: Any, library: str, originals: Mapping[str, str], path: Path
) -> Any:
    if library != "pandas":
        table.write_parquet(str(path))
        return (
            import_module("polars").read_parquet(path)
            if library == "polars"
            else import_module("pyarrow.parquet").read_table(path)
        )
    frame = table.df()
    for name, original in originals.items():
        if original in given.columns and frame[name].notna().all() and str(given[original].dtype) != "category":
            frame[name] = frame[name].astype(given[original].dtype)
    return frame
