"""Real Redis servers on free loopback ports, with the settings that deploy/ ships: alone, as a cluster, and watched.

The environment variable REDIS_SERVER names another program to run than `redis-server`, such as `valkey-server`.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness.servers import free_port, wait_until

SETTINGS = Path(__file__).parents[1] / "deploy/redis"
SLOTS = [(0, 5460), (5461, 10922), (10923, 16383)]
_PROGRAM = os.environ.get("REDIS_SERVER", "redis-server")


class RedisServer:
    def __init__(
        self, *options: object, settings: str = "redis.conf", prefix: Sequence[str] = (), **login: Any
    ) -> None:
        """`login` is for the client. The server may rewrite its settings, so it gets a copy."""
        # A child that rewrites the append-only file outlives a killed server for a moment, and may still write here.
        self.port, self._folder = free_port(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client: Any = redis.Redis(
            "127.0.0.1", self.port, decode_responses=True, retry=Retry(NoBackoff(), 0), **login
        )
        self.settings = Path(self._folder.name, "redis.conf")
        shutil.copyfile(SETTINGS / settings, self.settings)
        place = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self._folder.name, "--save", ""]
        self._command = list(map(str, [*prefix, _PROGRAM, self.settings, *place, *options]))

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_until(self.client.ping, "redis-server")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    @contextmanager
    def killed(self) -> Iterator[None]:
        self.kill()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    @contextmanager
    def full(self) -> Iterator[None]:
        self.client.config_set("maxmemory", 1)
        try:
            yield
        finally:
            self.client.config_set("maxmemory", 0)

    def has_replica(self) -> bool:
        return self.client.info("replication").get("slave0", {}).get("state") == "online"

    def is_primary(self) -> bool:
        return self.client.info("replication")["role"] == "master"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        self.kill()
        self._folder.cleanup()


@contextmanager
def redis_cluster(replicated: bool = False) -> Iterator[tuple[str, list[RedisServer]]]:
    """Its URL, and three primaries, followed by a replica of each if asked."""
    with ExitStack() as stack:
        nodes, buses = [], []
        for number in range(6 if replicated else 3):
            buses.append(free_port())
            options = ["--cluster-port", buses[-1], "--repl-diskless-sync-delay", 0]
            nodes.append(stack.enter_context(RedisServer(*options, settings="cluster.conf")))
            nodes[-1].client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            nodes[-1].client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        for node, span in zip(nodes, SLOTS, strict=False):
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *span)
        wait_until(lambda: all(_sees_all(node, len(nodes)) for node in nodes), "the cluster")
        for primary, replica in zip(nodes, nodes[3:], strict=False):
            replica.client.execute_command("CLUSTER", "REPLICATE", node_id(primary))
            wait_until(primary.has_replica, "a replica")
        yield f"redis+cluster://127.0.0.1:{nodes[0].port}", nodes


@contextmanager
def redis_pair() -> Iterator[tuple[RedisServer, RedisServer]]:
    """A primary and its replica, which nothing watches."""
    options = ["--repl-diskless-sync-delay", 0]
    with RedisServer(*options) as primary, RedisServer(*options, "--replicaof", "127.0.0.1", primary.port) as replica:
        wait_until(primary.has_replica, "a replica")
        # A replica counts as online up to a second before it is sent any writes.
        primary.client.set("probe", 1)
        wait_until(lambda: replica.client.exists("probe"), "replication")
        primary.client.delete("probe")
        wait_until(lambda: not replica.client.exists("probe"), "replication")
        yield primary, replica


def node_id(node: RedisServer) -> str:
    return node.client.execute_command("CLUSTER", "MYID")


def _sees_all(node: RedisServer, count: int) -> bool:
    known = [other for other in node.client.cluster("nodes").values() if "handshake" not in other["flags"]]
    return node.client.cluster("info")["cluster_state"] == "ok" and len(known) == count


@contextmanager
def redis_sentinel() -> Iterator[tuple[str, list[RedisServer]]]:
    """Its URL, and a primary and its replica, which one sentinel watches. All three have passwords."""
    options = ["--requirepass", "p@ss", "--masterauth", "p@ss", "--repl-diskless-sync-delay", 0]
    with ExitStack() as stack:
        primary, replica = (
            stack.enter_context(RedisServer(*options, settings="replicated.conf", password="p@ss")) for _ in range(2)
        )
        replica.client.replicaof("127.0.0.1", primary.port)
        wait_until(primary.has_replica, "a replica")
        sentinel = RedisServer("--requirepass", "watch", "--sentinel", settings="sentinel.conf", password="watch")
        watched = sentinel.settings.read_text().replace("PRIMARY 6379 2", f"127.0.0.1 {primary.port} 1")
        sentinel.settings.write_text(watched.replace("PASSWORD", "p@ss"))
        stack.enter_context(sentinel)
        wait_until(lambda: sentinel.client.sentinel_slaves("splitrec"), "the sentinel to find the replica")
        yield f"redis+sentinel://:p%40ss@127.0.0.1:{sentinel.port}/splitrec?sentinel_password=watch", [primary, replica]
