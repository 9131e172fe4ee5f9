"""Building a user's event index from their stored events, a column at a time.

The first request after a publish waits for this. It gives what `index_of` would for `read_events`, in two thirds of the
time.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.event_types import type_code, value_level
from splitrec.model.times import LATEST_US
from splitrec.service.events import FIELDS_MARK, HEADER, Event, read_events
from splitrec.service.state import event_index
from splitrec.service.state.user_state import StateUpdater

_HEADER = np.dtype([("time_us", "<i8"), ("id_size", "<u2"), ("item_size", "<u2")])
_BY_COLUMNS_FROM = 32  # for fewer events, numpy's calls cost more than they save


class IndexedHistory(NamedTuple):
    event_index: bytes
    packed: list[bytes]  # the readable events, in the index's order
    damaged: dict[int, bytes]  # the others, by their places in order of arrival


def index_history(packed: Sequence[bytes], updater: StateUpdater) -> IndexedHistory:
    with suppress(ValueError, struct.error):
        return IndexedHistory(*_index_whole(packed, updater), {})
    damaged = {place: packed[place] for place in read_events(packed).damaged}
    return IndexedHistory(
        *_index_whole([data for at, data in enumerate(packed) if at not in damaged], updater), damaged
    )


def _index_whole(packed: Sequence[bytes], updater: StateUpdater) -> tuple[bytes, list[bytes]]:
    """Raises ValueError if any event is damaged."""
    if len(packed) < _BY_COLUMNS_FROM:
        pairs = sorted(zip(map(Event.unpack, packed), packed, strict=True), key=lambda pair: pair[0].time_us)
        events = [event for event, _ in pairs]
        return event_index.index_of(events, updater.items.of_events(events)), [data for _, data in pairs]
    headers = np.frombuffer(b"".join([data[: HEADER.size] for data in packed]), _HEADER, len(packed))
    time_us, is_hex = headers["time_us"], headers["id_size"] == 0
    item_at = HEADER.size + np.where(is_hex, 8, headers["id_size"].astype(np.int64))
    type_at, ends = item_at + headers["item_size"], np.fromiter(map(len, packed), np.int64, len(packed))
    if not ((item_at < type_at) & (type_at <= ends) & (time_us > 0) & (time_us < LATEST_US)).all():
        raise ValueError("an event is damaged")
    contents = [data[at:] for data, at in zip(packed, item_at.tolist(), strict=True)]
    sizes = headers["item_size"].tolist()
    items = [content[:size].decode() for content, size in zip(contents, sizes, strict=True)]
    types = [content[size:].decode() or None for content, size in zip(contents, sizes, strict=True)]

    records = np.zeros(len(packed), event_index.RECORDS)
    found = list(_ids_and_values(packed, item_at, is_hex.tolist()))
    ids, values = [event_id for event_id, _ in found], [value for _, value in found]
    records["fingerprint"] = np.frombuffer(b"".join(map(event_index.fingerprint, ids)), "V8")
    records["time_us"], records["item"] = time_us, updater.items.of_columns(items, types, values)
    records["type"], records["value"] = list(map(type_code, types)), list(map(value_level, values))
    order = time_us.argsort(kind="stable")
    return records[order].tobytes(), [packed[at] for at in order.tolist()]


def _ids_and_values(packed: Sequence[bytes], item_at: Ints, is_hex: list[bool]) -> Iterator[tuple[str, float | None]]:
    start = HEADER.size
    for data, end, in_hex in zip(packed, item_at.tolist(), is_hex, strict=True):
        event_id = data[start:end].hex() if in_hex else data[start:end].decode()
        yield ((event := Event.unpack(data)).id, event.value) if FIELDS_MARK in event_id else (event_id, None)
