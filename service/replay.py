"""Getting a user's profile for a read: from the cache if it is good, else from the history."""

from contextlib import suppress
from typing import NamedTuple

from service.backend import Backend
from service.errors import UnavailableError
from service.events import Event, Head, in_time_order
from service.profiles import EMPTY, Extension, Placement, Profile, extend
from service.stores.base import Write


class Replay(NamedTuple):
    head: bytes | None
    events: list[Event]
    profile: Profile
    placements: list[Placement | None]


async def replay(backend: Backend, user: str) -> Replay:
    (stored,) = await backend.store.read_histories([user])
    if not Head.unpack(stored.head).version:
        return Replay(None, [], EMPTY, [])

    def run() -> Replay:
        events = in_time_order(map(Event.unpack, stored.events))
        return Replay(stored.head, events, *extend(backend.bundle, [Extension(user, EMPTY, events)])[0])

    return await backend.replays.run(run)


async def current_profile(backend: Backend, user: str) -> Profile:
    (record,) = await backend.store.read([user])
    profile, slot = backend.cache.find(record)
    if profile:
        return profile
    head, _, profile, _ = await replay(backend, user)
    if head:
        # Conditional on the head, so it neither hides a newer event nor revives a deleted user. A store that
        # is full can still be read from.
        with suppress(UnavailableError):
            await backend.store.write([Write(user, head, head, slot, backend.cache.pack(profile, Head.unpack(head)))])
    return profile
