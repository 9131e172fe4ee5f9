"""A user who is deleted, or past the retention time, leaves no key and no row, and no trace names a user."""

import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness.servers import serving, wait_until
from tests.support.data import SHOP_ITEMS
from tests.support.replies import ok, post, recommend, stored


@pytest.fixture
def raw(request, store_url, user):
    """The store without the service: what it holds of the user, and a way to drop their state."""
    if store_url.startswith("redis"):
        client = request.getfixturevalue("shared_redis").client
        yield lambda: client.keys(f"*{user}*"), lambda: client.delete(*client.keys(f"*{user}*state*"))
        return
    with closing(sqlite3.connect(store_url.removeprefix("sqlite:///"), timeout=30, isolation_level=None)) as db:

        def traces():
            tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            return [row for (name,) in tables for row in db.execute(f"SELECT * FROM {name}") if user in row]

        yield traces, lambda: db.execute("DELETE FROM caches WHERE user = ?", (user,))


def test_a_deletion_that_races_a_rebuild(service, raw, user):
    traces, drop_state = raw
    for _ in range(4):
        post(service, user, *SHOP_ITEMS)
        assert traces()
        drop_state()
        with ThreadPoolExecutor(4) as pool:
            reads = [pool.submit(recommend, service, user) for _ in range(3)]
            ok(service.get("/health/ready"))
            ok(service.delete(f"/users/{user}"))
        assert all(read.result()["items"] for read in reads)
        assert traces() == []


TRACED = """
import sys
from opentelemetry import trace
from splitrec.cli import main

class Tracer(trace.NoOpTracer):
    def start_span(self, name, *arguments, **options):
        print(name, options.get("attributes"), file=open(SPANS, "a"), flush=True)
        return trace.INVALID_SPAN

class Provider(trace.TracerProvider):
    def get_tracer(self, *arguments, **options):
        return Tracer()

SPANS = sys.argv.pop(1)
trace.set_tracer_provider(Provider())
trace.get_tracer("test").start_span("started")
main()
"""


@pytest.mark.slow
def test_a_tracer_in_the_process_is_told_of_no_request(bundle_path, sqlite_url, tmp_path, user):
    with serving(bundle_path, sqlite_url, command=[sys.executable, "-c", TRACED, tmp_path / "spans"]) as server:
        assert stored(server, user) == []
    assert (tmp_path / "spans").read_text() == "started None\n"


@pytest.mark.slow
def test_the_retention_time(bundle_path, store_url, raw, user):
    traces, _ = raw
    with serving(bundle_path, store_url, "--retention-s", 2) as server:
        post(server, user, "tent")
        assert traces()
        wait_until(lambda: recommend(server, user) and not traces(), "the erasure, which reads do not put off", 30)
        post(server, user, "capo")
        assert [event["item"] for event in stored(server, user)] == ["capo"]
