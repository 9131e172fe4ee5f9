"""Storing events: read each user, plan, step the model, and write unless another writer came first."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from splitrec.service import metrics
from splitrec.service.batching import Batcher, NodeBatchers
from splitrec.service.errors import UnavailableError
from splitrec.service.events import IncomingEvent, value_of
from splitrec.service.history.bulk import BulkWriter
from splitrec.service.history.outcomes import Outcome, outcome_of, outcomes_of
from splitrec.service.history.rebuild import SLOW_QUEUE, Replays
from splitrec.service.history.recorder import TrendRecorder
from splitrec.service.history.rewrite import Rewriter
from splitrec.service.history.snapshot import Snapshots
from splitrec.service.history.write_plan import TRIMMED_IDS, Past, Plan, is_append, needs_only_trimmed_ids, plan_write
from splitrec.service.settings import ServiceSettings
from splitrec.service.state.cache import CacheEntry, StateCache
from splitrec.service.state.replay import Replayer
from splitrec.service.state.user_state import StateUpdate, StateUpdater, UserState
from splitrec.service.stores.base import Store, Write

# These bound the time that one batch of appends holds the event loop, and Redis.
_USERS_AT_ONCE, _EVENTS_AT_ONCE = 64, 8
# Well below the queue's limit, so that a request which has been let in is seldom refused halfway.
_ROOM_USERS = 6000
# A batch of imports has about 32 short histories or 500 events. While some wait for the store, another is prepared.
_IMPORT_QUEUE: dict[str, Any] = {"keys": 32, "lanes": 3, "limit": 2**15, "max_wait_s": 30}
_IMPORTED_EVENTS_FOR_A_KEY, _IMPORTED_USERS_AT_ONCE = 16, 256

Delivery = list[IncomingEvent]  # one request's events for one user


class _Deferred(NamedTuple):
    """A delivery that is left to the rewriter."""

    events: Delivery
    entry: CacheEntry | None = None  # what was read of the user on the way


class Ingestion:
    """A few in-order events are appended, for many users at a time. Anything else waits for the rewriter.

    A flood of late events then holds up only its sender, and shares one replay. Imports have a queue of their own.
    """

    def __init__(
        self,
        store: Store,
        cache: StateCache,
        updater: StateUpdater,
        snapshots: Snapshots,
        replayer: Replayer,
        replays: Replays,
        rewriter: Rewriter,
        bulk: BulkWriter,
        recorder: TrendRecorder,
        settings: ServiceSettings,
        now_us: Callable[[], int],
    ) -> None:
        self._store, self._cache, self._updater, self._now_us = store, cache, updater, now_us
        self._replayer, self._replays, self._rewriter, self._limit = replayer, replays, rewriter, settings.history_limit
        self._snapshots, self._bulk, self._recorder, wait_s = snapshots, bulk, recorder, settings.store_timeout_s
        self.appends: NodeBatchers[Delivery, list[Outcome] | _Deferred] = NodeBatchers(
            store.node_of,
            lambda: Batcher("events", self._append, keys=_USERS_AT_ONCE, lanes=3, limit=2**14, max_wait_s=wait_s),
        )
        self.rewrites: NodeBatchers[_Deferred, list[Outcome]] = NodeBatchers(
            store.node_of, lambda: Batcher("late events", self._rewrite, **SLOW_QUEUE)
        )
        self.imports: NodeBatchers[Delivery, list[Outcome] | _Deferred] = NodeBatchers(
            store.node_of, lambda: Batcher("imports", self._import, cost=_import_cost, **_IMPORT_QUEUE)
        )

    def check_room(self) -> None:
        if len(self.appends) + len(self.rewrites) > _ROOM_USERS:
            raise UnavailableError("the service is overloaded: too many events are waiting")

    async def ingest(self, events: Sequence[IncomingEvent]) -> list[Outcome]:
        """Each event's outcome, in input order."""
        deliveries, outcomes = iter(_by_user(events).items()), dict[str, Iterator[Outcome]]()
        while group := dict(islice(deliveries, _USERS_AT_ONCE)):
            slow = {u: _Deferred(own) for u, own in group.items() if len(own) > _EVENTS_AT_ONCE or u in self.rewrites}
            quick = {user: own for user, own in group.items() if user not in slow} if slow else group
            outcomes |= await self._deliver(self.appends, quick, slow)
        in_order = [next(outcomes[event.user]) for event in events]
        counts: dict[str, int] = {}  # a `Counter` takes longer to make than a lone event takes to count
        for kind in map(self._kind, events, in_order):
            counts[kind] = counts.get(kind, 0) + 1
        for kind, count in counts.items():
            metrics.EVENTS_BY_OUTCOME[kind].inc(count)
        return in_order

    async def import_events(self, events: Sequence[IncomingEvent]) -> list[Outcome]:
        """Stores what `ingest` would, and leaves the states to be built when they are needed.

        A user who is written to meanwhile is active, and needs a state, so their events go to the rewriter.
        """
        wait = self._bulk.pacer.wait
        await wait()
        deliveries, outcomes = iter(_by_user(events).items()), dict[str, Iterator[Outcome]]()
        while group := dict(islice(deliveries, _IMPORTED_USERS_AT_ONCE)):
            await wait()
            outcomes |= await self._deliver(self.imports, group, {})
        await wait()
        in_order = [next(outcomes[event.user]) for event in events]
        await wait()
        # Old events say nothing of drift, so they stay out of the shares of unknown items and new threads.
        for status, count in Counter(map(attrgetter("status"), in_order)).items():
            metrics.EVENTS_BY_OUTCOME["imported" if status in ("allocated", "stored") else status].inc(count)
        return in_order

    async def _deliver(
        self,
        queue: NodeBatchers[Delivery, list[Outcome] | _Deferred],
        quick: dict[str, Delivery],
        slow: dict[str, _Deferred],
    ) -> dict[str, Iterator[Outcome]]:
        """Each user's outcomes. `quick` goes through the queue. What that defers joins `slow`, for the rewriter."""
        outcomes = {}
        for user, result in zip(quick, await queue.do_all(quick), strict=True):
            if isinstance(result, _Deferred):
                slow[user] = result
            else:
                outcomes[user] = iter(result)
        if slow:
            outcomes.update(zip(slow, map(iter, await self.rewrites.do_all(slow)), strict=True))
        return outcomes

    def _kind(self, event: IncomingEvent, outcome: Outcome) -> str:
        if outcome.assignment:
            return "new_thread" if outcome.assignment.opened else "joined_thread"
        if outcome.is_archived:
            return "archived"
        if outcome.status == "stored":
            roles = self._updater.items.roles
            if roles.is_negative(event.type, value_of(event.fields)):
                return "negative"
            return "ignored_type" if roles.is_ignored(event.type) else "unknown_item"
        return outcome.status

    async def _append(self, deliveries: list[Delivery]) -> list[list[Outcome] | _Deferred]:
        by_user = _by_user(event for delivery in deliveries for event in delivery)
        entries, trimmed_ids = await self._snapshots.read_entries(list(by_user))
        now_us, done, plans, updates = self._now_us(), {}, [], []
        for user, (_, version, _, state, _) in entries.items():
            events = by_user[user]
            if state is None or len(events) > _EVENTS_AT_ONCE or not needs_only_trimmed_ids(events, version):
                continue
            past = Past(version, trimmed_ids.get(user, b""))
            plan = plan_write(events, state.event_index, past, self._updater.items.key_of, now_us)
            if not (plan.fresh or self._store.waits_for_replicas):
                done[user] = iter(outcomes_of(plan, {}))
            elif is_append(plan, state.event_index, codes := self._updater.items.of_events(plan.fresh), self._limit):
                plans.append(plan)
                updates.append(StateUpdate(user, state, plan.fresh, plan.fingerprints, codes))
        if updates:
            done |= await self._write_appends(plans, updates, entries)
        return _results(deliveries, done, entries)

    async def _import(self, deliveries: list[Delivery]) -> list[list[Outcome] | _Deferred]:
        by_user: dict[str, Delivery] = defaultdict(list)
        for delivery in deliveries:
            by_user[delivery[0].user] += delivery
        done = await self._bulk.try_write({user: own for user, own in by_user.items() if len(own) <= TRIMMED_IDS})
        return _results(deliveries, {user: iter(outcomes) for user, outcomes in done.items()}, {})

    async def _write_appends(
        self, plans: list[Plan], updates: list[StateUpdate], entries: dict[str, CacheEntry]
    ) -> dict[str, Iterator[Outcome]]:
        """Gives the outcomes of the users for whom no other writer came first, and who turn out to have no marker."""
        updated, done = self._updater.apply(updates), {}
        writes = [
            self._appending(update, entries[update.user], state)
            for update, (state, _) in zip(updates, updated, strict=True)
        ]
        for plan, (user, before, _, _, codes), (state, assignments), made in zip(
            plans, updates, updated, await self._store.write(writes), strict=True
        ):
            if not made:
                del entries[user]  # it is out of date
                continue
            trimmed_us, attributes = entries[user].version.trimmed_us, entries[user].profile.attributes
            self._recorder.record(before.event_index, trimmed_us, plan, codes, self._updater.items, attributes)
            stored = {
                event.id: outcome_of(assignment, state.is_provisional)
                for event, assignment in zip(plan.fresh, assignments, strict=True)
            }
            done[user] = iter(outcomes_of(plan, stored))
            if state.is_provisional:
                self._replays.rebuild_later(user)
            else:
                self._replayer.notice(user, state)
        return done

    def _appending(self, update: StateUpdate, entry: CacheEntry, after: UserState) -> Write:
        version, events = entry.version.next(), [event.pack() for event in update.events]
        cache, added = self._cache.pack(after, version), len(after.event_index) - len(update.state.event_index)
        # A rebuild may have replaced a provisional index since it was read, so that one is written whole.
        index_kept = 0 if after.is_provisional else len(cache.event_index) - added
        return Write(update.user, entry.head, version.pack(), entry.slot, cache, index_kept, events)

    async def _rewrite(self, jobs: list[_Deferred]) -> list[list[Outcome]]:
        """Writes all that waits for one user together, up to the size of the largest request at a time."""
        events = [event for job in jobs for event in job.events]
        entry, outcomes = jobs[0].entry if len(jobs) == 1 else None, []
        for start in range(0, len(events), TRIMMED_IDS):
            outcomes += await self._rewriter.write(events[0].user, events[start : start + TRIMMED_IDS], entry)
        queue = iter(outcomes)
        return [list(islice(queue, len(job.events))) for job in jobs]


def _results(
    deliveries: list[Delivery], done: Mapping[str, Iterator[Outcome]], entries: Mapping[str, CacheEntry]
) -> list[list[Outcome] | _Deferred]:
    """Shares out each user's outcomes among their deliveries, and defers those of the users who are not done."""
    return [
        list(islice(done[user], len(own))) if (user := own[0].user) in done else _Deferred(own, entries.get(user))
        for own in deliveries
    ]


def _import_cost(delivery: Delivery) -> float:
    return len(delivery) / _IMPORTED_EVENTS_FOR_A_KEY


def _by_user(events: Iterable[IncomingEvent]) -> dict[str, Delivery]:
    by_user = defaultdict(list)
    for event in events:
        by_user[event.user].append(event)
    return by_user
