"""What is particular to one Redis address: its prefixes, its replicas, and a primary that changes behind it."""

import asyncio
import time
from contextlib import ExitStack

import pytest

from harness.faults.proxy import lossy_proxy
from harness.redis_servers import SETTINGS, RedisServer, redis_pair
from harness.servers import wait_until
from splitrec.service.errors import UnavailableError
from splitrec.service.stores.base import PAGE, Cache, Cursor, ItemRecord, Write
from splitrec.service.users.merge import merge_users
from tests.support.stores import Driver, first_write
from tests.support.workers import Worker

# Redis ends a WAIT up to a tenth of a second late, and so at times after these tests' short timeout.
UNCONFIRMED = "reached 0 replicas|did not answer in time"


@pytest.fixture(scope="module")
def servers(redis_installed):
    with RedisServer() as first, RedisServer() as second:
        yield first, second


@pytest.fixture
def redis(servers):
    for server in servers:
        server.client.replicaof("NO", "ONE")
        server.client.config_set("min-replicas-to-write", 0)
        server.client.flushall()
    return servers[0]


@pytest.fixture(scope="module")
def pair(redis_installed):
    with redis_pair() as both:
        yield both


def open_connections(store, count):
    async def read_at_once():
        await asyncio.gather(*(store.store.read(["anyone"]) for _ in range(count)))

    store.run(read_at_once())


def test_deployments_with_other_prefixes_share_nothing(redis):
    prefixes = ["splitrec", "shop", "shop:items", "shop:", "shop.", "sho"]
    users = ["u", "1", "*", "}:head", "items:{1}", "1}:fields", ":{u"]
    with ExitStack() as stack:
        stores = {prefix: stack.enter_context(Driver(redis.url, key_prefix=prefix)) for prefix in prefixes}
        for prefix, store in stores.items():
            assert all(
                store.write(*(first_write(user)._replace(events=[prefix.encode()]) for user in [*users, prefix]))
            )
            store.put(ItemRecord(prefix))
        for user in users:
            stores["shop:items"].delete(user)
        for prefix, store in stores.items():
            own = {prefix} if prefix == "shop:items" else {prefix, *users}
            assert {user: store.events(user) for user in store.users()} == {user: [prefix.encode()] for user in own}
            assert [record.item for record in store.changes_since(Cursor())[0]] == [prefix]
    assert redis.client.exists("splitrec:{u}:head", "splitrec:items:{1}:changes") == 2


def test_trimmed_ids_never_outlive_their_history(redis):
    def ends_ms(user):
        return [redis.client.pexpiretime(f"splitrec:{{{user}}}:{name}") for name in ("head", "trimmed")]

    with Driver(redis.url) as for_ever, Driver(redis.url, retention_s=60) as brief:
        for_ever.write(first_write("shortened")._replace(trimmed_ids=b"ids"))
        assert 86_000 < redis.client.ttl("splitrec:{shortened}:trimmed") <= 86_400
        brief.write(Write("shortened", b"v1", b"v2", 0, Cache(b"s", b"t")), first_write("same head"))
        brief.write(first_write("new")._replace(trimmed_ids=b"ids"))
        for_ever.write(Write("same head", b"v1", b"v1", 0, Cache(b"s", b"t"), trimmed_ids=b"ids"))
        assert all(0 < trimmed <= head for head, trimmed in map(ends_ms, ["shortened", "new", "same%20head"]))


@pytest.mark.parametrize("change", ["delete", "put"])
def test_a_retry_on_another_connection_waits_for_the_replica(pair, user, change):
    primary, replica = pair
    act = {"delete": lambda store: store.delete(user), "put": lambda store: store.put(ItemRecord(user))}[change]
    with Driver(primary.url, wait_replicas=1) as store:
        store.write(first_write(user))
        with replica.frozen():
            for _ in range(2):
                with (
                    Driver(primary.url, wait_replicas=1, store_timeout_s=0.3) as other,
                    pytest.raises(UnavailableError, match=UNCONFIRMED),
                ):
                    act(other)
        act(store)
    assert replica.client.exists(f"splitrec:{{{user}}}:head") == (change != "delete")


