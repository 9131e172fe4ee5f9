"""Loading separated text with DuckDB, and finding each row's line, which DuckDB does not tell."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.cells import Cells
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.layout import Layout
from splitrec.training.data.readers.spreadsheet import SPACES, is_export, unescaped

_FLAW = 10**6  # a column that marks the rows which hold no data, and those which hold too much
_CHUNK_BYTES = 2**24
_LONGEST_ROW_BYTES = 2**21


def load_separated(
    cells: Cells, path: Path, layout: Layout, places: Mapping[int, int], faults: Faults, most_rows: int | None = None
) -> None:
    """`places` has each wanted column's among the header's. With `most_rows`, it checks nothing and finds no lines."""
    width, first = len(layout.header), min(places.values())
    fields = [f"field_{at}" for at in range(width + 1)]
    # The parallel reader cannot pad short rows where a cell has a line break.
    source = f"""FROM read_csv(
        $1, delim = $2, quote = $3, escape = $3, header = false, auto_detect = false, null_padding = true,
        columns = {{{", ".join(f"{field}: 'VARCHAR'" for field in fields)}}}, parallel = false, new_line = '\\n',
        max_line_size = {_LONGEST_ROW_BYTES}, store_rejects = true
    )"""
    parameters = [str(path), layout.separator, '"' * layout.is_quoted]
    picks = {column: _trimmed(fields[at]) for column, at in places.items()}
    picks = {column: unescaped(cell) for column, cell in picks.items()} if is_export(layout.header) else picks
    joined = f"concat_ws(chr(0), {', '.join(map(_trimmed, fields))})"
    picks[_FLAW] = f"""CASE
        WHEN field_{width} NOT NULL AND {_trimmed(fields[-1])} NOT NULL THEN 'long'
        WHEN coalesce(trim(field_{first}), '') IN ('', $4) THEN if({joined} IN ('', $5), 'blank', NULL) END"""
    header = [layout.header[first], "\0".join(filter(None, layout.header))]
    count = cells.add_query(picks, f"{source} LIMIT {most_rows or 'NULL'}", [*parameters, *header])
    cells.lines, too_long = np.arange(count), list[int]()
    if not most_rows:
        cells.lines, too_long = _lines_kept(cells, path, layout)
        if len(cells.lines) != count:
            spans = f"SELECT 1 + len(regexp_extract_all(concat_ws(',', *COLUMNS(*)), '\\n+')) {source}"
            (lengths,) = cells.database.arrays(spans.replace("store_rejects", "ignore_errors"), parameters)
            is_whole = lengths.sum() == len(cells.lines)  # DuckDB drops all that follows a quote which is never closed
            cells.lines = cells.lines.take(np.cumsum(lengths) - lengths, mode="clip")
            if not is_whole:
                raise _not_csv(cells.lines[-1] if count else layout.top_lines + 1)
        too_long += cells.lines[cells.where(f"text_{_FLAW} = 'long'")].tolist()
    for line in sorted(too_long):
        problem = f"line {line} has more fields than the header's {width}"
        faults.add(line, "there are more fields than the header has", problem)
    cells.remove(cells.where(f"text_{_FLAW} NOT NULL"))
    cells.drop(_FLAW)


def _not_csv(line: int) -> SplitrecError:
    return SplitrecError(f"line {line} is not valid CSV, or is too long. Check its quotes")


def _trimmed(field: str) -> str:
    """Trimming a list of characters is slow, so it is done only where a tab or the like is at an end."""
    has_control = f"{field} < ' ' OR {field}[-1] < ' '"
    return f"nullif(if({has_control}, trim({field}, '{SPACES}'), trim({field})), '')"


def _lines_kept(cells: Cells, path: Path, layout: Layout) -> tuple[Ints, list[int]]:
    """The lines that are not empty, less those of the rows that DuckDB has refused; and where those rows start."""
    with path.open("rb") as file:
        chunks = enumerate(iter(lambda: np.frombuffer(file.read(_CHUNK_BYTES), np.uint8).data, b""))
        ends = np.concatenate([np.flatnonzero(np.equal(chunk, 10)) + at * _CHUNK_BYTES for at, chunk in chunks])
    is_kept, shift = np.diff(ends, prepend=-1) > 1, 1 + layout.top_lines - layout.top_bytes
    too_long = set[int]()
    refused = "SELECT line_byte_position, error_type::VARCHAR, ltrim(csv_line, chr(10)) FROM reject_errors ORDER BY 1"
    for position, kind, text in cells.database.run(refused):
        at = int(ends.searchsorted(position))
        while at + 1 < len(ends) and ends[at] == ends[at - 1] + 1:
            at += 1
        if kind != "TOO MANY COLUMNS":
            raise _not_csv(at + shift)
        is_kept[at : at + 1 + text.count("\n")] = False
        too_long.add(at + shift)
    return np.flatnonzero(is_kept) + shift, list(too_long)
