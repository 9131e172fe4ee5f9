"""The bytes that a profile's parts are stored as. A damaged part counts as none.

Impressions are zstd of lines that start with a time in hexadecimal. The first is the time up to which lists are
refused. Each other is a list, and goes on with a JSON list of its other fields.
"""

from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import orjson
import zstandard

from splitrec.model.context_values import NO_CONTEXT, ContextValues, parse_context
from splitrec.model.impressions import KEPT_LISTS, Impression

KEPT_BYTES = 2**13  # before compression. The newest list is kept even if it alone has more
_TIME_SIZE = 14  # hexadecimal digits

_COMPRESSOR, _DECOMPRESSOR = zstandard.ZstdCompressor(1, write_checksum=True), zstandard.ZstdDecompressor()


def pack_attributes(attributes: ContextValues) -> bytes:
    return orjson.dumps(attributes, default=dict) if attributes else b""


def unpack_attributes(packed: bytes) -> ContextValues:
    if packed:
        with suppress(ValueError):
            return parse_context(orjson.loads(packed))
    return NO_CONTEXT


@dataclass(slots=True)
class StoredLists:
    """A line for each list, in time order. Only the lines that are needed are decoded, as that takes most of the time.

    Only the event loop's thread may pack and unpack these, as they share a compressor.
    """

    lines: list[bytes] = field(default_factory=list)
    trimmed_us: int = 0  # lists up to this time have left, or were erased, and stay out

    @staticmethod
    def unpack(packed: bytes) -> "StoredLists":
        if packed:
            with suppress(ValueError, zstandard.ZstdError):
                trimmed, *lines = _DECOMPRESSOR.decompress(packed).split(b"\n")
                return StoredLists(lines, int(trimmed, 16))
        return StoredLists()

    def pack(self) -> bytes:
        """It first drops the oldest lists, as far as the bounds require."""
        lines, excess = self.lines, sum(map(len, self.lines)) - KEPT_BYTES
        while len(lines) > KEPT_LISTS or (excess > 0 and len(lines) > 1):
            oldest = lines.pop(0)
            excess -= len(oldest)
            self.trimmed_us = max(self.trimmed_us, int(oldest[:_TIME_SIZE], 16))
        return _COMPRESSOR.compress(b"\n".join([_stamp(self.trimmed_us), *lines])) if lines else b""

    def lists(self) -> list[Impression]:
        return list(map(_decoded, self.lines))

    def newest(self, before_us: int, items: int) -> list[Impression]:
        """The last lists before a time, as many as it takes to have so many items."""
        found = []
        for line in reversed(self.lines[: bisect_left(self.lines, _stamp(before_us))]):
            found.append(shown := _decoded(line))
            if (items := items - len(shown.items)) <= 0:
                break
        return found[::-1]

    def take(self, texts: Iterable[str]) -> list[Impression]:
        """Takes out every list that has one of these as its id or as an item, and perhaps some others."""
        whole = b"".join(self.lines)
        if not (wanted := [text for text in map(orjson.dumps, texts) if text in whole]):
            return []
        taken = {line for text in wanted for line in self.lines if text in line}
        self.lines = [line for line in self.lines if line not in taken]
        return list(map(_decoded, sorted(taken)))

    def put(self, lists: Iterable[Impression]) -> None:
        self.lines += (_stamp(shown.time_us) + orjson.dumps((shown.id, *shown[2:]), default=dict) for shown in lists)
        self.lines.sort()


def _stamp(time_us: int) -> bytes:
    return b"%0*x" % (_TIME_SIZE, time_us)


def _decoded(line: bytes) -> Impression:
    list_id, *others = orjson.loads(line[_TIME_SIZE:])
    return Impression(list_id, int(line[:_TIME_SIZE], 16), *others)
