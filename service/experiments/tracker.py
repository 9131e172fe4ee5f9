"""Noting lists, clicks, goals and returns, and storing the notes in the background, each once.

A user's record and the totals that it adds to change together, by compare-and-set. So the variants' totals are always
the sum of the records, with any number of workers.
"""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from splitrec.model.ranking.rotation import MOST_REMEMBERED, Shown, worth_remembering
from splitrec.model.times import DAY_US, SECOND_US
from splitrec.service import metrics
from splitrec.service.batching import Batcher, NodeBatchers
from splitrec.service.errors import UnavailableError
from splitrec.service.experiments.activity import Activity
from splitrec.service.experiments.counting import Counting
from splitrec.service.experiments.days import drop_days
from splitrec.service.experiments.notes import (
    LONGEST_WAIT_US,
    CountsNote,
    EventNote,
    ListNote,
    ListSource,
    Note,
    VisitNote,
    size_of,
)
from splitrec.service.experiments.records import Records
from splitrec.service.experiments.replica import ScenarioReplica
from splitrec.service.experiments.scenario import Variant
from splitrec.service.experiments.totals import DEPLOYMENT, day_name
from splitrec.service.stores.base import Store, key_of, shard_of

_MOST_WAITING = 100_000  # notes
_USERS_AT_ONCE = 200
_VISITORS_KEPT = 200_000  # beyond so many in a day, some users are noted again, which their records ignore
_CLOCKS_AGREE_US = 50_000
_FOLLOWS_MERGE_US = 60 * SECOND_US  # for so long, what a merged visitor does counts for the account
_READ_QUEUE: dict[str, Any] = {"keys": 64, "lanes": 2, "limit": 2**14, "max_wait_s": 5}

Notes = dict[bytes, list[Note]]  # by the users' keys


