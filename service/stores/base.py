"""What a store must do. It keeps opaque bytes, and raises UnavailableError when it cannot answer."""

import asyncio
import random
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping, Sequence
from hashlib import blake2b
from types import MappingProxyType
from typing import Literal, NamedTuple, Protocol, TypeVar

from splitrec.service import metrics
from splitrec.service.errors import UnavailableError

# Two, so that workers with an old and a new model do not evict each other's states.
CACHE_SLOTS = 2
PAGE = 1000  # the most users or items that one step of a long task takes
TRIMMED_IDS_S = 86_400  # how long the ids of trimmed events are kept after a user's latest trim
NO_HISTORY = b""  # what `Store.delete` can expect in place of a head
COUNT_BATCHES_AT_ONCE = 32
COUNTS_KEPT_US = 5_000_000  # a batch stays in the log this long though a snapshot has it, for workers that are behind
IMPRESSIONS_KEPT_S = 30 * 86_400  # after a user's last, unless the retention time is shorter
SHARDS = 16  # users' activity is spread over so many parts, each with its own totals
_RETRY_S = 10

T = TypeVar("T")
DocumentName = Literal["scenarios", "settings", "deletions", "retrainings", "syncs", "probe"]
ProfilePart = Literal["attributes", "impressions"]


class Cache(NamedTuple):
    """One model's thread state for a user. Both parts are empty where there is none."""

    state: bytes
    event_index: bytes  # grows by a record for each event


NO_CACHE = Cache(b"", b"")


class Profile(NamedTuple):
    """What is kept of a user beside their history, and even without one. No bytes stand for nothing."""

    attributes: bytes = b""
    impressions: bytes = b""


NO_PROFILE = Profile()


class ProfileChange(NamedTuple):
    """A new part of a profile. It is stored only if that part is still `expected`."""

    user: str
    expected: bytes
    content: bytes


class Record(NamedTuple):
    head: bytes | None  # None for a user with no history
    caches: Sequence[Cache]
    profile: Profile = NO_PROFILE


class StoredHistory(NamedTuple):
    head: bytes | None
    events: Sequence[bytes]
    archive: Sequence[bytes] = ()  # blocks of the events that have been trimmed


class Marker(NamedTuple):
    """What is kept for a while, under a hash of their id, of a user whose history was deleted."""

    content: bytes
    kept_s: int


class Expiry(NamedTuple):
    """When a user is to be erased. It is set only if their head is still this one."""

    user: str
    head: bytes
    expires_s: float | None  # None for never
    may_postpone: bool = True


class Write(NamedTuple):
    """A change to one user, made whole if the user's head is still `expected`, and otherwise not at all."""

    user: str
    expected: bytes | None
    head: bytes
    slot: int
    cache: Cache  # NO_CACHE empties the slot
    index_kept: int = 0  # how many of the event index's bytes the slot already holds
    events: Sequence[bytes] = ()
    replace: bool = False  # whether `events` replace the history or extend it; then none of the index is kept
    trimmed_ids: bytes = b""  # unless empty, these replace the user's trimmed ids
    archive: Sequence[bytes] = ()  # only with `replace`
    replace_archive: bool = False  # whether `archive` replaces the user's blocks or extends them
    marker: bytes = b""  # a first write is made only if this is the content of the user's marker


class ItemRecord(NamedTuple):
    """The fields that the shop has set on an item, or a change to some of them."""

    item: str
    fields: Mapping[str, bytes] = MappingProxyType({})  # JSON, by any name; in a change, no bytes remove the field
    is_damaged: bool = False  # whether the store left out something that it could not read


class Cursor(NamedTuple):
    """How far a reader has followed the changes to items: the last one that it saw."""

    number: int = 0
    write: bytes = b""  # the id of the write that made the change, if the store knew it


class ItemChanges(NamedTuple):
    records: list[ItemRecord]  # a page of the items that have changed, each whole
    cursor: Cursor
    lost: bool  # whether the store may have lost the cursor's change; the records then start from its first


class CountLog(NamedTuple):
    """The store keeps the live counts as a snapshot and the numbered batches since."""

    snapshot_number: int  # of the last batch that it includes; 0 if there is no snapshot
    # None if the batches go on from the reader's cursor. Otherwise they go on from this, which may be empty.
    snapshot: bytes | None
    batches: Sequence[tuple[int, bytes]]
    now_s: int  # by the store's clock


class Document(NamedTuple):
    """A value that all workers share, and that is replaced whole."""

    stamp: bytes = b""  # it differs after every write, and is empty before the first
    packed: bytes = b""

    @staticmethod
    def of(packed: bytes) -> "Document":
        return Document(secrets.token_hex(8).encode(), packed)


class ActivityChange(NamedTuple):
    """A user's new record and what it adds to the totals. Both are made only if the record is still `expected`."""

    key: bytes
    expected: bytes  # no bytes stand for no record, here and in `record`
    record: bytes
    expires_s: float
    increments: Mapping[str, float]


def key_of(user: str) -> bytes:
    """The hash that a user's activity and marker are kept under."""
    return blake2b(user.encode(), digest_size=12).digest()


