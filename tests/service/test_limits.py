"""Whatever is too large, too many or malformed is refused in JSON."""

import json
import re
import select
import socket

import httpx
import pytest

from benchmarks.servers import serving, wait_until
from tests.support.replies import ok

MANY = ["x"] * 1001
BODY_ROUTES = ["POST /recommend", "POST /rows", "POST /threads", "PUT /items", "POST /users/merge"]
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def server(bundle_path, tmp_path_factory):
    with serving(bundle_path, f"sqlite:///{tmp_path_factory.mktemp('limits')}/store.db", "--max-requests", 3) as server:
        yield server


def begin(server, data):
    connection = socket.create_connection(("127.0.0.1", server.base_url.port), timeout=30)
    connection.sendall(data)
    return connection


def answer_on(connection):
    with connection, connection.makefile("rb") as reply:
        head = list(iter(reply.readline, b"\r\n"))
        size = next(int(line.split()[1]) for line in head if line.startswith(b"content-length"))
        return int(head[0].split()[1]), json.loads(reply.read(size))


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("POST /recommend", {"user": "u", "candidates": MANY}, "candidates"),
        ("POST /recommend", {"user": "u", "exclude": MANY}, "exclude"),
        ("POST /recommend", {"user": "u", "category": MANY[:101]}, "category"),
        ("POST /recommend", {"events": [{"item": "x"}] * 1001}, "events"),
        ("POST /recommend", {"user": "u", "diversity": 1.1}, "diversity"),
        ("POST /recommend", {"user": "u", "k": True}, "k"),
        ("POST /recommend", {"user": "u", "events": []}, "body"),
        ("POST /recommend", {}, "body"),
        ("POST /rows", {"user": "u", "k": 101}, "k"),
        ("PUT /items", [{"item": "x", "title": "x" * 4097}], "title"),
        ("PUT /items", [{"item": "x", "categories": MANY[:101]}], "categories"),
        ("POST /users/merge", {"from": "u" * 257, "into": "u"}, "from"),
        ("POST /users/merge", dict.fromkeys(map(str, range(101))), "body"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_beyond_a_limit_is_422(server, route, body, field):
    reply = server.request(*route.split(), json=body)
    assert (reply.status_code, reply.json()["detail"][0]["loc"][-1]) == (422, field)


def test_the_limits_themselves_are_allowed(server):
    body = {"events": [{"item": "tent"}] * 1000, "candidates": ["tarp"] * 1000, "exclude": ["x" * 256] * 1000}
    assert len(ok(server.post("/recommend", json=body))["items"]) == 1
    ok(server.get("/recommend/u?" + f"exclude={'x' * 50}&" * 1000))


@pytest.mark.parametrize("route", BODY_ROUTES)
def test_a_malformed_body_is_422_on_every_route(server, route):
    for body in (
        b"",
        b"\xff",
        b'{"user":' * 10**5,
        b'{"user": "\\ud800"}',
        b'{"k": 1e999}',
        b'{"at": %s}' % (b"9" * 5000),
    ):
        assert server.request(*route.split(), content=body, headers=JSON).status_code == 422


@pytest.mark.parametrize("route", BODY_ROUTES)
def test_a_large_body_is_413_before_it_has_all_come(server, route):
    head = f"{route} HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\n".encode()
    chunks = b"transfer-encoding: chunked\r\n\r\n" + (b"100001\r\n" + b" " * (2**20 + 1) + b"\r\n") * 4
    for rest in (b"content-length: 4194305\r\n\r\n", chunks):
        assert answer_on(begin(server, head + rest)) == (413, {"detail": "a request body may be at most 4 MiB"})


@pytest.mark.parametrize(
    ("data", "status"),
    [(b"GET /recommend/a b HTTP/1.1\r\n\r\n", 400), (b"GET /model HTTP/1.1\r\nx: " + b"x" * 2**16, 431)],
    ids=["space", "long header"],
)
def test_a_bad_head_is_refused_in_json(server, data, status):
    given, body = answer_on(begin(server, data))
    assert (given, list(body)) == (status, ["detail"])


def test_a_merge_that_a_foreign_page_could_send_is_415(server):
    assert server.post("/users/merge", content='{"from": "a", "into": "b"}').status_code == 415


def fill(server):
    """Connections whose unfinished requests take up all of the worker's room."""
    held = [begin(server, b"POST /events HTTP/1.1\r\nhost: x\r\ncontent-length: 2\r\n\r\n[") for _ in range(4)]
    (last,) = select.select(held, [], [], 30)[0]
    held.remove(last)
    assert answer_on(last)[0] == 503
    return held


@pytest.mark.parametrize(
    ("route", "body"), [("GET /recommend/{user}", None), ("POST /events", [{"user": "shed", "item": "tent"}] * 5000)]
)
def test_the_quick_refusal_is_the_plain_one_and_leaves_the_connection_usable(server, route, body):
    def refusals():
        counted = re.search(rf'{re.escape(route)}",status="503"}} (\S+)', server.get("/metrics").text)
        return float(counted[1]) if counted else 0

    method, path = route.split()
    held = fill(server)
    with httpx.Client(base_url=server.base_url, headers={"X-Request-ID": "mine"}, trust_env=False) as client:
        before = refusals()
        # A connection's first request always reaches the application.
        plain, quick = (client.request(method, path, json=body) for _ in range(2))
        assert (plain.status_code, quick.status_code, refusals()) == (503, 503, before + 2)
        assert quick.json() == plain.json()
        assert {**quick.headers, "date": ""} == {**plain.headers, "date": ""}
        for connection in held:
            connection.sendall(b"]")
            assert answer_on(connection)[0] == 200
        again = client.get("/threads/shed")
        assert again.extensions["network_stream"] is plain.extensions["network_stream"]
        assert ok(again)["threads"] == []


def test_a_full_worker_refuses_at_once_answers_probes_and_drains_on_sigterm(server):
    """It stops the server, so it comes last."""
    held = fill(server)
    assert server.get("/recommend/u").status_code == 503
    ok(server.get("/health/ready"))
    held.pop().close()
    wait_until(lambda: server.get("/recommend/u").status_code == 200, "room")
    server.process.terminate()
    wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", server.base_url.port)), "the port to close")
    for connection in held:
        connection.sendall(b"]")
        assert answer_on(connection)[0] == 200
