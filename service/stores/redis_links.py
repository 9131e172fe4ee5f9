"""Sending commands to one Redis server or to a cluster."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import hiredis
from redis.asyncio import BlockingConnectionPool, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ResponseError

T = TypeVar("T")
Command = tuple[bytes | str | int, ...]

_pack: Callable[[Any], bytes] = hiredis.pack_command
_CONNECTIONS = 80  # more than the service's queues have lanes


class Link(Protocol):
    def together(self, of_users: Sequence[T]) -> list[Sequence[T]]:
        """Things that each concern one user, in the groups that one command may cover."""

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        """Each command's reply, or the error that refused it."""

    async def close(self) -> None: ...


def _no_retry() -> Retry:
    """redis-py would resend a command whose reply was lost, and a write that was made would look like a conflict."""
    return Retry(NoBackoff(), 0)


class ServerLink:
    """It uses redis-py's connections without its client, which encodes each argument in Python."""

    def __init__(self, url: str, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._pool = BlockingConnectionPool.from_url(
            url, max_connections=_CONNECTIONS, timeout=None, retry=_no_retry(), socket_timeout=None
        )

    def together(self, of_users: Sequence[T]) -> list[Sequence[T]]:
        return [of_users] if of_users else []

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        async with asyncio.timeout(self._timeout_s):
            connection = await self._pool.get_connection()
            try:
                await connection.send_packed_command(b"".join(map(_pack, commands)))
                replies = []
                for _ in commands:
                    try:
                        replies.append(await connection.read_response())
                    except ResponseError as error:
                        replies.append(error)
                return replies
            except BaseException:
                await connection.disconnect(nowait=True)  # or its next user would read these replies
                raise
            finally:
                await self._pool.release(connection)

    async def close(self) -> None:
        await self._pool.aclose()


class ClusterLink:
    def __init__(self, url: str, timeout_s: float) -> None:
        self._client = RedisCluster.from_url(
            url, retry=_no_retry(), socket_timeout=timeout_s, socket_connect_timeout=timeout_s
        )

    def together(self, of_users: Sequence[T]) -> list[Sequence[T]]:
        return [[one] for one in of_users]

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        pipeline: Any = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return await pipeline.execute(raise_on_error=False)

    async def close(self) -> None:
        await self._client.aclose()
