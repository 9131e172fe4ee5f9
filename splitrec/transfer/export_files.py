"""The files of an export: CSV, TSV or JSON Lines, gzipped or not, as `train` and `import` read them."""

import gzip
import json
import pickle
import tempfile
import zlib
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path

from splitrec.model.attributes.values import PREFIX
from splitrec.model.errors import SplitrecError, quoted
from splitrec.training.data.readers.attributes import as_exact_text
from splitrec.training.data.readers.sources import open_text, suffix_of
from splitrec.training.data.readers.spreadsheet import CONTEXT_COLUMN, EVENT_COLUMNS
from splitrec.training.data.table_files import SEPARATORS, is_table, write_table
from splitrec.transfer.exporter import ATTRIBUTES, FURTHER_ITEM_COLUMNS, NEVER_SET, VALUE, Row

_LONGEST_LINE = 2**20
_ROWS_AT_ONCE = 1000
_FURTHER_COLUMNS = (VALUE, CONTEXT_COLUMN, *FURTHER_ITEM_COLUMNS)


async def write_rows(path: Path, columns: Sequence[str], rows: AsyncIterator[Row]) -> int:
    """Write the rows, and count them. A table has a further column only if some row needs it."""
    if not is_table(path):
        return await write_table(path, {}, _in_batches(rows))
    used, batch_count = set[str](), 0
    with tempfile.TemporaryFile() as waiting:  # until the header is known
        async for batch in _in_batches(rows):
            used.update(*batch, (PREFIX + name for row in batch for name in row.get(ATTRIBUTES, ())))
            pickle.dump(batch, waiting)
            batch_count += 1
        attributes = sorted(name for name in used if name.startswith(PREFIX))
        names = dict.fromkeys([*columns, *filter(used.__contains__, _FURTHER_COLUMNS), *attributes], "VARCHAR")

        async def cells() -> AsyncIterator[list[list[str]]]:
            waiting.seek(0)
            for _ in range(batch_count):
                yield [_cells(names, row) for row in pickle.load(waiting)]

        return await write_table(path, names, cells())


async def _in_batches(rows: AsyncIterator[Row]) -> AsyncIterator[list[Row]]:
    batch = []
    async for row in rows:
        batch.append(row)
        if len(batch) == _ROWS_AT_ONCE:
            yield batch
            batch = []
    yield batch


def is_export(path: Path, columns: Sequence[str]) -> bool:
    """Whether a file starts as an export of these columns does, or has no text at all."""
    first, _ = _first_lines(path)
    if not first:
        return first is not None
    if separator := SEPARATORS[suffix_of(path)]:
        return first.split(separator)[: len(columns)] == list(columns)
    try:
        keys = list(json.loads(first).keys())
    except (ValueError, AttributeError, RecursionError):
        return False
    # An event has every key, and an item has only those that are known of it.
    if columns == EVENT_COLUMNS:
        return [key for key in keys if key not in (VALUE, CONTEXT_COLUMN)] == list(columns)
    return set(keys) <= {*columns, *FURTHER_ITEM_COLUMNS, ATTRIBUTES}


def has_rows(path: Path, columns: Sequence[str]) -> bool:
    """Whether a file holds anything but the header of an export."""
    header = separator.join(columns) if (separator := SEPARATORS[suffix_of(path)]) else ""
    return _first_lines(path) not in [("", False), (header, False)]


def _first_lines(path: Path) -> tuple[str | None, bool]:
    """Return a file's first line, or None if it is not text, and whether anything follows that line."""
    try:
        with open_text(path, "utf-8") as file:
            first, is_followed = file.readline(_LONGEST_LINE).strip(), bool(file.read(1))
    except (UnicodeError, gzip.BadGzipFile, EOFError, zlib.error):
        return None, True
    return None if is_followed and not first else first, is_followed


def _cells(columns: Iterable[str], row: Row) -> list[str]:
    if ATTRIBUTES not in row:
        return [_cell(name, row.get(name)) for name in columns]
    exact = {PREFIX + name: as_exact_text(value) for name, value in row[ATTRIBUTES].items()}
    return [exact.get(name) or _cell(name, row.get(name)) for name in columns]


def _cell(column: str, value: object) -> str:
    """Refuse text that would not be read back: a table's reader trims its cells, and splits categories at bars."""
    if type(value) is str and value == value.strip() and "\r" not in value:  # nearly every cell
        return value
    if value in (None, NEVER_SET):
        return ""
    if column == CONTEXT_COLUMN:
        return json.dumps(value, ensure_ascii=False)
    if column == "title":
        return str(value).rstrip()
    is_list = isinstance(value, list)
    texts = list(map(str, value)) if isinstance(value, list) else [str(value)]
    for text in texts:
        if text != text.strip() or "\r" in text or (is_list and "|" in text):
            raise SplitrecError(f"{quoted(text)} would not be read back as it is from a table. Export to a .jsonl file")
    return "|".join(texts) or "|"  # A lone bar is an empty list, where an empty cell would mean no change.
