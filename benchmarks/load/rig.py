"""Servers pinned to one core, with Redis and the load on another. Linux only."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.load import floor
from benchmarks.redis_servers import RedisServer
from benchmarks.servers import Server, free_port, pinned, running

SERVER_CORE, LOAD_CORE = 0, 1


@dataclass(frozen=True)
class Load:
    """The arguments of requests.lua. In the query, N is a random integer below 100, and R a fraction below 10."""

    server: Server
    kind: str
    prefix: str = ""
    users: int = 1
    items: int = 1
    query: str = ""
    connections: int = 64

    def start(self, seconds: int) -> "subprocess.Popen[str]":
        script = Path(__file__).with_name("requests.lua")
        wrk = ["wrk", "-t1", f"-c{self.connections}", f"-d{seconds}s", "--timeout=60s", "-s", script, self.server.url]
        if key := self.server.headers.get("Authorization"):
            wrk += ["-H", f"Authorization: {key}"]
        command = [*pinned(LOAD_CORE), *wrk, "--", self.kind, self.prefix, self.users, self.items, self.query]
        return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)


def figures_of(wrk: "subprocess.Popen[str]") -> dict[str, float]:
    figures = json.loads(wrk.communicate()[0].splitlines()[-1])
    if figures.pop("errors"):
        raise RuntimeError(f"some requests failed: {wrk.args!r}")
    return figures


@contextmanager
def redis_server() -> Iterator[str]:
    with RedisServer(prefix=pinned(LOAD_CORE)) as redis:
        redis.client.set(floor.KEY, os.urandom(4096))
        yield redis.url


@contextmanager
def server(bundle: Path, store: str, *module: str, key: str = "") -> Iterator[Server]:
    port = free_port()
    settings = {"MODEL": bundle, "STORE": store, "PORT": port, "DEVICE": "cpu", "ADMIN_KEYS": key}
    variables: dict[str, Any] = {f"SPLITREC_{name}": str(value) for name, value in settings.items()}
    with running([*pinned(SERVER_CORE), sys.executable, "-m", *module], port, **variables) as started:
        started.headers.update({"Authorization": f"Bearer {key}"} if key else {})
        yield started
