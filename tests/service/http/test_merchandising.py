"""Attributes and rules, through the real server. The manual's recipes are run as they are written."""

import json
import subprocess

import pytest
from splitrec_client import Client

from harness import ROOT
from harness.servers import serving, wait_until
from tests.support.commands import shell_blocks
from tests.support.data import T0
from tests.support.replies import items_of, ok, recommend


@pytest.fixture(scope="module", params=["redis", "sqlite"])
def server(request, bundle_path, tmp_path_factory):
    url = request.getfixturevalue("redis_url")[:-1] + "9" if request.param == "redis" else None
    url = url or f"sqlite:///{tmp_path_factory.mktemp('shop')}/store.db"
    with serving(bundle_path, url, "--negative-types", "dislike") as server:
        yield server


def put(server, item, **fields):
    ok(server.put("/items", json={"item": item, **fields}))
    return ok(server.get(f"/items/{item}"))


def test_the_manuals_recipes(server):
    events = [{"item": "tent", "type": "view"}, {"item": "coffee-beans", "type": "purchase"}]
    ok(server.post("/events", json=[{"user": "u1", **event} for event in events]))
    blocks = shell_blocks((ROOT / "docs/recipes.md").read_text(encoding="utf-8"))
    _, home, product, cart, category, again, new, found, page, why = (
        json.loads(subprocess.check_output(block.replace("localhost:8000", server.url) + " -sSf", shell=True))
        for block in blocks
    )
    assert (items_of(home)[0], home["items"][0]["reason"], home["warnings"]) == ("camp-stove", "pinned", [])
    assert sorted(item.removesuffix("-long") for item in items_of(home)[1:]) == ["sleeping-bag", "tarp"]
    assert {"price": 35, "url": "/p/tarp", "image": "/i/tarp.jpg"} in [entry["attributes"] for entry in home["items"]]
    assert sorted(items_of(product)) == ["camp-stove", "tarp"]
    assert (len(cart["items"]), {"tent", "tarp", "sleeping-bag"} & set(items_of(cart))) == (4, set())
    assert (sorted(items_of(category)[:2]), items_of(category)[2]) == (["tarp", "tent"], "gift-card")
    assert items_of(again) == ["coffee-beans"]
    assert [new["items"][0][key] for key in ("item", "reason", "attributes")] == [
        "sleeping-bag-long",
        "new",
        {"price": 90},
    ]
    assert [item.removesuffix("-long") for item in items_of(found)].count("sleeping-bag") == 1
    assert (items_of(page["lists"][0]), len(page["lists"][1]["items"])) == (["camp-stove"], 4)
    assert (why["rank"], why["removed_by"]) == (None, "filter")


def test_attributes_merge_key_by_key_and_their_text_stays_text(server):
    odd = {'a"b\\': "=1+1 </script>\0\u2028", "4:x": ["", "|"], "title": "007", "big": 10**15, "flag": False}
    first = put(server, "odd", attributes=odd | {"gone": 1}, group=7, url="javascript:1")
    second = put(server, "odd", attributes={"gone": None, "more": 0.1}, url=None)
    assert second == first | {"attributes": odd | {"more": 0.1}, "group": "7", "url": None}
    where = {name: value[0] if isinstance(value, list) else value for name, value in odd.items()}
    (entry,) = recommend(server, "anyone", filter=json.dumps(where | {"group": 7}), fields=list(odd))["items"]
    assert (entry["item"], entry["attributes"]) == ("odd", odd)


@pytest.mark.parametrize("item", ["capo", "never-trained"])
def test_a_deleted_item_is_gone_until_it_is_sent_again_and_then_starts_afresh(server, item):
    put(server, item, categories=["Guitar"], attributes={"colour": "red"}, group="clamps")
    for _ in range(2):
        assert ok(server.delete(f"/items/{item}")) == {"item": item, "status": "deleted"}
    assert [server.get(f"/{route}/{item}").status_code for route in ("items", "similar")] == [404, 404]
    assert len(items_of(recommend(server, "anyone", strategy="similar", item=item))) == 10
    reply = recommend(server, "anyone", k=500, pins=json.dumps({"item": item, "position": 1}))
    assert item not in items_of(reply)
    assert item in reply["warnings"][0]
    assert ok(server.post("/why-not", json={"item": item, "request": {"events": []}}))["removed_by"] == "unknown"
    again = put(server, item, title="Back")
    assert [again[key] for key in ("available", "categories", "attributes", "group")] == [True, [], {}, None]
    assert items_of(recommend(server, "anyone", strategy="newest", k=1)) == [item]


def test_a_change_does_not_make_an_item_new(server):
    ok(server.put("/items", json=[{"item": item, "categories": ["Fresh"]} for item in ("one", "two")]))
    put(server, "one", attributes={"price": 3})
    assert put(server, "old", categories=["Fresh"], added_at=T0)["added_at"] == "2026-01-05T10:00:00Z"
    assert items_of(recommend(server, "anyone", strategy="newest", category="Fresh")) == ["two", "one", "old"]


