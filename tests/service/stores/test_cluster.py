"""What is particular to Redis Cluster: shards that fail alone, and slots that move."""

import time

import pytest
from redis.crc import key_slot

from harness.faults.proxy import lossy_proxy
from harness.faults.shards import answers_by_shard, shard_of
from harness.redis_servers import RedisServer, node_id, redis_cluster
from harness.servers import free_port, serving, wait_until
from splitrec.model.errors import SplitrecError
from splitrec.service.errors import UnavailableError
from tests.support.commands import assert_fails, splitrec
from tests.support.stores import Driver, first_write, tls_options

USERS = [f"u{number}" for number in range(60)]
BY_SHARD = [[user for user in USERS if shard_of(user) == shard] for shard in range(3)]


@pytest.fixture(scope="module")
def shared_cluster(redis_installed):
    with redis_cluster() as (url, nodes):
        with Driver(url) as store:
            store.write(*map(first_write, USERS))
        yield url, nodes


@pytest.fixture
def cluster(shared_cluster):
    _, nodes = shared_cluster
    wait_until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes), "the cluster")
    return shared_cluster


def start_move(user, source, target):
    """Moves the keys of the user's slot, which still belongs to the source."""
    slot = key_slot(user.encode())
    target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", node_id(source))
    source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", node_id(target))
    keys = source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1000)
    source.client.migrate("127.0.0.1", target.port, keys, 0, 5000)


def end_move(user, target, nodes):
    for node in (target, *nodes):
        node.client.execute_command("CLUSTER", "SETSLOT", key_slot(user.encode()), "NODE", node_id(target))


def move(user, source, target, nodes):
    start_move(user, source, target)
    end_move(user, target, nodes)


@pytest.mark.parametrize("there_and_back", [False, True])
def test_users_are_not_listed_across_the_move_of_a_slot(cluster, there_and_back):
    url, nodes = cluster
    user = BY_SHARD[2][there_and_back]

    def reshard():
        move(user, nodes[2], nodes[0], nodes)
        if there_and_back:
            move(user, nodes[0], nodes[2], nodes)

    with Driver(url) as store:
        try:
            with pytest.raises(UnavailableError, match="moving"):
                store.users(after_first_page=reshard)
            assert store.events(user) == [b"\x00a", b"b"]
            assert store.users() >= set(USERS)
        finally:
            if not there_and_back:
                move(user, nodes[0], nodes[2], nodes)


def test_users_are_not_listed_while_a_slot_is_on_the_move(cluster):
    url, nodes = cluster
    user = BY_SHARD[1][0]
    start_move(user, nodes[1], nodes[0])
    try:
        with Driver(url) as store, pytest.raises(UnavailableError, match="moving"):
            store.users()
    finally:
        end_move(user, nodes[0], nodes)
        move(user, nodes[0], nodes[1], nodes)


def test_a_frozen_shard_is_waited_for_once_and_then_comes_back(cluster):
    url, nodes = cluster
    with Driver(url, store_timeout_s=0.4) as store:
        store.check()
        assert [len({store.store.node_of(user) for user in users}) for users in [*BY_SHARD, USERS]] == [1, 1, 1, 3]
        with nodes[0].frozen():
            for message in ("did not answer in time", "stopped answering", "stopped answering"):
                with pytest.raises(UnavailableError, match=message):
                    store.record(BY_SHARD[0][0])
                store.check()
                assert [store.record(users[0]).head for users in BY_SHARD[1:]] == [b"v1", b"v1"]

        def is_back():
            try:
                return store.record(BY_SHARD[0][0]).head
            except UnavailableError:
                return False

        wait_until(is_back, "the shard", timeout_s=10)


def test_a_worker_starts_while_one_of_its_seeds_is_frozen(cluster):
    url, nodes = cluster
    with nodes[0].frozen(), Driver(f"{url},127.0.0.1:{nodes[1].port}", store_timeout_s=60) as store:
        store.check()
        assert store.record(BY_SHARD[2][0]).head == b"v1"


def test_a_node_that_has_left_the_cluster_behind_an_address_is_given_up(shared_redis, user):
    """A node with no slots answers CLUSTERDOWN."""
    with (
        RedisServer("--cluster-port", free_port(), settings="cluster.conf") as left,
        lossy_proxy(left.port) as endpoint,
        Driver(endpoint.url) as store,
    ):
        with pytest.raises(UnavailableError, match="not served"):
            store.record(user)
        endpoint.redis_port = shared_redis.port
        time.sleep(0.3)  # connections are given up at most four times a second
        assert store.record(user).head is None


@pytest.mark.parametrize("database", [0, 1])
def test_a_plain_url_of_a_cluster_is_named_as_the_mistake(cluster, database):
    for node in cluster[1]:
        with Driver(f"{node.url[:-1]}{database}") as store:
            for use in (store.check, store.users):
                with pytest.raises(SplitrecError, match=r"Write redis\+cluster://") as failure:
                    use()
                assert not isinstance(failure.value, UnavailableError)


def test_a_cluster_url_of_a_plain_server_is_named_as_the_mistake(shared_redis):
    url = shared_redis.url.replace("redis:", "redis+cluster:")
    with Driver(url) as store, pytest.raises(SplitrecError, match=r"not a cluster\. Write redis://"):
        store.check()


@pytest.mark.slow
def test_start_up_says_to_write_a_cluster_url(cluster, bundle_path):
    result = splitrec("serve", "--model", bundle_path, "--store", cluster[1][0].url, "--port", free_port())
    assert_fails(result, r"Write redis\+cluster://")
    assert "Redis 7" not in result.stderr


@pytest.mark.slow
def test_with_tls_a_cluster_is_reached_by_the_name_that_it_announces(redis_installed, tmp_path):
    port = free_port()
    options, certificate = tls_options(tmp_path, port, "DNS:localhost")
    url = f"rediss+cluster://localhost:{port}?ssl_ca_certs={certificate}"
    with RedisServer(*options, "--tls-cluster", "yes", "--cluster-port", free_port(), settings="cluster.conf") as node:
        node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        node.client.config_set("cluster-announce-ip", "127.0.0.1")
        wait_until(lambda: node.client.cluster("info")["cluster_state"] == "ok", "the cluster")
        with Driver(url) as store, pytest.raises(UnavailableError, match="certificate"):
            store.check()
        node.client.config_set("cluster-announce-hostname", "localhost", "cluster-preferred-endpoint-type", "hostname")
        with Driver(url) as store:
            assert store.write(first_write("u")) == [True]


@pytest.mark.slow
def test_only_the_users_of_a_shard_that_is_down_are_refused(cluster, bundle_path):
    """One of the two shards holds the catalog, and the other the user `-`."""
    url, nodes = cluster
    with serving(bundle_path, url, "--store-timeout-s", 1) as server:
        for down, outage in [(shard_of("1"), RedisServer.frozen), (shard_of("-"), RedisServer.killed)]:
            wait_until(lambda: all(server.get(f"/rows/{tag}").is_success for tag in "abc"), "every shard")
            with outage(nodes[down]):
                statuses = answers_by_shard(server.url, down, duration_s=1.5)
            assert {group: set(own) for group, own in statuses.items()} == {
                "down": {503},
                "others": {200},
                "ready": {200},
            }
