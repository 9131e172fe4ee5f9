"""Events from JSON records, one at a time as they come, by the rules of a log. Only the time may be left out."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from splitrec.model import segment
from splitrec.model.errors import SplitrecError
from splitrec.model.event_types import MAX_VALUE
from splitrec.model.ids import derived_id, parse_id
from splitrec.training.data.readers.cells import as_cell, value_of
from splitrec.training.data.readers.columns import describe_columns
from splitrec.training.data.readers.contexts import context_of
from splitrec.training.data.readers.dates import day_comes_first, read_time
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.log_columns import CONTEXT, ITEM, USER, LogOptions, log_columns, suited_to
from splitrec.training.data.readers.messages import item_keys
from splitrec.training.data.readers.nested import flattened
from splitrec.training.data.readers.records import Picker, item_test, picker_for
from splitrec.training.data.readers.tables import Record

_KINDS_OF_RECORD = 256
_IDS_KEPT = 1000


class StreamReader:
    def __init__(self, options: LogOptions, faults: Faults, note: Callable[[str], None]) -> None:
        self._options, self._faults, self._note = options, faults, note
        self._columns = log_columns(options, needs_time=False)
        self._has_item = item_test(self._columns[ITEM])
        self._passes_messages = item_keys(options) == segment.ITEM_KEYS
        self._pickers: dict[tuple[str, ...], Picker] = {}
        self._first_items: dict[tuple[object, ...], str] = {}  # by an event's user, id and time
        self._latest = deque[tuple[object, ...]]()

    def read(self, line: int, record: Record) -> Iterator[Record]:
        """Events as `POST /events` takes them, with times in microseconds. Segment's messages come as they are."""
        if self._passes_messages and (isinstance(batch := record.get("batch"), list) or segment.is_message(record)):
            yield from ({"message": message} for message in (batch if isinstance(batch, list) else [record]))
            return
        is_flat = not self._options.context_cols and self._has_item(tuple(record)) and _is_flat(record)
        for fields in [record] if is_flat else flattened(record, self._has_item):
            if not (is_flat or self._has_item(tuple(fields)) or _is_flat(record)):
                self._faults.leave_out([line], "the event is about no item")
                continue
            try:
                row = self._row(fields)
                if self._options.missing and self._is_missing(row):
                    self._faults.leave_out([line], "the user or the item is missing")
                    continue
                event = self._event(row, fields, record, line)
            except (ValueError, SplitrecError) as error:
                problem = str(error).removeprefix(f"line {line}: ")
                self._faults.add(line, "the event is not valid", f"line {line}: {problem}")
                continue
            yield self._without_shared_id(event) if event["id"] else event

    def _is_missing(self, row: Sequence[Any]) -> bool:
        return any((as_cell(row[column]) or "") in self._options.missing for column in (USER, ITEM))

    def _event(self, row: Sequence[Any], fields: Record, record: Record, line: int) -> Record:
        options = self._options
        user, item, kind, event_id, _, time, clock, value, context = row[: CONTEXT + 1]
        if isinstance(time, str):
            time = f"{time} {clock}" if clock and ":" not in time else time
        if time not in (None, ""):
            is_iso = type(time) is not str or time[4:5] == "-" or options.time_format
            day_first = None if is_iso else day_comes_first([time], np.array([line]))
            time = read_time(time, options.time_format, day_first)
        if value not in (None, "") and not abs(value := float(str(value))) <= MAX_VALUE:
            raise ValueError("the value is out of range")
        if context or options.context_cols:
            context = context_of(context, options.context_cols, row[CONTEXT + 1 :])
        elif "context" in record and "user" in record:  # in the shape that `POST /events` takes
            with suppress(ValueError):
                context = context_of(record["context"], (), ())
        return {
            "user": as_id(user, "user", is_needed=True),
            "item": as_id(item, "item", is_needed=True),
            "type": as_id(kind, "type"),
            "id": as_id(event_id, "id"),
            "timestamp": time or None,
            "value": None if value == "" else value,
            "context": context or None,
            "recommendation": as_id(fields.get("recommendation"), "recommendation"),
        }

    def _row(self, fields: Record) -> Sequence[Any]:
        if not (pick := self._pickers.get(keys := tuple(fields))):
            columns = suited_to(self._columns, [fields])
            pick = picker_for(columns, keys)
            if not self._pickers:
                with suppress(SplitrecError):  # an optional field may come only later
                    self._note(describe_columns(columns, keys))
            if len(self._pickers) < _KINDS_OF_RECORD:
                self._pickers[keys] = pick
        return pick([*fields.values(), None])

    def _without_shared_id(self, event: Record) -> Record:
        """An order's lines may share its id. As in a log, only the first item keeps it."""
        key = event["user"], event["id"], event["timestamp"]
        if key not in self._first_items:
            self._first_items[key] = event["item"]
            self._latest.append(key)
            if len(self._latest) > _IDS_KEPT:
                del self._first_items[self._latest.popleft()]
        elif self._first_items[key] != event["item"]:
            event["id"] = None if event["timestamp"] else derived_id(event["id"], event["item"])
        return event


def _is_flat(record: Record) -> bool:
    return {dict, list}.isdisjoint(map(type, record.values()))


def as_id(value: object, role: str, is_needed: bool = False) -> str | None:
    if (cell := as_cell(value)) is None and not is_needed:
        return None
    try:
        is_rounded = isinstance(value, float) and cell and "e+" in cell
        return parse_id(value if is_rounded else value_of(cell) if cell else "")
    except ValueError as error:
        raise ValueError(f"the {role} {error}") from None
