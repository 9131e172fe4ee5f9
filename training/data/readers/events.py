"""An interaction log, read into columns."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Bools, Ints
from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.ids import timed_event_id
from splitrec.training.data.readers import messages, row_checks
from splitrec.training.data.readers.cells import Cells
from splitrec.training.data.readers.columns import Column, describe_columns, locate
from splitrec.training.data.readers.contexts import RowContexts, read_contexts
from splitrec.training.data.readers.database import scratch_database
from splitrec.training.data.readers.labels import Labels, read_labels
from splitrec.training.data.readers.log_columns import (
    ID,
    ITEM,
    THREAD,
    TIME,
    TIME_OF_DAY,
    TYPE,
    USER,
    VALUE,
    LogOptions,
    check_one_item_a_row,
    is_nested,
    log_columns,
    suited_to,
)
from splitrec.training.data.readers.numbers import read_values
from splitrec.training.data.readers.records import nested_paths, nested_records, rows_of
from splitrec.training.data.readers.sorting import repeated_rows
from splitrec.training.data.readers.spreadsheet import is_export
from splitrec.training.data.readers.tables import Record, Table, open_table
from splitrec.training.data.readers.time_column import read_times
from splitrec.training.progress import SILENT, Progress

_DERIVED_ID_LENGTH = len(timed_event_id("", None, 0))
# About this share of the time goes into loading the cells, and the rest into converting the columns.
_LOADING_SHARE = 0.5
_OTHER_IDS = {
    USER: re.compile("user|customer|visitor|session|mail|anonymous", re.IGNORECASE),
    ITEM: re.compile("(item|product|article|variant).*(id|name|title|code)", re.IGNORECASE),
}


@dataclass(frozen=True)
class Log:
    """Every row of a log, in file order."""

    users: Labels
    items: Labels
    types: Labels
    ids: Labels
    known_threads: Ints | None  # for judging a model's threads; never an input to it
    time_us: Ints
    lines: Ints
    values: NDArray[np.float64] | None = None  # NaN where a row has none
    contexts: RowContexts | None = None
    # Only an export of Segment's messages has this list, of those that merge, describe or delete users. The values of
    # its impressions are their positions.
    about_users: list[Record] | None = None

    def __len__(self) -> int:
        return len(self.time_us)

    def event_id(self, row: int) -> str:
        item = self.items.values[self.items.index[row]]
        return self.ids[row] or timed_event_id(item, self.types[row], int(self.time_us[row]))

    def values_of(self, rows: Ints) -> list[float | None] | None:
        """It is None for a log that has no values."""
        if self.values is None:
            return None
        return [None if math.isnan(value) else value for value in self.values[rows].tolist()]

    def duplicates(self) -> Bools:
        """The rows that the service would answer with `duplicate`: an id that the user already has."""
        derived_from = [self.items.index, self.types.index, self.time_us]
        if not self.ids.values:
            keys = derived_from
        elif (has_id := self.ids.index >= 0).all():
            keys = [self.ids.index]
        elif _DERIVED_ID_LENGTH in map(len, self.ids.values):
            keys = [self._id_numbers()]
        else:
            # No given id can equal a derived one, so none needs to be derived.
            keys = [self.ids.index, *(np.where(has_id, 0, key) for key in derived_from)]
        return repeated_rows([self.users.index, *keys])

    def _id_numbers(self) -> Ints:
        """Number the rows' ids, given or derived. In an array of text, each would be as wide as the longest."""
        numbers, without_id = self.ids.index.copy(), np.flatnonzero(self.ids.index < 0)
        known = {text: number for number, text in enumerate(self.ids.values)}
        for row in map(int, without_id):
            numbers[row] = known.setdefault(self.event_id(row), len(known))
        return numbers


