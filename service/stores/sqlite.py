"""The embedded store: one SQLite file, shared by the workers of one machine."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from model.errors import SplitrecError
from service.errors import UnavailableError
from service.stores.base import CACHE_SLOTS, Cache, Record, StoredHistory, Write
from service.stores.thread import WorkQueue

T = TypeVar("T")

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"splt")
_SCHEMA = [
    "CREATE TABLE heads (user TEXT PRIMARY KEY, head BLOB NOT NULL) WITHOUT ROWID",
    "CREATE TABLE events (arrival INTEGER PRIMARY KEY, user TEXT NOT NULL, event BLOB NOT NULL)",
    "CREATE INDEX events_by_user ON events (user)",
    """CREATE TABLE caches (user TEXT NOT NULL, slot INTEGER NOT NULL, expires_s REAL NOT NULL,
        state BLOB NOT NULL, trail BLOB NOT NULL, PRIMARY KEY (user, slot))""",
    "CREATE INDEX caches_by_expiry ON caches (expires_s)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
]


class SqliteStore:
    def __init__(self, path: Path, state_ttl_s: int, timeout_s: float) -> None:
        self._state_ttl_s = state_ttl_s
        self._name = f"the SQLite file {path.absolute()}"
        self._queue = WorkQueue("store operations", limit=1024)
        try:
            self._db = sqlite3.connect(path, timeout=timeout_s, isolation_level=None, check_same_thread=False)
            self._prepare()
        except sqlite3.Error as error:
            hint = "" if path.parent.is_dir() else ". Its folder is missing; an absolute path is sqlite:////FOLDER/FILE"
            raise SplitrecError(f"cannot use {self._name}: {error}{hint}") from None

    def _prepare(self) -> None:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if not self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _SCHEMA:
                    self._db.execute(statement)
            if self._db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise SplitrecError(f"{self._name} belongs to another program")
            if self._db.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise SplitrecError(f"{self._name} was written by a newer splitrec. Upgrade splitrec")
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")

    async def check(self) -> None:
        await self.read([""])

    async def read(self, users: Sequence[str]) -> list[Record]:
        return await self._transaction("DEFERRED", lambda: [self._read(user) for user in users]) if users else []

    async def read_histories(self, users: Sequence[str]) -> list[StoredHistory]:
        return await self._transaction("DEFERRED", lambda: [self._read_history(user) for user in users])

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        def write_all() -> list[bool]:
            # Each write clears away more expired states than it adds.
            self._db.execute(
                "DELETE FROM caches WHERE rowid IN (SELECT rowid FROM caches WHERE expires_s <= ? LIMIT ?)",
                (time.time(), 8 * len(writes)),
            )
            return [self._write(write) for write in writes]

        return await self._transaction("IMMEDIATE", write_all) if writes else []

    async def delete(self, user: str) -> None:
        def erase() -> None:
            for table in ("heads", "events", "caches"):
                self._db.execute(f"DELETE FROM {table} WHERE user = ?", (user,))

        await self._transaction("IMMEDIATE", erase)

    async def close(self) -> None:
        self._queue.close()
        self._db.close()

    async def _transaction(self, mode: str, work: Callable[[], T]) -> T:
        def run() -> T:
            with self._db:
                self._db.execute(f"BEGIN {mode}")
                return work()

        try:
            return await self._queue.run(run)
        except sqlite3.Error as error:
            raise UnavailableError(f"{self._name} is unavailable: {error}") from error

    def _head(self, user: str) -> bytes | None:
        row = self._db.execute("SELECT head FROM heads WHERE user = ?", (user,)).fetchone()
        return row[0] if row else None

    def _read(self, user: str) -> Record:
        caches = [Cache(b"", b"")] * CACHE_SLOTS
        query = "SELECT slot, state, trail FROM caches WHERE user = ? AND expires_s > ?"
        for slot, state, trail in self._db.execute(query, (user, time.time())):
            caches[slot] = Cache(state, trail)
        return Record(self._head(user), caches)

    def _read_history(self, user: str) -> StoredHistory:
        rows = self._db.execute("SELECT event FROM events WHERE user = ? ORDER BY arrival", (user,))
        return StoredHistory(self._head(user), [event for (event,) in rows])

    def _write(self, write: Write) -> bool:
        user = write.user
        if self._head(user) != write.expected:
            return False
        if write.replace:
            self._db.execute("DELETE FROM events WHERE user = ?", (user,))
        self._db.executemany(
            "INSERT INTO events (user, event) VALUES (?, ?)", [(user, event) for event in write.events]
        )
        self._db.execute("REPLACE INTO heads VALUES (?, ?)", (user, write.head))
        expires_s = time.time() + self._state_ttl_s
        self._db.execute("REPLACE INTO caches VALUES (?, ?, ?, ?, ?)", (user, write.slot, expires_s, *write.cache))
        return True
