"""What a user's token can and cannot do, on the real server."""

import time

import jwt
import pytest

from harness.servers import serving
from tests.support.replies import ok
from tests.support.tokens import ADMIN_KEY, SECRETS, TOKEN_FLAGS, bearer, token_for


@pytest.fixture(scope="module")
def server(bundle_path, tmp_path_factory):
    store = f"sqlite:///{tmp_path_factory.mktemp('tokens')}/store.db"
    with serving(bundle_path, store, *TOKEN_FLAGS, "--access-log", "--token-rate", 5) as server:
        yield server


@pytest.mark.parametrize("secret", SECRETS)
def test_a_token_sends_its_users_events_and_reads_their_lists_and_is_never_logged(server, user, secret):
    token, beacon = token_for(user, secret), f'[{{"user": "{user}", "item": "tent"}}]'
    sent = server.post(f"/events?token={token}", content=beacon, headers={"Content-Type": "text/plain;charset=UTF-8"})
    assert (ok(sent)["accepted"], ok(sent)["warnings"]) == (1, [])
    for route in ("recommend", "rows"):
        assert ok(server.get(f"/{route}/{user}?k=1&token={token}"))["source"] == "threads"
        assert ok(server.post(f"/{route}", json={"user": user}, headers=bearer(token)))["source"] == "threads"
    for path in (f"/recommend/{user}?k=0&token={token}", f"/nowhere?token={token}", f"/recommend/x?token={token}x"):
        assert token.split(".")[2] not in server.get(path).text
    assert not any(
        part in server.log.read_text() + server.get("/metrics", headers=bearer(ADMIN_KEY)).text
        for part in token.split(".")
    )


def test_a_token_opens_no_other_route_and_no_other_user(server, user):
    for path, operations in ok(server.get("/openapi.json"))["paths"].items():
        for method, operation in operations.items():
            if "401" in operation["responses"]:
                body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("example")
                url = path.format(
                    user=user if "threads" in path or "users" in path else "other", item="tent", name="home"
                )
                status = server.request(method, url, json=body, headers=bearer(token_for(user))).status_code
                assert status == (401 if url.startswith("/v1/") else 403), url  # those routes know only keys


@pytest.mark.parametrize(
    ("events", "status"),
    [
        ([{}, {"user": "other"}], 403),
        ([{}, {"type": "purchase"}], 403),
        ([{}] * 101, 413),
        ([{"id": "x" * 70_000}], 413),
    ],
    ids=["another user", "a goal", "too many", "too large"],
)
def test_a_refused_batch_stores_nothing(server, user, events, status):
    body = [{"user": user, "item": "tent"} | event for event in events]
    assert server.post("/events", json=body, headers=bearer(token_for(user))).status_code == status
    assert ok(server.get(f"/threads/{user}", headers=bearer(ADMIN_KEY)))["threads"] == []


def test_bad_tokens_are_refused(server):
    claims = {"sub": "u", "exp": time.time() + 60}
    tokens = [
        (token_for("u", exp=int(time.time()) - 1), "expired"),
        (token_for("u", "another-secret-0123456789abcdef0123456789"), "signed"),
        (jwt.encode(claims, None, "none"), "signed"),
        (jwt.encode(claims, SECRETS[1], "HS384"), "signed"),
        (jwt.encode({"sub": "u"}, SECRETS[0]), "`exp`"),
        (jwt.encode({"exp": claims["exp"]}, SECRETS[1]), "`sub`"),
        (token_for("u", aud="another-service"), "`aud`"),
        (token_for("u", exp=float("inf")), "JWT"),
        (token_for(["u"]), "JWT"),
        ("a.b.c", "JWT"),
    ]
    for token, cause in tokens:
        for reply in (server.get("/recommend/u", headers=bearer(token)), server.get(f"/recommend/u?token={token}")):
            assert (reply.status_code, cause in reply.json()["detail"]) == (401, True), cause
    assert server.get(f"/recommend/u?token={ADMIN_KEY}").status_code == 401


def test_a_claim_allows_one_merge(server, user):
    def status(source, target, **claims):
        body = {"from": source, "into": target}
        return server.post("/users/merge", json=body, headers=bearer(token_for(user, **claims))).status_code

    assert status("cookie", user, merge_from="cookie") == 200
    assert [status("other", user, merge_from="cookie"), status(user, "cookie", merge_from="cookie")] == [403, 403]
    assert status("cookie", user) == 403


def test_a_users_rate_is_bounded_over_all_their_tokens(server, user):
    def send(who, count, **claims):
        body = [{"user": who, "item": "tent"}] * count
        return server.post("/events", json=body, headers=bearer(token_for(who, **claims)))

    assert send(user, 100).status_code == 200
    refused = send(user, 100, jti="another")
    assert (refused.status_code, 0 < int(refused.headers["Retry-After"]) <= 21) == (429, True)
    assert send(f"{user}-other", 100).status_code == 200
