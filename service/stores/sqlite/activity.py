"""Users' activity and experiments' totals in the SQLite store. Each function runs inside a transaction."""

from collections.abc import Sequence
from sqlite3 import Connection

from splitrec.service.stores.base import ActivityChange


def read_record(db: Connection, key: bytes) -> bytes:
    row = db.execute("SELECT CAST(record AS BLOB) FROM activity WHERE key = ?", (key,)).fetchone()
    return row[0] if row else b""


def write_record(db: Connection, change: ActivityChange) -> bool:
    if read_record(db, change.key) != change.expected:
        return False
    if change.record:
        db.execute("REPLACE INTO activity VALUES (?, ?, ?)", (change.key, change.expires_s, change.record))
    else:
        db.execute("DELETE FROM activity WHERE key = ?", (change.key,))
    add = "INSERT INTO totals VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET total = total + excluded.total"
    db.executemany(add, change.increments.items())
    return True


def read_totals(db: Connection, names: Sequence[str]) -> list[float]:
    query = "SELECT total(total) FROM totals WHERE name = ?"
    return [db.execute(query, (name,)).fetchone()[0] for name in names]


def drop_totals(db: Connection, names: Sequence[str]) -> None:
    db.executemany("DELETE FROM totals WHERE name = ?", [(name,) for name in names])
