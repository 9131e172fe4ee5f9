"""The log of counts in the SQLite store. Each function runs inside a transaction."""

import time
from sqlite3 import Connection

from splitrec.service.stores.base import COUNT_BATCHES_AT_ONCE, COUNTS_KEPT_US, CountLog


def add_counts(db: Connection, batch: bytes) -> None:
    (newest,) = db.execute("SELECT ifnull(max(number), 0) FROM counts").fetchone()
    number = 1 + max(newest, _snapshot_number(db), time.time_ns() // 1000)
    db.execute("INSERT INTO counts VALUES (?, ?)", (number, batch))


def read_counts(db: Connection, cursor: int) -> CountLog:
    number, snapshot = _snapshot_number(db), None
    if cursor != number and not _is_logged(db, cursor):
        cursor = number
        (snapshot,) = db.execute("SELECT CAST(snapshot AS BLOB) FROM count_snapshot").fetchone() or [b""]
    query = "SELECT number, CAST(batch AS BLOB) FROM counts WHERE number > ? ORDER BY number LIMIT ?"
    return CountLog(number, snapshot, db.execute(query, (cursor, COUNT_BATCHES_AT_ONCE)).fetchall(), int(time.time()))


def put_snapshot(db: Connection, number: int, snapshot: bytes) -> None:
    if number > _snapshot_number(db) and _is_logged(db, number):
        db.execute("DELETE FROM count_snapshot")
        db.execute("INSERT INTO count_snapshot VALUES (?, ?)", (number, snapshot))
        db.execute("DELETE FROM counts WHERE number <= ?", (min(number, time.time_ns() // 1000 - COUNTS_KEPT_US),))


def _snapshot_number(db: Connection) -> int:
    return db.execute("SELECT ifnull(max(number), 0) FROM count_snapshot").fetchone()[0]


def _is_logged(db: Connection, number: int) -> bool:
    return bool(db.execute("SELECT 1 FROM counts WHERE number = ?", (number,)).fetchone())
