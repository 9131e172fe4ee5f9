"""Storing events: read each user, plan, step the model, and write unless another writer came first."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from service.batching import Batcher
from service.cache import ProfileCache
from service.errors import UnavailableError
from service.events import Head, Incoming
from service.plans import Plan, plan_in_order, plan_replay
from service.profiles import STEPS_AT_ONCE, Extended, Placement, Profiler
from service.replay import SLOW_QUEUE
from service.settings import ServiceSettings
from service.stores.base import Record, Store, Write

Status = Literal["allocated", "stored", "duplicate", "expired"]

_USERS_AT_ONCE = 64  # bounds the time that one batch holds the event loop, and Redis
_CONFLICT_DEADLINE_S = 10


class Outcome(NamedTuple):
    status: Status
    placement: Placement | None = None


Delivery = list[Incoming]  # one request's events for one user


class Ingestion:
    """A few in-order events are *appended*, many users at a time. Anything else is *reworked*, user by user, in a
    queue of its own: a flood of late events then holds up only its sender, and shares one replay."""

    def __init__(
        self,
        store: Store,
        profiler: Profiler,
        cache: ProfileCache,
        settings: ServiceSettings,
        now_us: Callable[[], int],
    ) -> None:
        self._store, self._profiler, self._cache, self._now_us = store, profiler, cache, now_us
        self._limit = settings.history_limit
        self._appends: Batcher[Delivery, list[Outcome] | None] = Batcher(
            "events", self._append, keys=_USERS_AT_ONCE, lanes=3, limit=2**14, patience_s=settings.store_timeout_s
        )
        self.reworks: Batcher[Delivery, list[Outcome]] = Batcher("replays", self._rework, **SLOW_QUEUE)

    async def ingest(self, events: Sequence[Incoming]) -> list[Outcome]:
        """Each event's outcome, in input order."""
        by_user, outcomes = _by_user(events), {}
        for start in range(0, len(by_user), _USERS_AT_ONCE):
            group = dict(islice(by_user.items(), start, start + _USERS_AT_ONCE))
            quick = {user: own for user, own in group.items() if len(own) <= STEPS_AT_ONCE and user not in self.reworks}
            for user, results in zip(quick, await self._appends.do_all(quick), strict=True):
                if results:
                    outcomes[user] = iter(results)
                    del group[user]
            if group:
                outcomes.update(zip(group, map(iter, await self.reworks.do_all(group)), strict=True))
        return [next(outcomes[event.user]) for event in events]

    async def _append(self, deliveries: list[Delivery]) -> list[list[Outcome] | None]:
        """None for a user who must be reworked."""
        by_user = _by_user(event for delivery in deliveries for event in delivery)
        records, now_us = await self._store.read(list(by_user)), self._now_us()
        done, writing, slots = {}, [], []
        for (user, events), record in zip(by_user.items(), records, strict=True):
            try:
                plan, slot = self._plan_in_order(events, record, now_us)
            except UnavailableError:
                continue  # it is raised again for this user alone
            if plan and not plan.to_store:
                done[user] = iter(_outcomes(plan, []))
            elif plan and len(plan.to_store) <= STEPS_AT_ONCE:
                writing.append(plan)
                slots.append(slot)
        if writing:
            extended = self._profiler.extend([plan.extension for plan in writing])
            written = await self._store.write(list(map(self._write, writing, extended, slots)))
            for plan, (_, placements), made in zip(writing, extended, written, strict=True):
                if made:
                    done[plan.extension.user] = iter(_outcomes(plan, placements))
        return [list(islice(done[own[0].user], len(own))) if own[0].user in done else None for own in deliveries]

    async def _rework(self, deliveries: list[Delivery]) -> list[list[Outcome]]:
        events = [event for delivery in deliveries for event in delivery]
        pause_s, deadline_s = 0.002, time.monotonic() + _CONFLICT_DEADLINE_S
        while (outcomes := await self._try_rework(events)) is None:
            if time.monotonic() > deadline_s:
                raise UnavailableError("too many requests are writing to one user at once")
            await asyncio.sleep(random.uniform(0, pause_s))
            pause_s = min(2 * pause_s, 0.25)
        queue = iter(outcomes)
        return [list(islice(queue, len(delivery))) for delivery in deliveries]

    async def _try_rework(self, events: list[Incoming]) -> list[Outcome] | None:
        """None if another writer came first."""
        user, now_us = events[0].user, self._now_us()
        plan, slot = self._plan_in_order(events, (await self._store.read([user]))[0], now_us)
        plan = plan or plan_replay(events, (await self._store.read_histories([user]))[0], now_us, self._limit)
        if not plan.to_store:
            return _outcomes(plan, [])
        extended = await self._profiler.extend_in_turns(plan.extension)
        (made,) = await self._store.write([self._write(plan, extended, slot)])
        return _outcomes(plan, extended[1]) if made else None

    def _plan_in_order(self, events: list[Incoming], record: Record, now_us: int) -> tuple[Plan | None, int]:
        head = Head.unpack(record.head)
        profile, slot = self._cache.find(record, head)
        return profile and plan_in_order(events, record.head, head.trimmed_us, profile, now_us, self._limit), slot

    def _write(self, plan: Plan, extended: Extended, slot: int) -> Write:
        user, before, _ = plan.extension
        head = Head.new(plan.trimmed_us)
        cache, events = self._cache.pack(extended[0], head), [event.pack() for event in plan.to_store]
        return Write(user, plan.expected, head.pack(), slot, cache, len(before.trail), events, plan.replace)


def _by_user(events: Iterable[Incoming]) -> dict[str, Delivery]:
    by_user = defaultdict(list)
    for event in events:
        by_user[event.user].append(event)
    return by_user


def _outcomes(plan: Plan, placements: Sequence[Placement | None]) -> list[Outcome]:
    placed = dict(zip(plan.extension.events, placements, strict=False))
    return [
        Outcome(verdict)
        if isinstance(verdict, str)
        else Outcome("allocated" if (placement := placed[verdict]) else "stored", placement)
        for verdict in plan.verdicts
    ]
