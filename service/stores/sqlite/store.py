"""The store's operations as SQLite transactions."""

import time
from collections.abc import AsyncIterator, Hashable, Sequence
from functools import partial
from pathlib import Path
from sqlite3 import Connection

from splitrec.service.settings import StoreSettings
from splitrec.service.stores.base import (
    PAGE,
    ActivityChange,
    CountLog,
    Cursor,
    Document,
    DocumentName,
    Expiry,
    ItemChanges,
    ItemRecord,
    Marker,
    ProfileChange,
    ProfilePart,
    Record,
    StoredHistory,
    Write,
    lifetime_s,
)
from splitrec.service.stores.sqlite import activity, counts, histories, items, profiles
from splitrec.service.stores.sqlite.database import Database

_EXPIRED_USERS = f"SELECT user FROM retentions WHERE expires_s <= ? LIMIT {PAGE}"
_EXPIRED_ROWS = {
    table: f"SELECT rowid FROM {table} WHERE expires_s <= ? LIMIT {PAGE}"
    for table in ("caches", "trimmed", "markers", "activity", "profiles")
}


class SqliteStore:
    waits_for_replicas = False

    def __init__(self, path: Path, settings: StoreSettings, read_only: bool = False) -> None:
        self.retention_s, self._state_ttl_s = settings.retention_s or None, settings.state_ttl_s
        self._database = Database(path, settings.store_timeout_s, read_only, settings.volatile_store)

    async def check(self) -> None:
        await self.read([""])

    async def check_durability(self) -> None:
        """Each write of events is on the disk before it is acknowledged."""
        await self.check()

    def node_of(self, user: str) -> Hashable:
        return None

    async def read(self, users: Sequence[str]) -> list[Record]:
        if not users:
            return []
        return await self._database.read(lambda db: [histories.read_record(db, user) for user in users])

    async def read_histories(self, users: Sequence[str]) -> list[StoredHistory]:
        return await self._database.read(lambda db: [histories.read_history(db, user) for user in users])

    async def read_trimmed_ids(self, users: Sequence[str]) -> list[bytes]:
        return await self._database.read(lambda db: [histories.read_trimmed_ids(db, user) for user in users])

    async def read_markers(self, users: Sequence[str]) -> list[bytes]:
        return await self._database.read(lambda db: [histories.read_marker(db, user) for user in users])

    async def write_profiles(self, part: ProfilePart, changes: Sequence[ProfileChange]) -> list[bool]:
        def work(db: Connection) -> list[bool]:
            return [profiles.write(db, part, change, lifetime_s(part, self.retention_s)) for change in changes]

        return await self._database.write(work, part == "attributes")

    async def renew_profiles(self, part: ProfilePart, users: Sequence[str], retention_s: int | None) -> None:
        await self._database.write(lambda db: profiles.renew(db, part, users, lifetime_s(part, retention_s)))

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        def work(db: Connection) -> list[bool]:
            return [histories.write(db, write, self._state_ttl_s, self.retention_s) for write in writes]

        # A cached state can be made again, and a read may be waiting for it to be written.
        is_durable = any(write.head != write.expected for write in writes)
        return await self._database.write(work, is_durable) if writes else []

    async def delete(self, user: str, expected: bytes | None = None, marker: Marker | None = None) -> bool:
        return await self._database.write(lambda db: histories.delete(db, user, expected, marker))

    async def users(self, having: ProfilePart | None = None) -> AsyncIterator[list[str]]:
        last, page_after = "", partial(profiles.users_after, part=having) if having else partial(histories.users_after)
        while page := await self._database.read(partial(page_after, last=last)):
            yield page
            last = page[-1]

    async def set_expiries(self, expiries: Sequence[Expiry]) -> None:
        def work(db: Connection) -> None:
            for expiry in expiries:
                histories.set_expiry(db, expiry)

        await self._database.write(work)

    async def put_items(self, records: Sequence[ItemRecord]) -> None:
        if records:
            await self._database.write(lambda db: items.put_items(db, records))

    async def drop_items(self, ids: Sequence[str], last_number: int, /) -> None:
        await self._database.write(lambda db: items.drop_items(db, ids, last_number))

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

    async def read_document(self, name: DocumentName, known_stamp: bytes = b"") -> Document:
        return await self._database.read(lambda db: _read_document(db, name, known_stamp))

    async def write_document(self, name: DocumentName, expected_stamp: bytes, document: Document) -> bool:
        def work(db: Connection) -> bool:
            if is_unchanged := _read_document(db, name, expected_stamp).stamp == expected_stamp:
                db.execute("REPLACE INTO documents VALUES (?, ?, ?)", (name, *document))
            return is_unchanged

        return await self._database.write(work)

    async def read_activity(self, keys: Sequence[bytes]) -> list[bytes]:
        return await self._database.read(lambda db: [activity.read_record(db, key) for key in keys])

    async def write_activity(self, changes: Sequence[ActivityChange], is_erasure: bool = False) -> list[bool]:
        return await self._database.write(lambda db: [activity.write_record(db, change) for change in changes])

    async def expire_activity_by(self, expires_s: float) -> None:
        update = "UPDATE activity SET expires_s = :time WHERE expires_s > :time"
        await self._database.write(lambda db: db.execute(update, {"time": expires_s}).rowcount)

    async def now_us(self) -> int:
        """All of its workers are on one machine."""
        return time.time_ns() // 1000

    async def read_totals(self, names: Sequence[str]) -> list[float]:
        return await self._database.read(lambda db: activity.read_totals(db, names))

    async def drop_totals(self, names: Sequence[str]) -> None:
        await self._database.write(lambda db: activity.drop_totals(db, names))

    async def tidy(self) -> None:
        now = (time.time(),)

        def has_expired(db: Connection) -> bool:
            return any(db.execute(query, now).fetchall() for query in (_EXPIRED_USERS, *_EXPIRED_ROWS.values()))

        def erase(db: Connection) -> None:
            for (user,) in db.execute(_EXPIRED_USERS, now).fetchall():
                histories.erase(db, user)
            for table, expired in _EXPIRED_ROWS.items():
                db.execute(f"DELETE FROM {table} WHERE rowid IN ({expired})", now)

        if await self._database.read(has_expired):
            await self._database.write(erase)

    async def close(self) -> None:
        self._database.close()


def _read_document(db: Connection, name: DocumentName, known_stamp: bytes) -> Document:
    query = "SELECT stamp, CASE stamp WHEN ? THEN x'' ELSE CAST(content AS BLOB) END FROM documents WHERE name = ?"
    return Document(*db.execute(query, (known_stamp, name)).fetchone() or ())
