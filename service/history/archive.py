"""A user's archive: the events that have been trimmed from their history, in compressed blocks.

The model does not step through them. They are exported and trained on, and their items still count as seen.
"""

import struct
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import orjson
import zstandard

from splitrec.model.ids import timed_event_id
from splitrec.service.events import Event, in_time_order

ARCHIVE_LIMIT = 100_000  # events. An archive that is a quarter over it is cut back to it
_CHARACTERS_FOR_AN_EVENT = 256  # a longer event counts as several, so that the limit bounds memory too
_BLOCK_EVENTS = 2000
_SPAN = struct.Struct("<qq")  # the times of a block's first and last event
_DAMAGE = (ValueError, TypeError, struct.error, zstandard.ZstdError)


class Archive(NamedTuple):
    events: list[Event]  # in time order
    damaged: list[bytes]  # the blocks that cannot be read


def pack_blocks(events: Sequence[Event]) -> list[bytes]:
    """The events are in time order."""
    return [_pack_block(events[start : start + _BLOCK_EVENTS]) for start in range(0, len(events), _BLOCK_EVENTS)]


def read_archive(blocks: Iterable[bytes]) -> Archive:
    events, damaged = [], []
    for block in blocks:
        try:
            events += _unpack_block(block)
        except _DAMAGE:
            damaged.append(block)
    return Archive(in_time_order(events), damaged)


def events_between(blocks: Iterable[bytes], first_us: int, last_us: int) -> list[Event]:
    """The events of every block that reaches into this span of time."""

    def overlaps(block: bytes) -> bool:
        block_first_us, block_last_us = _SPAN.unpack(block[: _SPAN.size].ljust(_SPAN.size))
        return block_first_us <= last_us and first_us <= block_last_us

    return read_archive(filter(overlaps, blocks)).events


def size_of(events: Iterable[Event]) -> int:
    return sum(map(_size_of_event, events))


def count_beyond_limit(events: Sequence[Event]) -> int:
    """How many of the oldest of these events must go for the rest to be within the limit."""
    sizes_from_newest = accumulate(map(_size_of_event, reversed(events)))
    return sum(size > ARCHIVE_LIMIT for size in sizes_from_newest)


def _size_of_event(event: Event) -> int:
    return 1 + (len(event.id) + len(event.item) + len(event.type or "")) // _CHARACTERS_FOR_AN_EVENT


def _pack_block(events: Sequence[Event]) -> bytes:
    """Columns compress well. An id that can be derived again is left out, as a hash would not compress at all."""
    ids, items, types, times_us, fields = zip(*events, strict=True)
    derived_ids = map(timed_event_id, items, types, times_us)
    given_ids = [None if stored == derived else stored for stored, derived in zip(ids, derived_ids, strict=True)]
    gaps_us = [later - earlier for earlier, later in pairwise((0, *times_us))]
    columns = orjson.dumps([given_ids, items, types, gaps_us, fields])
    return _SPAN.pack(times_us[0], times_us[-1]) + zstandard.ZstdCompressor(write_checksum=True).compress(columns)


def _unpack_block(block: bytes) -> list[Event]:
    given_ids, items, types, gaps_us, fields = orjson.loads(zstandard.decompress(block[_SPAN.size :]))
    return [
        Event(given_id or timed_event_id(item, kind, time_us), item, kind, time_us, further)
        for given_id, item, kind, time_us, further in zip(
            given_ids, items, types, accumulate(gaps_us), fields, strict=True
        )
    ]


def all_events(archive: Archive, history: Iterable[Event]) -> list[Event]:
    """A user's archived events and their history's together, in time order."""
    return in_time_order([*archive.events, *history])
