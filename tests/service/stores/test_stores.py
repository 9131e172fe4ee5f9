"""The contract that every store keeps."""

import random

import pytest

from harness.servers import free_port, wait_until
from splitrec.service.errors import UnavailableError
from splitrec.service.stores.base import (
    NO_HISTORY,
    PAGE,
    SHARDS,
    ActivityChange,
    Cache,
    Cursor,
    ItemRecord,
    Write,
    key_of,
)
from tests.support.stores import NOTHING, Driver, allow_only_what_is_needed, first_write, tls_options
from tests.support.workers import Worker


@pytest.fixture(scope="module")
def private_url(redis_servers):
    """These tests write bytes that no service could read, so they share no store with one."""
    with redis_servers.RedisServer() as server:
        yield server.url


@pytest.fixture(scope="module")
def file_url(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('contract')}/store.db"


@pytest.fixture(scope="module")
def cluster_url(redis_servers):
    """Its user has only the permissions that deploy/ ships."""
    with redis_servers.redis_cluster() as (url, nodes):
        allow_only_what_is_needed(*nodes)
        yield url.replace("//", "//splitrec:hunter2@")


@pytest.fixture(scope="module")
def watched(redis_servers):
    with redis_servers.redis_sentinel() as url_and_nodes:
        yield url_and_nodes


@pytest.fixture(scope="module")
def sentinel_url(watched):
    return watched[0]


@pytest.fixture(scope="module")
def tls_url(redis_servers, tmp_path_factory):
    """Its user has only the permissions that deploy/ ships."""
    port = free_port()
    options, certificate = tls_options(tmp_path_factory.mktemp("tls"), port, "IP:127.0.0.1")
    with redis_servers.RedisServer(*options, "--requirepass", "admin", password="admin") as server:
        allow_only_what_is_needed(server)
        yield f"rediss://splitrec:hunter2@127.0.0.1:{port}/3?ssl_ca_certs={certificate}"


@pytest.fixture
def state_ttl_s():
    return 1000


