"""Users' histories, states and markers in the SQLite store. Each function runs inside a transaction."""

import time
from sqlite3 import Connection

from splitrec.service.stores.base import (
    CACHE_SLOTS,
    NO_CACHE,
    NO_HISTORY,
    PAGE,
    TRIMMED_IDS_S,
    Cache,
    Expiry,
    Marker,
    Record,
    StoredHistory,
    Write,
    key_of,
)
from splitrec.service.stores.sqlite import profiles

_LIVE_HEADS = "heads LEFT JOIN retentions USING (user) WHERE (expires_s IS NULL OR expires_s > ?)"


def users_after(db: Connection, last: str) -> list[str]:
    query = f"SELECT user FROM {_LIVE_HEADS} AND user > ? ORDER BY user LIMIT {PAGE}"
    return [user for (user,) in db.execute(query, (time.time(), last))]


def read_record(db: Connection, user: str) -> Record:
    head, caches = _head(db, user), [NO_CACHE] * CACHE_SLOTS
    query = "SELECT slot, state, trail FROM caches WHERE user = ? AND expires_s > ?"
    for slot, *cache in db.execute(query, (user, time.time())) if head else []:
        caches[slot] = Cache(*cache)
    return Record(head, caches, profiles.read(db, user))


def read_history(db: Connection, user: str) -> StoredHistory:
    def column(name: str, table: str) -> list[bytes]:
        # The cast lets a value that was damaged into text or a number reach the code that reports damage.
        query = f"SELECT CAST({name} AS BLOB) FROM {table} WHERE user = ? ORDER BY arrival"
        return [value for (value,) in db.execute(query, (user,))] if head else []

    head = _head(db, user)
    return StoredHistory(head, column("event", "events"), column("block", "archives"))


def read_trimmed_ids(db: Connection, user: str) -> bytes:
    query = "SELECT ids FROM trimmed WHERE user = ? AND expires_s > ?"
    row = _head(db, user) and db.execute(query, (user, time.time())).fetchone()
    return row[0] if row else b""


def read_marker(db: Connection, user: str) -> bytes:
    query = "SELECT CAST(content AS BLOB) FROM markers WHERE key = ? AND expires_s > ?"
    row = db.execute(query, (key_of(user), time.time())).fetchone()
    return row[0] if row else b""


def write(db: Connection, change: Write, state_ttl_s: int, retention_s: int | None) -> bool:
    user = change.user
    if _head(db, user) != change.expected:
        return False
    if change.expected is None:
        if read_marker(db, user) != change.marker:
            return False
        erase(db, user)  # an expired history may still be there
    if change.replace:
        db.execute("DELETE FROM events WHERE user = ?", (user,))
        if change.replace_archive:
            db.execute("DELETE FROM archives WHERE user = ?", (user,))
        db.executemany("INSERT INTO archives (user, block) VALUES (?, ?)", [(user, block) for block in change.archive])
    db.executemany("INSERT INTO events (user, event) VALUES (?, ?)", [(user, event) for event in change.events])
    if change.head != change.expected:
        db.execute("REPLACE INTO heads VALUES (?, ?)", (user, change.head))
        _expire(db, user, time.time() + retention_s if retention_s else None)
        if retention_s:
            profiles.renew(db, "attributes", [user], retention_s)
    if change.trimmed_ids:
        db.execute("REPLACE INTO trimmed VALUES (?, ?, ?)", (user, time.time() + TRIMMED_IDS_S, change.trimmed_ids))
    if change.cache.state:
        row = (user, change.slot, time.time() + state_ttl_s, *change.cache)
        db.execute("REPLACE INTO caches VALUES (?, ?, ?, ?, ?)", row)
    elif change.expected is not None:
        db.execute("DELETE FROM caches WHERE user = ? AND slot = ?", (user, change.slot))
    return True


def set_expiry(db: Connection, expiry: Expiry) -> None:
    sooner = "SELECT 1 FROM retentions WHERE user = ? AND expires_s < ?"
    would_postpone = db.execute(sooner, (expiry.user, expiry.expires_s)).fetchone()
    if _head(db, expiry.user) == expiry.head and (expiry.may_postpone or not would_postpone):
        _expire(db, expiry.user, expiry.expires_s)


def delete(db: Connection, user: str, expected: bytes | None, marker: Marker | None) -> bool:
    if expected not in (None, _head(db, user) or NO_HISTORY):
        return False
    erase(db, user)
    db.execute("DELETE FROM profiles WHERE user = ?", (user,))
    if marker:
        db.execute("REPLACE INTO markers VALUES (?, ?, ?)", (key_of(user), time.time() + marker.kept_s, marker.content))
    return True


def erase(db: Connection, user: str) -> None:
    for table in ("heads", "events", "archives", "caches", "retentions", "trimmed"):
        db.execute(f"DELETE FROM {table} WHERE user = ?", (user,))


def _head(db: Connection, user: str) -> bytes | None:
    row = db.execute(f"SELECT head FROM {_LIVE_HEADS} AND user = ?", (time.time(), user)).fetchone()
    return row[0] if row else None


def _expire(db: Connection, user: str, expires_s: float | None) -> None:
    if expires_s is None:
        db.execute("DELETE FROM retentions WHERE user = ?", (user,))
    else:
        db.execute("REPLACE INTO retentions VALUES (?, ?)", (user, expires_s))
