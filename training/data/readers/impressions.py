"""The lists that were shown: from a file of impressions, or from a log's rows that have that role."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.context_values import NO_CONTEXT
from splitrec.model.errors import SplitrecError
from splitrec.model.ids import derived_id
from splitrec.model.impressions import MAX_LIST_ITEMS, MAX_POSITION, UNKNOWN_POSITION, Impression, of_events
from splitrec.training.data.readers.events import Log, read_log
from splitrec.training.data.readers.log_columns import LogOptions, impression_columns
from splitrec.training.data.readers.sources import FileOptions
from splitrec.training.progress import SILENT, Progress

NO_POSITION = -1  # in a file, where positions may start from 0


class ShownTo(NamedTuple):
    user: str
    impression: Impression
    line: int


def read_impressions(path: Path, options: LogOptions, progress: Progress = SILENT) -> Log:
    """`options` are those of the log beside it. The values of the rows are positions from 1, or NaN."""
    file = FileOptions(encoding=options.file.encoding, skip_bad_rows=options.file.skip_bad_rows)
    options = replace(options, file=file, value_col=None)
    log = read_log(path, options, progress, impression_columns(options))
    if log.values is None:
        return log
    positions = np.where(log.values == NO_POSITION, np.nan, log.values)
    positions += (positions == 0).any()
    if (is_bad := (positions % 1 > 0) | (positions < 1) | (positions > MAX_POSITION)).any():
        line = log.lines[is_bad.argmax()]
        raise SplitrecError(f"{path}: line {line}: a position is a whole number up to {MAX_POSITION:,}")
    return replace(log, values=positions)


def lists_in_file(rows: Log, most: int | None = None) -> Iterator[ShownTo]:
    """The newest so many, in time order. Rows of one user, time and list belong together."""
    positions = np.zeros(len(rows)) if rows.values is None else np.nan_to_num(rows.values, nan=UNKNOWN_POSITION)
    order = np.lexsort((positions, rows.ids.index, rows.users.index, rows.time_us))
    for some in _runs(order, [rows.ids.index, rows.users.index, rows.time_us], most):
        first, items = some.item(0), [rows.items.values[item] for item in rows.items.index[some].tolist()]
        given = () if rows.values is None else positions[some].astype(np.int64).tolist()
        context = rows.contexts.of(first) if rows.contexts else NO_CONTEXT
        list_id = rows.ids[first] or derived_id(*items)
        shown = Impression(list_id, rows.time_us.item(first), items, given, rows.types[first], context)
        yield ShownTo(rows.users[first] or "", shown.in_order(), rows.lines.item(first))


def lists_in_log(log: Log, rows: Ints, most: int | None = None) -> Iterator[ShownTo]:
    """Those of these rows that have one user and time make a list, in their order."""
    order = rows[np.lexsort((log.users.index[rows], log.time_us[rows]))]
    for some in _runs(order, [log.users.index, log.time_us], most):
        first, items = some.item(0), [log.items.values[item] for item in log.items.index[some].tolist()]
        context = log.contexts.of(first) if log.contexts else NO_CONTEXT
        shown = of_events(log.event_id(first), log.time_us.item(first), items, None, context)
        if log.about_users is not None and log.values is not None:
            shown = shown._replace(
                items=items, given_positions=np.nan_to_num(log.values[some]).astype(int).tolist()
            ).in_order()
        yield ShownTo(log.users[first] or "", shown, log.lines.item(first))


def _runs(order: Ints, keys: list[Ints], most: int | None) -> Iterator[Ints]:
    """The last so many stretches of rows that agree in every key. One that is too long for a list loses its end."""
    (starts,) = np.any([np.diff(key[order], prepend=-2) for key in keys], 0).nonzero()
    starts = starts[-most:] if most else starts
    for start, stop in pairwise([*starts.tolist(), len(order)]):
        yield order[start:stop][:MAX_LIST_ITEMS]
