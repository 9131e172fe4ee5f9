"""A 200 means that the event is kept: the service checks the Redis that it is given."""

import time
from contextlib import suppress

import pytest

from harness.servers import free_port, serving, wait_until
from splitrec.service.errors import UnavailableError
from tests.support.commands import assert_fails, splitrec
from tests.support.replies import ok, post, recommend
from tests.support.stores import Driver, first_write
from tests.support.workers import Worker

WITHOUT_CONFIG = ("--rename-command", "CONFIG", "")


@pytest.mark.parametrize(
    ("options", "flags", "remedy"),
    [
        (["--appendonly", "no"], [], "CONFIG SET appendonly yes"),
        (["--maxmemory-policy", "allkeys-lru"], [], "CONFIG SET maxmemory-policy noeviction"),
        (["--maxmemory-policy", "volatile-lru"], ["--retention-s", 60], "CONFIG SET maxmemory-policy noeviction"),
        (["--rename-command", "INFO", ""], [], r"\+info"),
    ],
    ids=["no file", "allkeys", "volatile with a retention", "no INFO"],
)
@pytest.mark.slow
def test_it_does_not_start_on_a_redis_that_can_lose_events(redis_servers, bundle_path, options, flags, remedy):
    with redis_servers.RedisServer(*options, *WITHOUT_CONFIG) as redis:
        command = ("serve", "--model", bundle_path, "--store", redis.url, "--port", free_port(), *flags)
        assert_fails(splitrec(*command, timeout_s=30), f"{remedy}.*--volatile-store")
        assert redis.client.dbsize() == 0


@pytest.mark.parametrize(
    ("options", "settings"),
    [(["--appendonly", "no"], {"volatile_store": True}), (["--maxmemory-policy", "volatile-lru"], {})],
    ids=["accepted", "histories never expire"],
)
def test_other_servers_are_written_to(redis_servers, options, settings):
    with redis_servers.RedisServer(*options) as redis, Driver(redis.url, **settings) as store:
        store.run(store.store.check_durability())
        assert store.write(first_write("u")) == [True]


def test_writes_are_refused_while_a_redis_has_become_unsafe(redis_servers):
    with redis_servers.RedisServer() as redis, Driver(redis.url) as store:
        store.write(first_write("u"))
        redis.client.config_set("maxmemory-policy", "allkeys-lru")
        time.sleep(1.1)
        with pytest.raises(UnavailableError, match="evicts histories"):
            store.write(first_write("v"))
        assert store.record("u").head == b"v1"


def test_with_sentinel_a_write_waits_for_the_replica_by_default(redis_servers):
    with redis_servers.redis_sentinel() as (url, (_, replica)), Driver(url, store_timeout_s=0.4) as store:
        with replica.frozen(), pytest.raises(UnavailableError, match="reached 0 replicas"):
            store.write(first_write("u"))
        with replica.frozen(), Driver(url, wait_replicas=0) as impatient:
            assert impatient.write(first_write("v")) == [True]


@pytest.mark.slow
def test_a_forced_failover_loses_no_acknowledged_event(redis_servers, bundle):
    with redis_servers.redis_sentinel() as (url, (primary, replica)), Worker(bundle, url) as worker:
        for server in (primary, replica):
            server.client.config_set("min-replicas-to-write", 0)  # as Redis has it by default
        acknowledged, sent = [], 0

        def send_for(duration_s):
            nonlocal sent
            until_s = time.monotonic() + duration_s
            while time.monotonic() < until_s:
                sent += 1
                with suppress(UnavailableError):
                    worker.send(f"u{sent}", [("e", "tent", 0)])
                    acknowledged.append(f"splitrec:{{u{sent}}}:head")

        send_for(2)
        port = int(url.partition("127.0.0.1:")[2].partition("/")[0])
        with redis_servers.redis.Redis("127.0.0.1", port, password="watch") as sentinel:
            sentinel.execute_command("SENTINEL", "FAILOVER", "splitrec")
        wait_until(replica.is_primary, "the failover")
        before = len(acknowledged)
        send_for(6)
        assert replica.client.exists(*acknowledged) == len(acknowledged) > before > 0


@pytest.mark.slow
def test_only_erasing_writes_to_a_full_redis(redis_servers, bundle_path):
    with redis_servers.RedisServer() as redis, serving(bundle_path, redis.url) as server:

        def records():
            return sum(map(redis.client.hlen, redis.client.keys("*:records")))

        ok(server.put("/scenarios/home", json={}))
        post(server, "known", "tent")
        recommend(server, "known", scenario="home")
        ok(server.get("/scenarios/home/results"))  # which stores the list's note
        with redis.full():
            before = records()
            for number in range(20):
                recommend(server, f"visitor-{number}", scenario="home", rotate=0.2)
            assert (ok(server.get("/scenarios/home/results"))["variants"][0]["users"], records()) == (1, before)
            ok(server.delete("/users/known"))
            assert ok(server.get("/scenarios/home/results"))["variants"][0]["users"] == 0
        assert not redis.client.keys("*known*")


def test_a_scan_that_repeats_keys_names_nobody_twice(redis_servers, monkeypatch):
    """Redis repeats a key only if its table shrinks at the right moment, so here each page comes again."""
    with redis_servers.RedisServer() as redis, Driver(redis.url) as store:
        store.write(*map(first_write, map(str, range(3000))))
        scan = store.store._connection.scan

        async def repeating(pattern):
            async for page in scan(pattern):
                yield page
                yield page

        async def users():
            return [user async for page in store.store.users() for user in page]

        monkeypatch.setattr(store.store._connection, "scan", repeating)
        assert sorted(map(int, store.run(users()))) == list(range(3000))
