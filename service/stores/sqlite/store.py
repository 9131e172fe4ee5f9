"""The store's operations as SQLite transactions."""

import time
from collections.abc import AsyncIterator, Hashable, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from splitrec.service.stores.base import (
    CACHE_SLOTS,
    NO_CACHE,
    NO_HISTORY,
    PAGE,
    TRIMMED_IDS_S,
    ActivityChange,
    Cache,
    CountLog,
    Cursor,
    ItemChanges,
    ItemRecord,
    Lifetimes,
    Record,
    Scenarios,
    StoredHistory,
    Write,
)
from splitrec.service.stores.sqlite import activity, counts, items
from splitrec.service.stores.sqlite.database import Database

_LIVE_HEADS = "heads LEFT JOIN retentions USING (user) WHERE (expires_s IS NULL OR expires_s > ?)"
_CACHE_PATIENCE_S = 0.25  # a cached state can be made again, and a read may be waiting for it to be written
_EXPIRED = {
    "users": f"SELECT user FROM retentions WHERE expires_s <= ? LIMIT {PAGE}",
    "caches": f"SELECT rowid FROM caches WHERE expires_s <= ? LIMIT {PAGE}",
    "trimmed": f"SELECT trimmed.rowid FROM trimmed LEFT JOIN heads USING (user) WHERE expires_s <= ? LIMIT {PAGE}",
    "activity": f"SELECT activity.rowid FROM activity LEFT JOIN heads ON 0 WHERE expires_s <= ? LIMIT {PAGE}",
}


class SqliteStore:
    def __init__(self, path: Path, lifetimes: Lifetimes, timeout_s: float, read_only: bool = False) -> None:
        self._lifetimes, self._database = lifetimes, Database(path, timeout_s, read_only)

    async def check(self) -> None:
        await self.read([""])

    def node_of(self, user: str) -> Hashable:
        return None

    async def read(self, users: Sequence[str]) -> list[Record]:
        return await self._database.read(lambda db: [_record(db, user) for user in users]) if users else []

    async def read_histories(self, users: Sequence[str]) -> list[StoredHistory]:
        return await self._database.read(lambda db: [_history(db, user) for user in users])

    async def read_trimmed_ids(self, users: Sequence[str]) -> list[bytes]:
        return await self._database.read(lambda db: [_trimmed_ids(db, user) for user in users])

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        def work(db: Connection) -> list[bool]:
            return [_write(db, write, self._lifetimes) for write in writes]

        if any(write.head != write.expected for write in writes):
            return await self._database.write(work)
        return await self._database.write(work, _CACHE_PATIENCE_S) if writes else []

    async def delete(self, user: str, expected: bytes | None = None) -> bool:
        def erase(db: Connection) -> bool:
            if unchanged := expected in (None, _head(db, user) or NO_HISTORY):
                _erase(db, user)
            return unchanged

        return await self._database.write(erase)

    async def users(self) -> AsyncIterator[list[str]]:
        query, last = f"SELECT user FROM {_LIVE_HEADS} AND user > ? ORDER BY user LIMIT {PAGE}", ""
        while rows := await self._select(query, time.time(), last):
            yield [user for (user,) in rows]
            (last,) = rows[-1]

    async def put_items(self, records: Sequence[ItemRecord]) -> None:
        if records:
            await self._database.write(lambda db: items.put_items(db, records))

    async def read_item(self, item: str) -> ItemRecord | None:
        return await self._database.read(lambda db: items.read_item(db, item))

    async def item_changes(self, cursor: Cursor) -> ItemChanges:
        return await self._database.read(lambda db: items.item_changes(db, cursor))

    async def add_counts(self, batch: bytes) -> None:
        await self._database.write(lambda db: counts.add_counts(db, batch))

    async def read_counts(self, cursor: int) -> CountLog:
        return await self._database.read(lambda db: counts.read_counts(db, cursor))

    async def put_snapshot(self, number: int, snapshot: bytes) -> None:
        await self._database.write(lambda db: counts.put_snapshot(db, number, snapshot))

    async def read_scenarios(self, known_stamp: bytes) -> Scenarios:
        return await self._database.read(lambda db: activity.read_scenarios(db, known_stamp))

    async def write_scenarios(self, expected_stamp: bytes, scenarios: Scenarios) -> bool:
        return await self._database.write(lambda db: activity.write_scenarios(db, expected_stamp, scenarios))

    async def read_activity(self, keys: Sequence[bytes]) -> list[bytes]:
        return await self._database.read(lambda db: [activity.read_record(db, key) for key in keys])

    async def write_activity(self, changes: Sequence[ActivityChange]) -> list[bool]:
        return await self._database.write(lambda db: [activity.write_record(db, change) for change in changes])

    async def read_totals(self, names: Sequence[str]) -> list[float]:
        return await self._database.read(lambda db: activity.read_totals(db, names))

    async def drop_totals(self, names: Sequence[str]) -> None:
        await self._database.write(lambda db: activity.drop_totals(db, names))

    async def tidy(self) -> None:
        now = (time.time(),)

        def erase(db: Connection) -> None:
            for (user,) in db.execute(_EXPIRED["users"], now).fetchall():
                _erase(db, user)
            for table in ("caches", "trimmed", "activity"):
                db.execute(f"DELETE FROM {table} WHERE rowid IN ({_EXPIRED[table]})", now)

        if await self._database.read(lambda db: any(db.execute(query, now).fetchall() for query in _EXPIRED.values())):
            await self._database.write(erase)

    async def close(self) -> None:
        self._database.close()

    async def _select(self, query: str, *values: object) -> list[Any]:
        return await self._database.read(lambda db: db.execute(query, values).fetchall())


