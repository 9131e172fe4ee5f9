"""The production store: Redis 7 or later, alone or as a cluster."""

import hashlib
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlsplit

from redis.exceptions import NoScriptError, RedisClusterException, RedisError

from model.errors import SplitrecError
from service.errors import UnavailableError
from service.stores.base import Cache, Record, StoredHistory, Write
from service.stores.redis_links import ClusterLink, Command, Link, ServerLink

_WRITE = files(__package__).joinpath("write.lua").read_text()
_READ_HISTORY = "#!lua flags=no-writes\nreturn {redis.call('GET', KEYS[1]), redis.call('LRANGE', KEYS[2], 0, -1)}"
_UNRESERVED = re.compile("[A-Za-z0-9_.~-]+")  # what `quote` would leave as it is
_HISTORY_KEYS = ("head", "events")
_SLOT_KEYS = (("state0", "trail0"), ("state1", "trail1"))
_RECORD_KEYS = ("head", *_SLOT_KEYS[0], *_SLOT_KEYS[1])
_WRITE_KEYS = [_HISTORY_KEYS + keys for keys in _SLOT_KEYS]
# APPEND doubles a string's memory. A short trail is cheap to send whole.
_APPEND_FROM_BYTES = 2048


def _keys(user: str, names: Sequence[str]) -> list[str]:
    """The braces keep all of a user's keys in one cluster slot."""
    prefix = f"splitrec:{{{user if _UNRESERVED.fullmatch(user) else quote(user, safe='')}}}:"
    return [prefix + name for name in names]


@cache
def _sha1(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()


class RedisStore:
    def __init__(self, url: str, state_ttl_s: int, timeout_s: float) -> None:
        self._state_ttl_s = state_ttl_s
        try:
            parts = urlsplit(url)
            self._name = f"Redis at {parts.hostname or 'localhost'}:{parts.port or 6379}"
            plain = url.replace("redis+cluster", "redis", 1)
            self._link: Link = (ClusterLink if parts.scheme == "redis+cluster" else ServerLink)(plain, timeout_s)
        except (ValueError, TypeError, RedisClusterException):
            # The library's message may repeat a password.
            raise SplitrecError("--store is not a valid Redis URL, such as redis://:PASSWORD@HOST:6379/0") from None

    async def check(self) -> None:
        # Unlike PING, a script with a header also shows that Redis is version 7 or later.
        await self.read_histories(["-"])

    async def read(self, users: Sequence[str]) -> list[Record]:
        groups = self._link.together(users)
        replies = await self._send(
            [("MGET", *[k for user in group for k in _keys(user, _RECORD_KEYS)]) for group in groups]
        )
        return [
            Record(head, [Cache(state0 or b"", trail0 or b""), Cache(state1 or b"", trail1 or b"")])
            for values in map(iter, replies)
            for head, state0, trail0, state1, trail1 in zip(*[values] * len(_RECORD_KEYS), strict=True)
        ]

    async def read_histories(self, users: Sequence[str]) -> list[StoredHistory]:
        replies = await self._run(_READ_HISTORY, [(2, *_keys(user, _HISTORY_KEYS)) for user in users])
        return [StoredHistory(head or None, events) for head, events in replies]

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        replies = await self._run(_WRITE, list(map(self._write_call, self._link.together(writes))))
        return [bool(made) for reply in replies for made in reply]

    async def delete(self, user: str) -> None:
        await self._send([("DEL", *_keys(user, ("events", *_RECORD_KEYS)))])

    async def close(self) -> None:
        await self._link.close()

    def _write_call(self, writes: Sequence[Write]) -> Command:
        keys: list[str] = []
        values: list[bytes | int] = [self._state_ttl_s]
        for user, expected, head, slot, (state, trail), kept, events, replace in writes:
            keys += _keys(user, _WRITE_KEYS[slot])
            kept *= kept >= _APPEND_FROM_BYTES
            mode = b"append" if kept else b"replace" if replace else b""
            values += (expected or b"", head, state, trail[kept:], mode, len(events), *events)
        return len(keys), *keys, *values

    async def _run(self, script: str, calls: Sequence[Command]) -> list[Any]:
        """A restarted node has forgotten its scripts. Only the calls that it refused are sent again."""
        replies = await self._send([("EVALSHA", _sha1(script), *call) for call in calls], NoScriptError)
        refused = [at for at, reply in enumerate(replies) if isinstance(reply, NoScriptError)]
        for at, reply in zip(refused, await self._send([("EVAL", script, *calls[at]) for at in refused]), strict=True):
            replies[at] = reply
        return replies

    async def _send(self, commands: Sequence[Command], *expected: type[Exception]) -> list[Any]:
        try:
            replies = await self._link.send(commands) if commands else []
            for reply in replies:
                if isinstance(reply, Exception) and not isinstance(reply, expected):
                    raise reply
            return replies
        except (RedisError, RedisClusterException, OSError) as error:
            raise UnavailableError(
                f"{self._name} is unavailable: {str(error) or 'it did not answer in time'}"
            ) from error
