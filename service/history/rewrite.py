"""Writing events that cannot simply be appended: late ones, long deliveries, a merge, or any that bring on a trim."""

from collections.abc import Callable, Sequence

from splitrec.service import metrics
from splitrec.service.events import IncomingEvent
from splitrec.service.history.outcomes import Outcome, outcome_of, outcomes_of, unthreaded
from splitrec.service.history.rebuild import Replays
from splitrec.service.history.recorder import TrendRecorder
from splitrec.service.history.snapshot import Snapshot, Snapshots
from splitrec.service.history.trimming import change_of
from splitrec.service.history.write_plan import is_append, is_due_for_trim, plan_write
from splitrec.service.pacer import Pacer
from splitrec.service.settings import ServiceSettings
from splitrec.service.state.cache import CacheEntry, StateCache
from splitrec.service.state.replay import RECENT_STEPS, Replayer
from splitrec.service.state.user_state import StateUpdater
from splitrec.service.stores.base import Store, retry_on_conflict


class Rewriter:
    def __init__(
        self,
        store: Store,
        cache: StateCache,
        updater: StateUpdater,
        snapshots: Snapshots,
        replayer: Replayer,
        replays: Replays,
        recorder: TrendRecorder,
        pacer: Pacer,
        settings: ServiceSettings,
        now_us: Callable[[], int],
    ) -> None:
        self._store, self._cache, self._updater, self._snapshots = store, cache, updater, snapshots
        self._replayer, self._replays, self._pacer = replayer, replays, pacer
        self._limit, self._now_us, self._recorder = settings.history_limit, now_us, recorder

    async def write(self, user: str, events: Sequence[IncomingEvent], entry: CacheEntry | None) -> list[Outcome]:
        """Stores the events, and tries again if another writer comes first. `entry` serves for the first attempt."""
        entries, earlier = iter([entry]), dict[str, Outcome]()

        async def attempt() -> list[Outcome] | None:
            return await self.try_write(user, events, await self._snapshots.read(user, next(entries, None)), earlier)

        return await retry_on_conflict(attempt)

    async def try_write(
        self, user: str, events: Sequence[IncomingEvent], snapshot: Snapshot, earlier: dict[str, Outcome] | None
    ) -> list[Outcome] | None:
        """One attempt, which gives None if the history is no longer the snapshot's.

        `earlier` gathers the outcomes of attempts that failed. They stand for all but the newest events, so that a
        second attempt is short, and does not lose the same race again. It is None for a merge, which reports no
        threads and is written even if it adds nothing.
        """
        attributes = snapshot.attributes
        if not (found := await self._snapshots.with_past(user, snapshot, events)):
            return None
        (snapshot, past), items = found, self._updater.items
        await self._pacer.wait()
        plan = plan_write(events, snapshot.event_index, past, items.key_of, self._now_us())
        must_write = snapshot.head is not None and (earlier is None or self._store.waits_for_replicas)
        if not (plan.fresh or must_write):
            return outcomes_of(plan, {})
        codes = items.of_events(plan.fresh)
        if is_due_for_trim(plan, snapshot.event_index, codes, self._limit):
            if not (with_history := await self._snapshots.with_history(user, snapshot)):
                return None
            snapshot = with_history
        if earlier is not None and not (snapshot.state and is_append(plan, snapshot.event_index, codes, self._limit)):
            metrics.REPLAYS.labels("events").inc()

        snapshot = snapshot._replace(archived=await self._snapshots.archived_items(snapshot))
        change = await change_of(user, snapshot, plan, codes, past.trimmed_ids, items, self._limit)
        index, length = change.arrangement.event_index, len(change.arrangement.kept)
        positions = change.arrangement.positions_of(plan)
        reported = {} if earlier is None else _to_report(positions, earlier, length)
        first = min(reported.values(), default=length)
        state, assignments = await self._replayer.replay(user, index, first, snapshot.state)
        state = state._replace(archived=change.archived or b"")
        (made,) = await self._store.write([change.write._replace(cache=self._cache.pack(state, change.version))])

        known = earlier if earlier is not None else dict.fromkeys(positions, Outcome("stored"))
        known |= {id_: outcome_of(assignments[at - first], state.is_provisional) for id_, at in reported.items()}
        if not made:
            return None
        if earlier is not None:  # the events of a merge have been counted already
            self._recorder.record(snapshot.event_index, snapshot.version.trimmed_us, plan, codes, items, attributes)
        if state.is_provisional:
            self._replays.rebuild_later(user)
        stored = unthreaded(plan, codes, positions, change.dropped_ids)
        return outcomes_of(plan, stored | {id_: known[id_] for id_ in positions})


def _to_report(positions: dict[str, int], earlier: dict[str, Outcome], length: int) -> dict[str, int]:
    """The events whose threads this attempt must work out."""
    return {id_: at for id_, at in positions.items() if id_ not in earlier or at >= length - RECENT_STEPS}
