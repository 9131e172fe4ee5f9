"""The store's operations as Redis commands. docs/formats.md describes the keys."""

import hashlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from itertools import chain, cycle
from typing import Any

from redis.exceptions import ClusterCrossSlotError, MovedError, NoScriptError, RedisError

from splitrec.model.errors import SplitrecError
from splitrec.service.stores.base import (
    COUNT_BATCHES_AT_ONCE,
    COUNTS_KEPT_US,
    PAGE,
    SHARDS,
    TRIMMED_IDS_S,
    ActivityChange,
    Cache,
    CountLog,
    Cursor,
    ItemChanges,
    ItemRecord,
    Lifetimes,
    Record,
    Scenarios,
    StoredHistory,
    Write,
    shard_of,
    store_failure,
)
from splitrec.service.stores.item_rows import WRITES_KEPT, page_of, record_of
from splitrec.service.stores.redis import keys
from splitrec.service.stores.redis.connection import Command, WriteOptions, lacks_replicas
from splitrec.service.stores.redis.urls import open_connection

# APPEND doubles a string's memory. A short event index is cheap to send whole.
_APPEND_FROM_BYTES = 2048


@cache
def _script(name: str) -> tuple[str, str]:
    """A Lua script's text, and the hash that Redis knows it by."""
    text = files(__package__).joinpath(f"{name}.lua").read_text()
    return text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


