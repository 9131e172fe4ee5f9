"""Users' states in the store. One is trusted only if it is undamaged, this model's, and up to date."""

import random
import zlib
from hashlib import blake2b
from typing import NamedTuple

from splitrec.service.history.events import VERSION_SIZE, HistoryVersion
from splitrec.service.state.item_codes import ItemCodes
from splitrec.service.state.user_state import EMPTY, UserState
from splitrec.service.stores.base import Cache, Record

# A state of another format is treated like another model's: it is replayed, never migrated.
_FORMAT = b"\x04"
_PROVISIONAL, _EXACT = b"p", b"e"
_CHECKSUM_SIZE = 4


class CacheEntry(NamedTuple):
    head: bytes | None
    version: HistoryVersion
    slot: int  # where this model's state is, or should go
    state: UserState | None  # None if the history must be replayed


class StateCache:
    def __init__(self, model_id: str, items: ItemCodes) -> None:
        """A state also depends on which types are negative, which may differ between workers of one model."""
        self.model_id, self._are_current = model_id, items.are_current
        self._tag = _FORMAT + blake2b(repr((model_id, sorted(items.roles.negatives))).encode(), digest_size=12).digest()
        self._kind_at = len(self._tag) + VERSION_SIZE
        self._state_at = self._kind_at + len(_EXACT) + _CHECKSUM_SIZE

    def pack(self, state: UserState, version: HistoryVersion) -> Cache:
        return Cache(self._header(state, version.token) + state.threads, state.event_index)

    def find(self, record: Record) -> CacheEntry:
        head, version = record.head, HistoryVersion.unpack(record.head)
        if head is None:
            return CacheEntry(head, version, 0, EMPTY)
        for slot, (stored, event_index) in enumerate(record.caches):
            if stored.startswith(self._tag):
                state = UserState(stored[self._state_at :], event_index, stored.startswith(_PROVISIONAL, self._kind_at))
                is_valid = stored.startswith(self._header(state, version.token)) and self._are_current(event_index)
                return CacheEntry(head, version, slot, state if is_valid else None)
        slots = range(len(record.caches))
        spare = [slot for slot in slots if not record.caches[slot].state]
        stale = [slot for slot in slots if not record.caches[slot].state.startswith(version.token, len(self._tag))]
        # At random, so that two live models soon displace a retired third instead of each other.
        return CacheEntry(head, version, (spare or stale or [random.choice(slots)])[0], None)

    def _header(self, state: UserState, token: bytes) -> bytes:
        checksum = zlib.crc32(state.event_index, zlib.crc32(state.threads)).to_bytes(_CHECKSUM_SIZE)
        return self._tag + token + (_PROVISIONAL if state.is_provisional else _EXACT) + checksum
