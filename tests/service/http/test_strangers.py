"""Whoever holds a token is a stranger: they learn only what is public, and cannot move other people's lists."""

import json
import time
import zlib

import pytest

from harness.servers import serving, wait_until
from tests.support.data import FILLERS, SHOP_ITEMS
from tests.support.replies import items_of, ok, post, recommend, stored, wait_for_counts
from tests.support.tokens import ADMIN_KEY, SECRETS, token_for

FLAGS = ("--admin-keys", ADMIN_KEY, "--token-secrets", SECRETS[0], "--token-rate", 10_000)
COSTLY = {"cost": {"$gte": 5}}


def bearer(user, **claims):
    return {"Authorization": f"Bearer {token_for(user, **claims)}"}


@pytest.fixture(scope="module")
def shop_server(bundle_path, tmp_path_factory):
    """It names no roles. Its own requests carry the admin key."""
    with serving(bundle_path, f"sqlite:///{tmp_path_factory.mktemp('strangers')}/store.db", *FLAGS) as server:
        server.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        attributes = {"price": 9, "cost": 5, "brand": "Nord"}
        ok(server.put("/items", json=[{"item": item, "attributes": attributes} for item in SHOP_ITEMS]))
        draft = {"item": "draft", "title": "Secret launch", "categories": ["Camping"], "available": False}
        ok(server.put("/items", json=draft | {"attributes": attributes}))
        settings = {
            "filter": COSTLY,
            "caps": {"brand": 2},
            "fields": ["brand"],
            "pins": [{"item": "draft", "position": 1}],
        }
        ok(server.put("/scenarios/home", json={"settings": settings}))
        ok(server.put("/scenarios/all", json={"settings": {"fields": ["*"]}}))
        yield server


def ask(server, user, route="/recommend", **body):
    return server.post(route, json={"user": user, **body}, headers=bearer(user))


@pytest.mark.parametrize("route", ["/recommend", "/rows"])
@pytest.mark.parametrize(
    "body",
    [
        {"fields": ["cost"]},
        {"filter": COSTLY},
        {"filter": {"$or": [{"price": 1}, {"$not": {"cost": {"$exists": True}}}]}},
        {"boosts": [{"filter": COSTLY, "factor": 2}]},
        {"caps": {"cost": 1}},
        {"scenario": "home", "filter": COSTLY},
        {"scenario": "all", "fields": ["cost"]},
    ],
    ids=json.dumps,
)
def test_a_token_cannot_use_a_field_that_is_not_public(shop_server, user, route, body):
    assert ask(shop_server, user, route, **body).status_code == 403
    ok(shop_server.post(route, json={"user": user, **body}))


def test_a_token_reads_the_public_fields_and_those_that_its_scenario_names(shop_server, user):
    def names(**body):
        reply = ok(ask(shop_server, user, filter={"price": 9}, **body))
        assert reply["warnings"] == []
        return {name for entry in reply["items"] for name in entry["attributes"]}

    assert names(fields=["*"]) == names(scenario="all") == {"price", "category", "added_at"}
    assert names(scenario="home") == {"brand"}
    assert shop_server.get(f"/recommend/{user}?fields=cost", headers=bearer(user)).status_code == 403


@pytest.mark.parametrize("caps", [{}, {"brand": 9}, {"price": 9}], ids=str)
def test_a_token_cannot_lift_a_scenarios_cap(shop_server, user, caps):
    assert len(ok(ask(shop_server, user, scenario="home", caps=caps))["items"]) == 2


def test_a_token_learns_nothing_of_an_item_that_may_not_be_listed(shop_server, user):
    asked = {"candidates": ["draft", "tent", "tarp"], "exclude": ["tarp"], "keep_candidates": True, "fields": ["price"]}
    found = {own["item"]: (own["title"], own["attributes"]) for own in ok(ask(shop_server, user, **asked))["items"]}
    assert found == {"tent": ("Tent", {"price": 9}), "draft": (None, {}), "tarp": (None, {})}
    post(shop_server, user, "draft", headers=bearer(user))
    assert "Secret" not in ask(shop_server, user, "/rows").text
    assert "Secret" in shop_server.get(f"/rows/{user}").text


