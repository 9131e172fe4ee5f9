"""The bytes that a profile's parts are stored as. docs/formats.md describes them. A damaged part counts as none."""

from contextlib import suppress
from dataclasses import dataclass, field

import orjson
import zstandard

from splitrec.model.context_values import NO_CONTEXT, ContextValues, parse_context
from splitrec.model.impressions import KEPT_LISTS, Impression

KEPT_ITEMS = 400
KEPT_BYTES = 2**14  # before compression. The newest list is kept even if it alone has more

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
    """Only the event loop's thread may pack and unpack these, as they share a compressor."""

    lists: list[Impression] = field(default_factory=list)  # in time order
    trimmed_us: int = 0  # lists up to this time have left, or were erased, and stay out

    @staticmethod
    def unpack(packed: bytes) -> "StoredLists":
        if packed:
            with suppress(ValueError, TypeError, zstandard.ZstdError):
                trimmed_us, lists = orjson.loads(_DECOMPRESSOR.decompress(packed))
                return StoredLists(list(map(Impression._make, lists)), trimmed_us)
        return StoredLists()

    def pack(self) -> bytes:
        """It first drops the oldest lists, as far as the bounds require."""
        lists = self.lists
        excess = sum(len(shown.items) for shown in lists) - KEPT_ITEMS
        while len(lists) > KEPT_LISTS or excess > 0:
            excess -= len(self._drop_oldest().items)
        while len(text := self._text()) > KEPT_BYTES and len(lists) > 1:
            self._drop_oldest()
        return _COMPRESSOR.compress(text) if lists else b""

    def _drop_oldest(self) -> Impression:
        oldest = self.lists.pop(0)
        self.trimmed_us = max(self.trimmed_us, oldest.time_us)
        return oldest

    def _text(self) -> bytes:
        return orjson.dumps([self.trimmed_us, list(map(tuple, self.lists))], default=dict)
