"""Making a user's profile from their stored history, for a read."""

from contextlib import suppress
from typing import Any, NamedTuple

from service import metrics
from service.batching import Batcher
from service.cache import ProfileCache
from service.errors import UnavailableError
from service.events import Event, Head, in_time_order
from service.profiles import EMPTY, Extension, Placement, Profile, Profiler
from service.stores.base import Store, Write

# For work on one user's whole history.
SLOW_QUEUE: dict[str, Any] = {"keys": 1, "lanes": 32, "limit": 2**13, "patience_s": 30}


class Replay(NamedTuple):
    events: list[Event]
    profile: Profile
    placements: list[Placement | None]


class Replays:
    def __init__(self, store: Store, profiler: Profiler, cache: ProfileCache) -> None:
        self._store, self._profiler, self._cache = store, profiler, cache
        self._queue: Batcher[tuple[str, int | None], Replay] = Batcher("replays", self._replay, **SLOW_QUEUE)

    async def replay(self, user: str, slot: int | None = None) -> Replay:
        """Given a slot, the profile is stored there too."""
        metrics.REPLAYS.labels("threads" if slot is None else "recommend").inc()
        return await self._queue.do((user, slot), user)

    async def _replay(self, jobs: list[tuple[str, int | None]]) -> list[Replay]:
        user = jobs[0][0]
        (stored,) = await self._store.read_histories([user])
        head = Head.unpack(stored.head)
        events = in_time_order(map(Event.unpack, stored.events))
        profile, placements = await self._profiler.extend_in_turns(Extension(user, EMPTY, events))
        slots = [slot for _, slot in jobs if slot is not None]
        if slots and stored.head:
            # Conditional on the head, so it neither hides a newer event nor revives a deleted user. A store that
            # is full can still be read from.
            with suppress(UnavailableError):
                await self._store.write(
                    [Write(user, stored.head, stored.head, slots[0], self._cache.pack(profile, head))]
                )
        return [Replay(events, profile, placements)] * len(jobs)