def test_a_negative_event_hides_the_whole_group_from_lists_and_pins(server, user):
    ok(server.put("/items", json=[{"item": f"boot-{size}", "group": "boot"} for size in (41, 42)]))
    body = {
        "user": user,
        "filter": {"group": "boot"},
        "include_seen": True,
        "pins": [{"item": "boot-42", "position": 1}],
    }
    assert items_of(ok(server.post("/recommend", json=body))) == ["boot-42"]
    ok(server.post("/events", json={"user": user, "item": "boot-41", "type": "dislike"}))
    assert items_of(ok(server.post("/recommend", json=body))) == []
    assert ok(server.post("/why-not", json={"item": "boot-42", "request": body}))["removed_by"] == "negative"


@pytest.mark.parametrize(
    ("rules", "place"),
    [
        ({"filter": {"$or": [{"price": {"$lt": "5"}}]}}, ["filter", "$or", 0, "price", "$lt"]),
        ({"filter": "{"}, ["filter"]),
        ({"boosts": [{"filter": {"a": {"$like": 1}}, "factor": 2}]}, ["boosts", 0, "filter", "a", "$like"]),
        ({"boosts": [{"filter": {}, "factor": 0}]}, ["boosts", 0, "factor"]),
        ({"boosts": [{"filter": dict.fromkeys(map(str, range(60)), 1), "factor": 2}] * 2}, ["boosts"]),
        ({"pins": [{"item": "a", "position": 0}]}, ["pins", 0, "position"]),
        ({"pins": [{"item": item, "position": 1} for item in "ab"]}, ["pins"]),
        ({"caps": {"brand": "2"}}, ["caps", "brand"]),
    ],
)
def test_a_mistake_in_a_rule_is_named_with_its_place(server, rules, place):
    query = {name: own if isinstance(own, str) else json.dumps(own) for name, own in rules.items()}
    replies = [server.get(path, params=query) for path in ("/recommend/u", "/similar/tent")]
    replies.append(server.post("/recommend", json={"user": "u", **rules}))
    assert [reply.json()["detail"][0]["loc"] for reply in replies] == [
        [at, *place] for at in ("query", "query", "body")
    ]


def test_an_attribute_that_no_item_has_and_a_type_that_none_has_are_warned_of(server):
    put(server, "kettle", attributes={"weight": 2})
    for path in ("/recommend/u", "/rows/u", "/similar/tent"):
        first, second = ok(server.get(path, params={"filter": '{"wieght": 2, "weight": "2"}'}))["warnings"]
        assert first == "no item has the attribute 'wieght'. Did you mean 'weight'?"
        assert "is a number" in second


@pytest.mark.parametrize(
    "attributes",
    [
        {"a": {"b": 1}},
        {"a": [1]},
        {"a": "x" * 1025},
        {"a": ["x"] * 101},
        {"a": 1e16},
        {"$a": 1},
        {"group": "a"},
        {"": 1},
    ],
)
def test_a_bad_attribute_is_refused_and_nothing_is_stored(server, attributes):
    reply = server.put("/items", json=[{"item": "refused"}, {"item": "refused", "attributes": attributes}])
    assert reply.json()["detail"][0]["loc"][:4] == ["body", 1, "attributes", *attributes]
    assert server.get("/items/refused").status_code == 404


def test_the_catalog_has_a_bounded_number_of_attributes_and_frees_those_that_no_item_has(server):
    def flags(item, value):
        return {"item": item, "attributes": {f"{item}{number}": value for number in range(120)}}

    ok(server.put("/items", json=flags("p", 1)))
    (problem,) = server.put("/items", json=flags("q", 1)).json()["detail"]
    assert (problem["loc"][:3], problem["type"]) == (["body", 0, "attributes"], "too_many_attributes")
    for change in (flags("p", None), flags("q", 1), flags("q", None)):
        ok(server.put("/items", json=change))


def test_the_client_has_every_rule(server):
    rules = {"filter": {"kind": "mug"}, "boosts": [{"filter": {"size": 2}, "factor": 1e6}], "caps": {"kind": 2}}
    rules["fields"], pins = "size", [{"item": "mug-0", "position": 2}]
    with Client(server.url) as client:
        mugs = [{"item": f"mug-{size}", "attributes": {"kind": "mug", "size": size}} for size in range(4)]
        client.put_items(mug | {"categories": ["Coffee"]} for mug in mugs)
        for reply in (client.recommend("u", pins=pins, **rules), client.similar("tent", pins=pins, **rules)):
            assert [entry["attributes"] for entry in reply["items"]] == [{"size": 2}, {"size": 0}]
        assert items_of(client.rows("u", **rules)["rows"][0])[0] == "mug-2"
        candidates = [{"item": f"x{number}", "score": number} for number in range(12)]
        reply = client.recommend("u", candidates=candidates, keep_candidates=True, candidate_weight=1)
        assert items_of(reply) == [each["item"] for each in candidates][::-1]
        client.delete_item("mug-2")
        assert client.why_not("mug-1", "u", filter={"size": 1})["rank"] == 1


@pytest.mark.slow
def test_another_worker_and_another_model_follow_attributes_and_deletions(server, next_bundle_path):
    def listed(other):
        return items_of(recommend(other, "anyone", filter='{"shelf": {"$gte": 7}}'))

    put(server, "hammock", attributes={"shelf": 7})
    with serving(next_bundle_path, server.store_url) as other:
        assert listed(other) == ["hammock"]
        put(server, "lantern", attributes={"shelf": 8})
        ok(server.delete("/items/hammock"))
        wait_until(lambda: listed(other) == ["lantern"], "the other worker", timeout_s=10)