def test_the_retry_of_a_merge_waits_for_the_replica_to_erase_the_source(pair, bundle, user):
    primary, replica = pair
    with Worker(bundle, primary.url, wait_replicas=1) as worker:
        worker.send(user, [("1", "tent", 0)])
    with replica.frozen(), Worker(bundle, primary.url, wait_replicas=1, store_timeout_s=0.3) as worker:
        primary.client.delete(*primary.client.keys(f"*{user}*"))  # as the first try left it
        with pytest.raises(UnavailableError, match=UNCONFIRMED):
            worker.run(merge_users(worker.engine, user, user + "2"))


def test_a_cached_state_needs_no_replica(redis):
    again = Write("u", b"v1", b"v1", 1, Cache(b"s", b"t"))
    with Driver(redis.url) as store:
        store.write(first_write("u"))
    with Driver(redis.url, wait_replicas=1, store_timeout_s=1.5) as store:
        assert store.write(again) == [True]
        redis.client.config_set("min-replicas-to-write", 1)
        assert store.write(again, again) == [False, False]
        with pytest.raises(UnavailableError, match="NOREPLICAS"):
            store.write(first_write("other"))


@pytest.mark.parametrize("refusal", ["READONLY", "NOREPLICAS"])
def test_writes_follow_a_primary_that_has_moved_behind_one_address(redis, servers, refusal):
    _, new = servers
    with lossy_proxy(redis.port) as endpoint, Driver(endpoint.url) as store:
        open_connections(store, 4)
        endpoint.redis_port = new.port
        if refusal == "READONLY":
            redis.client.replicaof("127.0.0.1", new.port)
        else:
            redis.client.config_set("min-replicas-to-write", 1)
        assert store.write(first_write("u")) == [True]
        reads_before = new.client.info("commandstats").get("cmdstat_mget", {"calls": 0})["calls"]
        open_connections(store, 4)
        assert new.client.info("commandstats")["cmdstat_mget"]["calls"] == reads_before + 4
    assert new.client.get("splitrec:{u}:head") == "v1"


def test_one_timeout_gives_up_every_connection_to_a_vanished_primary(redis, servers):
    with lossy_proxy(redis.port) as endpoint, Driver(endpoint.url, store_timeout_s=0.4) as store:
        open_connections(store, 4)
        endpoint.redis_port = servers[1].port
        with redis.frozen():
            with pytest.raises(UnavailableError, match="did not answer"):
                store.record("u")
            open_connections(store, 4)


@pytest.mark.parametrize("is_connected", [True, False])
def test_a_stall_of_our_own_is_not_blamed_on_redis(redis, is_connected):
    async def read_through_a_stall():
        asyncio.get_running_loop().call_soon(time.sleep, 0.4)
        return await store.store.read(["u"])

    with Driver(redis.url, store_timeout_s=0.3) as store:
        open_connections(store, is_connected)
        assert store.run(read_through_a_stall())[0].head is None


def test_users_are_not_listed_across_a_restart(redis):
    """A cursor of the old process would skip some of the new one's keys."""

    def restart():
        with redis.killed():
            pass
        wait_until(redis.client.dbsize, "the data")

    with Driver(redis.url) as store:
        store.write(*(first_write(f"u{number}") for number in range(PAGE)))

        async def list_across_a_restart():
            pages = store.store.users()
            await anext(pages)
            await asyncio.to_thread(restart)
            return [page async for page in pages]

        with pytest.raises(UnavailableError):
            store.run(list_across_a_restart())
        assert len(store.users()) == PAGE


@pytest.mark.parametrize("name", ["cluster.conf", "replicated.conf"])
def test_each_settings_file_stands_alone(name):
    common, own = ((SETTINGS / file).read_text().splitlines() for file in ("redis.conf", name))
    assert {line for line in common if not line.startswith("#")} <= set(own)
    assert not any(line.startswith("include") for line in own)
