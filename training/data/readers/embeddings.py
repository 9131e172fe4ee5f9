"""Reading a shop's own embeddings from an items file: a list of numbers in one column, or a column for each number."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from splitrec.model.arrays import Floats
from splitrec.training.data.readers.cells import Cells, value_of
from splitrec.training.data.readers.columns import plain_name

_COLUMN = re.compile(r"embeddings?|(?:embedding|emb)([0-9]{1,5})")
_BETWEEN_NUMBERS = re.compile(r"[\s,;|\[\]()]+")


def take_embeddings(columns: dict[str, int]) -> list[int]:
    """Takes the embeddings' columns out of these, and gives them in their order."""
    matches = {header: found for header in columns if (found := _COLUMN.fullmatch(plain_name(header)))}
    return [columns.pop(header) for header in sorted(matches, key=lambda header: int(matches[header][1] or 0))]


def read_embeddings(cells: Cells, columns: Sequence[int], note: Callable[[str], None]) -> dict[str, Floats]:
    """Each item's. If one is bad, it gives none."""
    embeddings: dict[str, Floats] = {}
    width = 0
    rows = cells.database.rows(f"SELECT {', '.join(map(cells.text, [0, *columns]))} FROM cells") if columns else ()
    for line, (item, *texts) in zip(cells.lines.tolist(), rows, strict=False):
        try:
            numbers = _numbers(list(map(value_of, filter(None, texts))))
            if len(numbers) not in (0, width := width or len(numbers)):
                raise ValueError(f"has {len(numbers):,} numbers, and an earlier one has {width:,}")
        except ValueError as error:
            note(f"Warning: the embeddings are left out: that of line {line} {error}")
            return {}
        if numbers.any():
            embeddings.setdefault(item, numbers)
    if embeddings:
        note(f"Embeddings: {len(embeddings):,} of {width:,} numbers each")
    return embeddings


def _numbers(cells: Sequence[Any]) -> Floats:
    if any(isinstance(cell, str) for cell in cells):
        cells = _BETWEEN_NUMBERS.sub(" ", " ".join(map(str, cells))).split()
    try:
        numbers = np.array(cells, np.float32).ravel()
    except (ValueError, TypeError):
        raise ValueError("is not a list of numbers") from None
    if np.isnan(numbers).all():  # pandas's empty cell
        return numbers[:0]
    if not np.isfinite(numbers).all():
        raise ValueError("has a number that is missing or infinite")
    return numbers
