"""Workers agree with the store about items: after a restore, and despite damage."""

import sqlite3
import time
from contextlib import closing, contextmanager
from dataclasses import astuple

import pytest
from redis import Redis

from splitrec.service.catalog.items import is_damaged, item_of, pack_item, readable_fields
from splitrec.service.stores.base import ItemRecord
from tests.support.workers import Worker

FIELDS, CHANGES = "splitrec:items:{1}:fields", "splitrec:items:{1}:changes"
COLUMNS = ["title", "categories", "available"]


class RawRedis:
    """The store without the service."""

    def __init__(self, url):
        self.url, self._client = url, Redis.from_url(url)
        self._client.flushdb()

    @contextmanager
    def restored_after(self):
        dumps = {key: self._client.dump(key) for key in self._client.scan_iter()}
        yield
        self._client.flushdb()
        for key, dump in dumps.items():
            self._client.restore(key, 0, dump)

    def put_bytes(self, item, name, value):
        self._client.hset(FIELDS, f"{COLUMNS.index(name) + 1}:".encode() + item, value)
        self._client.zadd(CHANGES, {item: time.time_ns() // 1000})

    def damage_further_fields(self, item, value):
        self._client.hset(FIELDS, f"4:{item}", value)

    def close(self):
        self._client.close()


class RawSqlite:
    def __init__(self, file):
        self.url, self._db = f"sqlite:///{file}", sqlite3.connect(file, isolation_level=None)

    @contextmanager
    def restored_after(self):
        with closing(sqlite3.connect(":memory:")) as backup:
            self._db.backup(backup)
            yield
            backup.backup(self._db)

    def put_bytes(self, item, name, value):
        self._db.execute(
            "INSERT INTO items VALUES (?, CAST(? AS TEXT), ?, ?, ?) ON CONFLICT (item) DO UPDATE SET "
            f"number = excluded.number, {name} = excluded.{name}",
            (time.time_ns() // 1000, item, *(value if column == name else b"" for column in COLUMNS)),
        )

    def damage_further_fields(self, item, value):
        self._db.execute("UPDATE item_fields SET further = ? WHERE item = ?", (value, item))

    def close(self):
        self._db.close()


@pytest.fixture(params=["redis", "sqlite"])
def raw(request, tmp_path):
    if request.param == "redis":
        store = RawRedis(request.getfixturevalue("redis_url")[:-1] + "4")
    else:
        store = RawSqlite(tmp_path / "store.db")
    with closing(store):
        yield store


@pytest.fixture
def worker(raw, bundle):
    with Worker(bundle, raw.url) as worker:
        yield worker


def put(worker, item, **fields):
    worker.run(worker.engine.replica.put([pack_item(item, fields)]))


def hidden(worker):
    worker.run(worker.engine.replica.sync())
    catalog = worker.engine.pipeline.catalog
    return {catalog.ids[at] for at in (~catalog.available[: len(catalog.ids)]).nonzero()[0]}


@pytest.mark.parametrize("known_before", [[], ["tent", "capo"]], ids=["new items", "known items"])
def test_a_retried_put_does_not_hide_a_restore(raw, worker, known_before):
    for item in ["tarp", *known_before]:
        put(worker, item, available=item != "tarp")
    with raw.restored_after():
        put(worker, "tent", available=False)
        put(worker, "tarp", available=True)
        put(worker, "capo", title="Capo")
        assert hidden(worker) == {"tent"}
    put(worker, "capo", title="Capo")
    assert hidden(worker) == {"tarp"}


def test_a_write_touches_only_the_fields_that_it_names(raw, worker):
    put(worker, "tent", group="tents", soon="/tent", later={"a": [1]})
    raw.put_bytes(b"tent", "available", b"false")
    put(worker, "tent", title=None, soon=None)
    fields = {"group": b'"tents"', "later": b'{"a":[1]}', "available": b"false", "title": b"null"}
    assert worker.run(worker.store.read_item("tent")) == ItemRecord("tent", fields)
    assert hidden(worker) == {"tent"}
    assert worker.run(worker.engine.replica.read("tent")).title is None


def test_damaged_items_do_not_stop_the_others(raw, worker, bundle, monkeypatch):
    damage = [("tarp", "title", b"\xff{"), ("capo", "categories", b'[["x"]]'), ("tent", "available", b'"no"')]
    for item, name, value in damage:
        raw.put_bytes(item.encode(), name, value)
    raw.put_bytes(b"tarp", "available", b"false")
    raw.put_bytes(b"sleeping-bag", "available", b"false")
    raw.put_bytes(b"\xff", "title", b'"An id that is not UTF-8"')
    logged = []
    monkeypatch.setattr("splitrec.service.catalog.replica.log", lambda *_, **fields: logged.append(fields))
    assert hidden(worker) == hidden(worker) == {"tarp", "sleeping-bag"}
    assert logged == [{"items": 4}]
    record = worker.run(worker.store.read_item("tarp"))
    assert astuple(item_of(record, bundle.catalog))[:4] == ("tarp", "Tarp", ["Camping"], False)


@pytest.mark.parametrize("damage", [b"\xff", b"[1]", b'{"a": 1}', b"7"])
def test_damaged_further_fields_are_left_out_until_they_are_set_again(raw, worker, damage):
    put(worker, "tent", group="tents", available=False)
    raw.damage_further_fields("tent", damage)
    record = worker.run(worker.store.read_item("tent"))
    assert (record.fields, is_damaged(record, readable_fields(record))) == ({"available": b"false"}, True)
    put(worker, "tent", url="/tent")
    assert worker.run(worker.store.read_item("tent")) == ItemRecord("tent", {"available": b"false", "url": b'"/tent"'})
