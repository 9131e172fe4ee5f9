"""A log's context: the columns that `--context-col` names, over the one that an export has."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from splitrec.model.arrays import Bools, Ints
from splitrec.model.context_values import ContextValues, parse_context
from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.cells import Cells
from splitrec.training.data.readers.labels import read_labels
from splitrec.training.data.readers.log_columns import CONTEXT


class RowContexts(NamedTuple):
    distinct: list[ContextValues]
    places: Ints  # each row's among those

    def of(self, row: int) -> ContextValues:
        return self.distinct[self.places.item(row)]

    def of_rows(self, rows: Ints) -> list[ContextValues]:
        return list(map(self.distinct.__getitem__, self.places[rows].tolist()))

    def has_any(self, rows: Ints) -> Bools:
        return np.array(list(map(bool, self.distinct)))[self.places[rows]]


def read_contexts(cells: Cells, names: Sequence[str]) -> RowContexts | None:
    columns = [read_labels(cells, CONTEXT + at, is_json=True) for at in range(1 + len(names))]
    if not any(column.values for column in columns):
        return None
    places = firsts = np.zeros(len(cells), np.int64)
    for column in columns:
        if column.values:
            keys = places * (len(column.values) + 1) + column.index + 1
            _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    distinct = []
    for row in firsts.tolist():
        try:
            distinct.append(context_of(columns[0][row], names, (column[row] for column in columns[1:])))
        except ValueError as error:
            raise SplitrecError(f"line {cells.lines[row]}: in the context, {error}") from None
    return RowContexts(distinct, places)


def context_of(exported: object, names: Sequence[str], cells: Iterable[object]) -> ContextValues:
    """The column `context.country` gives the key `country`. Raises ValueError."""
    whole = parse_context(orjson.loads(exported) if isinstance(exported, str) else exported) if exported else {}
    named = {name.removeprefix("context."): cell for name, cell in zip(names, cells, strict=True) if cell is not None}
    return parse_context(whole | named)
