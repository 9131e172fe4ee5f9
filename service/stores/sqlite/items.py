"""The catalog's part of the SQLite store. Each function runs inside a transaction."""

import secrets
import time
from collections.abc import Mapping, Sequence
from sqlite3 import Connection

from splitrec.service.stores.base import PAGE, Cursor, ItemChanges, ItemRecord
from splitrec.service.stores.item_rows import COLUMNS, WRITES_KEPT, pack_further, page_of, record_of, unpack_further

# As bytes, a damaged value does not fail the whole query.
_AS_BYTES = ", ".join(f"CAST({column} AS BLOB)" for column in ("item", *COLUMNS, "further"))
_ROWS = f"SELECT number, {_AS_BYTES} FROM items LEFT JOIN item_fields USING (item)"
# A null leaves its column as it is.
_PUT = """INSERT INTO items
    VALUES (:number, :item, ifnull(:title, x''), ifnull(:categories, x''), ifnull(:available, x''))
    ON CONFLICT (item) DO UPDATE SET number = :number, title = ifnull(:title, title),
    categories = ifnull(:categories, categories), available = ifnull(:available, available)"""
_WRITE_AND_PRESENCE = """SELECT
    ifnull((SELECT CASE WHEN first <= :number THEN id END FROM item_writes
        WHERE last >= :number ORDER BY last LIMIT 1), x''),
    EXISTS (SELECT 1 FROM items WHERE number = :number)"""


def put_items(db: Connection, records: Sequence[ItemRecord]) -> None:
    (newest,) = db.execute("SELECT max(number) FROM items").fetchone()
    first = number = 1 + max(newest or 0, time.time_ns() // 1000)
    for item, fields, _ in records:
        if _has_already(read_item(db, item), fields):
            continue  # it keeps its number, so no worker reads it again
        db.execute(_PUT, {"number": number, "item": item} | {name: fields.get(name) for name in COLUMNS})
        if further := {name: value for name, value in fields.items() if name not in COLUMNS}:
            _change_further(db, item, further)
        number += 1
    if number > first:
        db.execute("REPLACE INTO item_writes VALUES (?, ?, ?)", (number - 1, first, secrets.token_bytes(8)))
    too_old = f"SELECT last FROM item_writes ORDER BY last DESC LIMIT 1 OFFSET {WRITES_KEPT}"
    db.execute(f"DELETE FROM item_writes WHERE last <= ({too_old})")


def drop_items(db: Connection, items: Sequence[str], last_number: int) -> None:
    for item in items:
        if db.execute("DELETE FROM items WHERE item = ? AND number <= ?", (item, last_number)).rowcount:
            db.execute("DELETE FROM item_fields WHERE item = ?", (item,))


def read_item(db: Connection, item: str) -> ItemRecord | None:
    row = db.execute(f"{_ROWS} WHERE item = ?", (item,)).fetchone()
    return record_of(*row[1:]) if row else None


def item_changes(db: Connection, cursor: Cursor) -> ItemChanges:
    logged, is_present = db.execute(_WRITE_AND_PRESENCE, {"number": cursor.number}).fetchone()
    kept = not cursor.number or (logged == cursor.write if logged else is_present)
    query = f"{_ROWS} WHERE number > ? ORDER BY number LIMIT {PAGE}"
    rows = db.execute(query, (cursor.number if kept else 0,)).fetchall()
    last_write = db.execute(_WRITE_AND_PRESENCE, {"number": rows[-1][0]}).fetchone()[0] if rows else b""
    return page_of(rows, last_write, cursor, not kept)


def _has_already(stored: ItemRecord | None, fields: Mapping[str, bytes]) -> bool:
    if stored is None or stored.is_damaged:
        return False
    return all(stored.fields.get(name, b"") == value for name, value in fields.items())


def _change_further(db: Connection, item: str, changes: dict[str, bytes]) -> None:
    (stored,) = db.execute("SELECT CAST(further AS BLOB) FROM item_fields WHERE item = ?", (item,)).fetchone() or [None]
    if further := {name: value for name, value in ((unpack_further(stored) or {}) | changes).items() if value}:
        db.execute("REPLACE INTO item_fields VALUES (?, ?)", (item, pack_further(further)))
    else:
        db.execute("DELETE FROM item_fields WHERE item = ?", (item,))
