"""Writing many users' imported events. The model is not run, so each state is built when it is first needed."""

from collections.abc import Callable, Mapping, Sequence

from splitrec.service.events import Event, IncomingEvent
from splitrec.service.history.outcomes import Outcome, outcomes_of, unthreaded
from splitrec.service.history.recorder import TrendRecorder
from splitrec.service.history.snapshot import Snapshot, Snapshots
from splitrec.service.history.trimming import change_of, extension
from splitrec.service.history.write_plan import Past, Plan, Planner, is_due_for_trim, needs_only_trimmed_ids
from splitrec.service.low_priority import GROUP_SIZE, LowPriorityPacer
from splitrec.service.settings import ServiceSettings
from splitrec.service.state.cache import CacheEntry, StateCache
from splitrec.service.state.user_state import StateUpdater
from splitrec.service.stores.base import Store, Write

_HISTORIES_AT_ONCE = 16  # any of them may be long


class BulkWriter:
    def __init__(
        self,
        store: Store,
        cache: StateCache,
        updater: StateUpdater,
        snapshots: Snapshots,
        recorder: TrendRecorder,
        pacer: LowPriorityPacer,
        settings: ServiceSettings,
        now_us: Callable[[], int],
    ) -> None:
        self._store, self._cache, self._items, self._snapshots = store, cache, updater.items, snapshots
        self._recorder, self.pacer, self._settings, self._now_us = recorder, pacer, settings, now_us

    async def try_write(self, by_user: Mapping[str, Sequence[IncomingEvent]]) -> dict[str, list[Outcome]]:
        """One attempt. Gives the outcomes of the users for whom no other writer came first.

        It leaves to the rewriter those whose events may be in their archive, and those who have a marker.
        """
        await self.pacer.wait()
        entries, trimmed_ids = await self._snapshots.read_entries(list(by_user))
        done, writes, counts = {}, [], []
        for user, snapshot in (await self._snapshots_of(entries)).items():
            if not needs_only_trimmed_ids(by_user[user], snapshot.version):
                continue
            own_trimmed_ids = trimmed_ids.get(user, b"")
            plan = await self._plan(by_user[user], snapshot, own_trimmed_ids)
            if not (plan.fresh or self._store.waits_for_replicas):
                done[user] = outcomes_of(plan, {})
                continue
            codes = self._items.of_events(plan.fresh)
            if prepared := await self._prepare(user, snapshot, plan, codes, own_trimmed_ids):
                write, done[user] = prepared
                writes.append(write)
                counts.append((snapshot.event_index, snapshot.version.trimmed_us, plan, codes))
        await self.pacer.wait()
        for write, counted, made in zip(writes, counts, await self._store.write(writes), strict=True):
            if made:
                await self.pacer.wait()
                self._recorder.record(*counted, self._items, entries[write.user].profile.attributes)
            else:
                del done[write.user]
        return done

    async def _snapshots_of(self, entries: Mapping[str, CacheEntry]) -> dict[str, Snapshot]:
        """Reads the histories of those who have no cached state. A user who has changed meanwhile is left out."""
        snapshots = {user: Snapshot.of_cached(entry, entry.state) for user, entry in entries.items() if entry.state}
        uncached = [user for user in entries if user not in snapshots]
        for start in range(0, len(uncached), _HISTORIES_AT_ONCE):
            users = uncached[start : start + _HISTORIES_AT_ONCE]
            for user, stored in zip(users, await self._store.read_histories(users), strict=True):
                if stored.head == entries[user].head:
                    await self.pacer.wait()
                    snapshots[user] = self._snapshots.of_stored(stored, entries[user].slot)
        return snapshots

    async def _plan(self, events: Sequence[IncomingEvent], snapshot: Snapshot, trimmed_ids: bytes) -> Plan:
        await self.pacer.wait()
        past = Past(snapshot.version, trimmed_ids)
        planner = Planner(snapshot.event_index, past, self._items.key_of, self._now_us(), len(events))
        for start in range(0, len(events), GROUP_SIZE):
            planner.add(events[start : start + GROUP_SIZE])
            await self.pacer.wait()
        return planner.plan()

    async def _prepare(
        self, user: str, snapshot: Snapshot, plan: Plan, codes: list[int], trimmed_ids: bytes
    ) -> tuple[Write, list[Outcome]] | None:
        """The plan's write, and its outcomes if it is made. It is None if the history is no longer the snapshot's."""
        limit = self._settings.history_limit
        if is_due_for_trim(plan, snapshot.event_index, codes, limit):
            if not (whole := await self._snapshots.with_history(user, snapshot)):
                return None
            await self.pacer.wait()
            change = await change_of(user, whole._replace(archived=None), plan, codes, trimmed_ids, self._items, limit)
            await self.pacer.wait()
            stored = unthreaded(plan, codes, change.arrangement.positions_of(plan), change.dropped_ids)
            return change.write, outcomes_of(plan, stored)
        version = snapshot.version.next()
        write = extension(user, snapshot, version, await self.pacer.map(Event.pack, plan.fresh))
        await self.pacer.wait()
        if snapshot.state and not plan.fresh:
            write = write._replace(cache=self._cache.pack(snapshot.state, version))
        return write, outcomes_of(plan, unthreaded(plan, codes))
