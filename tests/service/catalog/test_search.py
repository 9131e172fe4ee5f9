"""Searching a running service."""

import json

import pytest
from splitrec_client import Client

from harness.servers import serving, wait_until
from tests.support.replies import items_of, ok, post, recommend
from tests.support.tokens import ADMIN_KEY, TOKEN_FLAGS, bearer, token_for

LIGHTS = [
    {"item": "camp", "title": "Bright light", "categories": ["Camping"], "attributes": {"price": 9, "maker": "Acme"}},
    {"item": "photo", "title": "Bright light", "categories": ["Photography"], "attributes": {"price": 30}},
    {"item": "pack", "title": "Lightweight tent", "categories": ["Camping"], "attributes": {"price": 20}},
    {"item": "gone", "title": "Bright light", "categories": ["Camping"], "available": False},
]
ONLY = json.dumps({"price": {"$exists": True}})


@pytest.fixture(scope="module")
def server(bundle_path, redis_url):
    flags = "--key-prefix", "search", "--workers", 2, *TOKEN_FLAGS
    with serving(bundle_path, redis_url, *flags) as server:
        server.headers.update(bearer(ADMIN_KEY) | {"Connection": "close"})
        ok(server.put("/items", json=LIGHTS))
        wait_on_every_worker(server, "bright light", {"camp", "photo"})
        yield server


def wait_on_every_worker(server, query, items):
    def is_everywhere():
        return all(set(items_of(recommend(server, "nobody", query=query))) == items for _ in range(12))

    wait_until(is_everywhere, "the index")


def test_taste_orders_equal_matches_and_never_lifts_a_poorer_one(server, user):
    for who, history, order in ((user, "tent", ["camp", "photo"]), (f"{user}-2", "flash", ["photo", "camp"])):
        post(server, who, history)
        reply = recommend(server, who, query="light", filter=ONLY)
        assert (items_of(reply), reply["total"]) == ([*order, "pack"], 3)
        assert {entry["reason"] for entry in reply["items"]} == {"search"}
    assert recommend(server, user, query=" ")["total"] is None


def test_an_item_that_the_user_has_had_is_found(server, user):
    post(server, user, "tent")
    assert items_of(recommend(server, user, query="tent"))[0] == "tent"


def test_rules_scenarios_pages_facets_and_why_not(server, user):
    with Client(server.url, key=ADMIN_KEY) as client:
        client.put_scenario("cheap", settings={"filter": {"price": {"$lte": 20}}, "rotate": 0.2})
        assert items_of(client.recommend(user, query="light", scenario="cheap")) == ["camp", "pack"]
        assert "capo" not in items_of(client.recommend(user, query="light", pins=[{"item": "capo", "position": 1}]))
        first, second, other = client.page(user, query="bright light", lists=[{"k": 1}, {}, {"query": ""}])["lists"]
        assert (sorted(items_of(first) + items_of(second)), len(other["items"])) == (["camp", "photo"], 10)
        facets = client.facets(user, "category", query="bright light")
        assert ({value["value"] for value in facets["values"]}, facets["total"]) == ({"Camping", "Photography"}, 2)
        assert client.why_not("capo", user, query="light")["removed_by"] == "query"
        verdict = client.why_not("pack", user, query="light")
        assert (verdict["parts"]["match"] < 0, sum(verdict["parts"].values())) == (
            True,
            pytest.approx(verdict["score"], abs=1e-3),
        )


def test_a_token_searches_only_what_it_may_read(server, user):
    def search(text):
        headers = bearer(token_for(user))
        return ok(server.get(f"/recommend/{user}", params={"query": text}, headers=headers))["total"]

    assert (recommend(server, user, query="acme")["total"], search("acme"), search("bright light")) == (1, 0, 2)


def test_the_index_follows_the_catalog_on_every_worker(server):
    ok(server.put("/items", json={"item": "new", "title": "Zither"}))
    wait_on_every_worker(server, "zither", {"new"})
    ok(server.put("/items", json={"item": "new", "title": "Dulcimer"}))
    wait_on_every_worker(server, "zither", set())


def test_a_long_query_is_refused(server):
    assert server.get("/recommend/u", params={"query": "x" * 257}).status_code == 422
