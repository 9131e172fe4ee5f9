"""Reading one user's data at one version of their history, which a write or a replay then works from."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from splitrec.service import metrics
from splitrec.service.errors import UnavailableError
from splitrec.service.events import Event, HistoryVersion, IncomingEvent
from splitrec.service.history.archive import all_events, events_between, read_archive
from splitrec.service.history.indexing import IndexedHistory, index_history
from splitrec.service.history.markers import Remembered
from splitrec.service.history.write_plan import Past
from splitrec.service.log_config import log
from splitrec.service.pacer import Pacer
from splitrec.service.state.cache import CacheEntry, StateCache
from splitrec.service.state.user_state import StateUpdater, UserState
from splitrec.service.stores.base import Store, StoredHistory

_LOG_DAMAGE_EVERY_S = 60
_NO_EVENTS = IndexedHistory(b"", [], {})


class Snapshot(NamedTuple):
    head: bytes | None
    version: HistoryVersion
    slot: int
    state: UserState | None  # the cached state, if there is one
    event_index: bytes
    history: IndexedHistory | None = None  # it is read only where the index is not enough
    archive: Sequence[bytes] = ()  # it is read with the history
    archived: bytes | None = b""  # the archive's items, as a state holds them. None until they have been worked out
    marker: bytes = b""  # of a user who has no history, once it has been read
    attributes: bytes = b""  # of the user's profile

    @staticmethod
    def of_cached(entry: CacheEntry, state: UserState) -> "Snapshot":
        head, version, slot, *_ = entry
        return Snapshot(head, version, slot, state, state.event_index, None if head else _NO_EVENTS, (), state.archived)

    def events(self) -> list[Event]:
        return list(map(Event.unpack, self.history.packed)) if self.history else []

    def all_events(self) -> list[Event]:
        """With the archive's. For a large archive this takes a while."""
        return all_events(read_archive(self.archive), self.events())


class Snapshots:
    def __init__(self, store: Store, cache: StateCache, updater: StateUpdater, pacer: Pacer) -> None:
        self._store, self._cache, self._updater, self._pacer = store, cache, updater, pacer
        self._quiet_until_s = 0.0

    async def read(self, user: str, entry: CacheEntry | None = None) -> Snapshot:
        """Reads the history only if no state is cached. A cache entry that has just been read saves a round trip."""
        entry = entry or self._cache.find((await self._store.read([user]))[0])
        found = Snapshot.of_cached(entry, entry.state) if entry.state else await self.with_events(user, entry.slot)
        return found._replace(attributes=entry.profile.attributes)

    async def entries_of(self, users: Sequence[str]) -> dict[str, CacheEntry]:
        """Many users' cache entries, without those whose histories a newer release has written."""
        entries = {}
        for user, record in zip(users, await self._store.read(users), strict=True):
            try:
                entries[user] = self._cache.find(record)
            except UnavailableError:
                continue  # `read` raises it again, for this user alone
        return entries

    async def read_entries(self, users: Sequence[str]) -> tuple[dict[str, CacheEntry], dict[str, bytes]]:
        """Many users' cache entries, and the trimmed ids of those who have any."""
        entries = await self.entries_of(users)
        trimmed = [user for user, entry in entries.items() if entry.version.trimmed_us]
        return entries, dict(zip(trimmed, await self._store.read_trimmed_ids(trimmed), strict=True)) if trimmed else {}

    async def with_events(self, user: str, slot: int = 0, known: UserState | None = None) -> Snapshot:
        """Reads the history. `known` is passed on as a start for a replay, though it may be of an earlier version."""
        (stored,) = await self._store.read_histories([user])
        await self._pacer.wait()
        return self.of_stored(stored, slot, known)

    async def with_history(self, user: str, snapshot: Snapshot) -> Snapshot | None:
        """The snapshot with its history, which a trim needs. It is None if the history has changed since."""
        if snapshot.history:
            return snapshot
        whole = await self.with_events(user, snapshot.slot, snapshot.state)
        return whole._replace(archived=snapshot.archived) if whole.head == snapshot.head else None

    async def with_past(
        self, user: str, snapshot: Snapshot, events: Sequence[IncomingEvent]
    ) -> tuple[Snapshot, Past] | None:
        """Reads what a plan for these events needs. It gives None if the history has changed since the snapshot."""
        version, erased_ids = snapshot.version, set[str]()
        untimed_ids = [event.id for event in events if not event.time_us]
        if snapshot.head is None or (version.refused_until_us and untimed_ids):
            (marker,) = await self._store.read_markers([user])
            remembered = Remembered.unpack(marker)
            erased_ids = remembered.erased_among(user, untimed_ids)
            if snapshot.head is None:
                return snapshot._replace(version=remembered.version, marker=marker), Past(
                    remembered.version, erased_ids=erased_ids
                )
        trimmed_ids = (await self._store.read_trimmed_ids([user]))[0] if version.trimmed_us else b""
        old_times_us = [event.time_us for event in events if event.time_us and event.time_us <= version.trimmed_us]
        archived = []
        if old_times_us and version.archive_size:
            if not (whole := await self.with_history(user, snapshot)):
                return None
            snapshot = whole
            archived = await asyncio.to_thread(events_between, whole.archive, min(old_times_us), max(old_times_us))
        return snapshot, Past(version, trimmed_ids, {event.id: event for event in archived}, erased_ids)

    async def archived_items(self, snapshot: Snapshot) -> bytes:
        """What a state of this snapshot holds of its archive."""
        if snapshot.archived is not None:
            return snapshot.archived
        return await asyncio.to_thread(lambda: self._updater.items.archived_of(read_archive(snapshot.archive).events))

    def of_stored(self, stored: StoredHistory, slot: int, known: UserState | None = None) -> Snapshot:
        version, history = HistoryVersion.unpack(stored.head), index_history(stored.events, self._updater)
        if history.damaged:
            self._report_damage(len(history.damaged))
        archived = None if stored.archive else b""
        return Snapshot(stored.head, version, slot, known, history.event_index, history, stored.archive, archived)

    def _report_damage(self, count: int) -> None:
        metrics.DAMAGED_EVENTS.inc(count)
        if time.monotonic() > self._quiet_until_s:
            self._quiet_until_s = time.monotonic() + _LOG_DAMAGE_EVERY_S
            log(logging.WARNING, "damaged stored events were skipped. `splitrec export` names them", count=count)
