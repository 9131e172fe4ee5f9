"""Reading a shop's own embeddings from an items file: a list of numbers in one column, or a column for each number."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from splitrec.model.arrays import Floats
from splitrec.training.data.readers.attributes import Cell
from splitrec.training.data.readers.columns import plain_name

_COLUMN = re.compile(r"embeddings?|(?:embedding|emb)([0-9]{1,5})")
_BETWEEN_NUMBERS = re.compile(r"[\s,;|\[\]()]+")


def take_embeddings(columns: dict[str, list[Cell]], note: Callable[[str], None]) -> dict[int, Floats]:
    """Takes the embeddings' columns out of these, and gives each line's embedding. If one is bad, it gives none."""
    matches = {header: found for header in columns if (found := _COLUMN.fullmatch(plain_name(header)))}
    cells_by_line = defaultdict[int, list[Any]](list)
    for header in sorted(matches, key=lambda header: int(matches[header][1] or 0)):
        for line, cell in columns.pop(header):
            cells_by_line[line].append(cell)
    embeddings: dict[int, Floats] = {}
    width = 0
    for line, cells in cells_by_line.items():
        try:
            numbers = _numbers(cells)
            if len(numbers) not in (0, width := width or len(numbers)):
                raise ValueError(f"has {len(numbers):,} numbers, and an earlier one has {width:,}")
        except ValueError as error:
            note(f"Warning: the embeddings are left out: that of line {line} {error}")
            return {}
        if numbers.any():
            embeddings[line] = numbers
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
