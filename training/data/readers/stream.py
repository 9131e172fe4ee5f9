"""Events from JSON lines, one at a time as they come, by the rules of a log. Only the time may be left out."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from splitrec.model.errors import SplitrecError
from splitrec.model.event_types import MAX_VALUE
from splitrec.model.times import format_time
from splitrec.training.data.readers.columns import describe_columns, is_among, locate
from splitrec.training.data.readers.contexts import context_of
from splitrec.training.data.readers.dates import day_comes_first, read_time
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.log_columns import (
    CONTEXT,
    ID,
    ITEM,
    TIME,
    TIME_OF_DAY,
    TYPE,
    USER,
    VALUE,
    LogOptions,
    log_columns,
    suited_to,
)
from splitrec.training.data.readers.nested import flattened
from splitrec.training.data.readers.row_checks import as_id, problem_of
from splitrec.training.data.readers.tables import json_records

_FIELDS = {"user": USER, "item": ITEM, "type": TYPE, "id": ID}


def stream_events(
    lines: Iterable[str], options: LogOptions, faults: Faults, note: Callable[[str], None]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each event as `POST /events` takes it, after its line's number."""
    usual, is_first = log_columns(options, needs_time=False), True
    for line, record in json_records(lines, faults):
        for number, fields in enumerate(flattened(record, lambda own: is_among(usual[ITEM], list(own)))):
            if not is_among(usual[ITEM], list(fields)) and any(isinstance(own, dict | list) for own in record.values()):
                faults.leave_out([line], "the event is about no item")
                continue
            try:
                event = _event(fields, options, line)
            except (ValueError, SplitrecError) as error:
                faults.add(line, "the event is not valid", f"line {line}: {str(error).removeprefix(f'line {line}: ')}")
                continue
            if is_first:
                with suppress(SplitrecError):  # an optional field may come only later
                    note(describe_columns(suited_to(usual, [fields]), list(fields)))
                is_first = False
            if event["user"] in options.missing or event["item"] in options.missing:
                faults.leave_out([line], "the user or the item is missing")
            else:  # only the first item of an event can have its id
                yield line, {key: own for key, own in event.items() if not (number and key == "id")}


def _event(fields: dict[str, Any], options: LogOptions, line: int) -> dict[str, Any]:
    columns, values = suited_to(log_columns(options, needs_time=False), [fields]), list(fields.values())
    row = [None if at is None else values[at] for at in locate(columns, list(fields), may_lack_optional=True)]
    if problem := problem_of(row, columns):
        raise ValueError(problem)
    event: dict[str, Any] = {name: as_id(row[at]) for name, at in _FIELDS.items() if row[at] is not None}
    if (time := row[TIME]) is not None:
        time = f"{time} {row[TIME_OF_DAY]}" if isinstance(time, str) and ":" not in time and row[TIME_OF_DAY] else time
        day_first = None if options.time_format else day_comes_first([time], np.array([line]))
        event["timestamp"] = format_time(read_time(time, options.time_format, day_first))
    if row[VALUE] is not None:
        if not abs(value := float(str(row[VALUE]))) <= MAX_VALUE:
            raise ValueError("the value is out of range")
        event["value"] = value
    if context := context_of(row[CONTEXT], options.context_cols, row[CONTEXT + 1 :]):
        event["context"] = context
    return event | ({"recommendation": as_id(fields["recommendation"])} if "recommendation" in fields else {})