def read_log(
    path: Path, options: LogOptions | None = None, progress: Progress = SILENT, wanted: Sequence[Column] = ()
) -> Log:
    """Read every row, or raise a SplitrecError that names the file, the line and the cause.

    `wanted` are the columns of a file that is no log of events, but is read as one.
    """
    options = options or LogOptions()
    is_log, wanted = not wanted, wanted or log_columns(options)
    progress.stage("Reading the log" if is_log else f"Reading {path.name}")
    with open_table(path, options.file, wanted) as table, scratch_database() as database:
        cells, columns, header, export = Cells(database), suited_to(wanted, table.sample), table.header, None
        records = table.records() if table.source.kind == "json" else None
        if is_log and messages.are_messages(table, options):
            progress.note(messages.describe_fields(options))
            export, columns = messages.Export(table, options), log_columns(replace(options, item_col=None))
            records, header = export.records(), [*messages.HEADER, *options.context_cols]
        else:
            check_one_item_a_row(columns[ITEM], header)
            if is_nested(columns, header, paths := nested_paths(table, columns[ITEM])):
                records, header = nested_records(table.records(), columns[ITEM], table.faults), paths
            if header:
                progress.note(describe_columns(columns, header))
        places = {column: at for column, at in enumerate(locate(columns, header) if header else ()) if at is not None}
        try:
            if records:
                cells.add_rows(rows_of(records, columns, table.faults))
            else:
                table.load(cells, places)
            progress.advance(_LOADING_SHARE)
            log = _converted(cells, columns, options, table, header[places[VALUE]] if VALUE in places else "", progress)
        finally:
            table.faults.report(progress.note)
    if export:
        return replace(log, about_users=export.about_users)
    return (
        _without_shared_ids(log, header[places[ID]], progress)
        if is_log and ID in places and not is_export(header)
        else log
    )


def _converted(
    cells: Cells, columns: Sequence[Column], options: LogOptions, table: Table, value_name: str, progress: Progress
) -> Log:
    roles, faults = {USER: "user", ITEM: "item"}, table.faults
    row_checks.leave_out_missing(cells, roles, options.missing, faults)
    for column in roles:
        row_checks.check_mostly_filled(cells, column, columns[column], table.sample, _OTHER_IDS[column])
    row_checks.check_ids(cells, dict(enumerate(columns[: TIME + 1])), faults)
    time_us = read_times(cells, TIME, TIME_OF_DAY, options.time_format, faults) if len(cells) else cells.lines
    faults.check_kept(len(cells))
    if not len(cells):
        raise SplitrecError("the file has no events")
    cells.drop(TIME)
    cells.drop(TIME_OF_DAY)
    values = read_values(cells, VALUE, columns[VALUE].role, value_name, bool(options.value_col), progress)
    cells.drop(VALUE)
    contexts = read_contexts(cells, options.context_cols)
    # Event ids take the most memory, so they wait until the other columns have been freed.
    order, labels = (ITEM, TYPE, THREAD, USER, ID), {}
    for done, column in enumerate(order, 1):
        progress.advance(_LOADING_SHARE + (1 - _LOADING_SHARE) * done / (len(order) + 1))
        if column in roles:
            row_checks.mend_ids(cells, column, roles[column], progress.note)
        labels[column] = read_labels(cells, column, mostly_distinct=column == ID)
        cells.drop(column)
    for column, role in roles.items():  # what a service has stored is for no flag to judge
        is_strict = column == USER and not is_export(table.header)
        row_checks.check_placeholders(labels[column], role, options.real_ids, is_strict, progress.note)
    progress.advance(1)
    threads = labels[THREAD].index if labels[THREAD].values else None
    return Log(labels[USER], labels[ITEM], labels[TYPE], labels[ID], threads, time_us, cells.lines, values, contexts)


def _without_shared_ids(log: Log, name: str, progress: Progress) -> Log:
    """An order's lines may share its id, and would count as duplicates. All but the first get a derived one."""
    if not log.ids.values:
        return log
    keys, has_id = [log.users.index, log.ids.index], log.ids.index >= 0
    if not (is_repeat := repeated_rows(keys) & has_id).any():
        return log
    is_further = is_repeat & repeated_rows([*keys, log.time_us]) & ~repeated_rows([*keys, log.items.index])
    if not is_further.any():
        return log
    progress.note(
        f"{is_further.sum():,} rows share their {quoted(name)} with another item, as an order's lines do, and are "
        f"kept. The first is line {log.lines[is_further.argmax()]}"
    )
    return replace(log, ids=Labels(log.ids.values, np.where(is_further, -1, log.ids.index)))
