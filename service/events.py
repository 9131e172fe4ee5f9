"""Events, and the bytes that a history is stored as. docs/formats.md describes them."""

import os
import re
import struct
import time
from binascii import unhexlify
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

import orjson

from splitrec.model.context_values import NO_CONTEXT, ContextValues, parse_context
from splitrec.model.event_types import MAX_VALUE
from splitrec.model.times import LATEST_US
from splitrec.service.errors import UnavailableError

BACKLOG_EVENTS = 1000  # so many events at once are a backlog, which is stored without building each user's state
VERSION_SIZE = 8
FORMAT = 3  # a head's first byte. It rises when an older release would misread the history
HEADER = struct.Struct("<qHH")  # an event's time, and the sizes of its id and its item
_is_hex_id = re.compile("[0-9a-f]{16}").fullmatch
_TIME = attrgetter("time_us")
_HEAD = struct.Struct(f"<B{VERSION_SIZE}sI")
_HEAD_WITH_PAST = struct.Struct(f"<B{VERSION_SIZE}sIqqI")  # for the few users who have been trimmed or erased
_OLD_HEAD = struct.Struct(f"<B{VERSION_SIZE}sq")  # of formats 1 and 2, whose first byte is 1
FIELDS_MARK = "\uffff"  # an event's further fields follow its id, after this noncharacter
_UNCONFIRMED = '"unconfirmed":true'
_CONTEXT = '"context":'
_NO_FIELDS = "{}"


def fields_of(value: float | None, context: ContextValues | None = None) -> str:
    """An event's further fields, as `Event.fields` holds them."""
    parts = [] if value is None else [f'"value":{int(value) if value % 1 == 0 else value}']
    if context:
        parts.append(_CONTEXT + orjson.dumps(context, default=dict).decode())
    return f"{{{','.join(parts)}}}" if parts else ""


def _as_unconfirmed(fields: str) -> str:
    """The further fields of an event that a token sent on an id which was no item then."""
    return f"{fields[:-1]},{_UNCONFIRMED}}}" if fields else f"{{{_UNCONFIRMED}}}"


def value_of(fields: str) -> float | None:
    """The value among an event's further fields. One that is damaged counts as none."""
    with suppress(orjson.JSONDecodeError):
        value = orjson.loads(fields or _NO_FIELDS).get("value")
        if type(value) in (int, float) and abs(value) <= MAX_VALUE:
            return value
    return None


def context_of(fields: str) -> ContextValues:
    """The context among an event's further fields. One that is damaged counts as none."""
    if _CONTEXT in fields:
        with suppress(ValueError, AttributeError):
            return parse_context(orjson.loads(fields).get("context"))
    return NO_CONTEXT


class IncomingEvent(NamedTuple):
    """An event on its way in. Its id is already fixed, so that no retry can store it twice."""

    user: str
    id: str
    item: str
    type: str | None
    time_us: int | None
    fields: str = ""
    by_token: bool = False


def as_strangers(events: Iterable[IncomingEvent], find_item: Callable[[str], int | None]) -> list[IncomingEvent]:
    """The events, marked as those of a token or a public key."""
    return [
        event._replace(by_token=True, fields=event.fields if is_item else _as_unconfirmed(event.fields))
        for event in events
        for is_item in [find_item(event.item) is not None]
    ]


