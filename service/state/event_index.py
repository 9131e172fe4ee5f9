"""A user's event index: a fixed-size record for each of their events, in time order.

It is all that one model needs to know of the events, so that a request, a new event and even a replay can do without
reading the history.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.catalog.live_items import KEY_BITS, KEY_MASK
from splitrec.model.event_types import type_code, value_level
from splitrec.service.events import Event

# The fingerprint of the event's id, its time, its item's code (see item_codes.py), its type's code, its value's level,
# and the low bits of its thread's first step.
RECORD = struct.Struct("<8sqqIeH")
FINGERPRINT_SIZE = 8
Records = NDArray[Any]
RECORDS = np.dtype(
    [
        ("fingerprint", "V8"),
        ("time_us", "<i8"),
        ("item", "<i8"),
        ("type", "<u4"),
        ("value", "<f2"),
        ("thread", "<u2"),
    ]
)
UNKNOWN_ITEM, IGNORED, NEGATIVE = -1, -2, -3  # the high bits of the code of an event that the network does not take
_KEY_AT, _KEY_SIZE = 16, KEY_BITS // 8
_NEW_HASH = blake2b(digest_size=FINGERPRINT_SIZE).copy  # quicker than the constructor
_THREAD_ID_BYTES = 6
_SEARCHED_UP_TO = 16  # for more fingerprints than this, a dictionary is quicker than a search for each


def fingerprint(event_id: str) -> bytes:
    hashed = _NEW_HASH()
    hashed.update(event_id.encode())
    return hashed.digest()


def index_of(events: Sequence[Event], items: Iterable[int], fingerprints: Sequence[bytes] = ()) -> bytes:
    """The records of these events, with no threads yet. It is quicker if their fingerprints are given."""
    fingerprints = fingerprints or [fingerprint(event.id) for event in events]
    return b"".join(map(_record_of, events, fingerprints, items))


def _record_of(event: Event, own_fingerprint: bytes, item: int) -> bytes:
    kind, value = type_code(event.type), value_level(event.value)
    return RECORD.pack(own_fingerprint, event.time_us, item, kind, value, 0)


def records_of(index: bytes) -> Records:
    return np.frombuffer(index, RECORDS)


def length(index: bytes) -> int:
    return len(index) // RECORD.size


def newest_us(index: bytes) -> int:
    return RECORD.unpack_from(index, -RECORD.size)[1] if index else 0


def finder(records: bytes, searches: int, size: int = RECORD.size) -> Callable[[bytes], int | None]:
    """A function that gives the offset of the record with a fingerprint. It will be called about `searches` times."""
    if searches > _SEARCHED_UP_TO or not records:
        return {records[at : at + FINGERPRINT_SIZE]: at for at in range(0, len(records), size)}.get
    return partial(_search, records, size)


def key_finder(index: bytes, searches: int) -> Callable[[int], bool]:
    """A function that says whether any event is on the item with a key. It will be called about `searches` times."""
    if searches > _SEARCHED_UP_TO:
        return set((records_of(index)["item"] & KEY_MASK).tolist()).__contains__
    return lambda key: _search(index, RECORD.size, key.to_bytes(_KEY_SIZE, "little"), _KEY_AT) is not None


def has_only_bundled_items(index: bytes) -> bool:
    """The key of any other item has its highest bit set."""
    return index[_KEY_AT + _KEY_SIZE - 1 :: RECORD.size].isascii()


def _search(records: bytes, size: int, wanted: bytes, offset: int = 0) -> int | None:
    at = records.find(wanted)
    while at >= 0 and at % size != offset:
        at = records.find(wanted, at + 1)
    return at if at >= 0 else None


def usable(index: bytes, count: int | None = None) -> bytes:
    """The records of the events that the model can use. Each is one step. It is quicker if their count is given."""
    if count == length(index):
        return index
    records = records_of(index)
    return records[records["item"] >= 0].tobytes()


def thread_id(steps: bytes, first_step: int) -> str:
    """A thread's id comes from its first event's id, so it is the same on every worker and after every replay."""
    at = first_step * RECORD.size
    return steps[at : at + _THREAD_ID_BYTES].hex()
