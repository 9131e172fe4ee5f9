"""The manual's commands take a backup under load and restore it, with every event that was acknowledged before."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import httpx
import pytest

from harness import ROOT
from harness.servers import serving, wait_until
from tests.support.commands import shell_blocks
from tests.support.replies import ok, recommend

pytestmark = pytest.mark.slow

WRITERS = [f"writer-{number}" for number in range(3)]
TAKE, RESTORE = 0, 1


def follow_manual(heading, step, folder, **variables):
    section = (ROOT / "docs/operations.md").read_text(encoding="utf-8").partition(f"\n### {heading}\n")[2]
    commands = shell_blocks(section)[step]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["sh", "-ec", commands], cwd=folder, env=os.environ | variables | {"PATH": path}, check=True)


@contextmanager
def writing(server):
    """Gives the ids that have been acknowledged so far. No write may be refused."""
    acknowledged, is_done = [], threading.Event()

    def write(user):
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
            for number in count():
                if is_done.is_set():
                    return
                ok(client.post("/events", json={"user": user, "item": "tent", "id": f"{user}-{number}"}))
                acknowledged.append(f"{user}-{number}")

    with ThreadPoolExecutor(len(WRITERS)) as pool:
        writers = [pool.submit(write, user) for user in WRITERS]
        try:
            yield acknowledged
        finally:
            is_done.set()
            for writer in writers:
                writer.result()


def backed_up(server, heading, folder, **variables):
    """The ids that were acknowledged before the backup began. The service then changes the catalog, and is killed."""
    ok(server.put("/items", json={"item": "hammock", "title": "Before"}))
    with writing(server) as acknowledged:
        wait_until(lambda: len(acknowledged) >= 100, "the first events")
        before = set(acknowledged)
        follow_manual(heading, TAKE, folder, **variables)
        meanwhile = len(acknowledged)
        wait_until(lambda: len(acknowledged) >= meanwhile + 20, "events after the backup")
    ok(server.put("/items", json={"item": "hammock", "title": "After"}))
    server.process.kill()
    server.process.wait()
    return before


def assert_restored(server, before):
    found = [event["id"] for user in WRITERS for event in ok(server.get(f"/users/{user}"))["events"]]
    assert len(found) == len(set(found))
    assert before <= set(found)
    assert ok(server.get("/items/hammock"))["title"] == "Before"
    assert recommend(server, WRITERS[0])["source"] == "threads"
    ok(server.post("/events", json={"user": WRITERS[0], "item": "lantern"}))


def test_sqlite(bundle_path, tmp_path):
    store = f"sqlite:///{tmp_path}/splitrec.db"
    with serving(bundle_path, store) as server:
        before = backed_up(server, "SQLite", tmp_path)
    assert (tmp_path / "splitrec.db-wal").exists()
    follow_manual("SQLite", RESTORE, tmp_path)
    with serving(bundle_path, store) as server:
        assert_restored(server, before)


def test_redis(redis_servers, bundle_path):
    with redis_servers.RedisServer("--repl-diskless-sync-delay", 0) as redis:
        folder = redis.settings.parent
        with serving(bundle_path, redis.url) as server:
            before = backed_up(server, "Redis", folder, REDIS_URL=redis.url)
        with redis.killed():
            follow_manual("Redis", RESTORE, folder)
        with serving(bundle_path, redis.url) as server:
            assert_restored(server, before)
        redis.client.set("after", "the restore")
        redis.kill()
        redis.start()
        assert redis.client.get("after") == "the restore"
