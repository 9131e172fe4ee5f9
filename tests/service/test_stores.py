"""The contract that every store keeps."""

import asyncio
import sqlite3

import pytest

from benchmarks.servers import wait_until
from model.errors import SplitrecError
from service.settings import ServiceSettings
from service.stores import open_store
from service.stores.base import Cache, Write

NOTHING = Cache(b"", b"")


class Driver:
    def __init__(self, url, **settings):
        self.runner = asyncio.Runner()
        self.store = open_store(ServiceSettings(model="unused", store=url, **settings))

    def write(self, *writes):
        return self.runner.run(self.store.write(writes))

    def record(self, user):
        return self.runner.run(self.store.read([user]))[0]

    def events(self, user):
        return self.runner.run(self.store.read_histories([user]))[0].events

    def delete(self, user):
        self.runner.run(self.store.delete(user))


@pytest.fixture
def state_ttl_s():
    return 1000


@pytest.fixture(params=["redis", "sqlite", "cluster"])
def store(request, state_ttl_s):
    driver = Driver(request.getfixturevalue(f"{request.param}_url"), state_ttl_s=state_ttl_s)
    yield driver
    driver.runner.run(driver.store.close())
    driver.runner.close()


def first_write(user):
    return Write(user, None, b"v1", 0, Cache(b"state", b"\x00\xff"), events=[b"\x00a", b"b"])


def test_an_unknown_user_has_nothing(store, user):
    assert store.record(user) == (None, [NOTHING, NOTHING])
    assert store.runner.run(store.store.read_histories([user])) == [(None, [])]


@pytest.mark.parametrize("trail", [b"\x00\xff", b"\x00\xff" * 5000], ids=["short", "long"])
def test_a_write_extends_the_history_and_the_trail(store, user, trail):
    store.write(first_write(user)._replace(cache=Cache(b"state", trail)))
    assert store.write(Write(user, b"v1", b"v2", 0, Cache(b"next", trail + b"c"), len(trail), [b"c"])) == [True]
    assert store.record(user) == (b"v2", [Cache(b"next", trail + b"c"), NOTHING])
    assert store.events(user) == [b"\x00a", b"b", b"c"]


def test_a_write_against_an_old_head_changes_nothing_and_spares_its_neighbors(store, user):
    store.write(first_write(user))
    before = store.record(user), store.events(user)
    stale = [Write(user, head, b"v9", 0, Cache(b"x", b"y"), events=[b"z"], replace=True) for head in (None, b"v0")]
    assert store.write(*stale, first_write(user + "2")) == [False, False, True]
    assert (store.record(user), store.events(user)) == before


def test_replacing_takes_more_events_than_lua_can_unpack(store, user):
    events = [b"%d" % number for number in range(9000)]
    store.write(first_write(user))
    store.write(Write(user, b"v1", b"v2", 0, Cache(b"s", b"t"), events=events, replace=True))
    assert store.events(user) == events


def test_the_two_slots_are_independent(store, user):
    store.write(first_write(user))
    store.write(Write(user, b"v1", b"v1", 1, Cache(b"other", b"t")))
    assert store.record(user) == (b"v1", [first_write(user).cache, Cache(b"other", b"t")])


def test_a_deleted_user_is_not_revived_by_a_rebuild(store, user):
    store.write(first_write(user), Write(user, b"v1", b"v1", 1, Cache(b"other", b"t")))
    store.delete(user)
    assert store.write(Write(user, b"v1", b"v1", 0, Cache(b"s", b"t"))) == [False]
    assert (store.record(user), store.events(user)) == ((None, [NOTHING, NOTHING]), [])


def test_ids_that_look_like_key_syntax_stay_apart(store, user):
    names = [
        shape.replace("a", user)
        for shape in ("a", "a:seen", "a*", "{a}", "}a", "a}:he", "%7Da", "a\x00b", "a\x00c", "a'--")
    ]
    assert all(store.write(*(Write(name, None, b"v", 0, Cache(b"s", b"t"), events=[name.encode()]) for name in names)))
    store.delete(names.pop(2))
    assert [store.events(name) for name in names] == [[name.encode()] for name in names]


@pytest.mark.parametrize("state_ttl_s", [1])
def test_idle_state_expires_and_history_does_not(store, user):
    store.write(first_write(user))
    wait_until(lambda: store.record(user) == (b"v1", [NOTHING, NOTHING]), "the state to expire", timeout_s=10)
    assert store.events(user) == [b"\x00a", b"b"]


def test_redis_may_forget_its_scripts(shared_redis, user):
    store = Driver(shared_redis.url)
    shared_redis.client.script_flush()
    assert store.write(first_write(user), first_write(user + "2")) == [True, True]
    store.delete(user)
    assert shared_redis.client.keys(f"*{user}}}*") == []
    store.runner.run(store.store.close())


@pytest.mark.parametrize(
    ("change", "message"), [("user_version = 2", "newer splitrec"), ("application_id = 0", "another program")]
)
def test_sqlite_refuses_a_file_that_is_not_for_it(tmp_path, change, message):
    url = f"sqlite:///{tmp_path}/store.db"
    asyncio.run(Driver(url).store.close())
    sqlite3.connect(tmp_path / "store.db").execute(f"PRAGMA {change}").connection.close()
    with pytest.raises(SplitrecError, match=message):
        Driver(url)
