"""Servers pinned to one core, with Redis and the load on another. Linux only."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from harness import Result, floor
from harness.redis_servers import RedisServer
from harness.servers import Server, free_port, pinned, running

SERVER_CORE, LOAD_CORE = 0, 1


@dataclass(frozen=True)
class Load:
    """Requests of one kind. In the path and the body, these stand for numbers:

    <user> each in turn, <item> any, <percent> any below 100, <fraction> any below 10, <time> now, and <new> one that
    has not come before. In the body, [[a part]] is a list that has the part `repeats` times.
    """

    server: Server
    path: str
    method: str = "GET"
    body: str = ""
    users: int = 1
    items: int = 1
    repeats: int = 1
    connections: int = 64
    lines: Path | None = None  # <line> stands for any of this file's

    def start(self, seconds: int) -> "subprocess.Popen[str]":
        script = Path(__file__).with_name("requests.lua")
        wrk = ["wrk", "-t1", f"-c{self.connections}", f"-d{seconds}s", "--timeout=60s", "-s", script, self.server.url]
        arguments = self.method, self.path, self.body, self.users, self.items, self.repeats
        command = [*pinned(LOAD_CORE), *wrk, "--", *arguments, *filter(None, [self.lines])]
        return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)


def in_turn(
    works: Mapping[str, Load], rounds: int, seconds: int, beside: Mapping[str, Callable[[], Any]] | None = None
) -> Result:
    """The median figures of each. One may run within a context that `beside` makes."""
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, load in works.items():
            with (beside or {}).get(name, nullcontext)():
                runs[name].append(figures := figures_of(load.start(seconds)))
            time.sleep(0.2 + 1.5 * figures["p99_ms"] / 1000)  # for what wrk left unanswered
    return {name: {key: median(run[key] for run in own) for key in own[0]} for name, own in runs.items()}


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
def server(bundle: Path, store: str, *module: str) -> Iterator[Server]:
    port = free_port()
    settings = {"MODEL": bundle, "STORE": store, "PORT": port, "DEVICE": "cpu"}
    variables: dict[str, Any] = {f"SPLITREC_{name}": str(value) for name, value in settings.items()}
    with running([*pinned(SERVER_CORE), sys.executable, "-m", *module], port, **variables) as started:
        yield started
