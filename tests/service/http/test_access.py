"""Keys, CORS, the log, and the OpenAPI document, on one guarded server."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness.servers import clean_environment, serving
from tests.support.replies import ok
from tests.support.sockets import answer_on, begin

KEYS = {scope: f"{scope}-0123456789abcdef" for scope in ("read", "write", "admin")}
OPEN = {"GET /health/live", "GET /health/ready"}
READ = {
    "GET /recommend/{user}",
    "POST /recommend",
    "GET /rows/{user}",
    "POST /rows",
    "POST /page",
    "GET /facets/{user}",
    "GET /similar/{item}",
    "GET /model",
    "GET /metrics",
}
ADMIN = {
    "GET /threads/{user}",
    "POST /threads",
    "DELETE /users/{user}",
    "POST /users/merge",
    "PUT /items",
    "GET /items",
    "GET /users/{user}",
    "GET /items/{item}",
    "DELETE /items/{item}",
    "POST /why-not",
    "GET /scenarios",
    "PUT /scenarios/{name}",
    "GET /scenarios/{name}",
    "DELETE /scenarios/{name}",
    "GET /scenarios/{name}/results",
    "POST /scenarios/{name}/finish",
    "GET /stats",
    "POST /syncs",
}
SEGMENT = {f"POST /v1/{call}" for call in ("batch", "track", "identify", "alias", "page", "screen", "group")}
WRITE = SEGMENT | {"POST /events", "POST /events/import", "POST /impressions", "PUT /users/{user}"}
PUBLIC = OPEN | READ | ADMIN | WRITE
ALLOWED = {None: OPEN, "read": OPEN | READ, "write": OPEN | WRITE}
SHOP = "https://shop.example"


@pytest.fixture(scope="module")
def guarded(bundle_path, tmp_path_factory):
    flags = [part for scope, key in KEYS.items() for part in (f"--{scope}-keys", f"older-{key}, {key}")]
    store = f"sqlite:///{tmp_path_factory.mktemp('guarded')}/store.db"
    with serving(bundle_path, store, *flags, "--cors-origins", SHOP, "--access-log") as server:
        yield server


def operations_of(server):
    paths = ok(server.get("/openapi.json"))["paths"]
    return {f"{method.upper()} {path}": operation for path in paths for method, operation in paths[path].items()}


def bearer(scope):
    return {"Authorization": f"Bearer {KEYS[scope]}"} if scope else {}


@pytest.mark.parametrize("scope", [None, *KEYS])
def test_each_scope_reaches_its_routes_with_their_examples_and_no_others(guarded, scope):
    bodies = {"history": {"user": "u1"}, "item": {"item": "tent"}, "preview": {"name": "home", "scenario": {}}}
    bodies |= {"availability": {"item": "tent", "available": True}, "matching": {"query": "tent"}}
    console = {f"GET /ui/{name}": {} for name in ("users", "items", "overview", "setup", "fields")} | {
        f"POST /ui/{name}": {"requestBody": {"content": {"application/json": {"example": body}}}}
        for name, body in bodies.items()
    }
    for route, operation in (operations_of(guarded) | console).items():
        body = (
            operation["requestBody"]["content"]["application/json"]["example"] if "requestBody" in operation else None
        )
        method, path = route.format(
            user="u1", item="capo" if "DELETE" in route else "tent", name="old" if "DELETE" in route else "home"
        ).split()
        expected = 200 if scope == "admin" or route in ALLOWED[scope] else 403 if scope else 401
        assert guarded.request(method, path, json=body, headers=bearer(scope)).status_code == expected, route


@pytest.mark.parametrize(
    "header", ["Bearer", KEYS["read"], "Basic " + KEYS["read"], "Bearer " + KEYS["read"][:-1], "Bearer é"]
)
def test_anything_but_a_whole_key_is_401(guarded, header):
    reply = guarded.get("/model", headers={"Authorization": header.encode()})
    assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_the_log_has_request_ids_and_no_key_or_user(guarded, user):
    given = guarded.get(f"/recommend/{user}?exclude={user}", headers=bearer("read") | {"X-Request-ID": "trace-7"})
    made = guarded.get(f"/threads/{user}", headers=bearer("write") | {"X-Request-ID": '"}{'})
    guarded.get(f"/{user}")
    lines = {line.get("request_id"): line for line in guarded.logged()}
    assert given.headers["X-Request-ID"] == "trace-7"
    assert [lines["trace-7"][name] for name in ("route", "status")] == ["GET /recommend/{user}", 200]
    assert lines[made.headers["X-Request-ID"]]["status"] == 403
    for text in (guarded.log.read_text(), guarded.get("/metrics").text):
        assert not any(secret in text for secret in [user, *KEYS.values()])


def test_cors_is_for_the_set_origins_alone(guarded, service):
    def allowed(server, origin):
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        replies = [
            server.options("/events", headers={"Origin": origin, **asking}),
            server.get("/recommend/u", headers={"Origin": origin}),
        ]
        return [reply.headers.get("Access-Control-Allow-Origin") for reply in replies]

    assert allowed(guarded, SHOP) == [SHOP, SHOP]
    assert allowed(guarded, "https://other.example") == allowed(service, SHOP) == [None, None]


def test_a_dozen_of_the_largest_imports_at_once_are_all_taken(guarded, user):
    body = json.dumps({"user": user, "item": "tent"}).encode().ljust(4 * 2**20)
    head = (
        b"POST /events HTTP/1.1\r\nauthorization: Bearer %s\r\ncontent-length: 4194304\r\n\r\n" % KEYS["write"].encode()
    )
    held = [begin(guarded, head + body[:-1]) for _ in range(12)]
    ok(guarded.get("/health/ready"))
    for connection in held:
        connection.sendall(b" ")
    assert [answer_on(connection)[0] for connection in held] == [200] * 12


def test_with_keys_a_proxy_may_pass_on_any_origin_and_host(guarded):
    ok(guarded.get("/model", headers=bearer("read") | {"Origin": "https://other.example", "Host": "recs.example"}))


def test_endless_trailers_after_a_refusal_end_the_connection(guarded):
    with begin(guarded, b"POST /events HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\n") as connection:
        assert connection.recv(12) == b"HTTP/1.1 401"
        with pytest.raises(ConnectionError):
            connection.sendall(b"x: %s\r\n" % (b"y" * 1000) * 30_000)


def test_every_route_has_typed_replies_errors_and_examples(guarded):
    operations = operations_of(guarded)
    assert set(operations) == PUBLIC
    for route, operation in operations.items():
        assert route in OPEN or {"200", "401", "403", "503"} <= set(operation["responses"])
        for part in [*operation["responses"].values(), *filter(None, [operation.get("requestBody")])]:
            content = part["content"].get("application/json") or part["content"]["text/plain"]
            assert content["schema"], route
            assert content["example"], route


@pytest.mark.slow
def test_schemathesis_finds_no_500_and_no_reply_unlike_the_document(guarded, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{guarded.url}/openapi.json", "--checks", checks]
    command += ["--phases", "examples,fuzzing", "--max-examples", "20", "--seed", "1", "--generation-database", "none"]
    command += ["--suppress-health-check", "all", "--header", f"Authorization: Bearer {KEYS['admin']}"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=clean_environment(NO_PROXY="*"))
    assert result.returncode == 0, result.stdout[-5000:]
    assert f"Tested: {len(PUBLIC)}" in result.stdout
