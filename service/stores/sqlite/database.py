"""Transactions on the SQLite file. Reads have their own connection and thread, so they never wait for a write."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from splitrec.model.errors import SplitrecError
from splitrec.service.stores.base import store_failure
from splitrec.service.stores.sqlite import schema
from splitrec.service.stores.sqlite.executor import BoundedExecutor

T = TypeVar("T")

_QUEUE_LIMIT = 1024
# A write waits for the lock in turns of this length, so that each write has its own deadline, whatever is queued.
_TURN_S = 0.01
_SHORT_PATIENCE_S = 0.25
_OLDEST_SQLITE = (3, 24)  # the first with upserts


class Database:
    def __init__(self, path: Path, timeout_s: float, read_only: bool, may_lose_writes: bool = False) -> None:
        """With `may_lose_writes`, no commit waits for the disk, and a power cut can undo the last ones."""
        self._name, self._timeout_s = f"the SQLite file {path.absolute()}", timeout_s
        self._may_lose_writes = may_lose_writes
        self._writer: sqlite3.Connection | None = None
        # Before version 3.51.3, SQLite can lose commits when one process writes while another makes a checkpoint.
        # A checkpoint is made at the end of a commit, so holding this lock around each transaction keeps them apart.
        self._turn = FileLock(f"{path.resolve()}-lock", timeout=_TURN_S, thread_local=False)
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise SplitrecError(f"this Python has SQLite {sqlite3.sqlite_version}, and splitrec needs 3.24 or later")
        try:
            with ExitStack() as opened:
                options = _read_only_options(path) if read_only else ""
                self._reader = opened.enter_context(closing(_connect(path, timeout_s, options)))
                if read_only or not schema.is_empty(self._reader):
                    schema.check_owner(self._reader, self._name)
                if not read_only:
                    self._writer = opened.enter_context(closing(_connect(path, _TURN_S)))
                    self._prepare(self._writer)
                elif schema.is_behind(self._reader):
                    self._reader = opened.enter_context(closing(_migrated_copy(self._reader)))
                self._reader.execute("PRAGMA query_only = ON")
                self._connections = opened.pop_all()
        except (sqlite3.Error, Timeout) as error:
            hint = "" if path.parent.is_dir() else ". Its folder is missing; an absolute path is sqlite:////FOLDER/FILE"
            raise SplitrecError(f"cannot use {self._name}: {_explained(error)}{hint}") from None
        self._reads = BoundedExecutor("reads of the store", _QUEUE_LIMIT)
        self._writes = BoundedExecutor("writes to the store", _QUEUE_LIMIT)

    async def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            with self._reader:
                self._reader.execute("BEGIN")
                return work(self._reader)

        try:
            return await self._reads.run(run)
        except sqlite3.Error as error:
            if self._writer and "no such table" in str(error):  # an older backup has been restored into the file
                return await self.write(work)
            raise store_failure(self._name, _explained(error)) from error

    async def write(self, work: Callable[[sqlite3.Connection], T], is_durable: bool = True) -> T:
        """A write that is not durable waits neither for the disk nor long for another process's lock."""
        if not self._writer:
            raise SplitrecError(f"{self._name} was opened only for reading")
        deadline_s = time.monotonic() + (self._timeout_s if is_durable else min(self._timeout_s, _SHORT_PATIENCE_S))
        while True:
            try:
                return await self._writes.run(partial(self._write, self._writer, work, is_durable))
            except (sqlite3.Error, Timeout) as error:
                if not _is_locked(error) or time.monotonic() > deadline_s:
                    raise store_failure(self._name, _explained(error)) from error
            await asyncio.sleep(_TURN_S)

    def close(self) -> None:
        self._reads.close()
        self._writes.close()
        self._connections.close()

    def _prepare(self, writer: sqlite3.Connection) -> None:
        """Only a new or an older file must wait for the lock."""
        deadline_s = time.monotonic() + self._timeout_s
        while True:
            try:
                writer.execute("PRAGMA secure_delete = ON")
                writer.execute("PRAGMA journal_mode = WAL")
                if schema.is_behind(self._reader):
                    self._write(writer, schema.migrate, is_durable=True)
                return
            except (sqlite3.Error, Timeout) as error:
                if not _is_locked(error) or time.monotonic() > deadline_s:
                    raise
            time.sleep(_TURN_S)

    def _write(self, writer: sqlite3.Connection, work: Callable[[sqlite3.Connection], T], is_durable: bool) -> T:
        """The format is looked at each time, because an older backup may be restored into a file that is in use."""
        writer.execute(f"PRAGMA synchronous = {'FULL' if is_durable and not self._may_lose_writes else 'NORMAL'}")
        with self._turn.acquire(poll_interval=0.001), writer:
            writer.execute("BEGIN IMMEDIATE")
            if (found := schema.format_of(writer)) < schema.FORMAT:
                schema.migrate(writer)
            elif found > schema.FORMAT:
                raise store_failure(self._name, "a newer splitrec has taken it over. Upgrade splitrec")
            return work(writer)


def _migrated_copy(older: sqlite3.Connection) -> sqlite3.Connection:
    """A file that is only read must stay as it is. The copy is a temporary file, which SQLite removes."""
    copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    older.backup(copy)
    schema.migrate(copy)
    return copy


def _connect(path: Path, timeout_s: float, options: str = "") -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    db = sqlite3.connect(uri, timeout=timeout_s, isolation_level=None, check_same_thread=False, uri=True)
    if "unix-none" in options:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")  # the log's index is then kept in memory
    return db


def _read_only_options(path: Path) -> str:
    """How to read a file without changing it. Even to read, SQLite wants a log and its index beside the file."""
    path = path.resolve()
    has_log, has_index = (Path(f"{path}-{suffix}").exists() for suffix in ("wal", "shm"))
    if has_log and has_index:
        return "mode=ro"
    if has_log:
        return "mode=ro&vfs=unix-none"  # a copy, since a file that is in use has an index
    if os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
        return "mode=rw"  # a service may start meanwhile, and with `ro` SQLite would leave the two files behind
    return "immutable=1"


def _code(error: Exception) -> int:
    """SQLite's primary result code. Python's own errors have none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_locked(error: Exception) -> bool:
    return isinstance(error, Timeout) or _code(error) == sqlite3.SQLITE_BUSY


def _explained(error: Exception) -> str:
    if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return f"it is damaged ({error}). Restore a backup, or rescue what is left with `sqlite3 FILE .recover`"
    return "database is locked by another process" if _is_locked(error) else str(error)
