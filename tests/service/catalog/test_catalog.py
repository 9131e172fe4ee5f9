"""Changes to the catalog, through the real server and on each CPU retriever."""

from unittest.mock import ANY

import pytest

from harness.servers import serving, wait_until
from splitrec.model.attributes.filters import parse_filter
from splitrec.model.bundle.starter import starter_bundle
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import NO_HISTORY, Filters, RecommendRequest
from splitrec.service.catalog.changes import ChangePacker, TooManyItemsError
from splitrec.service.catalog.items import pack_item
from tests.support.data import T0
from tests.support.pipelines import batch_of
from tests.support.replies import items_of, ok, path_of, post, recommend, stored, wait_for_counts
from tests.support.workers import Worker

pytestmark = pytest.mark.slow


@pytest.fixture
def put(own_service, bundle):
    """What it changes is changed back after the test."""
    catalog, touched = bundle.catalog, set()

    def put(*changes):
        touched.update(catalog.index[change["item"]] for change in changes if change["item"] in catalog.index)
        return ok(own_service.put("/items", json=list(changes)))

    yield put
    columns = {"item": catalog.ids, "title": catalog.titles, "categories": catalog.categories}
    put(*({name: values[at] for name, values in columns.items()} | {"available": True} for at in touched))


def every_list(server, user, thread):
    queries = ["", "category=Camping", "category=Camping&category=Dogs", "include_seen=true"]
    paths = [f"/recommend/{who}?k=500&{query}" for who in (user, user + "new") for query in queries]
    paths += [f"/recommend/{user}?k=500&thread={thread}", f"/recommend/{user}?k=500&diversity=1", "/similar/tent?k=500"]
    bodies = [{"events": [{"item": "tent"}], "k": 500}, {"user": user, "candidates": ["sleeping-bag", "tarp"]}]
    return [
        *(items_of(ok(server.get(path))) for path in paths),
        *(items_of(ok(server.post("/recommend", json=body))) for body in bodies),
        [item for row in ok(server.get(f"/rows/{user}"))["rows"] for item in items_of(row)],
        [own["item"] for own in ok(server.get("/ui/items?q=sleeping"))["items"] if own["available"]],
    ]


def test_field_case_12_an_unavailable_item_is_gone_from_every_route_and_worker(own_service, put, user):
    thread = post(own_service, user, "tent", "capo")["results"][0]["thread"]
    with serving(own_service.bundle_path, own_service.store_url) as other:
        assert all("sleeping-bag" in items for items in every_list(other, user, thread))
        put({"item": "sleeping-bag", "available": False})
        assert not any("sleeping-bag" in items for items in every_list(own_service, user, thread))
        wait_until(lambda: "sleeping-bag" not in items_of(recommend(other, user)), "the other worker", timeout_s=10)
        assert not any("sleeping-bag" in items for items in every_list(other, user, thread))
    put({"item": "sleeping-bag", "available": True})
    assert all("sleeping-bag" in items for items in every_list(own_service, user, thread))


@pytest.mark.parametrize("history", [["tent"], []], ids=["threads", "popular"])
def test_field_case_11_lists_are_full_and_pages_distinct_among_unavailable_items(own_service, put, user, history):
    post(own_service, user, *history)
    wait_for_counts()
    whole = items_of(recommend(own_service, user, k=500, at=T0))
    put(*({"item": item, "available": False} for item in whole[::2]))
    pages = [items_of(recommend(own_service, user, offset=offset, at=T0)) for offset in range(0, 150, 10)]
    assert [item for page in pages for item in page] == whole[1::2][:150]
    put(*({"item": item, "available": False} for item in whole[:-24]))
    assert [len(recommend(own_service, user, k=k)["items"]) for k in (10, 50)] == [10, 12]


