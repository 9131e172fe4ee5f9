"""The production store: Redis 7 or later, alone or as a cluster."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlsplit

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, RedisClusterException, RedisError

from model.errors import SplitrecError
from service.errors import UnavailableError
from service.stores.base import CACHE_SLOTS, Cache, Record, StoredHistory, Write

_WRITE = files(__package__).joinpath("write.lua").read_text()
_READ_HISTORY = "#!lua flags=no-writes\nreturn {redis.call('GET', KEYS[1]), redis.call('LRANGE', KEYS[2], 0, -1)}"
_CONNECTIONS = 64


def _keys(user: str) -> list[str]:
    """Head, events, then each slot's state and trail. The braces keep them all in one cluster slot."""
    prefix = f"splitrec:{{{quote(user, safe='')}}}:"
    return [
        prefix + "head",
        prefix + "events",
        *(f"{prefix}{part}{slot}" for slot in range(CACHE_SLOTS) for part in ("state", "trail")),
    ]


class RedisStore:
    def __init__(self, url: str, state_ttl_s: int, timeout_s: float) -> None:
        self._state_ttl_s = state_ttl_s
        # redis-py would resend a command whose reply was lost, and a write that was made would look like a conflict.
        options: dict[str, Any] = {
            "retry": Retry(NoBackoff(), 0),
            "socket_timeout": timeout_s,
            "socket_connect_timeout": timeout_s,
        }
        self._client: Any
        try:
            parts = urlsplit(url)
            self._name = f"Redis at {parts.hostname or 'localhost'}:{parts.port or 6379}"
            if parts.scheme == "redis+cluster":
                self._client = RedisCluster.from_url(url.replace("+cluster", "", 1), **options)
            else:
                pool = BlockingConnectionPool.from_url(url, max_connections=_CONNECTIONS, timeout=timeout_s, **options)
                self._client = Redis.from_pool(pool)
        except (ValueError, TypeError, RedisClusterException):
            # The library's message may repeat a password.
            raise SplitrecError("--store is not a valid Redis URL, such as redis://:PASSWORD@HOST:6379/0") from None

    async def check(self) -> None:
        # Unlike PING, a script with a header also shows that Redis is version 7 or later.
        await self.read_histories(["-"])

    async def read(self, users: Sequence[str]) -> list[Record]:
        replies = await self._send([("MGET", head, *caches) for head, _, *caches in map(_keys, users)])
        return [
            Record(
                head,
                [Cache(state or b"", trail or b"") for state, trail in zip(parts[::2], parts[1::2], strict=True)],
            )
            for head, *parts in replies
        ]

    async def read_histories(self, users: Sequence[str]) -> list[StoredHistory]:
        replies = await self._run(_READ_HISTORY, [(2, *_keys(user)[:2]) for user in users])
        return [StoredHistory(head or None, events) for head, events in replies]

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        return [bool(made) for made in await self._run(_WRITE, [self._arguments(write) for write in writes])]

    async def delete(self, user: str) -> None:
        await self._send([("DEL", *_keys(user))])

    async def close(self) -> None:
        await self._client.aclose()

    def _arguments(self, write: Write) -> tuple[Any, ...]:
        head, events, *caches = _keys(write.user)
        return (
            *(4, head, events, *caches[2 * write.slot : 2 * write.slot + 2]),
            *(write.expected or b"", write.head, self._state_ttl_s),
            *(
                write.cache.state,
                write.cache.trail[write.trail_kept :],
                int(write.trail_kept > 0),
                int(write.replace),
            ),
            *write.events,
        )

    async def _run(self, script: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """A restarted node has forgotten its scripts. Only the calls that it refused are sent again."""
        sha = hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()
        replies = await self._send([("EVALSHA", sha, *call) for call in calls], NoScriptError)
        refused = [at for at, reply in enumerate(replies) if isinstance(reply, NoScriptError)]
        for at, reply in zip(refused, await self._send([("EVAL", script, *calls[at]) for at in refused]), strict=True):
            replies[at] = reply
        return replies

    async def _send(self, commands: Sequence[tuple[Any, ...]], *expected: type[Exception]) -> list[Any]:
        if not commands:
            return []
        with self._translated():
            pipeline = self._client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            replies = await pipeline.execute(raise_on_error=False)
            for reply in replies:
                if isinstance(reply, Exception) and not isinstance(reply, expected):
                    raise reply
            return replies

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (RedisError, RedisClusterException, OSError) as error:
            raise UnavailableError(f"{self._name} is unavailable: {error or type(error).__name__}") from error
