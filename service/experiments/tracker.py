"""Noting lists, clicks and goals, and storing the notes in the background, each once.

A user's record and the totals that it adds to change together, by compare-and-set. So the totals are always the sum of
the records, with any number of workers.
"""

import asyncio
import math
import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from splitrec.model.ranking.rotation import MOST_REMEMBERED, Shown
from splitrec.model.times import SECOND_US
from splitrec.service import metrics
from splitrec.service.batching import Batcher, NodeBatchers
from splitrec.service.errors import UnavailableError
from splitrec.service.events import IncomingEvent, value_of
from splitrec.service.experiments.activity import (
    LONGEST_WAIT_US,
    Activity,
    EventNote,
    ListNote,
    Note,
    total_name,
)
from splitrec.service.experiments.replica import ScenarioReplica
from splitrec.service.experiments.scenario import Variant, experiment_of
from splitrec.service.stores.base import ActivityChange, Store, key_of, retry_on_conflict, shard_of

_MOST_WAITING = 100_000  # notes. One that names many items counts as several
_ITEMS_IN_A_NOTE = 20
_USERS_AT_ONCE = 200
_READ_QUEUE: dict[str, Any] = {"keys": 64, "lanes": 2, "limit": 2**14, "max_wait_s": 5}

Notes = dict[bytes, list[Note]]  # by the users' keys
Increments = dict[tuple[str, int, str], float]


