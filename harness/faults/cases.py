"""The faults. Each case sets up its own Redis and service, and gives the audit of the traffic that ran through it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from harness import Result
from harness.catalogs import backwards
from harness.faults.flood import allow_connections
from harness.faults.proxy import lossy_proxy
from harness.faults.publish import publish_over_long_histories
from harness.faults.shards import answers_by_shard, shard_of
from harness.faults.traffic import BROKEN, USERS, Traffic
from harness.redis_servers import RedisServer, node_id, redis_cluster, redis_pair, redis_sentinel
from harness.rig import LOAD_CORE, SERVER_CORE, Load, figures_of
from harness.servers import SPLITREC, Server, pinned, serving, wait_until
from splitrec.model.bundle.bundle import Bundle, open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.training.export.refresh import write_with_items

Topology = Callable[[], AbstractContextManager[tuple[str, list[RedisServer]]]]

_OVERLOAD, _OVERLOAD_S = 5, 10
_SHARD_DOWN_S = 6  # long enough for the other nodes to declare it failed


@contextmanager
def _trial(bundle: Bundle, result: Result, *servers: Server) -> Iterator[Traffic]:
    traffic = Traffic(servers, bundle.catalog.ids[:120])
    with traffic.flowing():
        yield traffic
    result |= traffic.audit()


def killed_worker(bundle: Bundle, result: Result) -> None:
    with (
        RedisServer() as redis,
        serving(bundle.folder, redis.url, "--workers", 2) as server,
        _trial(bundle, result, server) as traffic,
    ):
        for started, pid in enumerate(server.workers_on(), 3):
            os.kill(pid, signal.SIGKILL)
            wait_until(partial(_has_workers, server, started), "a new worker")
            traffic.let_flow()


def outage(fault: Callable[[RedisServer], AbstractContextManager[None]], bundle: Bundle, result: Result) -> None:
    with (
        RedisServer() as redis,
        serving(bundle.folder, redis.url) as server,
        _trial(bundle, result, server) as traffic,
        fault(redis),
    ):
        traffic.wait_for_refusals()


def lost_replies(bundle: Bundle, result: Result) -> None:
    with (
        RedisServer() as redis,
        lossy_proxy(redis.port) as proxy,
        serving(bundle.folder, proxy.url) as server,
        _trial(bundle, result, server) as traffic,
    ):
        proxy.is_losing = True
        traffic.wait_for_refusals(20)
        proxy.is_losing = False


def failover(topology: Topology, bundle: Bundle, result: Result) -> None:
    """The old primary comes back as a replica, without which no write could wait for one."""
    with (
        topology() as (url, nodes),
        serving(bundle.folder, url, "--wait-replicas", 1) as server,
        _trial(bundle, result, server),
    ):
        primary, replica = nodes[0], nodes[len(nodes) // 2]
        with primary.killed():
            wait_until(replica.is_primary, "the failover")
        wait_until(replica.has_replica, "the old primary to follow")


def dead_shard(bundle: Bundle, result: Result) -> None:
    """The shard has no replica, and holds the catalog, whose keys have a 1 in their braces."""
    down = shard_of("1")
    with (
        redis_cluster() as (url, nodes),
        serving(bundle.folder, url) as server,
        _trial(bundle, result, server),
        nodes[down].killed(),
    ):
        statuses = answers_by_shard(server.url, down, _SHARD_DOWN_S)
        result["by_shard"] = {group: {str(status): n for status, n in own.items()} for group, own in statuses.items()}


def moved_primary(bundle: Bundle, result: Result) -> None:
    """The old primary stays up as a replica, and keeps its connections, as in a managed service's planned failover."""
    with (
        redis_pair() as (primary, replica),
        lossy_proxy(primary.port) as endpoint,
        serving(bundle.folder, endpoint.url) as server,
        _trial(bundle, result, server),
    ):
        primary.client.execute_command("FAILOVER")
        wait_until(replica.is_primary, "the failover")
        endpoint.redis_port = replica.port


def resharding(bundle: Bundle, result: Result) -> None:
    with redis_cluster() as (url, nodes), serving(bundle.folder, url) as server, _trial(bundle, result, server):
        move = ["--cluster-from", node_id(nodes[0]), "--cluster-to", node_id(nodes[1]), "--cluster-slots", "4000"]
        command = ["redis-cli", "--cluster", "reshard", f"127.0.0.1:{nodes[0].port}", *move, "--cluster-yes"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=300)