class Event(NamedTuple):
    id: str
    item: str
    type: str | None
    time_us: int
    fields: str = ""  # any further fields, as the text of a JSON object

    @property
    def value(self) -> float | None:
        return value_of(self.fields) if self.fields else None

    @property
    def context(self) -> ContextValues:
        return context_of(self.fields)

    @property
    def is_unconfirmed(self) -> bool:
        """Whether it is no evidence that its item exists."""
        return _UNCONFIRMED in self.fields

    def pack(self) -> bytes:
        """An id of 16 hexadecimal digits, as all of the service's own are, is stored as 8 bytes with the length 0."""
        label, name, kind, time_us, fields = self
        if fields or FIELDS_MARK in label:
            label += FIELDS_MARK + (fields or _NO_FIELDS).replace(FIELDS_MARK, r"\uffff")
        is_hex, item = _is_hex_id(label), name.encode()
        event_id = unhexlify(label) if is_hex else label.encode()
        packed = HEADER.pack(time_us, 0 if is_hex else len(event_id), len(item)) + event_id + item
        return packed + kind.encode() if kind else packed

    @staticmethod
    def unpack(data: bytes) -> "Event":
        """Raises ValueError or struct.error if the bytes are damaged."""
        time_us, id_size, item_size = HEADER.unpack_from(data)
        item_at = HEADER.size + (id_size or 8)
        type_at = item_at + item_size
        if not (item_at < type_at <= len(data) and 0 < time_us < LATEST_US):
            raise ValueError("the event is damaged")
        event_id, fields = data[HEADER.size : item_at].decode() if id_size else data[HEADER.size : item_at].hex(), ""
        if FIELDS_MARK in event_id:
            before, _, after = event_id.rpartition(FIELDS_MARK)
            if after.startswith("{") and after.endswith("}"):
                event_id, fields = before, "" if after == _NO_FIELDS else after
        return Event(event_id, data[item_at:type_at].decode(), data[type_at:].decode() or None, time_us, fields)


class HistoryVersion(NamedTuple):
    """The version of a history, which the store keeps as its *head*. It is random, so none recurs after a deletion."""

    token: bytes
    written_s: int = 0  # 0 if a release before format 3 wrote it
    trimmed_us: int = 0  # the time of the newest event that has left the history
    refused_until_us: int = 0  # events up to this time stay out: they were erased, or lie beyond the archive
    archive_size: int = 0  # as `archive.size_of` counts it

    def pack(self) -> bytes:
        if self.trimmed_us or self.refused_until_us:
            return _HEAD_WITH_PAST.pack(FORMAT, *self)
        return _HEAD.pack(FORMAT, self.token, self.written_s)

    @staticmethod
    def unpack(data: bytes | None) -> "HistoryVersion":
        """A head that has been cut short still tells versions apart, and the next write replaces it."""
        if not data:
            return NO_VERSION
        if data[0] == FORMAT and (layout := _LAYOUTS_BY_SIZE.get(len(data))):
            return HistoryVersion(*layout.unpack(data)[1:])
        if data[0] > FORMAT:
            raise UnavailableError("this user's history was stored by a newer splitrec. Upgrade splitrec")
        if data[0] < FORMAT and len(data) >= _OLD_HEAD.size:
            _, token, trimmed_us = _OLD_HEAD.unpack_from(data)
            return HistoryVersion(token, trimmed_us=trimmed_us)
        return HistoryVersion(data[-VERSION_SIZE:].ljust(VERSION_SIZE))

    def next(self) -> "HistoryVersion":
        return HistoryVersion(os.urandom(VERSION_SIZE), int(time.time()), *self[2:])


NO_VERSION = HistoryVersion(b"")
HEAD_WITH_PAST_SIZE = _HEAD_WITH_PAST.size
_LAYOUTS_BY_SIZE = {layout.size: layout for layout in (_HEAD, _HEAD_WITH_PAST)}


class ReadHistory(NamedTuple):
    events: list[Event]  # in time order
    damaged: list[int]  # the places, in order of arrival, of the stored events that cannot be read


def read_events(packed: Sequence[bytes]) -> ReadHistory:
    """Unpacks a stored history. A damaged event costs the user only that event."""
    events, damaged = [], []
    for place, data in enumerate(packed):
        try:
            events.append(Event.unpack(data))
        except (ValueError, struct.error):
            damaged.append(place)
    return ReadHistory(in_time_order(events), damaged)


def in_time_order(events: Iterable[Event]) -> list[Event]:
    """Events are stored as they arrive, and the sort is stable, so ties keep their order of arrival."""
    return sorted(events, key=_TIME)
