"""An interaction log, read into columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Bools, Ints
from splitrec.model.errors import SplitrecError
from splitrec.model.ids import MAX_ID_LENGTH, parse_id, timed_event_id
from splitrec.training.data.readers.cells import Cells, cell_value
from splitrec.training.data.readers.columns import ITEM_NAMES, Column
from splitrec.training.data.readers.labels import Labels, read_labels
from splitrec.training.data.readers.loading import load_cells
from splitrec.training.data.readers.sorting import repeated_rows
from splitrec.training.data.readers.time_column import read_times
from splitrec.training.data.readers.values import read_values
from splitrec.training.progress import SILENT, Progress

__all__ = ["Labels", "Log", "LogOptions", "read_log"]

# The places of the columns in `_columns`.
_USER, _ITEM, _TYPE, _ID, _THREAD, _TIME, _TIME_OF_DAY, _VALUE = range(8)
_DERIVED_ID_LENGTH = len(timed_event_id("", None, 0))
# About this share of the time goes into loading the cells, and the rest into converting the columns.
_LOADING_SHARE = 0.5

_USER_NAMES = (
    "userid user customerid visitorid accountid memberid clientid reviewerid profileid uid customer visitor "
    "account member username sessionid usersession session"
)
_TIME_NAMES = (
    "timestamp eventtimestamp eventtime datetime ts unixtime unixtimestamp unixreviewtime timestampms "
    "utctimestamp createdat occurredat invoicedate orderdate purchasedate eventdate tdat"
)


@dataclass(frozen=True)
class LogOptions:
    """The column names and time format of a log, for when they cannot be detected."""

    user_col: str | None = None
    item_col: str | None = None
    time_col: str | None = None
    type_col: str | None = None
    id_col: str | None = None
    thread_col: str | None = None
    time_format: str | None = None
    value_col: str | None = None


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

    def __len__(self) -> int:
        return len(self.time_us)

    def event_id(self, row: int) -> str:
        item = self.items.values[self.items.index[row]]
        return self.ids[row] or timed_event_id(item, self.types[row], int(self.time_us[row]))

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


def read_log(path: Path, options: LogOptions | None = None, progress: Progress = SILENT) -> Log:
    """Read every row, or raise a SplitrecError that names the file, the line and the cause."""
    options = options or LogOptions()
    columns = _columns(options)
    progress.stage("Reading the log")
    with load_cells(path, columns, lambda share: progress.advance(_LOADING_SHARE * share)) as cells:
        _check_rows(cells, columns)
        time_us = read_times(cells, _TIME, _TIME_OF_DAY, options.time_format)
        cells.drop(_TIME)
        cells.drop(_TIME_OF_DAY)
        values = read_values(cells, _VALUE, bool(options.value_col), progress)
        cells.drop(_VALUE)
        # Event ids take the most memory, so they wait until the other columns have been freed.
        order, labels = (_ITEM, _TYPE, _THREAD, _USER, _ID), {}
        for done, column in enumerate(order, 1):
            progress.advance(_LOADING_SHARE + (1 - _LOADING_SHARE) * done / (len(order) + 1))
            labels[column] = read_labels(cells, column, mostly_distinct=column == _ID)
            cells.drop(column)
    progress.advance(1)
    threads = labels[_THREAD].index if labels[_THREAD].values else None
    return Log(labels[_USER], labels[_ITEM], labels[_TYPE], labels[_ID], threads, time_us, cells.lines, values)


def _columns(options: LogOptions) -> list[Column]:
    return [
        Column("user", _USER_NAMES, True, options.user_col, "--user-col"),
        Column("item", ITEM_NAMES, True, options.item_col, "--item-col"),
        Column("type", "eventtype type event action behaviortype", False, options.type_col, "--type-col"),
        Column("id", "eventid id", False, options.id_col, "--id-col"),
        Column("thread", "truethread", False, options.thread_col, "--thread-col"),
        Column("time", _TIME_NAMES + " date time", True, options.time_col, "--time-col"),
        Column("time of day", "time", False, "" if options.time_col else None, other_than="time"),
        Column(
            "value", "value eventvalue rating stars", False, options.value_col, "--value-col", first_of_several=True
        ),
    ]


def _check_rows(cells: Cells, columns: Sequence[Column]) -> None:
    """Raise for the first row with a bad id or without a time. DuckDB picks out the rows that need a look."""
    checked = range(_TIME + 1)
    doubts = [f"{cells.text(at)} IS NULL" for at in checked if columns[at].required]
    doubts.append(f"{cells.is_json(_TIME)} AND left({cells.text(_TIME)}, 1) IN ('[', '{{')")
    for at in range(_TIME):
        doubts.append(f"length({cells.text(at)}) > {MAX_ID_LENGTH}")
        doubts.append(f"{cells.is_json(at)} AND NOT regexp_full_match({cells.text(at)}, '-?[0-9]+')")
    picks = ", ".join(f"{cells.text(at)}, {cells.is_json(at)}" for at in checked)
    for row, *found in cells.database.rows(f"SELECT rowid, {picks} FROM cells WHERE {' OR '.join(doubts)}"):
        *ids, time = map(cell_value, found[::2], found[1::2])
        for column, cell in zip(columns, ids, strict=False):
            if cell is not None or column.required:
                _check_id(cell, column.role, cells.lines[row])
        if not isinstance(time, str | int | float):
            problem = "empty" if time is None else "not text or a number"
            raise SplitrecError(f"line {cells.lines[row]}: the time is {problem}")
    if cells.failure:
        raise cells.failure
    if not len(cells):
        raise SplitrecError("the file has no events")


def _check_id(cell: object, role: str, line: int) -> None:
    try:
        parse_id("" if cell is None else cell).encode()
    except ValueError as error:
        problem = "is not valid Unicode" if isinstance(error, UnicodeError) else error
        raise SplitrecError(f"line {line}: the {role} {problem}") from None
