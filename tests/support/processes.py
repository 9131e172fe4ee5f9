"""Real servers on free loopback ports."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import httpx
import redis

SPLITREC = [sys.executable, "-m", "splitrec"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, what, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if condition():
                return
        except (httpx.TransportError, redis.ConnectionError):
            pass
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def clean_environment(**extra):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("SPLITREC_") and k != "PYTHONPATH"}
    return inherited | extra


def splitrec(*arguments, command=SPLITREC, cwd=None, **environment):
    return subprocess.run(
        [*command, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        cwd=cwd,
        env=clean_environment(**environment),
    )


@contextmanager
def running(command, port, stdout=None, cwd=None, **environment):
    """A client of the service that the command starts on this port."""
    process = subprocess.Popen(list(map(str, command)), stdout=stdout, cwd=cwd, env=clean_environment(**environment))
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:

            def ready():
                assert process.poll() is None, "the service ended"
                return client.get("/health/ready").status_code == 200

            wait_until(ready, "the service")
            yield client
    finally:
        process.terminate()
        process.wait(30)


def serving(bundle, store, *flags, command=SPLITREC, cwd=None):
    port = free_port()
    return running([*command, "serve", "--model", bundle, "--store", store, "--port", port, *flags], port, cwd=cwd)


class RedisServer:
    def __init__(self, folder, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self._command = [
            "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            self.port,
            "--dir",
            folder,
            "--save",
            "",
            *options,
        ]

    def start(self):
        self._process = subprocess.Popen(list(map(str, self._command)), stdout=subprocess.DEVNULL)
        wait_until(self.client.ping, "redis-server")

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()


@contextmanager
def redis_cluster(folder):
    """Three primaries."""
    with ExitStack() as stack:
        nodes, buses = [], []
        for number, (first, last) in enumerate([(0, 5460), (5461, 10922), (10923, 16383)]):
            buses.append(free_port())
            options = [
                "--cluster-enabled",
                "yes",
                "--cluster-config-file",
                f"{number}.conf",
                "--cluster-port",
                buses[-1],
            ]
            nodes.append(stack.enter_context(RedisServer(folder, *options)))
            nodes[-1].client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
            nodes[-1].client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        wait_until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes), "the cluster")
        yield nodes