def test_omitted_fields_stay_and_stored_ones_override_the_bundle(own_service, put, user):
    tarp = {"item": "tarp", "title": "Tarp", "categories": ["Camping"], "available": True, "in_model": True}
    tarp |= {"attributes": {}, "group": None, "url": None, "image": None, "added_at": ANY}
    assert ok(own_service.get("/items/tarp")) == tarp
    put({"item": "tarp", "title": "<b>Plane</b>"}, {"item": "tarp", "categories": ["Sale", "größe/42"]})
    assert ok(own_service.get("/items/tarp")) == tarp | {"title": "<b>Plane</b>", "categories": ["Sale", "größe/42"]}
    assert [entry["title"] for entry in recommend(own_service, user, category="größe/42")["items"]] == ["<b>Plane</b>"]
    assert "tarp" not in items_of(recommend(own_service, user, category="Camping", k=50))
    put({"item": "tarp", "title": None})
    post(own_service, user, "tarp")
    assert [(event["title"], event["categories"][0]) for event in stored(own_service, user)] == [(None, "Sale")]


def test_an_item_that_the_model_lacks_is_kept(own_service, put, user):
    path = path_of("items", f"../{user}")
    assert own_service.get(path).status_code == 404
    assert put({"item": f"../{user}"}, {"item": "tarp"}) == {"updated": 2, "not_in_model": 1}
    expected = {"item": f"../{user}", "title": None, "categories": [], "available": True, "in_model": False}
    assert ok(own_service.get(path)).items() >= expected.items()


def test_one_invalid_item_refuses_all(own_service):
    for field, value in [("available", "no"), ("available", None), ("categories", "Sale"), ("title", 5), ("price", 1)]:
        reply = own_service.put("/items", json=[{"item": "tarp", "title": "Never"}, {"item": "tent", field: value}])
        assert (reply.status_code, reply.json()["detail"][0]["loc"]) == (422, ["body", 1, field])
    assert ok(own_service.get("/items/tarp"))["title"] == "Tarp"


def test_a_worker_forgets_changes_that_the_store_has_lost(bundle, shared_redis):
    with Worker(bundle, shared_redis.url[:-1] + "2") as worker:
        replica, catalog = worker.engine.replica, worker.engine.pipeline.catalog
        worker.run(replica.put([pack_item(item, {"available": False}) for item in ("tent", "tarp")]))
        shared_redis.client.eval("redis.call('SELECT', 2) redis.call('FLUSHDB')", 0)
        worker.run(replica.put([pack_item("tent", {"available": False, "title": "Gone"})]))
        assert (~catalog.available[: catalog.trained]).nonzero()[0].tolist() == [catalog.find("tent")]
        assert catalog.titles[catalog.find("tent")] == "Gone"


def test_beyond_the_limit_of_live_items_a_new_one_is_refused_and_none_is_forgotten(bundle, monkeypatch):
    monkeypatch.setattr("splitrec.service.catalog.changes.MAX_LIVE_ITEMS", 3)
    catalog = Pipeline.of(bundle).catalog
    for item in "ab":
        catalog.put(item, None, [], True)

    def packed(*items):
        return ChangePacker(catalog, bundle.catalog, 0).packed([{"item": item} for item in items], 0)

    assert len(packed("a", "c", "c", "tent", "b")) == 5
    with pytest.raises(TooManyItemsError, match="3 items that the model lacks") as caught:
        packed("c", "a", "d")
    assert caught.value.position == 2


def test_the_first_of_very_many_live_items_keep_their_rules():
    pipeline = Pipeline.of(starter_bundle())
    for number in range(100_100):
        pipeline.catalog.put(str(number), None, [], number != 0, {"adult": number == 1})
    pipeline.live.trends.add(batch_of([(T0, item, []) for item in "012" * 9]))
    pipeline.live.catch_up()
    request = RecommendRequest(None, T0 * 10**6, filters=Filters(where=parse_filter({"$not": {"adult": True}})))
    ((row,),) = pipeline.recommend([request], pipeline.runtime.blank, [NO_HISTORY])
    assert [entry.item for entry in row.items if len(entry.item) == 1] == ["2"] == [row.items[0].item]
