"""Rebuilding the states that the store lacks, as after a publish or an expiry, without holding up requests."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from splitrec.service import metrics
from splitrec.service.batching import Batcher, NodeBatchers
from splitrec.service.errors import UnavailableError
from splitrec.service.events import Event
from splitrec.service.history.snapshot import Snapshot, Snapshots
from splitrec.service.log_config import log
from splitrec.service.state.cache import CacheEntry, StateCache
from splitrec.service.state.replay import Replayer
from splitrec.service.state.stepping import Lane
from splitrec.service.state.user_state import Assignment, UserState
from splitrec.service.stores.base import Store, Write

# The limits of a queue whose jobs each work on one user's whole history.
SLOW_QUEUE: dict[str, Any] = {"keys": 1, "lanes": 32, "limit": 2**13, "max_wait_s": 30}
# A rebuild that is dropped or gives up starts again when a request next meets the provisional state.
_MAX_REBUILDS, _REBUILDS_AT_ONCE, _ATTEMPTS = 2**13, 32, 5
_AFTER_REPLY_S = 0.002


class Replay(NamedTuple):
    """A whole history, with the thread of each event."""

    events: list[Event]
    state: UserState
    assignments: list[Assignment | None]
    damaged: Sequence[int] = ()  # the places of the stored events that cannot be read


class Replays:
    def __init__(self, store: Store, cache: StateCache, snapshots: Snapshots, replayer: Replayer) -> None:
        self._store, self._cache, self._snapshots, self._replayer = store, cache, snapshots, replayer
        self._misses: NodeBatchers[tuple[str, CacheEntry], UserState] = NodeBatchers(
            store.node_of, lambda: Batcher("replays", self._fill_cache, **SLOW_QUEUE)
        )
        self._wholes: NodeBatchers[str, Replay] = NodeBatchers(
            store.node_of, lambda: Batcher("replays", self._replay_whole, **SLOW_QUEUE)
        )
        self._rebuilding: dict[str, asyncio.Task[None]] = {}
        self._storing: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(_REBUILDS_AT_ONCE)

    async def state_for_read(self, user: str, miss: CacheEntry) -> UserState:
        """The state of a user who has none cached. For a long history it is provisional."""
        metrics.REPLAYS.labels("recommend").inc()
        return await self._misses.of(user).do((user, miss), user)

    async def replay(self, user: str) -> Replay:
        """Replays the stored history from its start, whatever is cached."""
        metrics.REPLAYS.labels("threads").inc()
        return await self._wholes.of(user).do(user, user)

    def rebuild_later(self, user: str) -> None:
        """Has the user's provisional state replaced by the exact one, in the background."""
        if user not in self._rebuilding and len(self._rebuilding) < _MAX_REBUILDS:
            self._rebuilding[user] = asyncio.create_task(self._rebuild_in_turn(user))

    def tasks(self) -> list[asyncio.Task[None]]:
        """The work that is going on in the background."""
        return [*self._storing, *self._rebuilding.values()]

    def stop(self) -> None:
        for task in self.tasks():
            task.cancel()

    async def rebuild(self, user: str, lane: Lane = "long") -> UserState:
        """Computes the exact state and stores it.

        Writers never wait for this. If one comes first, the next attempt starts from the checkpoint that the last one
        left, so it has only the new events to take.
        """
        for _ in range(_ATTEMPTS):
            snapshot = await self._snapshots.read(user)
            if snapshot.state and not snapshot.state.is_provisional:
                return snapshot.state
            state = await self._replayer.exact_state(user, snapshot.event_index, lane)
            state = state._replace(archived=await self._snapshots.archived_items(snapshot))
            if await self._store_state(user, snapshot, state):
                break
        return state

    async def _rebuild_in_turn(self, user: str) -> None:
        metrics.REPLAYS.labels("rebuild").inc()
        metrics.QUEUE_DEPTH.labels("rebuilds").inc()
        try:
            async with self._room:
                await self.rebuild(user, "background")
        except UnavailableError:
            pass  # the store's errors are counted, and requests report them
        except Exception as error:
            log(logging.ERROR, "a state could not be rebuilt", error)
        finally:
            metrics.QUEUE_DEPTH.labels("rebuilds").dec()
            del self._rebuilding[user]

    async def _fill_cache(self, jobs: list[tuple[str, CacheEntry]]) -> list[UserState]:
        user, miss = jobs[-1]
        snapshot = await self._snapshots.read(user, miss)
        state, _ = await self._replayer.replay(user, snapshot.event_index)
        state = state._replace(archived=await self._snapshots.archived_items(snapshot))
        if state.is_provisional:  # the reply need not wait for it to be stored
            self._storing.add(task := asyncio.create_task(self._store_provisional(user, snapshot, state)))
            task.add_done_callback(self._storing.discard)
        else:
            await self._store_state(user, snapshot, state)
        return [state] * len(jobs)

    async def _store_provisional(self, user: str, snapshot: Snapshot, state: UserState) -> None:
        await asyncio.sleep(_AFTER_REPLY_S)
        await self._store_state(user, snapshot, state)
        self.rebuild_later(user)

    async def _replay_whole(self, users: list[str]) -> list[Replay]:
        snapshot = await self._snapshots.with_events(users[0])
        state, assignments = await self._replayer.replay(users[0], snapshot.event_index, first=0)
        state = state._replace(archived=await self._snapshots.archived_items(snapshot))
        damaged = list(snapshot.history.damaged) if snapshot.history else []
        return [Replay(snapshot.events(), state, assignments, damaged)] * len(users)

    async def _store_state(self, user: str, snapshot: Snapshot, state: UserState) -> bool:
        """Gives False if the history has changed since the snapshot. Nothing is stored then, so no newer event is
        hidden and no erased user revived. A store that is full can still be read from, so its refusal is ignored."""
        if head := snapshot.head:
            with suppress(UnavailableError):
                cache = self._cache.pack(state, snapshot.version)
                return (await self._store.write([Write(user, head, head, snapshot.slot, cache)]))[0]
        return True
