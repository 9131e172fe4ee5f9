"""Loading a file's cells into DuckDB.

Text is loaded in blocks of whole lines. A block is loaded in bulk where that is sure to give what the row reader of
`tables.py` gives. Any other block goes through the row reader, which so remains the definition of each format.
"""

import codecs
import gzip
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from splitrec.training.data.readers import tables
from splitrec.training.data.readers.blocks import add_json_block, add_separated_block
from splitrec.training.data.readers.cells import Cells
from splitrec.training.data.readers.columns import Column
from splitrec.training.data.readers.database import scratch_database
from splitrec.training.data.readers.layout import read_layout
from splitrec.training.data.readers.sources import READ_ERRORS, Source, is_gzipped

# Takes the share of the file that has been loaded.
Advance = Callable[[float], None]

_BLOCK_BYTES = 4 << 20
_LINES_TO_CLOSE_QUOTE = 1000


@contextmanager
def load_cells(source: Source, columns: Sequence[Column], is_nested: bool, advance: Advance) -> Iterator[Cells]:
    with scratch_database() as database:
        cells = Cells(database)
        if source.kind == "parquet" and not is_nested:
            _load_parquet(cells, source, columns)
        elif is_nested or not _load_blocks(cells, source, columns, advance):
            try:
                cells.add_rows(
                    islice((_nested_rows if is_nested else tables.read_rows)(source, columns), len(cells), None)
                )
            except READ_ERRORS as error:
                cells.failure = error
        yield cells


def _nested_rows(source: Source, columns: Sequence[Column]) -> Iterator[tables.Row]:
    with closing(tables.parquet_as_json(source) if source.kind == "parquet" else source.open_text()) as lines:
        yield from tables.nested_rows(lines, columns, source.faults)


def _load_parquet(cells: Cells, source: Source, columns: Sequence[Column]) -> None:
    found = tables.parquet_cells(tables.open_parquet(source, cells.database), columns)
    picks = {
        column: (f"to_json({pick[0]})", "true") if pick[1] else (pick[0], None)
        for column, pick in enumerate(found)
        if pick
    }
    cells.add_query(picks, "FROM read_parquet(?)", [str(source.path)])


def _load_blocks(cells: Cells, source: Source, columns: Sequence[Column], advance: Advance) -> bool:
    """Say whether the whole file was loaded. If not, it has a fault, or a block ended inside a quoted cell."""
    try:
        if source.kind == "json":
            top: list[str] = []
            add_block, rows = partial(add_json_block), partial(tables.json_rows)
        else:
            top = (layout := read_layout(source, columns)).top
            add_block, rows = partial(add_separated_block, layout=layout), partial(tables.separated_rows, layout=layout)
        line = len(top) + 1
        for block in _blocks(source.path, len("".join(top).encode()), advance):
            if not add_block(cells, block, first_line=line, columns=columns):
                text = io.TextIOWrapper(io.BytesIO(block), "utf-8", newline="")
                cells.add_rows(rows(text, columns=columns, faults=source.faults, first_line=line))
            line += _count(block, "\n") + (_count(block, "\r") - block.count(b"\r\n") if b"\r" in block else 0)
    except READ_ERRORS:
        return False
    return True


def _blocks(path: Path, skipped_bytes: int, advance: Advance) -> Iterator[bytes]:
    """Cut a file at line breaks, outside quotes if there is such a place nearby."""
    size = max(path.stat().st_size, 1)
    with path.open("rb") as raw, gzip.open(raw) if is_gzipped(path) else raw as file:
        has_mark = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        file.seek(skipped_bytes + has_mark * len(codecs.BOM_UTF8))
        while block := file.read(_BLOCK_BYTES):
            parts = [block, file.readline()]
            quotes = _count(block, '"') + parts[1].count(b'"')
            while quotes % 2 and len(parts) < _LINES_TO_CLOSE_QUOTE:
                parts.append(file.readline())
                quotes += parts[-1].count(b'"')
            yield b"".join(parts)
            advance(min(raw.tell() / size, 1))


def _count(block: bytes, character: str) -> int:
    """This is several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)))