class Tracker:
    def __init__(self, store: Store, now_us: Callable[[], int]) -> None:
        self._store, self._now_us = store, now_us
        self.scenarios, self._flushing = ScenarioReplica(store, now_us), asyncio.Lock()
        # A shard lies on the node that a user with its number for an id would.
        self._reads: NodeBatchers[bytes, bytes] = NodeBatchers(
            store.node_of, partial(Batcher, "shown lists", store.read_activity, **_READ_QUEUE)
        )
        self._waiting: Notes = {}
        self._room = _MOST_WAITING
        self._batches: dict[str, Notes] = {}  # being stored, by their ids. Each has the users of one shard
        self._batch_ids = map(f"{secrets.token_hex(4)}-{{:x}}".format, count())

    def note_list(self, user: str, time_us: int, variant: Variant | None, shown: list[str]) -> None:
        experiment, number = (variant.experiment, variant.number) if variant else (None, 0)
        self._note(user, ListNote(time_us, experiment, number, shown[:MOST_REMEMBERED]))

    def note_event(self, event: IncomingEvent, list_id: str | None, is_goal: bool, is_duplicate: bool) -> None:
        if not ((clicked := experiment_of(list_id) if list_id else None) or is_goal):
            return
        now_us = happened_us = self._now_us()
        if event.time_us:  # one in whole seconds may be from any moment of its second
            happened_us = min(now_us, event.time_us + (SECOND_US - 1) * (event.time_us % SECOND_US == 0))
        value = (value_of(event.fields) or 0) if is_goal else None
        self._note(event.user, EventNote(now_us, event.id, happened_us, clicked, value, is_duplicate))

    async def shown_to(self, user: str) -> list[Shown]:
        """The lists that are remembered for `rotate`, with those that this worker has yet to store."""
        key = key_of(user)
        unstored = [note for notes in (*self._batches.values(), self._waiting) for note in notes.get(key, ())]
        activity = Activity.unpack(await self._reads.of(str(shard_of(key))).do(key))
        if not unstored:
            return activity.shown
        stored_us = {time_us for time_us, _ in activity.shown}
        activity.add("", [note for note in unstored if note.time_us not in stored_us])
        activity.tidy((), self._now_us())
        return activity.shown

    async def flush(self) -> None:
        """A batch that fails is sent again by the next call, under the same id."""
        async with self._flushing:
            if not (self._waiting or self._batches):
                return
            await self.scenarios.sync()
            outcomes = await asyncio.gather(*map(self._store_batch, list(self._batches)), return_exceptions=True)
            outcomes += await asyncio.gather(*map(self._store_batch, self._make_batches()), return_exceptions=True)
            for outcome in outcomes:
                if isinstance(outcome, BaseException):
                    raise outcome

    async def erase(self, user: str) -> None:
        """Takes the user out of every result."""
        await self._forget(key_of(user), is_counted=True)

    async def merge(self, source: str, target: str) -> None:
        """The target takes over the source's place in each experiment that it is not in. No total changes."""
        with suppress(UnavailableError):  # other users' notes may be for a node that is down
            await self.flush()
        visitor = Activity.unpack(*await self._store.read_activity([key_of(source)]))

        def adopt(account: Activity) -> Activity:
            for experiment, entry in visitor.entries.items():
                if experiment not in account.entries or not account.entries[experiment].lists:
                    account.entries[experiment] = entry
            account.events = visitor.events | account.events
            account.shown += [own for own in visitor.shown if own not in account.shown]
            return account

        if visitor.entries or visitor.shown:
            await self._change({key_of(target): adopt}, is_counted=False)
        await self._forget(key_of(source), is_counted=False)

    def _note(self, user: str, note: Note) -> None:
        if self._room > 0:
            self._waiting.setdefault(key_of(user), []).append(note)
            self._room -= _size_of([note])
        else:
            metrics.NOTES_DROPPED.inc()

    def _make_batches(self) -> list[str]:
        """Gives their ids. It drops the notes that nothing needs: those of events from before every experiment.

        A user's record remembers one batch of each worker, so their notes wait while an earlier batch is unconfirmed.
        """
        unconfirmed = {key for batch in self._batches.values() for key in batch}
        ready = {key: notes for key, notes in self._waiting.items() if key not in unconfirmed}
        self._waiting = {key: notes for key, notes in self._waiting.items() if key in unconfirmed}
        running, by_shard = self.scenarios.by_experiment, defaultdict[int, list[tuple[bytes, list[Note]]]](list)
        since_us = min((own.experiment.started_us for own in running.values()), default=float("inf"))
        for key, notes in ready.items():
            kept = [n for n in notes if isinstance(n, ListNote) or n.clicked in running or n.happened_us >= since_us]
            self._room += _size_of(notes) - _size_of(kept)
            by_shard[shard_of(key)] += [(key, kept)] if kept else []
        made = {
            next(self._batch_ids): dict(users[start : start + _USERS_AT_ONCE])
            for users in by_shard.values()
            for start in range(0, len(users), _USERS_AT_ONCE)
        }
        self._batches |= made
        return list(made)

    async def _store_batch(self, write: str) -> None:
        def add(notes: list[Note], activity: Activity) -> Activity:
            activity.add(write, notes)
            return activity

        batch, oldest_us = self._batches[write], self._now_us() - LONGEST_WAIT_US
        due = {key: notes for key, notes in batch.items() if notes[0].time_us > oldest_us}
        await self._change({key: partial(add, notes) for key, notes in due.items()}, is_counted=True)
        self._room += sum(map(_size_of, self._batches.pop(write).values()))
        metrics.NOTES_DROPPED.inc(sum(len(notes) for key, notes in batch.items() if key not in due))

    async def _forget(self, key: bytes, is_counted: bool) -> None:
        """It leaves a marker for a few minutes, unless nothing was kept and no scenario could be noting the user."""
        self._room += _size_of(self._waiting.pop(key, ()))
        await self.scenarios.sync()
        is_noted = bool(self.scenarios.by_name) or any(key in batch for batch in self._batches.values())
        if is_noted or any(await self._store.read_activity([key])):
            await self._change({key: lambda _: Activity(erased_us=self._now_us())}, is_counted, is_erasure=True)

    async def _change(
        self, changes: Mapping[bytes, Callable[[Activity], Activity]], is_counted: bool, is_erasure: bool = False
    ) -> None:
        """Changes the records of some users of one shard and, if `is_counted`, the totals with them."""
        keys = list(changes)

        async def attempt() -> bool | None:
            records = await self._store.read_activity(keys)
            prepared = [self._prepared(*pair, changes[pair[0]], is_counted) for pair in zip(keys, records, strict=True)]
            made = await self._store.write_activity([change for change, _ in prepared], is_erasure)
            self._count([increments for (_, increments), is_made in zip(prepared, made, strict=True) if is_made])
            keys[:] = [key for key, is_made in zip(keys, made, strict=True) if not is_made]
            return None if keys else True

        if keys:
            await retry_on_conflict(attempt)

    def _prepared(
        self, key: bytes, record: bytes, change: Callable[[Activity], Activity], is_counted: bool
    ) -> tuple[ActivityChange, Increments]:
        activity, now_us = Activity.unpack(record), self._now_us()
        activity.tidy(self.scenarios.by_experiment, now_us)
        increments = {total: -amount for total, amount in activity.totals()}
        activity = change(activity)
        for total, amount in activity.totals():
            increments[total] = increments.get(total, 0) + amount
        activity.tidy(activity.entries, now_us)
        increments = {total: amount for total, amount in increments.items() if amount and is_counted}
        expires_s = now_us / SECOND_US + min(activity.lifetime_us / SECOND_US, self._store.retention_s or math.inf)
        named = {total_name(*total): amount for total, amount in increments.items()}
        return ActivityChange(key, record, activity.pack(), expires_s, named), increments

    def _count(self, made: Sequence[Increments]) -> None:
        added = defaultdict[tuple[str, int, str], float](float)
        for increments in made:
            for total, amount in increments.items():
                added[total] += max(amount, 0)
        for (experiment, variant, name), amount in added.items():
            if name in metrics.BY_VARIANT and (scenario := self.scenarios.by_experiment.get(experiment)):
                metrics.count_for_variant(name, scenario.name, scenario.experiment.variants[variant][0], amount)


def _size_of(notes: Sequence[Note]) -> int:
    return len(notes) + sum(len(note.shown) // _ITEMS_IN_A_NOTE for note in notes if isinstance(note, ListNote))