def _head(db: Connection, user: str) -> bytes | None:
    row = db.execute(f"SELECT head FROM {_LIVE_HEADS} AND user = ?", (time.time(), user)).fetchone()
    return row[0] if row else None


def _record(db: Connection, user: str) -> Record:
    head, caches = _head(db, user), [NO_CACHE] * CACHE_SLOTS
    query = "SELECT slot, state, trail FROM caches WHERE user = ? AND expires_s > ?"
    for slot, *cache in db.execute(query, (user, time.time())) if head else []:
        caches[slot] = Cache(*cache)
    return Record(head, caches)


def _history(db: Connection, user: str) -> StoredHistory:
    # The cast lets an event that was damaged into text or a number reach the code that reports damage.
    head, query = _head(db, user), "SELECT CAST(event AS BLOB) FROM events WHERE user = ? ORDER BY arrival"
    return StoredHistory(head, [event for (event,) in db.execute(query, (user,))] if head else [])


def _trimmed_ids(db: Connection, user: str) -> bytes:
    query = "SELECT ids FROM trimmed JOIN heads USING (user) WHERE user = ? AND expires_s > ?"
    row = _head(db, user) and db.execute(query, (user, time.time())).fetchone()
    return row[0] if row else b""


def _write(db: Connection, write: Write, lifetimes: Lifetimes) -> bool:
    user, (state_s, history_s) = write.user, lifetimes
    if _head(db, user) != write.expected:
        return False
    if write.expected is None:
        _erase(db, user)  # an expired history may still be there
    if write.replace:
        db.execute("DELETE FROM events WHERE user = ?", (user,))
    db.executemany("INSERT INTO events (user, event) VALUES (?, ?)", [(user, event) for event in write.events])
    if write.head != write.expected:
        # REPLACE sets off no trigger, so the trimmed ids stay.
        db.execute("REPLACE INTO heads VALUES (?, ?)", (user, write.head))
        db.execute("DELETE FROM retentions WHERE user = ?", (user,))
        if history_s:
            db.execute("INSERT INTO retentions VALUES (?, ?)", (user, time.time() + history_s))
    if write.trimmed_ids:
        db.execute("REPLACE INTO trimmed VALUES (?, ?, ?)", (user, time.time() + TRIMMED_IDS_S, write.trimmed_ids))
    if write.cache.state:
        row = (user, write.slot, time.time() + state_s, *write.cache)
        db.execute("REPLACE INTO caches VALUES (?, ?, ?, ?, ?)", row)
    elif write.expected is not None:
        db.execute("DELETE FROM caches WHERE user = ? AND slot = ?", (user, write.slot))
    return True


def _erase(db: Connection, user: str) -> None:
    """A trigger erases the trimmed ids with the head."""
    for table in ("heads", "events", "caches", "retentions"):
        db.execute(f"DELETE FROM {table} WHERE user = ?", (user,))
