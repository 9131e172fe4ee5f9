"""The store's operations as Redis commands. docs/formats.md describes the keys."""

import asyncio
import hashlib
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from importlib.resources import files
from itertools import chain, cycle
from typing import Any

from redis.exceptions import ClusterCrossSlotError, MovedError, NoScriptError, RedisError

from splitrec.model.errors import SplitrecError
from splitrec.service.settings import StoreSettings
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
    Document,
    DocumentName,
    Expiry,
    ItemChanges,
    ItemRecord,
    Marker,
    Profile,
    ProfileChange,
    ProfilePart,
    Record,
    StoredHistory,
    Write,
    lifetime_s,
    shard_of,
    store_failure,
)
from splitrec.service.stores.item_rows import WRITES_KEPT, page_of, record_of
from splitrec.service.stores.redis import keys
from splitrec.service.stores.redis.connection import Command, WriteOptions, lacks_replicas
from splitrec.service.stores.redis.durability import ServerInfo, risk_of
from splitrec.service.stores.redis.urls import open_connection

# APPEND doubles a string's memory. A short event index is cheap to send whole.
_APPEND_FROM_BYTES = 2048
_BRIEF_MARKER_S = 86_400
_MEMORY_FOR_IMPRESSIONS = 80  # they are refused once this percentage of `maxmemory` is in use


@cache
def _script(name: str, even_if_full: bool) -> tuple[str, str]:
    """A Lua script's text, and the hash that Redis knows it by."""
    text = files(__package__).joinpath(f"{name}.lua").read_text()
    if even_if_full:
        text = text.replace("#!lua\n", "#!lua flags=allow-oom\n", 1)
    return text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


