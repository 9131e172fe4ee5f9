"""`POST /page` and `GET /facets`, and the rules that refer to a page, through the real server."""

import numpy as np
import pytest
from splitrec_client import Client

from harness.servers import serving
from tests.support.data import SHOP_ITEMS, T0
from tests.support.replies import items_of, ok, post
from tests.support.tokens import ADMIN_KEY, TOKEN_FLAGS, bearer, token_for

CAMPING = {"tent": 100, "tarp": 95, "sleeping-bag": 30, "camp-stove": 9}


@pytest.fixture(scope="module")
def shop_server(bundle_path, tmp_path_factory):
    with serving(bundle_path, f"sqlite:///{tmp_path_factory.mktemp('pages')}/store.db", *TOKEN_FLAGS) as server:
        server.headers.update(bearer(ADMIN_KEY))
        items = [
            {"item": item, "attributes": {"brand": f"brand {at % 7}", "cost": at, "market": "AB"[at % 2]}}
            for at, item in enumerate(SHOP_ITEMS)
        ]
        ok(server.put("/items", json=items))
        ok(server.put("/items", json=[{"item": item, "group": "seat"} for item in ("camp-chair", "sleeping-mat")]))
        ok(
            server.put(
                "/items", json=[{"item": item, "attributes": {"price": price}} for item, price in CAMPING.items()]
            )
        )
        yield server


@pytest.fixture
def camper(shop_server, user):
    post(shop_server, user, ("capo", T0 - 60), ("tent", T0 - 9), ("sleeping-bag", T0 - 5))
    return user


def test_each_list_of_a_page_is_the_one_that_excludes_those_above_it(shop_server, camper):
    rng = np.random.default_rng(0)
    choices = [
        {},
        {"strategy": "similar"},
        {"strategy": "together"},
        {"strategy": "newest"},
        {"category": ["Camping"]},
        {"caps": {"brand": 1}},
        {"pins": [{"item": "camp-stove", "position": 2}]},
    ]
    for _ in range(8):
        lists = [choices[at] | {"k": int(rng.integers(1, 7)), "at": T0} for at in rng.integers(len(choices), size=4)]
        page, above = ok(shop_server.post("/page", json={"user": camper, "item": "tarp", "lists": lists})), []
        for asked, reply in zip(lists, page["lists"], strict=True):
            seats = {"camp-chair", "sleeping-mat"}
            body = asked | {
                "user": camper,
                "item": ["tarp"],
                "exclude": above + list(seats if seats & {*above} else ()),
            }
            assert items_of(reply) == items_of(ok(shop_server.post("/recommend", json=body))), lists
            above += items_of(reply)
        assert len({reply["id"] for reply in page["lists"]}) == 4


def test_a_page_counts_each_scenario_and_survives_an_unknown_item(shop_server, camper):
    for name in (f"{camper}-a", f"{camper}-b"):
        ok(shop_server.put(f"/scenarios/{name}", json={"settings": {"k": 2}}))
    lists = [{"scenario": f"{camper}-a"}, {"strategy": "similar"}, {"scenario": f"{camper}-b"}]
    with Client(str(shop_server.base_url), key=ADMIN_KEY) as client:
        first, unknown, last = client.page(camper, item="unheard-of", lists=lists)["lists"]
        assert (first["scenario"], last["scenario"], len(last["items"])) == (f"{camper}-a", f"{camper}-b", 2)
        assert (unknown["items"], unknown["warnings"]) == ([], ["the model does not know this item"])
        kept = {"candidates": ["tarp", "nothing"], "keep_candidates": True}
        visit = client.page(events=[{"item": "tent"}], lists=[{"candidates": ["tarp"]}, kept])
        assert list(map(items_of, visit["lists"])) == [["tarp"], ["nothing"]]


@pytest.mark.parametrize("lists", [[], [{}] * 11, [{"user": "u"}], [{"strategy": "similar"}], [7], "x"])
def test_a_bad_page_is_refused(shop_server, lists):
    assert shop_server.post("/page", json={"user": "u", "lists": lists}).status_code == 422


