"""`strategy=similar` and `together`, on the demo's shop, where alternatives are viewed and complements are bought."""

import csv

import pytest

from harness.servers import serving
from splitrec.client import Client
from splitrec.demo.shop import write_shop
from splitrec.model.settings import Settings
from splitrec.training.data.dataset import DataFiles
from splitrec.training.train import train
from tests.support.data import T0
from tests.support.replies import items_of, ok, post, recommend, threads, wait_for_counts

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("related")
    shop = write_shop(folder, T0)
    train(DataFiles(shop.events, shop.items), folder / "bundle", Settings(epochs=3, width=32, live=False))
    with serving(folder / "bundle", f"sqlite:///{folder}/store.db") as server, shop.items.open() as file:
        server.catalog = {row["item"]: row for row in csv.DictReader(file)}
        yield server


def tents(items):
    return sum("tent" in item for item in items)


def test_the_demo_has_a_few_hundred_items_with_brands_prices_and_variants(server):
    items = server.catalog.values()
    assert 300 < len(items) == len({item["title"] for item in items}) < 600
    assert all(item["title"].startswith(item["brand"]) and float(item["price"]) > 1 for item in items)
    assert [item["item"] for item in items if item["group"] == "tent"] == [
        "tent",
        "tent-blue",
        "tent-red",
        "tent-black",
    ]


@pytest.mark.parametrize("viewed", [[], ["trailmere-tent", "tent-blue"]], ids=["unknown user", "comparing tents"])
def test_similar_gives_alternatives_and_together_does_not(server, user, viewed):
    if viewed:
        post(server, user, *viewed)
    for strategy, is_tent in (("similar", True), ("together", False)):
        reply = recommend(server, user, strategy=strategy, item="tent", k=4)
        others = (1 if viewed else 2) * is_tent  # three brands have one, and no variant of a seen one is listed
        assert (reply["source"], tents(items_of(reply)), tents(items_of(reply)[:others])) == (strategy, others, others)
        assert {(own["reason"], own["because"]) for own in reply["items"]} == {(strategy, "tent")}
        assert {server.catalog[item]["category"] for item in items_of(reply)} == {"Camping"}


@pytest.mark.parametrize("strategy", ["similar", "together"])
def test_a_cart_has_no_order_and_its_list_leans_to_the_user(server, user, strategy):
    def coffee(who):
        reply = recommend(server, who, strategy=strategy, item=["tent", "moka-pot"], at=T0, k=8)
        again = recommend(server, who, strategy=strategy, item=["moka-pot", "tent", "tent"], at=T0, k=8)
        assert reply["items"] == again["items"]
        own = [entry for entry in reply["items"] if server.catalog[entry["item"]]["category"] == "Coffee"]
        assert {entry["because"] for entry in own} <= {"moka-pot", None}
        return len(own)

    post(server, user + "a", ("coffee-beans", T0), ("coffee-scale", T0))
    post(server, user + "b", ("tarp", T0), ("dry-bag", T0))
    assert coffee(user + "a") > coffee(user + "b")


def test_a_new_item_borrows_the_partners_of_those_like_it(server, user):
    ok(server.put("/items", json={"item": "new", "title": "Pinegate Pro tent, red", "categories": ["Camping"]}))
    wait_for_counts()
    found = items_of(recommend(server, user, strategy="together", item="new", k=5))
    assert (tents(found), {server.catalog[item]["category"] for item in found}) == (0, {"Camping"})


def test_missing_and_unknown_items_are_named(server, user):
    def status(route="recommend", **params):
        return server.get(f"/{route}/{user}", params=params).status_code

    assert [status(strategy="together"), status("rows", strategy="similar", item="tent")] == [422, 422]
    assert [status(item=["tent"] * 101), status(variety=1.5), status(strategy="similar", item="?")] == [422, 422, 404]
    (warning,) = recommend(server, user, strategy="together", item=["tent", "unheard-of"])["warnings"]
    assert "unheard-of" in warning


def test_the_client_gets_names_and_variety(server, user):
    post(server, user, "tent", "capo")
    with Client(str(server.base_url)) as client:
        rows = client.rows(user, variety=0.5)["rows"]
        assert {row["thread"]: row["name"] for row in rows} == {
            t["id"]: t["name"] for t in threads(server, user)["threads"]
        }
        assert {row["name"] for row in rows} == {"Camping", "Guitar"}
        plain, varied = (tents(items_of(client.similar("tent", k=3, variety=level))) for level in (0, 1))
        assert (plain, varied) == (2, 1)
        assert client.recommend(user, strategy="together", item="tent")["source"] == "together"
