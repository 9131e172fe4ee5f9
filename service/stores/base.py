"""What a store must do. It keeps opaque bytes, and raises UnavailableError when it cannot answer."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

# Two, so that workers with an old and a new model do not evict each other's states.
CACHE_SLOTS = 2


class Cache(NamedTuple):
    """One model's thread state for a user. Both parts are empty where there is none."""

    state: bytes
    trail: bytes  # grows by a record for each event


class Record(NamedTuple):
    head: bytes | None  # None for a user with no history
    caches: Sequence[Cache]


class StoredHistory(NamedTuple):
    head: bytes | None
    events: Sequence[bytes]


class Write(NamedTuple):
    """A change to one user, made whole if the user's head is still `expected`, and otherwise not at all."""

    user: str
    expected: bytes | None
    head: bytes
    slot: int
    cache: Cache
    trail_kept: int = 0  # how many of the trail's bytes the slot already holds
    events: Sequence[bytes] = ()
    replace: bool = False  # whether `events` replace the history or extend it; then none of the trail is kept


class Store(Protocol):
    async def check(self) -> None:
        """Raise unless the store is ready for use."""

    async def read(self, users: Sequence[str]) -> list[Record]: ...

    async def read_histories(self, users: Sequence[str]) -> list[StoredHistory]: ...

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        """Whether each write was made."""

    async def delete(self, user: str) -> None: ...

    async def close(self) -> None: ...