class RedisStore:
    def __init__(self, settings: StoreSettings) -> None:
        self.retention_s, self._settings = settings.retention_s or None, settings
        self._scheme = settings.store.partition("://")[0]
        self._is_cluster = self._scheme.endswith("+cluster")
        self._may_fail_over = "+" in self._scheme
        self._evicts_expiring_keys = False
        options = WriteOptions(settings.store_timeout_s, settings.wait_replicas, self._may_fail_over, self._risk_of)
        self._connection, addresses = open_connection(settings.store, options)
        self._keys, self._name = keys.Keys(settings.key_prefix), f"Redis at {addresses}"
        self._shards = cycle(range(SHARDS))

    @property
    def waits_for_replicas(self) -> bool:
        if self._settings.wait_replicas is not None:
            return self._settings.wait_replicas > 0
        return self._may_fail_over or self._connection.primaries[0].awaited_replicas > 0

    async def check_durability(self) -> None:
        """A node that is out of reach is checked before its first write."""
        await self.check()
        for risk in await asyncio.gather(*(node.risk() for node in self._connection.primaries), return_exceptions=True):
            if isinstance(risk, str):
                raise SplitrecError(f"cannot use {self._name}: {risk}")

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
        slots = (map(Cache, values[at::size], values[at + 1 :: size]) for at in range(1, size - 2, 2))
        profiles = map(Profile, values[size - 2 :: size], values[size - 1 :: size])
        by_user = zip(values[::size], profiles, *slots, strict=True)
        return [Record(head or None, caches, profile) for head, profile, *caches in by_user]

    async def read_histories(self, users: Sequence[str]) -> list[StoredHistory]:
        replies = await self._run("read_history", [(3, *self._keys.of(user, keys.HISTORY)) for user in users])
        return [StoredHistory(head or None, events, archive) for head, events, archive in replies]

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

    async def write_profiles(self, part: ProfilePart, changes: Sequence[ProfileChange]) -> list[bool]:
        is_durable, calls = part == "attributes", list[Command]()
        limits = lifetime_s(part, self.retention_s) or 0, 0 if is_durable else _MEMORY_FOR_IMPRESSIONS
        for group in self._connection.together(changes):
            names = [name for change in group for name in self._keys.of(change.user, [part])]
            calls.append((len(names), *names, *limits, *chain.from_iterable(change[1:] for change in group)))
        return [bool(made) for reply in await self._run("write_profiles", calls, is_durable) for made in reply]

    async def renew_profiles(self, part: ProfilePart, users: Sequence[str], retention_s: int | None) -> None:
        kept_s, condition = lifetime_s(part, retention_s), ["LT"] if part == "impressions" else []
        names = [name for user in users for name in self._keys.of(user, [part])]
        await self._send(
            [("PEXPIRE", name, 1000 * kept_s, *condition) if kept_s else ("PERSIST", name) for name in names]
        )

    async def read_markers(self, users: Sequence[str]) -> list[bytes]:
        groups = self._connection.together(users) if users else []
        replies = await self._send([("MGET", *map(self._keys.marker_of, group)) for group in groups])
        return [marker or b"" for reply in replies for marker in reply]

    async def delete(self, user: str, expected: bytes | None = None, marker: Marker | None = None) -> bool:
        content, kept_s = marker or (b"", 0)
        if self._evicts_expiring_keys and kept_s > _BRIEF_MARKER_S:
            kept_s = 0  # nothing reads a marker for months, so it would be the first to go
        names = [self._keys.marker_of(user), *self._keys.of(user, keys.EVERYTHING)]
        condition = () if expected is None else (expected,)
        return bool((await self._run("delete", [(len(names), *names, content, kept_s, *condition)], durable=True))[0])

    async def users(self, having: ProfilePart | None = None) -> AsyncIterator[list[str]]:
        """SCAN repeats keys while Redis resizes its tables. Those seen are noted on disk, so memory stays bounded."""
        await self.check()  # or one node of a cluster could pass for the whole store
        with self._translated(), closing(sqlite3.connect("")) as seen:
            seen.execute("CREATE TABLE heads (key BLOB PRIMARY KEY) WITHOUT ROWID")
            async for heads in self._connection.scan(self._keys.of_anyone(having or "head")):
                new = [
                    head for head in heads if seen.execute("INSERT OR IGNORE INTO heads VALUES (?)", [head]).rowcount
                ]
                yield list(map(self._keys.user_of, new))

    async def set_expiries(self, expiries: Sequence[Expiry]) -> None:
        calls: list[Command] = []
        for user, head, expires_s, may_postpone in expiries:
            names = self._keys.of(user, keys.WITH_HISTORY)
            calls.append((len(names), *names, head, round(1000 * (expires_s or 0)), int(may_postpone)))
        await self._run("set_expiry", calls, durable=True)

    async def put_items(self, records: Sequence[ItemRecord]) -> None:
        for start in range(0, len(records), PAGE):
            values: list[Any] = [secrets.token_hex(8), WRITES_KEPT]
            for item, fields, _ in records[start : start + PAGE]:
                values += (item, len(fields), *chain(*fields.items()))
            await self._run("put_items", [(3, *self._keys.items, *values)], durable=True)

    async def drop_items(self, items: Sequence[str], last_number: int) -> None:
        for start in range(0, len(items), PAGE):
            await self._run("drop_items", [(3, *self._keys.items, last_number, *items[start : start + PAGE])])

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
        ((number, snapshot, members, now_s),) = await self._run("read_counts", [call])
        batches = [(int(own), batch) for own, _, batch in (member.partition(b":") for member in members)]
        return CountLog(int(number), snapshot, batches, int(now_s))

    async def put_snapshot(self, number: int, snapshot: bytes) -> None:
        await self._run("put_snapshot", [(3, *self._keys.counts, number, snapshot, COUNTS_KEPT_US)])

    async def read_document(self, name: DocumentName, known_stamp: bytes = b"") -> Document:
        return Document(*(await self._run("read_document", [(1, self._keys.document(name), name, known_stamp)]))[0])

    async def write_document(self, name: DocumentName, expected_stamp: bytes, document: Document) -> bool:
        """A full Redis takes the settings and the deletions, as a retention time or a sweep makes room."""
        call: Command = (1, self._keys.document(name), name, expected_stamp, *document)
        even_if_full = name not in ("scenarios", "probe")
        return bool((await self._run("write_document", [call], durable=True, even_if_full=even_if_full))[0])

    async def read_activity(self, keys: Sequence[bytes]) -> list[bytes]:
        records = await self._send([("HGET", self._keys.activity[shard_of(key)][0], key) for key in keys])
        return [record or b"" for record in records]

    async def write_activity(self, changes: Sequence[ActivityChange], is_erasure: bool = False) -> list[bool]:
        values: list[Any] = []
        for *change, increments in changes:
            values += (*change, len(increments), *chain(*increments.items()))
        return list(map(bool, await self._write_activity(shard_of(changes[0].key), values, is_erasure)))

    async def expire_activity_by(self, expires_s: float) -> None:
        for _, expiry_key, _ in self._keys.activity:
            while any(await self._run("expire_activity", [(1, expiry_key, int(expires_s), PAGE)])):
                pass

    async def now_us(self) -> int:
        ((seconds, microseconds),) = await self._run("now", [(1, self._keys.activity[0][0])])
        return int(seconds) * 10**6 + int(microseconds)

    async def read_totals(self, names: Sequence[str]) -> list[float]:
        groups = self._connection.together([totals for *_, totals in self._keys.activity])
        pages = [(start, group) for start in range(0, len(names), PAGE) for group in groups]
        calls: list[Command] = [(len(group), *group, *names[start : start + PAGE]) for start, group in pages]
        found = [0.0] * len(names)
        for (start, _), reply in zip(pages, await self._run("read_totals", calls), strict=True):
            for place, total in reply:
                found[start + place] += float(total)
        return found

    async def drop_totals(self, names: Sequence[str]) -> None:
        await self._send([("HDEL", totals, *names) for *_, totals in self._keys.activity])

    async def tidy(self) -> None:
        """Redis expires keys by itself. Users' activity is in hashes, of which this sweeps one each time."""
        shard = next(self._shards)
        if any(await self._send([("ZCOUNT", self._keys.activity[shard][1], "-inf", int(time.time()))])):
            await self._write_activity(shard, [], even_if_full=True)

    async def close(self) -> None:
        await self._connection.close()

    async def _write_activity(self, shard: int, values: Sequence[Any], even_if_full: bool) -> list[int]:
        call: Command = (3, *self._keys.activity[shard], PAGE, *values)
        return (await self._run("write_activity", [call], durable=True, even_if_full=even_if_full))[0]

    def _risk_of(self, info: ServerInfo | None) -> str | None:
        self._evicts_expiring_keys |= bool(info and info.eviction_policy.startswith("volatile"))
        return None if self._settings.volatile_store else risk_of(info, histories_expire=bool(self.retention_s))

    async def _get(self, users: Sequence[str], names: Sequence[str]) -> list[bytes]:
        """The values of these keys for each user in turn, with no bytes for a key that is missing."""
        keys_of, groups = self._keys.of, self._connection.together(users)
        replies = await self._send([("MGET", *[k for user in group for k in keys_of(user, names)]) for group in groups])
        return [value or b"" for reply in replies for value in reply]

    def _write_call(self, writes: Sequence[Write]) -> Command:
        names: list[str] = []
        values: list[bytes | int] = [1000 * self._settings.state_ttl_s, 1000 * (self.retention_s or 0)]
        values.append(1000 * TRIMMED_IDS_S)
        for write in writes:
            names += self._keys.of(write.user, keys.WRITE[write.slot])
            state, index = write.cache
            kept = write.index_kept if write.index_kept >= _APPEND_FROM_BYTES else 0
            mode = b"append" if kept else b""
            if write.replace:
                mode = b"trim and cut" if write.replace_archive else b"trim"
            values += (write.expected or b"", write.head, state, index[kept:], mode, write.trimmed_ids)
            if write.expected is None:
                names.append(self._keys.marker_of(write.user))
                values.append(write.marker)
            if write.replace:
                values += (len(write.archive), *write.archive)
            values += (len(write.events), *write.events)
        return len(names), *names, *values

    async def _run(
        self,
        script: str,
        calls: Sequence[Command],
        durable: bool = False,
        tolerates: Callable[[Exception], bool] = lambda _: False,
        even_if_full: bool = False,
    ) -> list[Any]:
        """A restarted node has forgotten its scripts. Only the calls that it refused are sent again."""
        text, sha1 = _script(script, even_if_full)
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
