"""What is remembered of a user whose history was deleted. A new history under that id starts from it.

After an erasure it keeps the old events out. After a merge it keeps the visitor from counting toward trends again.
It is stored under a hash of the user's id, and holds only times and hashes.
"""

from collections.abc import Iterable
from typing import NamedTuple

from splitrec.model.ids import timed_event_id
from splitrec.service.events import HEAD_WITH_PAST_SIZE, VERSION_SIZE, Event, HistoryVersion
from splitrec.service.state.event_index import FINGERPRINT_SIZE, fingerprint
from splitrec.service.stores.base import Marker, Store

ERASURE_LASTS_S = 365 * 86_400
_MERGE_LASTS_S = 86_400
_IDS_KEPT = 10_000


class Remembered(NamedTuple):
    version: HistoryVersion
    # Hashes of the erased events' ids. By these, an event with no time is known when a queue sends it again.
    erased_ids: bytes

    @staticmethod
    def unpack(content: bytes) -> "Remembered":
        return Remembered(HistoryVersion.unpack(content[:HEAD_WITH_PAST_SIZE]), content[HEAD_WITH_PAST_SIZE:])

    def erased_among(self, user: str, event_ids: Iterable[str]) -> set[str]:
        packed = self.erased_ids
        hashes = {packed[at : at + FINGERPRINT_SIZE] for at in range(0, len(packed), FINGERPRINT_SIZE)}
        return {event_id for event_id in event_ids if _hash_of(user, event_id) in hashes}

    def after_erasure(self, user: str, events: Iterable[Event], until_us: int) -> Marker:
        """A derived id needs no hash, as its event has a time."""
        given_ids = [event.id for event in events if event.id != timed_event_id(event.item, event.type, event.time_us)]
        erased_ids = self.erased_ids + b"".join(_hash_of(user, event_id) for event_id in given_ids[-_IDS_KEPT:])
        version = self.version._replace(refused_until_us=max(until_us, self.version.refused_until_us))
        return _packed(version, erased_ids[-FINGERPRINT_SIZE * _IDS_KEPT :])

    def after_merge(self, now_us: int) -> Marker:
        """The events have left as trimmed ones do, and nothing counts toward trends for a day after a trim."""
        return _packed(self.version._replace(trimmed_us=now_us), self.erased_ids)


async def erased_until_us(store: Store, user: str) -> int:
    """It is 0 for a user who has not been erased."""
    return Remembered.unpack(*await store.read_markers([user])).version.refused_until_us


def _packed(version: HistoryVersion, erased_ids: bytes) -> Marker:
    content = version._replace(token=bytes(VERSION_SIZE)).pack() + erased_ids
    return Marker(content, ERASURE_LASTS_S if version.refused_until_us else _MERGE_LASTS_S)


def _hash_of(user: str, event_id: str) -> bytes:
    return fingerprint(f"{user}\0{event_id}")