@pytest.fixture(params=["private", "file", "cluster", "sentinel", "tls"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def store(url, state_ttl_s):
    with Driver(url, state_ttl_s=state_ttl_s) as driver:
        driver.check()
        yield driver


def test_totals_are_summed_over_the_shards_however_many_are_read(store, user):
    names = [f"{user}:{number}" for number in range(2 * PAGE + 5)]
    for shard, amount in ((0, 0.1), (3, 2**40), (SHARDS - 1, -7)):
        increments = {names[0]: amount, names[PAGE + shard]: 1}
        change = ActivityChange(bytes([shard]) + key_of(user), b"", b"{}", 2**32, increments)
        assert store.run(store.store.write_activity([change])) == [True]
    found = store.run(store.store.read_totals(names))
    expected = {0: 0.1 + 2**40 - 7, PAGE: 1, PAGE + 3: 1, PAGE + SHARDS - 1: 1}
    assert found == [expected.get(number, 0) for number in range(len(names))]


def test_an_unknown_user_has_nothing(store, user):
    assert store.record(user)[:2] == (None, [NOTHING, NOTHING])
    assert store.run(store.store.read_histories([user])) == [(None, [], [])]


@pytest.mark.parametrize("index", [b"\x00\xff", b"\x00\xff" * 5000], ids=["short", "long"])
def test_a_write_extends_the_history_and_the_event_index(store, user, index):
    store.write(first_write(user)._replace(cache=Cache(b"state", index)))
    assert store.write(Write(user, b"v1", b"v2", 0, Cache(b"next", index + b"c"), len(index), [b"c"])) == [True]
    assert store.record(user)[:2] == (b"v2", [Cache(b"next", index + b"c"), NOTHING])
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
    assert store.record(user)[:2] == (b"v1", [first_write(user).cache, Cache(b"other", b"t")])


def test_a_write_without_a_state_empties_its_slot_alone(store, user):
    other = Cache(b"other", b"t")
    store.write(first_write(user), Write(user, b"v1", b"v1", 1, other))
    assert store.write(Write(user, b"v1", b"v2", 0, NOTHING, events=[b"c"])) == [True]
    assert (store.record(user)[:2], store.events(user)) == ((b"v2", [NOTHING, other]), [b"\x00a", b"b", b"c"])


def test_a_deleted_user_is_not_revived_by_a_rebuild(store, user):
    store.write(first_write(user), Write(user, b"v1", b"v1", 1, Cache(b"other", b"t")))
    store.delete(user)
    assert store.write(Write(user, b"v1", b"v1", 0, Cache(b"s", b"t"))) == [False]
    assert (store.record(user)[:2], store.events(user)) == ((None, [NOTHING, NOTHING]), [])


def test_ids_that_look_like_key_syntax_stay_apart(store, user):
    names = [
        shape.replace("a", user)
        for shape in ("a", "a:seen", "a*", "{a}", "}a", "a}:he", "%7Da", "a\x00b", "a\x00c", "a'--")
    ]
    assert all(store.write(*(Write(name, None, b"v", 0, Cache(b"s", b"t"), events=[name.encode()]) for name in names)))
    store.delete(names.pop(2))
    assert [store.events(name) for name in names] == [[name.encode()] for name in names]


def test_a_deletion_may_depend_on_the_head(store, user):
    store.write(first_write(user))
    assert [store.delete(user, head) for head in (b"v0", b"v1", b"v1", None)] == [False, True, False, True]


def test_a_deletion_may_depend_on_there_being_no_history(store, user):
    assert store.delete(user, NO_HISTORY)
    assert store.write(first_write(user)) == [True]
    assert not store.delete(user, NO_HISTORY)
    assert store.events(user) == [b"\x00a", b"b"]


def test_trimmed_ids_stay_until_they_are_replaced_or_the_user_is_erased(store, user):
    assert store.trimmed_ids(user) == b""
    store.write(first_write(user)._replace(trimmed_ids=b"\x00first"), first_write(user + "2"))
    store.write(Write(user, b"v1", b"v2", 0, NOTHING, events=[b"c"]))
    store.write(Write(user, b"v1", b"v3", 0, NOTHING, trimmed_ids=b"from a write that lost"))
    assert store.run(store.store.read_trimmed_ids([user + "2", user])) == [b"", b"\x00first"]
    store.write(Write(user, b"v2", b"v3", 0, NOTHING, events=[b"d"], replace=True, trimmed_ids=b"second"))
    assert store.trimmed_ids(user) == b"second"
    store.delete(user)
    store.write(first_write(user))
    assert store.trimmed_ids(user) == b""


def test_a_retention_time_is_kept_by_every_kind_of_write(url, user):
    with Driver(url, retention_s=1000) as store:
        store.write(first_write(user)._replace(trimmed_ids=b"ids"), Write(user, b"v1", b"v1", 1, NOTHING))
        assert (store.events(user), store.trimmed_ids(user)) == ([b"\x00a", b"b"], b"ids")


def test_every_user_is_listed(store, user):
    names = {f"{user}/{{é}}{number}" for number in range(PAGE + 50)}
    store.write(*map(first_write, names))
    assert {name for name in store.users() if name.startswith(user)} == names


def test_changes_to_items_come_whole_and_once(store, user):
    _, cursor = store.changes_since(Cursor())
    many = [ItemRecord(f"{user}{number}", {"title": b"title"}) for number in range(PAGE + 50)]
    first, second = {"title": b"a", "categories": b"b"}, {"categories": b"c", "available": b"d"}
    store.put(ItemRecord(user, first), *many, ItemRecord(user, second))
    records, cursor = store.changes_since(cursor)
    assert records == [*many, ItemRecord(user, first | second)]
    assert store.changes_since(cursor) == ([], cursor)
    assert [store.item(item) for item in (user, "never")] == [records[-1], None]
    assert store.run(store.store.item_changes(cursor._replace(number=cursor.number + 1))).lost


def test_an_item_that_changes_again_is_not_taken_for_a_loss(store, user):
    _, cursor = store.changes_since(Cursor())
    for title in (b"1", b"2", b"3"):
        store.put(ItemRecord(user, {"title": title}))
        records, cursor = store.changes_since(cursor)
        assert records == [ItemRecord(user, {"title": title})]


def test_an_item_that_is_sent_again_as_it_is_is_no_change(store, user):
    same, other, bare = (f"{user}{number}" for number in range(3))
    fields = {"title": b'"Tent"', "attributes.price": b"12"}
    store.put(ItemRecord(same, fields), ItemRecord(other, fields))
    _, cursor = store.changes_since(Cursor())
    store.put(
        ItemRecord(same, fields | {"group": b""}), ItemRecord(other, {"attributes.price": b"9"}), ItemRecord(bare)
    )
    records, cursor = store.changes_since(cursor)
    assert records == [ItemRecord(other, fields | {"attributes.price": b"9"}), ItemRecord(bare)]
    store.put(ItemRecord(same, fields), ItemRecord(bare))
    assert store.changes_since(cursor)[0] == []


def test_any_fields_of_an_item_are_set_and_removed_one_by_one(store, user):
    names = ["title", "categories", "available", "group", "attributes.price", "attributes.größe/\x00", "1", '"', ""]
    values = [b"", b"", b"12345678901234567890.10", b"null", b"[]", b"{}", '"é\\u0000/\\"𝄞"'.encode()]
    rng, expected = random.Random(0), {}
    _, cursor = store.changes_since(Cursor())
    for _ in range(25):
        changes = [{name: rng.choice(values) for name in rng.sample(names, rng.randrange(5))} for _ in range(2)]
        store.put(*(ItemRecord(user, change) for change in changes))
        expected = {name: value for name, value in (expected | changes[0] | changes[1]).items() if value}
        records, cursor = store.changes_since(cursor)
        assert records == [store.item(user)] == [ItemRecord(user, expected)]
    store.put(ItemRecord(user, dict.fromkeys(names, b"")))
    assert store.item(user) == ItemRecord(user)


@pytest.mark.parametrize(("old", "new"), [("hunter2", "hunter3"), ("ssl_ca_certs", "client_name")])
def test_a_wrong_password_or_an_unknown_certificate_is_refused(tls_url, old, new):
    with (
        pytest.raises(UnavailableError, match=r"password|certificate") as failure,
        Driver(tls_url.replace(old, new)) as store,
    ):
        store.record("u")
    assert "hunter" not in str(failure.value)


@pytest.mark.slow
def test_a_write_and_its_retry_both_wait_for_the_replica(watched, bundle, user):
    url, (_, replica) = watched
    with Worker(bundle, url, wait_replicas=1, store_timeout_s=1) as worker:
        with replica.frozen():
            for _ in range(2):
                with pytest.raises(UnavailableError, match="reached 0 replicas"):
                    worker.send(user, [("1", "tent", 0)])
        assert worker.send(user, [("1", "tent", 0)])[0].status == "duplicate"
        assert replica.client.llen(f"splitrec:{{{user}}}:events") == 1


@pytest.mark.parametrize("state_ttl_s", [1])
@pytest.mark.slow
def test_idle_state_expires_and_history_does_not(store, user):
    store.write(first_write(user))
    wait_until(lambda: store.record(user)[:2] == (b"v1", [NOTHING, NOTHING]), "the state to expire", timeout_s=10)
    assert store.events(user) == [b"\x00a", b"b"]


def test_redis_may_forget_its_scripts(shared_redis, user):
    store = Driver(shared_redis.url)
    shared_redis.client.script_flush()
    assert store.write(first_write(user), first_write(user + "2")) == [True, True]
    store.delete(user)
    assert shared_redis.client.keys(f"*{user}}}*") == []
    store.close()
