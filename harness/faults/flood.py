"""Requests at a fixed rate, whether or not earlier ones have been answered. wrk would slow down with the service.

python -m harness.faults.flood PORT USERS SECONDS PER_S
"""

import asyncio
import itertools
import json
import resource
import sys
import time
from collections import defaultdict

import numpy as np
import uvloop

_CONNECTIONS = 2500


class _Flood:
    def __init__(self, users: int) -> None:
        self.idle: list[_Connection] = []
        self.took_s: dict[str, list[float]] = defaultdict(list)
        self.requests = itertools.cycle(b"GET /recommend/user-%d HTTP/1.1\r\nhost: x\r\n\r\n" % n for n in range(users))


class _Connection(asyncio.Protocol):
    def __init__(self, flood: _Flood) -> None:
        self._flood, self._reply = flood, b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        self._flood.idle.append(self)

    def send(self, due_s: float) -> None:
        self._due_s = due_s
        self._transport.write(next(self._flood.requests))

    def data_received(self, data: bytes) -> None:
        self._reply += data
        if self._reply.endswith(b"}"):
            self._flood.took_s[self._reply[9:12].decode()].append(time.perf_counter() - self._due_s)
            self._reply = b""
            self._flood.idle.append(self)


async def _run(port: int, users: int, seconds: int, per_s: int) -> dict[str, dict[str, float]]:
    """A request's time counts from when it was due."""
    flood = _Flood(users)
    for _ in range(_CONNECTIONS):
        await asyncio.get_running_loop().create_connection(lambda: _Connection(flood), "127.0.0.1", port)
    started_s = time.perf_counter()
    for number in range(seconds * per_s):
        due_s = started_s + number / per_s
        while time.perf_counter() < due_s or not flood.idle:
            await asyncio.sleep(0.001)
        flood.idle.pop().send(due_s)
    async with asyncio.timeout(60):
        while len(flood.idle) < _CONNECTIONS:
            await asyncio.sleep(0.01)
    return {
        status: {"per_s": len(took) / seconds} | {f"p{p}_ms": 1000 * float(np.percentile(took, p)) for p in (50, 99)}
        for status, took in flood.took_s.items()
    }


def allow_connections() -> None:
    """For this process, and those that it starts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * _CONNECTIONS)), hard))


if __name__ == "__main__":
    print(json.dumps(uvloop.run(_run(*map(int, sys.argv[1:])))))
