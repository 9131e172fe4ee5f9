"""Real services on free loopback ports, for the benchmarks and the tests."""

import json
import os
import re
import secrets
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import httpx
import redis

SPLITREC = (sys.executable, "-m", "splitrec")
_PATIENCE_S = 120
_PORTS = range(12_000, 32_000)
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the usual ones is slow, and no URL here is https


def free_port() -> int:
    """One that the system gives to no outgoing connection, which could take it before its server has started."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := secrets.choice(_PORTS))):
            return port


def wait_until(condition: Callable[[], object], what: str, timeout_s: float = _PATIENCE_S) -> None:
    deadline_s = time.monotonic() + timeout_s
    while time.monotonic() < deadline_s:
        with suppress(httpx.TransportError, redis.ConnectionError):
            if condition():
                return
        time.sleep(0.05)
    raise TimeoutError(f"gave up waiting for {what}")


def clean_environment(**extra: str) -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if not k.startswith("SPLITREC_") and k != "PYTHONPATH"} | extra


def pinned(core: int) -> list[str]:
    """What goes before a command to keep it on one core. Linux only."""
    return ["taskset", "-c", str(core)]


class Server(httpx.Client):
    """A client that also knows the process it talks to."""

    def __init__(self, port: int, process: "subprocess.Popen[bytes]", log: Path) -> None:
        self.url, self.process, self.log, self.ready_s = f"http://127.0.0.1:{port}", process, log, 0.0
        self.store_url = ""
        super().__init__(base_url=self.url, timeout=60, trust_env=False, verify=_NO_CERTIFICATES)

    def logged(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.log.read_text().splitlines(keepends=True) if line.endswith("\n")]

    def workers_on(self, model: str | None = None) -> list[int]:
        """The pids of the workers that last said they serve this model, or any."""
        models = {line["pid"]: line["model"] for line in self.logged() if line["message"] == "serving"}
        return [pid for pid, served in models.items() if model in (None, served)]

    def cpu_s(self) -> float:
        """The processor time that it has used so far. Linux only."""
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def memory_mb(self) -> dict[str, float]:
        """The most that was ever resident, and what is now its own. The rest is mapped files, which workers share."""
        status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{self.process.pid}/status").read_text()))
        return {"peak_mb": int(status["VmHWM"]) * 1024 / 1e6, "private_mb": int(status["RssAnon"]) * 1024 / 1e6}


@contextmanager
def running(
    command: Sequence[object],
    port: int,
    stdout: IO[str] | int | None = None,
    cwd: Path | None = None,
    timeout_s: float = _PATIENCE_S,
    **environment: str,
) -> Iterator[Server]:
    """The service that the command starts on this port, once it is ready."""
    with tempfile.NamedTemporaryFile() as log:
        started_s, variables = time.monotonic(), clean_environment(**environment)
        process = subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=log, cwd=cwd, env=variables)
        try:
            with Server(port, process, Path(log.name)) as server:

                def is_ready() -> bool:
                    if process.poll() is not None:
                        raise RuntimeError("the service ended before it was ready")
                    return server.get("/health/ready").is_success

                wait_until(is_ready, "the service", timeout_s)
                server.ready_s = time.monotonic() - started_s
                yield server
        finally:
            process.terminate()
            process.wait(60)
            sys.stderr.write(Path(log.name).read_text()[-5000:])


@contextmanager
def serving(
    model: Path | str, store: str, *flags: object, command: Sequence[object] = SPLITREC, cwd: Path | None = None
) -> Iterator[Server]:
    port = free_port()
    with running(
        [*command, "serve", "--model", model, "--store", store, "--port", port, *flags], port, cwd=cwd
    ) as server:
        server.store_url = store
        workers = int(str(flags[flags.index("--workers") + 1])) if "--workers" in flags else 1
        wait_until(lambda: len(server.workers_on()) == workers, "every worker")
        yield server
