"""Which of a file's columns are a log's user, item, time and so on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.segment import CALLS
from splitrec.training.data.readers.columns import ITEM_NAMES, Column, is_among, plain_name
from splitrec.training.data.readers.sources import FileOptions
from splitrec.training.data.readers.spreadsheet import CONTEXT_COLUMN

# The places of the columns in `log_columns`. Those of `context_cols` follow.
USER, ITEM, TYPE, ID, THREAD, TIME, TIME_OF_DAY, VALUE, CONTEXT = range(9)
IN_ORDER = "order"  # the time format of a log that has no times

_USER_NAMES = (
    "userid user customerid visitorid accountid memberid clientid reviewerid profileid uid customer visitor "
    "account member username playerid player sessionid usersession session userpseudoid anonymousid email"
)
_ITEM_NAMES = (
    f"{ITEM_NAMES} lineitemsku itemsitemid propertiesproductid propertiesproductsproductid propertiessku "
    "propertiesproductssku eventpropertiesproductid eventpropertiesitemid"
)
_TIME_NAMES = (
    "timestamp eventtimestamp eventtime datetime ts unixtime unixtimestamp unixreviewtime timestampms "
    "utctimestamp createdat occurredat invoicedate orderdate purchasedate eventdate tdat date time"
)
_VALUE_NAMES = "value eventvalue rating stars bookrating movierating userrating reviewrating overall linevalue"
_NUMBERED_ITEM = re.compile(r"(line|order)?(item|product|sku|line)(id|sku)?[0-9]{1,3}(id|sku)?")
_CLOCK = re.compile(r"[0-9]{1,2}:[0-9]{2}(:[0-9.]+)?( ?[ap]m)?", re.IGNORECASE)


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
    missing: Sequence[str] = ()  # what stands for no user or no item
    file: FileOptions = FileOptions()  # noqa: RUF009 (it is frozen)
    context_cols: Sequence[str] = ()
    real_ids: Sequence[str] = ()  # those that only look as if they stood for none


def log_columns(options: LogOptions, needs_time: bool = True) -> list[Column]:
    is_in_order = options.time_format == IN_ORDER
    time_col = options.time_col or ("" if is_in_order else None)
    no_time = f"--time-col or, if it has no times and its rows are in order, give --time-format {IN_ORDER}"
    return [
        Column("user", _USER_NAMES, True, options.user_col, "--user-col"),
        Column("item", _ITEM_NAMES, True, options.item_col, "--item-col"),
        Column("type", "eventtype type event action behaviortype eventname", False, options.type_col, "--type-col"),
        Column("id", "eventid id messageid", False, options.id_col, "--id-col"),
        Column("thread", "truethread", False, options.thread_col, "--thread-col"),
        Column("time", _TIME_NAMES, needs_time and time_col != "", time_col, no_time),
        Column("time of day", "time", False, "" if time_col is not None else None, other_than="time"),
        Column("value", _VALUE_NAMES, False, options.value_col, "--value-col", first_of_several=True),
        Column("context", plain_name(CONTEXT_COLUMN), False),
        *(Column(f"context {quoted(name)}", "", False, name, "--context-col") for name in options.context_cols),
    ]


def impression_columns(options: LogOptions) -> list[Column]:
    """A file of impressions is read as a log, whose id is the list, type the recommendation and value the position.

    It may name its other columns as the log does, and may lack those of the context.
    """
    columns = [
        replace(column, names=f"{plain_name(column.chosen or '')} {column.names}", chosen=None, flag=None)
        for column in log_columns(options)
    ]
    if options.time_col == "" and options.time_format == IN_ORDER:  # any column of times is to be disregarded
        columns[TIME] = replace(columns[TIME], chosen="")
    columns[ID] = Column("list", "list listid impressionid", False)
    columns[TYPE] = Column("recommendation", "recommendation", False)
    columns[THREAD] = replace(columns[THREAD], chosen="")
    columns[VALUE] = Column("position", "position rank index itemlistindex", False)
    return columns


def suited_to(columns: Sequence[Column], records: Sequence[Mapping[str, Any]]) -> list[Column]:
    """The columns, with the choices that only a file's first rows can settle."""
    found, values = list(columns), dict[str, set[str]]()
    for record in records:
        for name, value in record.items():
            values.setdefault(plain_name(name), set()).update([str(value)] if value not in (None, "") else [])
    # In Segment's events, `type` is only the kind of call.
    if found[TYPE].role == "type" and "event" in values and values.get("type", {""}) <= set(CALLS):
        found[TYPE] = replace(found[TYPE], names="event")
    # A date and a time of day may have a column each, as `order_date` and `order_time` do.
    clocks = [name for name, own in values.items() if "time" in name and own and all(map(_CLOCK.fullmatch, own))]
    for clock in clocks:
        date, chosen = clock.replace("time", "date"), found[TIME].chosen
        is_taken = plain_name(chosen) == date if chosen else not _has_better_time(values, date, clock)
        if date in values and chosen != "" and is_taken:
            found[TIME] = replace(found[TIME], names=date)
            found[TIME_OF_DAY] = replace(found[TIME_OF_DAY], names=clock, chosen=None)
            break
    return found


def is_nested(columns: Sequence[Column], header: Sequence[str], paths: Sequence[str]) -> bool:
    """Whether a column is to be found only by a dotted path."""
    wanted = [column for column in columns if column.required or column.chosen]
    return any(is_among(column, paths) and not is_among(column, header) for column in wanted)


def check_one_item_a_row(item: Column, header: Sequence[str]) -> None:
    """Some order exports have a column for each line of an order."""
    numbered = [name for name in header if _NUMBERED_ITEM.fullmatch(plain_name(name))]
    if len(numbered) > 1 and (is_among(item, numbered) or not is_among(item, header)):
        raise SplitrecError(
            f"it has a column for each line of an order ({quoted(numbered[0])}, {quoted(numbered[1])}). Export it "
            "with a row for each line"
        )


def _has_better_time(values: Mapping[str, object], date: str, clock: str) -> bool:
    return next((name for name in _TIME_NAMES.split() if name in values), date) not in (date, clock)