class RedisStore:
    def __init__(self, url: str, key_prefix: str, lifetimes: Lifetimes, options: WriteOptions) -> None:
        self._lifetimes_ms = (1000 * lifetimes.state_s, 1000 * (lifetimes.history_s or 0), 1000 * TRIMMED_IDS_S)
        self._connection, addresses = open_connection(url, options)
        self._keys, self._name = keys.Keys(key_prefix), f"Redis at {addresses}"
        self._scheme = url.partition("://")[0]
        self._is_cluster = self._scheme.endswith("+cluster")
        self._shards = cycle(range(SHARDS))

    async def check(self) -> None:
        def probe(user: str) -> Command:
            """Unlike PING, a script with a header also shows that Redis is version 7 or later.

            Where the URL names no cluster, the keys lie in two slots, so that a cluster gives itself away.
            """
            users = (user, user if self._is_cluster else "another")
            return "EVAL", "#!lua flags=no-writes\nreturn 1", 2, *(self._keys.of(each, ["head"])[0] for each in users)

        with self._translated(is_check=True):
            await self._connection.check(probe)

    def node_of(self, user: str) -> Hashable:
        """A visitor has no id and reads nothing, so they queue behind no node."""
        return self._connection.node_of(keys.tag_of(user)) if self._is_cluster and user else None

    async def read(self, users: Sequence[str]) -> list[Record]:
        values, size = await self._get(users, keys.RECORD), len(keys.RECORD)
        slots = (map(Cache, values[at::size], values[at + 1 :: size]) for at in range(1, size, 2))
        return [Record(head or None, caches) for head, *caches in zip(values[::size], *slots, strict=True)]

    async def read_histories(self, users: Sequence[str]) -> list[StoredHistory]:
        replies = await self._run("read_history", [(2, *self._keys.of(user, keys.HISTORY)) for user in users])
        return [StoredHistory(head or None, events) for head, events in replies]

    async def read_trimmed_ids(self, users: Sequence[str]) -> list[bytes]:
        values = await self._get(users, keys.TRIMMED)
        return [head and ids for head, ids in zip(values[::2], values[1::2], strict=True)]

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        groups = self._connection.together(writes)
        calls = list(map(self._write_call, groups))
        if any(write.head != write.expected for write in writes):
            replies = await self._run("write", calls, durable=True)
        else:
            replies = await self._run("write", calls, tolerates=lacks_replicas)
            replies = [
                [0] * len(own) if lacks_replicas(made) else made for own, made in zip(groups, replies, strict=True)
            ]
        return [bool(made) for reply in replies for made in reply]

    async def delete(self, user: str, expected: bytes | None = None) -> bool:
        condition = () if expected is None else (expected,)
        call: Command = (len(keys.EVERYTHING), *self._keys.of(user, keys.EVERYTHING), *condition)
        return bool((await self._run("delete", [call], durable=True))[0])

    async def users(self) -> AsyncIterator[list[str]]:
        await self.check()  # or one node of a cluster could pass for the whole store
        with self._translated():
            async for heads in self._connection.scan(self._keys.any_head):
                yield list(map(self._keys.user_of, heads))

    async def put_items(self, records: Sequence[ItemRecord]) -> None:
        for start in range(0, len(records), PAGE):
            values: list[Any] = [secrets.token_hex(8), WRITES_KEPT]
            for item, fields, _ in records[start : start + PAGE]:
                values += (item, len(fields), *chain(*fields.items()))
            await self._run("put_items", [(3, *self._keys.items, *values)], durable=True)

    async def read_item(self, item: str) -> ItemRecord | None:
        (fields_key, changes_key, _), names = self._keys.items, [f"{column}:{item}" for column in (1, 2, 3, 4)]
        change, columns = await self._send([("ZSCORE", changes_key, item), ("HMGET", fields_key, *names)])
        return record_of(item.encode(), *columns) if change else None

    async def item_changes(self, cursor: Cursor) -> ItemChanges:
        ((lost, rows, last_write),) = await self._run("item_changes", [(3, *self._keys.items, *cursor, PAGE)])
        return page_of(rows, last_write, cursor, bool(lost))

    async def add_counts(self, batch: bytes) -> None:
        await self._run("add_counts", [(3, *self._keys.counts, batch)])

    async def read_counts(self, cursor: int) -> CountLog:
        call: Command = (3, *self._keys.counts, cursor, COUNT_BATCHES_AT_ONCE)
        ((number, snapshot, members),) = await self._run("read_counts", [call])
        batches = [(int(own), batch) for own, _, batch in (member.partition(b":") for member in members)]
        return CountLog(int(number), snapshot, batches)

    async def put_snapshot(self, number: int, snapshot: bytes) -> None:
        await self._run("put_snapshot", [(3, *self._keys.counts, number, snapshot, COUNTS_KEPT_US)])

    async def read_scenarios(self, known_stamp: bytes) -> Scenarios:
        return Scenarios(*(await self._run("read_scenarios", [(1, self._keys.scenarios, known_stamp)]))[0])

    async def write_scenarios(self, expected_stamp: bytes, scenarios: Scenarios) -> bool:
        call: Command = (1, self._keys.scenarios, expected_stamp, *scenarios)
        return bool((await self._run("write_scenarios", [call], durable=True))[0])

    async def read_activity(self, keys: Sequence[bytes]) -> list[bytes]:
        (records,) = await self._send([("HMGET", self._keys.activity[shard_of(keys[0])][0], *keys)])
        return [record or b"" for record in records]

    async def write_activity(self, changes: Sequence[ActivityChange]) -> list[bool]:
        values: list[Any] = []
        for *change, increments in changes:
            values += (*change, len(increments), *chain(*increments.items()))
        return list(map(bool, await self._write_activity(shard_of(changes[0].key), values)))

    async def read_totals(self, names: Sequence[str]) -> list[float]:
        by_shard = await self._send([("HMGET", totals, *names) for *_, totals in self._keys.activity])
        return [sum(float(own or 0) for own in parts) for parts in zip(*by_shard, strict=True)]

    async def drop_totals(self, names: Sequence[str]) -> None:
        await self._send([("HDEL", totals, *names) for *_, totals in self._keys.activity])

    async def tidy(self) -> None:
        """Redis expires keys by itself. Users' activity is in hashes, of which this sweeps one each time."""
        shard = next(self._shards)
        if any(await self._send([("ZCOUNT", self._keys.activity[shard][1], "-inf", int(time.time()))])):
            await self._write_activity(shard, [])

    async def close(self) -> None:
        await self._connection.close()

    async def _write_activity(self, shard: int, values: Sequence[Any]) -> list[int]:
        call: Command = (3, *self._keys.activity[shard], int(time.time()), PAGE, *values)
        return (await self._run("write_activity", [call], durable=True))[0]

    async def _get(self, users: Sequence[str], names: Sequence[str]) -> list[bytes]:
        """The values of these keys for each user in turn, with no bytes for a key that is missing."""
        keys_of, groups = self._keys.of, self._connection.together(users)
        replies = await self._send([("MGET", *[k for user in group for k in keys_of(user, names)]) for group in groups])
        return [value or b"" for reply in replies for value in reply]

    def _write_call(self, writes: Sequence[Write]) -> Command:
        names: list[str] = []
        values: list[bytes | int] = [*self._lifetimes_ms]
        for user, expected, head, slot, (state, index), kept, events, replace, trimmed_ids in writes:
            names += self._keys.of(user, keys.WRITE[slot])
            kept *= kept >= _APPEND_FROM_BYTES
            mode = b"append" if kept else b"replace" if replace else b""
            values += (expected or b"", head, state, index[kept:], mode, trimmed_ids, len(events), *events)
        return len(names), *names, *values

    async def _run(
        self,
        script: str,
        calls: Sequence[Command],
        durable: bool = False,
        tolerates: Callable[[Exception], bool] = lambda _: False,
    ) -> list[Any]:
        """A restarted node has forgotten its scripts. Only the calls that it refused are sent again."""
        text, sha1 = _script(script)
        by_hash = [("EVALSHA", sha1, *call) for call in calls]
        replies = await self._send(by_hash, durable, lambda error: isinstance(error, NoScriptError) or tolerates(error))
        refused = [at for at, reply in enumerate(replies) if isinstance(reply, NoScriptError)]
        again = await self._send([("EVAL", text, *calls[at]) for at in refused], durable, tolerates)
        for at, reply in zip(refused, again, strict=True):
            replies[at] = reply
        return replies

    async def _send(
        self,
        commands: Sequence[Command],
        durable: bool = False,
        tolerates: Callable[[Exception], bool] = lambda _: False,
    ) -> list[Any]:
        """Raises the first refusal, unless it is one that the caller tolerates among the replies."""
        if not commands:
            return []
        with self._translated():
            replies = await self._connection.send(commands, durable)
            for reply in replies:
                if isinstance(reply, Exception) and not tolerates(reply):
                    raise reply
            return replies

    @contextmanager
    def _translated(self, is_check: bool = False) -> Iterator[None]:
        try:
            yield
        except (RedisError, OSError) as error:
            mistake = self._mistake_in_url(error)
            if mistake and is_check:
                raise SplitrecError(f"cannot use {self._name}: {mistake}") from None
            raise store_failure(self._name, mistake or error) from error

    def _mistake_in_url(self, error: Exception) -> str | None:
        plain, text = self._scheme.partition("+")[0], str(error)
        if self._is_cluster:
            is_plain = "cluster support disabled" in text
            return f"it is not a cluster. Write {plain}:// in --store, not {self._scheme}://" if is_plain else None
        advice = f"Write {plain}+cluster:// in --store, not {self._scheme}://, and name no database"
        if isinstance(error, ClusterCrossSlotError | MovedError) or "in cluster mode" in text:
            return f"it is a cluster. {advice}"
        if "DB index is out of range" in text:  # a Valkey cluster says no more than this
            return f"it has no such database. Is it a cluster? {advice}"
        return None
