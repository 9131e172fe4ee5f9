"""A file as a table: its columns' names, its first rows, and all of its rows as records or as cells."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from pydantic_core import from_json

from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.cells import EXACT_BELOW, Cells
from splitrec.training.data.readers.columns import Column, is_among, plain_name
from splitrec.training.data.readers.database import scratch_database
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.layout import read_layout
from splitrec.training.data.readers.separated import load_separated
from splitrec.training.data.readers.sources import FileOptions, Source, open_source

Record = dict[str, Any]
Records = Iterator[tuple[int, Record]]  # each after its line's number

SAMPLED_ROWS = 200
_PARQUET = "FROM read_parquet(?, union_by_name = true, hive_partitioning = false)"


@contextmanager
def open_table(
    path: Path, options: FileOptions, wanted: Sequence[Column], only_start: bool = False
) -> Iterator["Table"]:
    """The header is the line that names the most of the wanted columns."""
    with open_source(path, options, only_start) as source:
        yield Table(source, wanted)


class Table:
    def __init__(self, source: Source, wanted: Sequence[Column]) -> None:
        self.source, self.faults, self._part_lengths = source, source.faults, source.line_counts
        self.is_typed = source.kind != "separated"
        self._added: list[str] = []  # the columns that only folders' names give
        if source.kind == "separated":
            self._layout = read_layout(source, wanted)
            self._names = self._layout.header
        elif source.kind == "parquet":
            self._describe_parquet()
        else:
            keys = dict.fromkeys(key for record in self.sample for key in record)
            self._names = list({plain_name(key): key for key in keys}.values())  # one may be spelled in several ways
        found = [column for column in wanted if is_among(column, self._names)]
        names = {name: None for partition in source.partitions for name in partition if name not in self._names}
        self._added = [name for name in names if not any(is_among(column, [name]) for column in found)]
        self.header = [*self._names, *self._added]

    @cached_property
    def sample(self) -> list[Record]:
        """The first rows. It passes over faults, which reading then names."""
        return [record for _, record in islice(self.records(Faults(True), SAMPLED_ROWS), SAMPLED_ROWS)]

    def records(self, faults: Faults | None = None, most_rows: int | None = None) -> Records:
        records = self._own_records(faults or self.faults, most_rows)
        if not self._added:
            return records
        ends = np.cumsum(self._part_lengths)
        partitions = [{name: partition.get(name) for name in self._added} for partition in self.source.partitions]
        return ((line, record | partitions[ends.searchsorted(line)]) for line, record in records)

    def load(self, cells: Cells, places: Mapping[int, int]) -> None:
        """Loads these columns of separated text or Parquet, each from its place in the header."""
        own = {column: at for column, at in places.items() if at < len(self._names)}
        if self.source.kind == "separated":
            load_separated(cells, self.source.text, self._layout, own, self.faults)
        else:
            picks = {column: parquet_cell(f"#{at + 1}", self._types[at]) for column, at in own.items()}
            cells.lines = np.arange(1, 1 + cells.add_query(picks, _PARQUET, [self._parquets]))
        ends = cells.lines.searchsorted(np.cumsum(self._part_lengths), "right").tolist()
        for column in places.keys() - own.keys():
            for start, end, partition in zip([0, *ends], ends, self.source.partitions, strict=False):
                cells.fill(
                    column, "?", f"rowid >= {start} AND rowid < {end}", [partition.get(self.header[places[column]])]
                )

    def is_cut_short(self) -> bool:
        """Whether the text ends inside a row. A cut in the last cell or after it cannot be seen."""
        if not self.source.ends_in_line:
            return False
        with self.source.text.open("rb") as file:
            file.seek(max(0, self.source.text.stat().st_size - 2**20))
            last = file.read()[:-1].rpartition(b"\n")[2].decode(errors="replace")
        if self.source.kind == "json":
            return bool(last.strip()) and not any(json_records([last], Faults(True)))
        return last.count('"') % 2 == 0 and 0 < len(self._layout.split(last)) < len(self._names)

    def _own_records(self, faults: Faults, most_rows: int | None) -> Records:
        if self.source.kind == "json":
            with self.source.text.open("rb") as lines:
                yield from json_records(lines, faults)
            return
        with scratch_database() as database:
            if self.source.kind == "parquet":
                picks = ", ".join(_typed_cell(f"#{at}", kind) for at, kind in enumerate(self._types, 1))
                query = f"SELECT json_array({picks}) {_PARQUET} LIMIT {most_rows or 'NULL'}"
                rows = enumerate((from_json(row) for (row,) in database.rows(query, [self._parquets])), 1)
            else:
                places = dict(enumerate(range(len(self._names))))
                load_separated(cells := Cells(database), self.source.text, self._layout, places, faults, most_rows)
                query = f"SELECT {', '.join(map(cells.text, places))} FROM cells"
                rows = zip(cells.lines.tolist(), database.rows(query), strict=True)  # type: ignore[assignment]
            yield from ((line, dict(zip(self._names, row, strict=True))) for line, row in rows)

    def _describe_parquet(self) -> None:
        self._parquets = list(map(str, self.source.parquets))
        with scratch_database() as database:
            try:
                columns = database.run(f"DESCRIBE SELECT * {_PARQUET}", [self._parquets])
            except duckdb.Error:
                raise SplitrecError("not a Parquet file, or a damaged one") from None
            lengths = dict(database.run("SELECT file_name, num_rows FROM parquet_file_metadata(?)", [self._parquets]))
        self._names, self._types = [column[0] for column in columns], [column[1] for column in columns]
        self._part_lengths = [lengths[path] for path in self._parquets]


def json_records(lines: Iterable[str | bytes], faults: Faults) -> Records:
    for line, source in enumerate(lines, 1):
        if (record := json_record(source)) is not None:
            yield line, record
        elif source.strip():
            problem = f"line {line} is not a JSON object. JSON Lines has one object on each line"
            faults.add(line, "the line is not a JSON object", problem)


def json_record(source: str | bytes) -> Record | None:
    try:
        return record if isinstance(record := from_json(source), dict) else None
    except ValueError:
        return None


def _typed_cell(column: str, kind: str) -> str:
    """SQL that reads a cell as the nearest of JSON's types."""
    if kind.endswith(("]", ")")) and not kind.startswith("DECIMAL"):
        return column
    if kind.startswith(("DECIMAL", "FLOAT")):  # by way of text, or 0.1 in single precision would gain digits
        return f"try({parquet_cell(column, kind)}::JSON)"
    return column if kind.endswith(("BOOLEAN", "DOUBLE", "INT", "INTEGER")) else parquet_cell(column, kind)


def parquet_cell(column: str, kind: str) -> str:
    """SQL that reads a cell as `as_cell` does."""
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
        return f"chr(0) || to_json({column})"
    whole = rf"regexp_replace({column}::VARCHAR, '\.0+$', '')"
    if exact_below := {"DOUBLE": EXACT_BELOW, "FLOAT": 2**24}.get(kind):
        rounded = f"printf('%.16e', {column})"
        return (
            f"CASE WHEN isnan({column}) THEN NULL WHEN abs({column}) >= {exact_below} THEN {rounded} ELSE {whole} END"
        )
    if kind == "BLOB":  # bytes that are no text, such as a packed UUID, are given in hexadecimal
        return f"nullif(coalesce(try(decode({column})), lower(hex({column}))), '')"
    return whole if kind.startswith("DECIMAL") else f"nullif({column}::VARCHAR, '')"
