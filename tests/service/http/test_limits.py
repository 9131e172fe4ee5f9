"""Whatever is too large, too many or malformed is refused in JSON."""

import gzip
import json
import re
import select
import socket
import zlib

import httpx
import pytest

from harness.servers import serving, wait_until
from tests.support.replies import ok, stored
from tests.support.sockets import answer_on, answers_on, begin

MANY = ["x"] * 1001
BODY_ROUTES = ["POST /recommend", "POST /rows", "POST /threads", "PUT /items", "POST /users/merge"]
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def server(bundle_path, tmp_path_factory):
    with serving(bundle_path, f"sqlite:///{tmp_path_factory.mktemp('limits')}/store.db", "--max-requests", 3) as server:
        yield server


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


def test_a_long_head_is_refused_at_once_wherever_it_was_cut(server):
    connection = begin(server, b"GET /model HTTP/1.1\r\nx: " + b"x" * 100)
    ok(server.get("/health/live"))  # by now the server has read that part
    connection.sendall(b"x" * (2**16 - 100))
    assert answer_on(connection)[0] == 431


CHUNKED = b"POST /events HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n2\r\n[]\r\n"


@pytest.mark.parametrize(
    "rest",
    [b"0\r\n" + b"x: y\r\n" * 12_000, b"0\r\nx: " + b"y" * 70_000, b"1;" + b"x" * 70_000],
    ids=["many trailers", "one trailer", "a chunk's extension"],
)
def test_what_surrounds_a_chunked_body_has_the_limit_of_a_head(server, rest):
    assert answer_on(begin(server, CHUNKED + rest))[0] == 431


def test_trailers_are_not_headers_and_small_chunks_add_up_to_no_limit(server, user):
    body = json.dumps({"user": user, "item": "tent"}).encode().rjust(20_000)
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body)
    head = CHUNKED.removesuffix(b"2\r\n[]\r\n")
    assert answer_on(begin(server, head + chunks + b"0\r\n\r\n"))[1]["accepted"] == 1
    assert answer_on(begin(server, CHUNKED + b"0\r\nidempotency-key: " + b"k" * 300 + b"\r\n\r\n"))[0] == 200


@pytest.mark.parametrize("connection", [b"Upgrade, HTTP2-Settings", b"close, Upgrade"])
@pytest.mark.parametrize("framing", ["together", "apart", "chunked"])
def test_an_offer_of_http_2_is_declined_and_the_body_is_read(server, user, framing, connection):
    body = json.dumps([{"user": user, "item": "tent"}] * 200).encode()
    head = (
        b"POST /events HTTP/1.1\r\nHost: x\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\nConnection: %s\r\n"
        % connection
    )
    if framing == "chunked":
        sent = begin(server, head + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))
    elif framing == "together":
        sent = begin(server, head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    else:
        sent = begin(server, head + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
        assert sent.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        sent.sendall(body)
    status, reply = answer_on(sent)
    assert (status, reply.get("accepted")) == (200, 200)


def test_pipelined_requests_are_all_answered_in_order(server):
    def request(number):
        body = b'{"user": %d, "k": 1}' % number
        offer = b"connection: upgrade\r\nupgrade: h2c\r\n" * (number % 7 == 0)
        return b"POST /recommend HTTP/1.1\r\n%scontent-length: %d\r\n\r\n%s" % (offer, len(body), body)

    answers = answers_on(begin(server, b"".join(map(request, range(200)))), 200)
    assert [reply.get("user") for _, reply in answers] == list(map(str, range(200)))


@pytest.mark.parametrize("content_type", ["application/json", "application/x-ndjson"])
def test_a_gzip_body_is_read(server, user, content_type):
    headers = {"Content-Encoding": "gzip", "Content-Type": content_type}
    body = json.dumps({"user": user, "item": "tent"}).encode()
    for content in (gzip.compress(body.ljust(4 * 2**20)), gzip.compress(body[:9]) + gzip.compress(body[9:]), body):
        assert ok(server.post("/events", content=content, headers=headers))["accepted"] == 1
    assert ok(server.post("/threads", content=gzip.compress(b'{"events": []}'), headers=headers))["threads"] == []


def test_a_body_that_cannot_be_decompressed_within_the_limit_is_refused(server, user):
    body = json.dumps({"user": user, "item": "tent"}).encode()
    packed = gzip.compress(body)
    for content, encoding, status, reason in [
        (gzip.compress(body.ljust(4 * 2**20 + 1)), "gzip", 413, "at most 4 MiB"),
        (packed + gzip.compress(b" " * 2**20) * 4, "gzip", 413, "at most 4 MiB"),
        (packed[:-1], "gzip", 422, "invalid gzip"),
        (packed[:-8] + bytes(8), "gzip", 422, "invalid gzip"),
        (packed + b"more", "gzip", 422, "invalid gzip"),
        (packed + gzip.compress(b"") * 1000, "gzip", 422, "invalid gzip"),
        (zlib.compress(body), "deflate", 415, "gzip"),
    ]:
        reply = server.post("/events", content=content, headers={"Content-Encoding": encoding})
        assert (reply.status_code, reason in reply.text) == (status, True)
    assert stored(server, user) == []


@pytest.mark.parametrize("route", ["POST /events", "PUT /items"])
def test_an_invalid_entry_far_down_a_batch_is_located(server, route):
    entry = {"item": "x"} | ({"user": "u"} if "events" in route else {})
    reply = server.request(*route.split(), json=[entry] * 777 + [entry | {"item": ""}])
    assert [problem["loc"] for problem in reply.json()["detail"]] == [["body", 777, "item"]]


def test_a_merge_that_a_foreign_page_could_send_is_415(server):
    assert server.post("/users/merge", content='{"from": "a", "into": "b"}').status_code == 415


def fill(server, paths=(b"/events",) * 4):
    """Connections whose unfinished requests take up all of the worker's room."""
    held = [begin(server, b"POST %s HTTP/1.1\r\nhost: x\r\ncontent-length: 2\r\n\r\n[" % path) for path in paths]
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


def test_segments_routes_share_one_limit_and_leave_the_others_their_room(server):
    held = fill(server, (b"/v1/batch", b"/v1/track", b"/v1/t", b"/v1/page"))
    ok(server.get("/recommend/u"))
    for connection in held:
        connection.sendall(b"]")
        assert answer_on(connection)[0] == 200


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
