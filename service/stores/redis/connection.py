"""Sending commands to one Redis server.

This uses redis-py's connections without its client, which encodes each argument in Python. For a batch of 32 users,
the client took 2.3 times the CPU to read (477 µs against 207) and 2.2 times to write (939 against 422), in version 8.2.
"""

import time
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, Protocol, TypeVar

import hiredis
from redis.asyncio import ConnectionPool, Sentinel
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ClusterDownError, ReadOnlyError, RedisError, ResponseError

from splitrec.service.stores.base import PAGE
from splitrec.service.stores.redis.durability import LatestInfo, ServerInfo
from splitrec.service.stores.redis.waiting import TickTimeout

T = TypeVar("T")
Command = tuple[bytes | str | int, ...]

_pack: Callable[[Any], bytes] = hiredis.pack_command
_RECONNECT_EVERY_S = 0.25  # at most, since a server may go on refusing every write


class WriteOptions(NamedTuple):
    timeout_s: float
    # How many must have a durable write before it counts as made. With None it is one, if the server has any and either
    # `may_fail_over` or has no append-only file.
    replicas: int | None
    may_fail_over: bool
    risk_of: Callable[[ServerInfo | None], str | None]  # why a server must be given no durable write, if it must not


class Connection(Protocol):
    def together(self, of_users: Sequence[T]) -> list[Sequence[T]]:
        """Splits things that each concern one user into the groups that a single command may cover."""

    def node_of(self, tag: str) -> Hashable:
        """The node that holds the keys with this text in their braces, as far as is known."""

    async def send(self, commands: Sequence[Command], durable: bool = False) -> list[Any]:
        """Each command's reply, or the error that refused it."""

    async def check(self, command_for: Callable[[str], Command]) -> None:
        """Raises unless some node carries out a command, which is made for a tag that the node holds."""

    @property
    def primaries(self) -> Sequence["ServerConnection"]:
        """Those that are known so far."""

    def scan(self, pattern: str) -> AsyncIterator[list[bytes]]:
        """Gives, in pages, every matching key that is there throughout, or else raises. A key may come twice."""

    async def close(self) -> None: ...


def lacks_replicas(reply: object) -> bool:
    """Whether the server refused a write because of its `min-replicas-to-write`."""
    return isinstance(reply, ResponseError) and str(reply).startswith("NOREPLICAS")


def is_from_former_primary(reply: object) -> bool:
    """Whether the reply is a refusal that a primary gives once it has been demoted or cut off."""
    return isinstance(reply, ReadOnlyError | ClusterDownError) or lacks_replicas(reply)


class ServerConnection:
    """One address, behind which the primary may change. After any sign of that, every connection is opened anew."""

    def __init__(self, pool: ConnectionPool, write_options: WriteOptions, sentinel: Sentinel | None = None) -> None:
        self._pool, self._write_options, self._sentinel = pool, write_options, sentinel
        self._doubted_s = 0.0  # when the open connections were last found to lead to the wrong server, or to none
        self._opened_after_s: dict[AbstractConnection, float] = {}
        self._latest = LatestInfo()

    @property
    def primaries(self) -> Sequence["ServerConnection"]:
        return [self]

    @property
    def awaited_replicas(self) -> int:
        options, info = self._write_options, self._latest.info
        if options.replicas is not None:
            return options.replicas
        relies_on_replica = options.may_fail_over or not (info and info.has_append_only_file)
        return int(relies_on_replica and self._latest.expects_replica)

    async def risk(self) -> str | None:
        """How the server could lose a write that it has acknowledged."""
        if self._latest.is_stale:
            (reply,) = await self._round_trip([("INFO",)])
            if isinstance(reply, Exception) and str(reply).startswith("BUSY"):
                raise reply
            self._latest.update(None if isinstance(reply, Exception) else ServerInfo.parse(reply))
        return self._write_options.risk_of(self._latest.info)

    def together(self, of_users: Sequence[T]) -> list[Sequence[T]]:
        return [of_users] if of_users else []

    def node_of(self, tag: str) -> Hashable:
        return None

    async def send(self, commands: Sequence[Command], durable: bool = False) -> list[Any]:
        """A command that a former primary refused was not carried out, so it is sent once more."""
        replies = await self._send(commands, durable)
        refused = [
            at for at, reply in enumerate(replies) if isinstance(reply, Exception) and is_from_former_primary(reply)
        ]
        if refused:
            self._doubt_connections()
            for at, reply in zip(refused, await self._send([commands[at] for at in refused], durable), strict=True):
                replies[at] = reply
        return replies

    async def ask(self, *command: bytes | str | int) -> Any:
        """One command's reply. A refusal is raised."""
        return _accepted(*await self.send([command]))

    async def check(self, command_for: Callable[[str], Command]) -> None:
        await self.ask(*command_for("-"))

    async def scan(self, pattern: str) -> AsyncIterator[list[bytes]]:
        """A cursor means nothing to another server, or to this one after a restart, so all pages share a connection."""
        async with self._own_connection() as connection:
            cursor = b""
            while cursor != b"0":
                async with TickTimeout(self._write_options.timeout_s):
                    replies = await _exchange(connection, [("SCAN", cursor or 0, "MATCH", pattern, "COUNT", PAGE)])
                cursor, keys = _accepted(*replies)
                yield keys

    async def close(self) -> None:
        await self._pool.aclose()
        if self._sentinel:
            await self._sentinel.aclose()

    async def _send(self, commands: Sequence[Command], durable: bool) -> list[Any]:
        if durable and (risk := await self.risk()):
            raise RedisError(risk)
        if not (durable and (replicas := self.awaited_replicas)):
            return await self._round_trip(commands)
        patience_ms = max(1, round(750 * self._write_options.timeout_s))
        *replies, reached = await self._round_trip([*commands, ("WAIT", replicas, patience_ms)])
        if not all(isinstance(reply, Exception) for reply in replies) and _accepted(reached) < replicas:
            self._doubt_connections()  # a replica may have become the primary
            raise RedisError(f"a write reached {reached} replicas, and --wait-replicas is {replicas}")
        return replies

    async def _round_trip(self, commands: Sequence[Command]) -> list[Any]:
        try:
            async with TickTimeout(self._write_options.timeout_s):
                connection = await self._pool.get_connection()
                try:
                    if self._opened_after_s.setdefault(connection, self._doubted_s) < self._doubted_s:
                        self._opened_after_s[connection] = self._doubted_s
                        await connection.disconnect(nowait=True)
                        await connection.connect()
                    return await _exchange(connection, commands)
                finally:
                    await self._pool.release(connection)
        except (RedisError, OSError):
            self._doubt_connections()
            raise

    def _doubt_connections(self) -> None:
        if time.monotonic() > self._doubted_s + _RECONNECT_EVERY_S:
            self._doubted_s = time.monotonic()
            self._latest.mark_stale()

    @asynccontextmanager
    async def _own_connection(self) -> AsyncIterator[AbstractConnection]:
        connection = self._pool.make_connection()
        try:
            async with TickTimeout(self._write_options.timeout_s):
                await connection.connect()
            yield connection
        finally:
            await connection.disconnect(nowait=True)


async def _exchange(connection: AbstractConnection, commands: Sequence[Command]) -> list[Any]:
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


def _accepted(reply: Any) -> Any:
    if isinstance(reply, Exception):
        raise reply
    return reply
