"""The ids of deleted items, in one compressed document.

A deletion is first an item's record like any other, which is how workers learn of it. A record takes hundreds of bytes,
so older ones are folded into this document. An item with no record is deleted if the document names it.
"""

from collections.abc import Container, Sequence

import orjson
import zstandard

from splitrec.model.errors import SplitrecError

REMEMBERED_DELETIONS = 100_000  # beside those of the serving bundle's items


def pack_deletions(items: Sequence[str], bundled: Container[str]) -> bytes:
    """`items` has the oldest first."""
    forgotten = set([item for item in items if item not in bundled][:-REMEMBERED_DELETIONS])
    kept = orjson.dumps([item for item in items if item not in forgotten])
    return zstandard.ZstdCompressor(write_checksum=True).compress(kept)


def unpack_deletions(packed: bytes) -> list[str]:
    try:
        return orjson.loads(zstandard.decompress(packed)) if packed else []
    except (ValueError, zstandard.ZstdError):
        raise SplitrecError("the stored list of deleted items is damaged") from None
