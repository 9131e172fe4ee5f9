"""Sending commands to a cluster: one pipeline for each node, all at once. A node's failure is only its own users'.

redis-py's `RedisCluster` is not used, for these reasons, measured in version 8.2:
- It sends a redirected write to the new node, but leaves the pipeline's WAIT with the old one.
- For a batch of 32 users it took 3.2 times the CPU to read (1,850 µs against 578), and 4.5 times to write (3,000
  against 674).
- Every command for a frozen node waits out the whole timeout.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from functools import partial
from itertools import count
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import AskError, RedisError, TryAgainError

from splitrec.service.stores.redis.connection import Command, ServerConnection, T, is_from_former_primary
from splitrec.service.stores.redis.slots import SlotMap
from splitrec.service.stores.redis.waiting import first_answer

# A user has several keys, so a slot that is on the move cannot serve them until it has arrived. MOVED is an AskError.
_MOVING = (AskError, TryAgainError)
_FEWEST_ROUNDS = 3  # so that a stall of our own does not use up the time for following a redirection
_PROBE_TAGS = [str(number) for number in range(256)]
_UNSETTLED = "the cluster's slots are moving between its nodes. Try again once they have settled"


class ClusterConnection:
    def __init__(self, slots: SlotMap, timeout_s: float) -> None:
        self._slots, self._timeout_s = slots, timeout_s

    @property
    def primaries(self) -> Sequence[ServerConnection]:
        return self._slots.primaries

    def together(self, of_users: Sequence[T]) -> list[Sequence[T]]:
        return [[one] for one in of_users]

    def node_of(self, tag: str) -> Hashable:
        return self._slots.owners[key_slot(tag.encode())]

    async def send(self, commands: Sequence[Command], durable: bool = False) -> list[Any]:
        """Only commands that a node has turned away are sent again."""
        replies: dict[int, Any] = {}
        pending, deadline_s = dict(enumerate(commands)), time.monotonic() + self._timeout_s
        for rounds in count(1):
            replies |= await self._round(pending, durable)
            if not (pending := {at: commands[at] for at in pending if isinstance(replies[at], _MOVING)}):
                break
            if rounds >= _FEWEST_ROUNDS and time.monotonic() > deadline_s:
                raise RedisError(_UNSETTLED)
            await self._slots.refresh()
        return [replies[at] for at in range(len(commands))]

    async def check(self, command_for: Callable[[str], Command]) -> None:
        async def ask(tag: str) -> None:
            (reply,) = await self.send([command_for(tag)])
            if isinstance(reply, Exception):
                raise reply

        if not self._slots.primaries:
            await self._slots.refresh()
        tags = {self.node_of(tag): tag for tag in _PROBE_TAGS}
        await first_answer([partial(ask, tag) for tag in tags.values()])

    async def scan(self, pattern: str) -> AsyncIterator[list[bytes]]:
        """A key that moved to a node that has been scanned would be missed, so no slot may move meanwhile."""
        await self._slots.refresh()
        primaries = self._slots.primaries
        before = await _claims(primaries)
        for primary in primaries:
            async for keys in primary.scan(pattern):
                yield keys
        if await _claims(primaries) != before:
            raise RedisError(_UNSETTLED)

    async def close(self) -> None:
        await self._slots.close()

    async def _round(self, commands: dict[int, Command], durable: bool) -> dict[int, Any]:
        keys = [command[3 if command[0] in ("EVAL", "EVALSHA") else 1] for command in commands.values()]
        slots = [key_slot(str(key).encode()) for key in keys]
        if not all(map(self._slots.owners.__getitem__, slots)):
            await self._slots.refresh()
        by_node: dict[ServerConnection, dict[int, Command]] = defaultdict(dict)
        for slot, (at, command) in zip(slots, commands.items(), strict=True):
            if not (owner := self._slots.owners[slot]):
                raise RedisError("no node of the cluster serves this slot")
            by_node[owner][at] = command
        sending = [self._send_to(node, own, durable) for node, own in by_node.items()]
        if len(sending) == 1:
            return await sending[0]
        replies: dict[int, Any] = {}
        for answers in await asyncio.gather(*sending, return_exceptions=True):
            if isinstance(answers, BaseException):
                raise answers
            replies |= answers
        return replies

    async def _send_to(self, node: ServerConnection, commands: dict[int, Command], durable: bool) -> dict[int, Any]:
        """A node that has timed out is not waited for again, or its users' requests would fill the worker."""
        try:
            if self._slots.is_silent(node):
                raise RedisError("one of its nodes has stopped answering")
            replies = await node.send(list(commands.values()), durable)
        except (RedisError, OSError) as error:
            if isinstance(error, TimeoutError):
                self._slots.note_silence(node)
            self._slots.refresh_soon()
            raise
        if any(is_from_former_primary(reply) for reply in replies if isinstance(reply, Exception)):
            self._slots.refresh_soon()
        return dict(zip(commands, replies, strict=True))


async def _claims(primaries: Sequence[ServerConnection]) -> list[list[bytes]]:
    """Each node's id, epoch and slots, in its own words. It raises unless they hold every slot, with none on the move.

    The epoch shows a slot that has left and come back.
    """
    claims, held = [], set[int]()
    for primary in primaries:
        lines = map(bytes.split, (await primary.ask("CLUSTER", "NODES")).splitlines())
        node_id, _, _, _, _, _, epoch, _, *spans = next(line for line in lines if b"myself" in line[2].split(b","))
        for span in spans:
            if span.startswith(b"["):
                raise RedisError(_UNSETTLED)
            first, _, last = span.partition(b"-")
            held.update(range(int(first), int(last or first) + 1))
        claims.append([node_id, epoch, *spans])
    if len(held) < REDIS_CLUSTER_HASH_SLOTS:
        raise RedisError("some of the cluster's slots are moving, or have no primary. Try again once it has settled")
    return claims
