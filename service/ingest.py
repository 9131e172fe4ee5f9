"""Storing events: read each user, plan, step the model, and write unless another writer came first."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

from service.backend import Backend
from service.errors import UnavailableError
from service.events import Event, Head, Incoming
from service.plans import Plan, plan_in_order, plan_replay
from service.profiles import Placement, extend
from service.stores.base import StoredHistory, Write

Status = Literal["allocated", "stored", "duplicate", "expired"]

_USERS_AT_ONCE = 128  # bounds the states in memory, and the time that one pipeline holds Redis
_INLINE_EVENTS = 16  # this few take about as long as handing them to a thread
_CONFLICT_DEADLINE_S = 10


class Outcome(NamedTuple):
    status: Status
    placement: Placement | None = None


class _Change(NamedTuple):
    user: str
    outcomes: list[Outcome]
    write: Write | None


async def ingest(backend: Backend, events: Sequence[Incoming]) -> list[Outcome]:
    """Each event's outcome, in input order."""
    by_user = defaultdict(list)
    for event in events:
        by_user[event.user].append(event)
    users = list(by_user)
    outcomes: dict[str, list[Outcome]] = {}
    for start in range(0, len(users), _USERS_AT_ONCE):
        outcomes |= await _commit(backend, {user: by_user[user] for user in users[start : start + _USERS_AT_ONCE]})
    queues = {user: iter(results) for user, results in outcomes.items()}
    return [next(queues[event.user]) for event in events]


async def _commit(backend: Backend, pending: dict[str, list[Incoming]]) -> dict[str, list[Outcome]]:
    done, pause_s, deadline_s = {}, 0.002, time.monotonic() + _CONFLICT_DEADLINE_S
    while True:
        changes = await _prepare(backend, pending)
        made = iter(await backend.store.write([change.write for change in changes if change.write]))
        for change in changes:
            if change.write is None or next(made):
                done[change.user] = change.outcomes
                del pending[change.user]
        if not pending:
            return done
        if time.monotonic() > deadline_s:
            raise UnavailableError("too many requests are writing to one user at once")
        await asyncio.sleep(random.uniform(0, pause_s))
        pause_s = min(2 * pause_s, 0.25)


async def _prepare(backend: Backend, pending: Mapping[str, list[Incoming]]) -> list[_Change]:
    now_us, limit = backend.now_us(), backend.settings.history_limit
    slots, plans, behind = {}, [], []
    for user, record in zip(pending, await backend.store.read(list(pending)), strict=True):
        profile, slots[user] = backend.cache.find(record)
        if profile and (plan := plan_in_order(pending[user], record.head, profile, now_us, limit)):
            plans.append(plan)
        else:
            behind.append(user)

    def replay(histories: Sequence[StoredHistory]) -> list[_Change]:
        replays = [
            plan_replay(pending[user], stored, now_us, limit) for user, stored in zip(behind, histories, strict=True)
        ]
        return _carry_out(backend, replays, slots)

    if sum(len(plan.to_store) for plan in plans) <= _INLINE_EVENTS:
        changes = _carry_out(backend, plans, slots)
    else:
        changes = await backend.batches.run(partial(_carry_out, backend, plans, slots))
    if behind:
        changes += await backend.replays.run(partial(replay, await backend.store.read_histories(behind)))
    return changes


def _carry_out(backend: Backend, plans: Sequence[Plan], slots: Mapping[str, int]) -> list[_Change]:
    changes = [_Change(plan.extension.user, _outcomes(plan, {}), None) for plan in plans if not plan.to_store]
    plans = [plan for plan in plans if plan.to_store]
    extended = extend(backend.bundle, [plan.extension for plan in plans]) if plans else []
    for plan, (profile, placements) in zip(plans, extended, strict=True):
        user, before, events = plan.extension
        head = Head.new(plan.trimmed_us)
        write = Write(
            user,
            plan.expected,
            head.pack(),
            slots[user],
            backend.cache.pack(profile, head),
            trail_kept=before.trail.nbytes,
            events=[event.pack() for event in plan.to_store],
            replace=plan.replace,
        )
        changes.append(_Change(user, _outcomes(plan, dict(zip(events, placements, strict=True))), write))
    return changes


def _outcomes(plan: Plan, placements: Mapping[Event, Placement | None]) -> list[Outcome]:
    return [
        Outcome("allocated" if placements[verdict] else "stored", placements[verdict])
        if isinstance(verdict, Event)
        else Outcome(verdict)
        for verdict in plan.verdicts
    ]
