"""Loading a block of lines in bulk. Each function adds the whole block and returns True, or adds nothing."""

import csv
from collections.abc import Sequence
from itertools import compress, repeat

import duckdb
import numpy as np
import orjson

from splitrec.model.arrays import Ints
from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.cells import Cells, CellSql
from splitrec.training.data.readers.columns import Column, locate
from splitrec.training.data.readers.layout import Layout
from splitrec.training.data.readers.spreadsheet import is_export

# What `str.strip` removes. DuckDB's `trim` removes the spaces by default, and the rest only if they are listed.
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_CONTROLS = "\t\v\f\x1c\x1d\x1e\x1f\x85\u2028\u2029"
_QUOTE, _LINE_FEED = b'"\n'


def add_separated_block(cells: Cells, block: bytes, first_line: int, columns: Sequence[Column], layout: Layout) -> bool:
    """Have DuckDB parse a block, if it is standard CSV (RFC 4180) in which every row is a full row of data."""
    if b"\r" in block and not (b'"' in block or b"\r" in (unix := block.replace(b"\r\n", b"\n"))):
        block = unix
    block = block if block.endswith(b"\n") else block + (b"\r\n" if b"\r\n" in block else b"\n")
    text = block.decode()
    if layout.separator == " ":  # the row reader takes several spaces for one
        return False
    # DuckDB would drop the byte-order mark, and an apostrophe in an export may be an escape.
    if text.startswith("\ufeff") or "\0" in text or ("'" in text and is_export(layout.header)):
        return False
    if '"' in text and not layout.is_quoted:
        return False
    found = _find_rows(block, layout.separator)
    if found is None:
        return False
    lines, has_quoted_break = found
    unquoted_separator = "" if '"' in text else layout.separator
    if has_quoted_break or any(control in text for control in _CONTROLS if control != unquoted_separator):
        cell = f"nullif(trim(field_{{}}, '{_SPACES}{_CONTROLS}\r\n'), '')"
    else:
        cell = "nullif(trim(field_{}), '')" if " " in text or not text.isascii() else "field_{}"
    positions = {column: at for column, at in enumerate(locate(columns, layout.header)) if at is not None}
    picks: dict[int, CellSql] = {column: (cell.format(at), None) for column, at in positions.items()}
    fields = ", ".join(f"field_{at}: 'VARCHAR'" for at in range(len(layout.header)))
    # This leaves out what may be a blank row or a repeated header, and `add_query` then finds too few rows.
    source = f"""
        FROM read_csv(
            $1, delim = $2, quote = '"', escape = '"', header = false, auto_detect = false, columns = {{{fields}}},
            buffer_size = {len(block) + (2 << 20)}
        )
        WHERE {cell.format(positions[0])} <> $3"""
    # DuckDB reads a path as a glob pattern, so it is given a name of our own.
    path = cells.database.folder / "block.csv"
    path.write_bytes(block)
    parameters = [str(path), layout.separator, layout.header[positions[0]]]
    try:
        return cells.add_query(picks, source, parameters, first_line + lines)
    except duckdb.InvalidInputException:
        return False
    finally:
        path.unlink()


def _find_rows(block: bytes, separator: str) -> tuple[Ints, bool] | None:
    """Return the line on which each row starts, from 0, and whether any cell has a line break.

    Return None for what parsers disagree on: a stray quote, a lone carriage return or a very long row.
    """
    data = np.frombuffer(block, np.uint8)
    breaks = np.flatnonzero(data == _LINE_FEED)
    ends = np.arange(len(breaks))
    if b"\r" in block and (data[np.flatnonzero(data == ord("\r")) + 1] != _LINE_FEED).any():
        return None
    if b'"' in block:
        quotes = np.flatnonzero(data == _QUOTE)
        is_edge = np.isin(np.arange(256), list(f'{separator}"\r\n'.encode()))
        # The block ends in a line feed, so that is also what comes before its first byte.
        if len(quotes) % 2 or not (is_edge[data[quotes[::2] - 1]].all() and is_edge[data[quotes[1::2] + 1]].all()):
            return None
        ends = np.flatnonzero(np.searchsorted(quotes, breaks) % 2 == 0)
    last_bytes = breaks[ends]
    lengths = np.diff(last_bytes, prepend=-1)
    if lengths.max() > csv.field_size_limit():
        return None
    is_empty = lengths == 1 + (data[last_bytes - 1] == ord("\r"))
    return np.append(0, ends[:-1] + 1)[~is_empty], len(ends) < len(breaks)


def add_json_block(cells: Cells, block: bytes, first_line: int, columns: Sequence[Column]) -> bool:
    """Parse a block with orjson. DuckDB's parser accepts trailing commas, and takes the first of two equal keys."""
    sources = block.splitlines()
    lines = first_line + np.flatnonzero(np.fromiter(map(len, sources), np.int64, len(sources)))
    try:
        records = list(map(orjson.loads, compress(sources, sources)))
        if set(map(type, records)) != {dict}:
            return False
        found = {keys: locate(columns, keys) for keys in set(map(tuple, records))}
    except (orjson.JSONDecodeError, SplitrecError):
        return False
    values = []
    for column in range(len(columns)):
        names = {keys: None if (at := positions[column]) is None else keys[at] for keys, positions in found.items()}
        name = next(filter(None, names.values()), None)
        # One name must serve for the column in every record.
        if any(own != (name if name in keys else None) for keys, own in names.items()):
            return False
        values.append([] if name is None else list(map(dict.get, records, repeat(name))))
        # orjson reads an integer of more than 64 bits as a float.
        if float in map(type, values[-1]) and any(type(value) is float and abs(value) >= 2**63 for value in values[-1]):
            return False
    cells.add_columns(values, lines)
    return True