@pytest.mark.parametrize(
    "event",
    [{"type": name, "value": 1e9} for name in ("purchase", "PURCHASE", "Order Completed", "buy", "refund")],
    ids=lambda event: event["type"],
)
def test_a_token_sends_no_money_though_no_role_was_named(shop_server, user, event):
    reply = shop_server.post("/events", json={"user": user, "item": "tent", **event}, headers=bearer(user))
    assert (reply.status_code, stored(shop_server, user)) == (403, [])


def test_a_type_is_not_taken_for_another_with_the_same_checksum(shop_server, user):
    assert zlib.crc32(b"t155511") % 0xFFFF == zlib.crc32(b"purchase") % 0xFFFF
    ok(shop_server.post("/events", json={"user": user, "item": "tent", "type": "t155511"}, headers=bearer(user)))
    assert items_of(recommend(shop_server, user, only_type="purchase")) == []
    assert items_of(recommend(shop_server, user, only_type="t155511")) == ["tent"]


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        (lambda now_s: {"exp": 1000 * now_s}, 401),
        (lambda now_s: {"exp": now_s + 31 * 86_400}, 401),
        (lambda now_s: {"exp": now_s + 30 * 86_400}, 200),
        (lambda now_s: {"nbf": now_s + 30}, 200),
        (lambda now_s: {"nbf": now_s + 300}, 401),
        (lambda _: {"jti": 7}, 200),
    ],
    ids=["milliseconds", "31 days", "30 days", "a fast clock", "not yet", "an integer jti"],
)
def test_a_tokens_claims(shop_server, claims, status):
    assert shop_server.get("/recommend/u", headers=bearer("u", **claims(int(time.time())))).status_code == status


def test_metrics_need_a_key(shop_server):
    replies = [shop_server.get("/metrics", headers=own) for own in ({"Authorization": ""}, bearer("u"), {})]
    assert [reply.status_code for reply in replies] == [401, 403, 200]


def test_a_few_made_up_visitors_change_nobody_elses_list(shop_server, user):
    def lists():
        wait_for_counts()
        asked = [("newcomer", {}), ("newcomer", {"strategy": "trending"}), (user, {"at": soon_s})]
        return [items_of(recommend(shop_server, who, k=30, **query)) for who, query in asked]

    post(shop_server, user, "tent")
    soon_s = time.time() + 60
    before = lists()
    for number in range(5):
        post(shop_server, f"made-up-{number}", "tent", FILLERS[1], headers=bearer(f"made-up-{number}"))
    for _ in range(18):
        post(shop_server, "cookie", FILLERS[2], headers=bearer("cookie"))
        merge = {"from": "cookie", "into": "account"}
        ok(shop_server.post("/users/merge", json=merge, headers=bearer("account", merge_from="cookie")))
    assert lists() == before
    for number in range(30):
        post(shop_server, f"visitor-{number}", FILLERS[3], headers=bearer(f"visitor-{number}"))
    assert lists()[0][0] == FILLERS[3]


@pytest.mark.slow
def test_with_no_model_a_token_creates_no_item_and_a_catalog_alone_says_what_is_one(tmp_path):
    (models := tmp_path / "models").mkdir()
    with serving(models, f"sqlite:///{tmp_path}/store.db", *FLAGS) as server:
        server.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        for number in range(12):
            post(server, f"v{number}", "Visit evil.example", headers=bearer(f"v{number}"))
        post(server, "customer", "tent")
        wait_until(lambda: recommend(server, "newcomer")["items"], "the counts")
        assert items_of(recommend(server, "newcomer")) == ["tent"]
        ok(server.put("/items", json={"item": "tarp", "title": "Tarp"}))
        assert items_of(recommend(server, "newcomer")) == ["tarp"]
        assert [event["item"] for event in stored(server, "v0")] == ["Visit evil.example"]
