"""The names of a deployment's Redis keys. docs/formats.md describes them.

Deployments cannot reach each other's keys. A prefix has no brace or wildcard, and an id is percent-encoded, so a key's
first brace ends its prefix. The prefix `shop:items` is safe beside `shop` because no name below is used twice.
"""

import re
from binascii import crc_hqx
from collections.abc import Sequence
from functools import cache
from itertools import chain, count
from urllib.parse import quote, unquote

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from splitrec.service.stores.base import CACHE_SLOTS, SHARDS, DocumentName, Profile, key_of

HISTORY = ("head", "events", "archive")
# The stored name of an event index is `trail`.
_SLOTS = [(f"state{slot}", f"trail{slot}") for slot in range(CACHE_SLOTS)]
RECORD = ("head", *chain(*_SLOTS), *Profile._fields)
WRITE = [(*HISTORY, *names, "trimmed", "attributes") for names in _SLOTS]  # by slot
TRIMMED = ("head", "trimmed")
WITH_HISTORY = (*HISTORY, *chain(*_SLOTS), "trimmed")
EVERYTHING = (*WITH_HISTORY, *Profile._fields)
_ITEMS = ("fields", "changes", "writes")
_COUNTS = ("counts", "snapshot_number", "snapshot")
_ACTIVITY = ("records", "expiry", "totals")

_UNRESERVED = re.compile("[A-Za-z0-9_.~-]+")  # what `quote` would leave as it is


def tag_of(user: str) -> str:
    """The text in the braces of a user's keys, which keeps them all in one cluster slot."""
    return user if _UNRESERVED.fullmatch(user) else quote(user, safe="")


@cache
def _tags_by_slot() -> dict[int, int]:
    """For each slot of a cluster, the lowest number that lies in it as a tag."""
    tags: dict[int, int] = {}
    numbers = count()
    while len(tags) < REDIS_CLUSTER_HASH_SLOTS:
        number = next(numbers)
        tags.setdefault(crc_hqx(b"%d" % number, 0) % REDIS_CLUSTER_HASH_SLOTS, number)
    return tags


class Keys:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.items = [f"{prefix}:items:{{1}}:{name}" for name in _ITEMS]
        self.counts = [f"{prefix}:items:{{1}}:{name}" for name in _COUNTS]
        self.activity = [[f"{prefix}:activity:{{{shard}}}:{name}" for name in _ACTIVITY] for shard in range(SHARDS)]

    def of_anyone(self, name: str) -> str:
        """A pattern for SCAN."""
        return f"{self._prefix}:{{*}}:{name}"

    def of(self, user: str, names: Sequence[str]) -> list[str]:
        start = f"{self._prefix}:{{{tag_of(user)}}}:"
        return [start + name for name in names]

    def marker_of(self, user: str) -> str:
        """It holds no id, and yet lies in the user's slot, so that one script can see it with their history."""
        tag = _tags_by_slot()[key_slot(tag_of(user).encode())]
        return f"{self._prefix}:markers:{{{tag}}}:{key_of(user).hex()}"

    def document(self, name: DocumentName) -> str:
        return f"{self._prefix}:items:{{1}}:{name}"

    def user_of(self, key: bytes) -> str:
        return unquote(key.partition(b"{")[2].partition(b"}")[0])