def swap_and_rollback(bundle: Bundle, result: Result) -> None:
    with tempfile.TemporaryDirectory() as scratch, RedisServer() as redis:
        folder, other = Path(scratch, "models"), Path(scratch, "other")
        write_with_items(bundle, *backwards(bundle.catalog, bundle.tables), other)
        turned = open_bundle(other)
        registry_at(folder).publish(bundle, keep=2)
        with serving(folder, redis.url, "--workers", 2) as server, _trial(bundle, result, server) as traffic:
            registry_at(folder).publish(turned, keep=2)
            wait_until(partial(_has_workers, server, 2, turned.id), "the swap")
            traffic.let_flow()
            registry_at(folder).roll_back()
            wait_until(partial(_has_workers, server, 2, bundle.id), "the rollback")


def sigterm(bundle: Bundle, result: Result) -> None:
    """One of two replicas is stopped, and its load balancer hears of that half a second later."""
    with (
        RedisServer() as redis,
        serving(bundle.folder, redis.url, "--drain-s", 3) as leaving,
        serving(bundle.folder, redis.url) as staying,
        _trial(bundle, result, leaving, staying) as traffic,
    ):
        leaving.process.terminate()
        time.sleep(0.5)
        traffic.urls = [staying.url]
        leaving.process.wait(30)


def overload(bundle: Bundle, result: Result) -> None:
    """It needs Linux, wrk and two quiet cores."""
    allow_connections()
    with (
        RedisServer(prefix=pinned(LOAD_CORE)) as redis,
        serving(bundle.folder, redis.url, command=[*pinned(SERVER_CORE), *SPLITREC]) as server,
        _trial(bundle, result, server),
    ):
        capacity = figures_of(Load(server, "/recommend/user-<user>", users=USERS).start(4))["per_s"]
        arguments = (server.base_url.port, USERS, _OVERLOAD_S, round(_OVERLOAD * capacity))
        flood = [*pinned(LOAD_CORE), sys.executable, "-m", "harness.faults.flood", *map(str, arguments)]
        memory_mb = [server.memory_mb()["private_mb"]]
        for _ in range(3):
            result["flood"] = json.loads(subprocess.check_output(flood, timeout=300))
            memory_mb.append(server.memory_mb()["private_mb"])
        result |= {"capacity_per_s": capacity, "memory_mb": memory_mb}


def _has_workers(server: Server, count: int, model: str | None = None) -> bool:
    return len(server.workers_on(model)) == count


CASES: dict[str, Callable[[Bundle, Result], None]] = {
    "Each worker killed in turn": killed_worker,
    "Redis killed and restarted": partial(outage, RedisServer.killed),
    "Redis frozen": partial(outage, RedisServer.frozen),
    "Redis full": partial(outage, RedisServer.full),
    "Replies to writes lost": lost_replies,
    "A cluster failover": partial(failover, partial(redis_cluster, replicated=True)),
    "A Sentinel failover": partial(failover, redis_sentinel),
    "One dead shard of three": dead_shard,
    "A primary that moves behind one address": moved_primary,
    "A resharding": resharding,
    "A swap and a rollback": swap_and_rollback,
    "A publish over 2,000 long histories": publish_over_long_histories,
    "SIGTERM": sigterm,
    "Five times the load": overload,
}


def run_case(name: str, bundle: Bundle) -> Result:
    result: Result = {}
    CASES[name](bundle, result)
    return result


def complaints(name: str, result: Result) -> list[str]:
    """What went wrong. A worker that is killed cannot answer the requests that it holds."""
    case = CASES[name]
    allowed = (
        ["200"]
        + ["503"] * (case not in (swap_and_rollback, publish_over_long_histories, sigterm))
        + [BROKEN] * (case is killed_worker)
    )
    counts = [key for key in ("lost", "extra", "wrong_threads", "wrong_lists", "overcounted") if result.get(key)]
    if case is dead_shard:
        expected = {"down": ["503"], "others": ["200"], "ready": ["200"]}
        counts += [f"{group}: {got}" for group, got in result["by_shard"].items() if list(got) != expected[group]]
    return counts + [answer for answer in [*result["answers"], *result.get("flood", [])] if answer not in allowed]