def shard_of(key: bytes) -> int:
    return key[0] % SHARDS


def lifetime_s(part: ProfilePart, retention_s: int | None) -> int | None:
    """How long a part of a profile is kept after a write to it. Attributes also last as long as the history."""
    return retention_s if part == "attributes" else min(retention_s or IMPRESSIONS_KEPT_S, IMPRESSIONS_KEPT_S)


def store_failure(name: str, cause: object) -> UnavailableError:
    metrics.STORE_ERRORS.inc()
    return UnavailableError(f"{name} is unavailable: {str(cause) or 'it did not answer in time'}")


async def retry_on_conflict(attempt: Callable[[], Awaitable[T | None]]) -> T:
    """Repeats a compare-and-set, with backoff, while it gives None because another writer came first."""
    pause_s, deadline_s = 0.002, time.monotonic() + _RETRY_S
    while (result := await attempt()) is None:
        if time.monotonic() > deadline_s:
            raise UnavailableError("too many requests are writing to one user at once")
        await asyncio.sleep(random.uniform(0, pause_s))
        pause_s = min(2 * pause_s, 0.25)
    return result


class Store(Protocol):
    retention_s: int | None  # how long the writes from now on keep their users

    @property
    def waits_for_replicas(self) -> bool:
        """If so, a duplicate must be written too. It may be the retry of a write that no replica got."""

    async def check_durability(self) -> None:
        """Raises SplitrecError, with the remedy, if the store could lose what it has acknowledged."""

    async def check(self) -> None:
        """Raises UnavailableError unless the store serves some users, and SplitrecError if it never could."""

    def node_of(self, user: str) -> Hashable:
        """The node that holds a user, as far as is known. Users of one node are batched together, and fail together."""

    async def read(self, users: Sequence[str]) -> list[Record]: ...

    async def read_histories(self, users: Sequence[str]) -> list[StoredHistory]: ...

    async def read_trimmed_ids(self, users: Sequence[str]) -> list[bytes]:
        """What each user's latest trim wrote as `trimmed_ids`, or nothing once that or the history has expired."""

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        """Gives whether each write was made.

        Writes that all leave the head as it is only replace cached states. They never wait for replicas, and where
        Redis takes no writes for lack of replicas, they are not made, with no error.
        """

    async def write_profiles(self, part: ProfilePart, changes: Sequence[ProfileChange]) -> list[bool]:
        """Gives whether each was made. Impressions wait for no disk or replica, and leave the last room to events."""

    async def renew_profiles(self, part: ProfilePart, users: Sequence[str], retention_s: int | None) -> None:
        """Gives these the lifetime of a write under this retention time. Impressions are never kept longer for it."""

    async def read_markers(self, users: Sequence[str]) -> list[bytes]: ...

    async def delete(self, user: str, expected: bytes | None = None, marker: Marker | None = None) -> bool:
        """Erases a user. Given a head or NO_HISTORY, it does so only if that is still theirs, and gives whether it was.

        It waits for replicas even when nothing is left to erase, so a retry vouches for the try before it.
        """

    def users(self, having: ProfilePart | None = None) -> AsyncIterator[list[str]]:
        """Lists, in pages, everyone who has a history or this part throughout, or else raises. Nobody comes twice."""

    async def set_expiries(self, expiries: Sequence[Expiry]) -> None: ...

    async def put_items(self, records: Sequence[ItemRecord]) -> None:
        """Sets and removes the fields that the records name, each record at once. An item's other fields stay."""

    async def drop_items(self, items: Sequence[str], last_number: int, /) -> None:
        """Removes all trace of those of these items that have had no change after the one with this number."""

    async def read_item(self, item: str) -> ItemRecord | None: ...

    async def item_changes(self, cursor: Cursor) -> ItemChanges: ...

    async def add_counts(self, batch: bytes) -> None: ...

    async def read_counts(self, cursor: int) -> CountLog:
        """A page of the batches after the one with this number. A new reader's cursor is 0."""

    async def put_snapshot(self, number: int, snapshot: bytes) -> None:
        """Replaces the batches up to this one. It does nothing if that is gone, or a newer snapshot is there."""

    async def read_document(self, name: DocumentName, known_stamp: bytes = b"") -> Document:
        """It leaves out the content if the stamp is the known one."""

    async def write_document(self, name: DocumentName, expected_stamp: bytes, document: Document) -> bool: ...

    async def read_activity(self, keys: Sequence[bytes]) -> list[bytes]:
        """A key that has no record gives no bytes."""

    async def write_activity(self, changes: Sequence[ActivityChange], is_erasure: bool = False) -> list[bool]:
        """Gives whether each was made. The keys are of one shard. A full store takes only an erasure."""

    async def expire_activity_by(self, expires_s: float) -> None:
        """Brings forward the expiry of every record that would last longer."""

    async def now_us(self) -> int:
        """By the store's own clock."""

    async def read_totals(self, names: Sequence[str]) -> list[float]:
        """Each is the sum over all shards."""

    async def drop_totals(self, names: Sequence[str]) -> None: ...

    async def tidy(self) -> None:
        """Erases some of what has expired."""

    async def close(self) -> None: ...
