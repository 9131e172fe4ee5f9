"""Profiles as stored bytes. One is trusted only if it is whole, this model's, and of the current history."""

import random
import zlib
from typing import Any

import numpy as np

from model.runtime.bundle import Bundle
from model.runtime.recommender import States
from service.events import Head
from service.profiles import EMPTY, TRAIL, Profile
from service.stores.base import Cache, Record

# Another format counts as another model's state: it is replayed, never migrated.
_FORMAT = b"\x01"
_CHECKSUM_SIZE = 4


class ProfileCache:
    def __init__(self, bundle: Bundle) -> None:
        self._tag = _FORMAT + bundle.id.encode()
        self._blank = bundle.recommender.blank

    def pack(self, profile: Profile, head: Head) -> Cache:
        body = b"".join([self._tag, head.version, *(part.tobytes() for part in profile.state or self._blank)])
        trail = profile.trail.tobytes()
        return Cache(body + _checksum(body, trail), trail)

    def find(self, record: Record) -> tuple[Profile | None, int]:
        """The user's profile, or None if it takes a replay; and the slot to store it in."""
        if record.head is None:
            return EMPTY, 0
        version = Head.unpack(record.head).version
        for slot, cache in enumerate(record.caches):
            if cache.state.startswith(self._tag):
                return self._unpack(cache, version), slot
        slots = range(len(record.caches))
        spare = [slot for slot in slots if not record.caches[slot].state]
        stale = [slot for slot in slots if not record.caches[slot].state.startswith(version, len(self._tag))]
        # At random, so that two live models soon displace a retired third instead of each other.
        return None, (spare or stale or [random.choice(slots)])[0]

    def _unpack(self, cache: Cache, version: bytes) -> Profile | None:
        body, checksum = cache.state[:-_CHECKSUM_SIZE], cache.state[-_CHECKSUM_SIZE:]
        if not body.startswith(version, len(self._tag)) or checksum != _checksum(body, cache.trail):
            return None
        at = len(self._tag) + len(version)
        parts: list[Any] = []
        for like in self._blank:
            parts.append(np.frombuffer(body, like.dtype, like.size, at).reshape(like.shape).copy())
            at += like.nbytes
        return Profile(States(*parts), np.frombuffer(cache.trail, TRAIL))


def _checksum(body: bytes, trail: bytes) -> bytes:
    return zlib.crc32(trail, zlib.crc32(body)).to_bytes(_CHECKSUM_SIZE)
