"""Users' states in the store. One is trusted only if it is undamaged, this model's, and up to date."""

import random
import zlib
from hashlib import blake2b
from typing import NamedTuple

from splitrec.service.events import VERSION_SIZE, HistoryVersion
from splitrec.service.state.item_codes import ItemCodes
from splitrec.service.state.user_state import EMPTY, UserState
from splitrec.service.stores.base import NO_PROFILE, Cache, Profile, Record

# A state of another format is treated like another model's: it is replayed, never migrated.
_FORMAT = b"\x05"
_PROVISIONAL, _EXACT = b"p", b"e"
_CHECKSUM_SIZE = _LENGTH_SIZE = 4


class CacheEntry(NamedTuple):
    head: bytes | None
    version: HistoryVersion
    slot: int  # where this model's state is, or should go
    state: UserState | None  # None if the history must be replayed
    profile: Profile = NO_PROFILE


class StateCache:
    def __init__(self, model_id: str, items: ItemCodes) -> None:
        """A state also depends on the types' roles, which may change under one model."""
        self.model_id, self._are_current = model_id, items.are_current
        self._tag = _FORMAT + blake2b(repr((model_id, items.roles.named)).encode(), digest_size=12).digest()
        self._kind_at = len(self._tag) + VERSION_SIZE
        self._state_at = self._kind_at + len(_EXACT) + _CHECKSUM_SIZE

    def pack(self, state: UserState, version: HistoryVersion) -> Cache:
        """Where there is an archive, its items go in front of the event index, as they change only with a trim."""
        index = state.event_index
        if version.archive_size:
            index = len(state.archived).to_bytes(_LENGTH_SIZE) + state.archived + index
        return Cache(self._header(state.threads, index, state.is_provisional, version.token) + state.threads, index)

    def find(self, record: Record) -> CacheEntry:
        head, version = record.head, HistoryVersion.unpack(record.head)
        if head is None:
            return CacheEntry(head, version, 0, EMPTY, record.profile)
        for slot, (stored, index) in enumerate(record.caches):
            if stored.startswith(self._tag):
                return CacheEntry(head, version, slot, self._unpack(stored, index, version), record.profile)
        slots = range(len(record.caches))
        spare = [slot for slot in slots if not record.caches[slot].state]
        stale = [slot for slot in slots if not record.caches[slot].state.startswith(version.token, len(self._tag))]
        # At random, so that two live models soon displace a retired third instead of each other.
        return CacheEntry(head, version, (spare or stale or [random.choice(slots)])[0], None, record.profile)

    def _unpack(self, stored: bytes, index: bytes, version: HistoryVersion) -> UserState | None:
        threads, is_provisional = stored[self._state_at :], stored.startswith(_PROVISIONAL, self._kind_at)
        if not stored.startswith(self._header(threads, index, is_provisional, version.token)):
            return None
        archived = b""
        if version.archive_size:
            end = _LENGTH_SIZE + int.from_bytes(index[:_LENGTH_SIZE])
            archived, index = index[_LENGTH_SIZE:end], index[end:]
        return UserState(threads, index, is_provisional, archived) if self._are_current(index) else None

    def _header(self, threads: bytes, index: bytes, is_provisional: bool, token: bytes) -> bytes:
        checksum = zlib.crc32(index, zlib.crc32(threads)).to_bytes(_CHECKSUM_SIZE)
        return self._tag + token + (_PROVISIONAL if is_provisional else _EXACT) + checksum