def test_facets_follow_the_user_and_hold_their_own_items(shop_server, camper):
    with Client(str(shop_server.base_url), key=ADMIN_KEY) as client:
        values = client.facets(camper, "category", k=8, at=T0, fields=["category"], exclude=["tarp"])["values"]
        assert {value["value"] for value in values[:2]} == {"Camping", "Guitar"}
        assert [value["score"] for value in values] == sorted((value["score"] for value in values), reverse=True)
        assert len({value["value"] for value in values}) == 8
        for value in values:
            assert [entry["attributes"]["category"] for entry in value["items"]] == [[value["value"]]] * 3
            assert not {"tent", "tarp", "capo"} & set(items_of(value))
        brands = client.facets("nobody", "brand", k=20, per_value=1, filter={"cost": {"$lt": 3}})["values"]
        assert {value["value"]: items_of(value) for value in brands} == {
            f"brand {n}": [SHOP_ITEMS[n]] for n in range(3)
        }
        unknown = client.facets(camper, "brnd")
        assert (unknown["values"], unknown["warnings"]) == (
            [],
            ["no item has the attribute 'brnd'. Did you mean 'brand'?"],
        )


def test_an_alternative_has_about_the_same_price(shop_server):
    assert [item for item in items_of(ok(shop_server.get("/similar/tent?k=11"))) if item in CAMPING] == list(CAMPING)[
        1:
    ]


def test_a_token_cannot_read_hidden_fields_through_a_page_or_facets(shop_server, camper):
    headers = bearer(token_for(camper))
    ok(shop_server.get(f"/facets/{camper}", headers=headers))
    ok(shop_server.post("/page", json={"user": camper, "lists": [{}]}, headers=headers))
    assert shop_server.get(f"/facets/{camper}?field=cost", headers=headers).status_code == 403
    for body in ({"user": camper, "lists": [{}, {"fields": ["cost"]}]}, {"user": "other", "lists": [{}]}):
        assert shop_server.post("/page", json=body, headers=headers).status_code == 403


def test_the_shops_context_wins_over_a_tokens_in_a_scenarios_rule(shop_server, camper):
    def markets(settings, context):
        rule = {"filter": {"market": {"$eq": {"$context": "market"}}}, "fields": ["market"]}
        ok(shop_server.put(f"/scenarios/{camper}", json={"settings": rule | settings}))
        body = {"user": camper, "scenario": camper, "context": context}
        reply = shop_server.post("/recommend", json=body, headers=bearer(token_for(camper)))
        return (
            {entry["attributes"]["market"] for entry in reply.json()["items"]}
            if reply.is_success
            else reply.status_code
        )

    crowd = {f"key {number}": "x" for number in range(10)}
    assert markets({}, {"market": "B"}) == {"B"}
    assert (
        markets({"context": {"market": "A"}}, {"market": "B"}) == markets({"context": {"market": "A"}}, crowd) == {"A"}
    )
    ok(shop_server.put(f"/users/{camper}", json={"attributes": {"market": "A"}}))
    assert markets({}, {"market": "B"}) == markets({}, crowd) == {"A"}
    assert markets({"filter": {"cost": {"$lt": {"$context": "most"}}}}, {"most": "5"}) == 403


def test_a_preview_takes_the_users_attributes_and_the_most_popular_available_item(shop_server, camper, bundle):
    ok(shop_server.put(f"/users/{camper}", json={"attributes": {"market": "B"}}))
    scenario = {
        "settings": {"strategy": "similar", "filter": {"market": {"$eq": {"$context": "market"}}}},
        "variants": [{"name": f"{k} items", "share": 0.5, "settings": {"k": k}} for k in (3, 5)],
    }
    first, second = (bundle.catalog.ids[at] for at in np.argsort(-bundle.tables.popularity, kind="stable")[:2])
    for available, popular in ((False, second), (True, first)):
        ok(shop_server.put("/items", json={"item": first, "available": available}))
        reply = ok(shop_server.post("/ui/preview", json={"name": "new", "scenario": scenario, "user": camper}))
        assert reply["item"] == ok(shop_server.get("/ui/setup"))["item"] == popular
        markets = [["AB"[SHOP_ITEMS.index(item) % 2] for item in items_of(one["list"])] for one in reply["lists"]]
        assert markets == [["B"] * 3, ["B"] * 5]
