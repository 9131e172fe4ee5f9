"""How both stores lay out an item, and how a reader follows the changes to items. docs/formats.md has the bytes.

Three fields have a column each, and all further fields share a fourth.

Each change has a rising number, and an item keeps only its latest. So a reader's last change may be missing because
the item has changed again, or because the store has gone back to a backup or a replica. A log of the newest writes
tells these apart. Where the log cannot, the reader is told to read everything again, which is always safe.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from splitrec.service.stores.base import Cursor, ItemChanges, ItemRecord

COLUMNS = ("title", "categories", "available")
WRITES_KEPT = 10_000


def record_of(item: bytes, *columns: bytes | None) -> ItemRecord:
    """The record in a row. What cannot be read is left out, so that one damaged item does not hide the others."""
    *own, packed = columns
    fields = {name: value for name, value in zip(COLUMNS, own, strict=True) if value}
    further = unpack_further(packed)
    try:
        return ItemRecord(item.decode(), (further or {}) | fields, is_damaged=further is None)
    except UnicodeDecodeError:
        return ItemRecord(item.decode(errors="replace"), is_damaged=True)


def page_of(rows: Sequence[Sequence[Any]], last_write: bytes, before: Cursor, lost: bool) -> ItemChanges:
    """Builds a page from rows that each hold a change's number, its item and the item's four columns."""
    cursor = Cursor(rows[-1][0], last_write) if rows else Cursor() if lost else before
    return ItemChanges([record_of(*row[1:]) for row in rows], cursor, lost)


def pack_further(fields: Mapping[str, bytes]) -> bytes:
    """Each value stays JSON text inside a string, so that Redis's Lua never rounds a number or reorders a value."""
    return orjson.dumps({name: value.decode() for name, value in fields.items()})


def unpack_further(packed: bytes | None) -> dict[str, bytes] | None:
    """Gives None if the bytes are damaged."""
    try:
        return {name: value.encode() for name, value in orjson.loads(packed).items()} if packed else {}
    except (ValueError, AttributeError):
        return None
