"""Servers pinned to one core, with Redis and the load on another. Linux only."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import redis

from benchmarks.load import floor

SERVER_CORE, LOAD_CORE = 0, 1


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    ready_s: float

    def memory_mb(self) -> dict[str, float]:
        """The most that was ever resident, and what is now its own. The rest is mapped files, which workers share."""
        status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{self.pid}/status").read_text()))
        return {"peak_mb": int(status["VmHWM"]) * 1024 / 1e6, "private_mb": int(status["RssAnon"]) * 1024 / 1e6}


@dataclass(frozen=True)
class Load:
    """The arguments of requests.lua. An N in the query stands for a random number below 100."""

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
        arguments = (self.kind, self.prefix, self.users, self.items, self.query)
        return subprocess.Popen(_pinned(LOAD_CORE, *wrk, "--", *arguments), stdout=subprocess.PIPE, text=True)


def figures_of(wrk: "subprocess.Popen[str]") -> dict[str, float]:
    figures = json.loads(wrk.communicate()[0].splitlines()[-1])
    if figures.pop("errors"):
        raise RuntimeError(f"some requests failed: {wrk.args!r}")
    return figures


@contextmanager
def redis_server() -> Iterator[str]:
    """With the settings that the project ships, the append-only file among them."""
    port, settings = _free_port(), Path(__file__).parents[2] / "deploy/redis.conf"
    url = f"redis://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder:
        command = ["redis-server", settings, "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--logfile", "log"]
        with _running(_pinned(LOAD_CORE, *command), lambda: redis.Redis.from_url(url).set(floor.KEY, os.urandom(4096))):
            yield url


@contextmanager
def server(bundle: Path, store: str, *module: str) -> Iterator[Server]:
    port = _free_port()
    url, started_s = f"http://127.0.0.1:{port}", time.monotonic()
    settings = (f"SPLITREC_MODEL={bundle}", f"SPLITREC_STORE={store}", f"SPLITREC_PORT={port}", "SPLITREC_DEVICE=cpu")
    command = _pinned(SERVER_CORE, "env", *settings, sys.executable, "-m", *module)
    with (
        httpx.Client(trust_env=False) as client,
        _running(command, lambda: client.get(f"{url}/health/ready").is_success) as pid,
    ):
        yield Server(url, pid, time.monotonic() - started_s)


@contextmanager
def _running(command: list[str], is_ready: Callable[[], object]) -> Iterator[int]:
    process = subprocess.Popen(command)
    try:
        while process.poll() is None:
            with suppress(httpx.TransportError, redis.ConnectionError):
                if is_ready():
                    break
            time.sleep(0.05)
        else:
            raise RuntimeError(f"it ended before it was ready: {command}")
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def _pinned(core: int, *command: object) -> list[str]:
    return ["taskset", "-c", str(core), *map(str, command)]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