class Tracker:
    def __init__(self, store: Store, now_us: Callable[[], int]) -> None:
        self._store, self._worker_us = store, now_us
        self._clock_behind_us = 0
        self.scenarios = ScenarioReplica(store, self.now_us)
        self._records = Records(store, self.scenarios, self.now_us)
        self._flushing = asyncio.Lock()
        # A shard lies on the node that a user with its number for an id would.
        self._reads: NodeBatchers[bytes, bytes] = NodeBatchers(
            store.node_of, partial(Batcher, "shown lists", store.read_activity, **_READ_QUEUE)
        )
        self._waiting: Notes = {}
        self._room = _MOST_WAITING
        self._batches: dict[str, Notes] = {}  # being stored, by their ids. Each has the users of one shard
        self._batch_ids = map(f"{secrets.token_hex(4)}-{{:x}}".format, count())
        self._counts = defaultdict[tuple[int, str], int](int)  # of the deployment, by day and name
        self._counts_key = secrets.token_bytes(12)  # its record only remembers which of them are stored
        self._visitors, self._visitors_day = set[int](), 0  # those who have been noted on that day
        self._tidied_day = 0

    def now_us(self) -> int:
        """By the store's clock, so that all workers agree on what came first."""
        return self._worker_us() + self._clock_behind_us

    async def sync_clock(self) -> None:
        before_us, store_us, after_us = self._worker_us(), await self._store.now_us(), self._worker_us()
        if after_us - before_us < _CLOCKS_AGREE_US:
            behind_us = store_us - (before_us + after_us) // 2
            self._clock_behind_us = behind_us if abs(behind_us) > _CLOCKS_AGREE_US else 0

    def note_list(self, user: str | None, worker_us: int, variant: Variant | None, shown: list[str]) -> None:
        """It was served at this time by the worker's clock. `shown` are its items, if `rotate` is to remember them."""
        time_us = worker_us + self._clock_behind_us
        self._counts[time_us // DAY_US, "lists"] += 1
        if user:
            self.note_visit(user, time_us)
            if variant or shown:
                source = variant.source if variant else ListSource()
                self._note(key_of(user), [ListNote(time_us, source, shown[:MOST_REMEMBERED], worker_us)])

    def note_visit(self, user: str, time_us: int) -> None:
        if time_us // DAY_US != self._visitors_day or len(self._visitors) >= _VISITORS_KEPT:
            self._visitors, self._visitors_day = set(), time_us // DAY_US
        if hash(user) not in self._visitors:
            self._visitors.add(hash(user))
            self._note(key_of(user), [VisitNote(time_us)])

    def note_outcomes(self, status: str, events: int, time_us: int) -> None:
        self._counts[time_us // DAY_US, status] += events

    def note_event(self, user: str, note: EventNote) -> None:
        self._note(key_of(user), [note])

    async def make_room(self) -> None:
        """A caller that notes much at once waits here, so that no note is dropped."""
        if self._room < _MOST_WAITING * 3 // 4:
            await self.try_flush()

    async def shown_to(self, user: str) -> list[Shown]:
        """The lists that are remembered for `rotate`, with those that this worker has yet to store."""
        key = key_of(user)
        notes = (note for notes in (*self._batches.values(), self._waiting) for note in notes.get(key, ()))
        unstored = [note for note in notes if isinstance(note, ListNote) and note.shown]
        activity = Activity.unpack(await self._reads.of(str(shard_of(key))).do(key))
        if not unstored:
            return activity.shown
        stored_us = {time_us for time_us, _ in activity.shown}
        further = (note for note in unstored if note.shown_us not in stored_us and note.time_us > activity.erased_us)
        return worth_remembering(
            [*activity.shown, *((note.shown_us, note.shown) for note in further)], self._worker_us()
        )

    async def flush(self) -> None:
        """A batch that fails is sent again by the next call, under the same id."""
        async with self._flushing:
            if counts := {day_name(DEPLOYMENT, day * DAY_US, name): n for (day, name), n in self._counts.items()}:
                self._counts.clear()
                self._note(self._counts_key, [CountsNote(self.now_us(), counts)])
            if not (self._waiting or self._batches):
                return
            await self.scenarios.sync()
            outcomes = await asyncio.gather(*map(self._store_batch, list(self._batches)), return_exceptions=True)
            outcomes += await asyncio.gather(*map(self._store_batch, self._make_batches()), return_exceptions=True)
            for outcome in outcomes:
                if isinstance(outcome, BaseException):
                    raise outcome

    async def try_flush(self) -> None:
        """For a caller that can go on without: a store that takes no writes, or lacks a node, may still be read."""
        with suppress(UnavailableError):
            await self.flush()

    async def drop_old_days(self) -> None:
        if (today := self.now_us() // DAY_US) != self._tidied_day:
            series = [DEPLOYMENT, *(scenario.series for scenario in self.scenarios.by_name.values())]
            await drop_days(self._store, series, self.now_us())
            self._tidied_day = today

    async def erase(self, user: str) -> None:
        """Takes the user out of the running experiments. The days and the finished ones hold only sums."""
        key = key_of(user)
        self._room += size_of(self._waiting.pop(key, ()))
        self._visitors.discard(hash(user))
        await self.scenarios.sync()

        def erase(counting: Counting) -> None:
            entries, running = counting.activity.entries, self.scenarios.by_experiment
            ended = {name: entry for name, entry in entries.items() if name not in running}
            counting.activity = Activity(erased_us=self.now_us())
            counting.moved_out = Activity(ended)

        await self._records.change({key: erase}, is_erasure=True)

    async def has_merged(self, source: str, target: str) -> bool:
        """Whether a merge has ended, and nothing of the visitor has been counted since."""
        visitor = Activity.unpack(*await self._store.read_activity([key_of(source)]))
        return visitor.merged_into == key_of(target).hex() and visitor.is_blank

    async def merge(self, source: str, target: str) -> None:
        """The visitor's record is closed, copied to the account and then emptied. It is safe to repeat."""
        await self.try_flush()
        await self.scenarios.sync()
        key, into, closed = key_of(source), key_of(target), [b""]

        def close(counting: Counting) -> None:
            visitor = counting.activity
            if visitor.merged_into != into.hex():
                visitor.merged_into, visitor.merged_us = into.hex(), self.now_us()
            closed[0] = visitor.pack()
            if visitor.is_blank:  # a failure before the copy would lose nothing
                empty(counting)

        def adopt(counting: Counting) -> None:
            visitor, account = Activity.unpack(closed[0]), counting.activity
            account.merged_into, account.merged_us = "", 0
            if account.takes(f"{visitor.merged_us:x}-0"):
                counting.adopt(visitor)

        def empty(counting: Counting) -> None:
            counting.moved_out = visitor = counting.activity
            counting.activity = Activity(
                writes=visitor.writes, merged_into=visitor.merged_into, merged_us=visitor.merged_us
            )

        await self._records.change({key: close})
        await self._records.change({into: adopt})
        if not Activity.unpack(closed[0]).is_blank:
            await self._records.change({key: empty})

    def _note(self, key: bytes, notes: list[Note]) -> None:
        if self._room > 0:
            self._waiting.setdefault(key, []).extend(notes)
            self._room -= size_of(notes)
        else:
            metrics.NOTES_DROPPED.inc(len(notes))

    def _make_batches(self) -> list[str]:
        """Gives their ids.

        A user's record remembers one batch of each worker, so their notes wait while an earlier batch is unconfirmed.
        """
        unconfirmed = {key for batch in self._batches.values() for key in batch}
        by_shard = defaultdict[int, list[tuple[bytes, list[Note]]]](list)
        for key in self._waiting.keys() - unconfirmed:
            by_shard[shard_of(key)].append((key, self._waiting.pop(key)))
        made = {
            next(self._batch_ids): dict(users[start : start + _USERS_AT_ONCE])
            for users in by_shard.values()
            for start in range(0, len(users), _USERS_AT_ONCE)
        }
        self._batches |= made
        return list(made)

    async def _store_batch(self, write: str) -> None:
        batch, oldest_us = self._batches[write], self.now_us() - LONGEST_WAIT_US
        accounts: dict[bytes, bytes] = {}  # for the visitors who turn out to have been merged

        def add(key: bytes, counting: Counting) -> None:
            activity = counting.activity
            accounts.pop(key, None)
            if batch[key][0].time_us < activity.merged_us + _FOLLOWS_MERGE_US and write not in activity.writes:
                accounts[key] = bytes.fromhex(activity.merged_into)
            elif activity.takes(write):
                activity.merged_into, activity.merged_us = "", 0
                counting.add(batch[key])

        due = {key: partial(add, key) for key, notes in batch.items() if notes[0].time_us > oldest_us}
        await self._records.change(due)
        self._room += sum(map(size_of, self._batches.pop(write).values()))
        metrics.NOTES_DROPPED.inc(sum(len(notes) for key, notes in batch.items() if key not in due))
        for key, account in accounts.items():
            self._note(account, batch[key])
