"""Attribution, returns, each day's figures and an experiment's life, through the real server."""

import json
import time

import pytest
from splitrec_client import Client, ClientError

from harness.servers import serving
from tests.support.replies import items_of, ok, recommend
from tests.support.tokens import ADMIN_KEY, TOKEN_FLAGS, bearer, token_for

ALL_IN_B = [{"name": "a", "share": 0}, {"name": "b", "share": 1, "settings": {"filter": {"category": "Dogs"}, "k": 2}}]
DAY_S = 86_400


@pytest.fixture(scope="module")
def server(bundle_path, tmp_path_factory):
    with serving(bundle_path, f"sqlite:///{tmp_path_factory.mktemp('earnings')}/store.db", *TOKEN_FLAGS) as server:
        server.headers.update(bearer(ADMIN_KEY))
        ok(server.put("/items", json=[{"item": f"boot-{size}", "group": "boot"} for size in (40, 41)]))
        yield server


@pytest.fixture
def client(server):
    with Client(server.url, key=ADMIN_KEY) as client:
        yield client


def figures(found):
    return found["clicks"], found["goals"], found["value"], *found["attributed"].values()


def of_scenario(client, name):
    return figures(client.results(name)["variants"][-1])


def of_deployment(client):
    return [sum(column) for column in zip(*map(figures, client.stats()["days"]), strict=True)]


def test_a_purchase_is_credited_once_to_the_last_click_on_its_product_and_a_return_takes_it_back(server, client, user):
    def send(item, kind, **more):
        ok(server.post("/events", json={"user": user, "item": item, "type": kind, **more}))

    before, names = of_deployment(client), [f"{user}-home", f"{user}-cart"]
    home, cart = (client.put_scenario(name) and client.recommend(user, scenario=name)["id"] for name in names)
    send("tarp", "view", recommendation=home, timestamp=time.time() - 8 * DAY_S)
    send("boot-40", "view", recommendation=home)
    clicked_s = time.time()
    send("boot-41", "purchase", value=100, recommendation=cart)
    send("tarp", "purchase", value=7)
    assert [of_scenario(client, name) for name in names] == [(2, 2, 107, 1, 100), (0, 2, 107, 0, 0)]
    send("boot-40", "view", recommendation=cart, timestamp=clicked_s)  # it has been held up
    send("boot-41", "dislike")
    ok(server.post("/events", json={"user": user, "item": "tarp", "type": "refund"}, headers=bearer(token_for(user))))
    send("boot-41", "refund", value=-30)
    assert [of_scenario(client, name) for name in names] == [(2, 2, 77, 0, 0), (1, 2, 77, 1, 70)]
    send("boot-41", "refund")
    send("boot-41", "refund", value=500)
    assert of_scenario(client, names[1]) == (1, 2, 7, 1, 0) == figures(client.results(names[1])["days"][-1])
    assert [now - then for now, then in zip(of_deployment(client), before, strict=True)] == [3, 2, 7, 1, 0]


@pytest.mark.parametrize("lines", [1, 600])
def test_a_duplicate_never_counts(server, client, user, lines):
    def order(name):
        return [
            {"user": user, "item": "tent", "type": "purchase", "value": 1, "id": f"{name}-{n}"} for n in range(lines)
        ]

    ok(server.post("/events", json=order("early")))
    client.put_scenario(user)
    client.recommend(user, scenario=user)
    for name in ("early", "late", "late", "early"):
        ok(server.post("/events", json=order(name)))
        client.results(user)
    assert of_scenario(client, user)[1:3] == (lines, lines)


def test_a_days_events_users_and_lists(server, client, user):
    before = client.stats(1)["days"][0]
    ok(server.post("/events", json=[{"user": user, "item": item, "id": item} for item in ("tent", "tent", "nothing")]))
    client.page(user, lists=[{}, {}])
    client.recommend(f"{user}-other")
    (today,) = client.stats(1)["days"]
    assert [today[name] - before[name] for name in ("users", "lists")] == [2, 3]
    assert [count - before["events"][name] for name, count in today["events"].items()] == [1, 1, 1, 0]
    assert (today["date"], len(client.stats()["days"])) == (time.strftime("%F", time.gmtime()), 30)
    assert server.get("/stats?days=181").status_code == 422


@pytest.mark.parametrize(
    ("path", "place"), [("x/results?days=0", "days"), ("x/results?days=a", "days"), ("-/results", "name")]
)
def test_results_are_refused_for_a_bad_name_or_count_of_days(server, path, place):
    reply = server.get(f"/scenarios/{path}")
    assert (reply.status_code, reply.json()["detail"][0]["loc"][-1]) == (422, place)


def test_settings_that_were_saved_as_json_text_add_up_when_one_variant_is_kept(server, client, user):
    def as_text(category, key):
        where = json.dumps({"category": {"$ne": category}})
        return {"filter": where, "context": json.dumps({key: "x"}), "boosts": [{"filter": where, "factor": 2}]}

    variants = [{"name": "a", "share": 1, "settings": as_text("Dogs", "device")}]
    ok(server.put(f"/scenarios/{user}", json={"settings": as_text("Coffee", "country"), "variants": variants}))
    filters = [{"category": {"$ne": category}} for category in ("Coffee", "Dogs")]
    assert client.finish(user, "a")["settings"] == {
        "filter": {"$and": filters},
        "context": {"country": "x", "device": "x"},
        "boosts": [{"filter": where, "factor": 2} for where in filters],
    }


def test_a_finished_experiment_is_kept_and_counts_no_more(server, client, user):
    client.put_scenario(user, settings={"filter": {"item": {"$ne": "dog-bed"}}, "k": 9}, variants=ALL_IN_B)
    listed = client.recommend(user, scenario=user)
    with pytest.raises(ClientError, match="no variant 'c'"):
        client.finish(user, "c")
    assert client.finish(user, "b") == client.finish(user, "b") == client.scenario(user)
    assert client.scenario(user)["variants"] == []
    assert items_of(client.recommend(f"{user}-other", scenario=user)) == items_of(listed)
    events = [{"item": "tent", "recommendation": listed["id"]}, {"item": "tent", "type": "purchase", "value": 5}]
    ok(server.post("/events", json=[{"user": user} | event for event in events]))
    assert figures(client.results(user)["days"][-1]) == (1, 0, 0, 1, 5)
    for variants in ([], ALL_IN_B, ALL_IN_B[::-1], []):
        client.put_scenario(user, settings={"k": 1}, variants=variants)
    client.delete_user(user)
    results = client.results(user)
    *_, first = results["finished"]
    assert (len(results["finished"]), first["kept"], first["given"]["variants"][1]["settings"]["k"]) == (3, "b", 2)
    assert (first["variants"][1]["users"], figures(first["variants"][1])) == (1, (0, 0, 0, 0, 0))


def test_only_a_real_change_ends_an_experiment_and_only_if_it_may(client, user):
    started_at = client.put_scenario(user, variants=ALL_IN_B)["started_at"]
    respelled = [
        ALL_IN_B[0] | {"name": "control"},
        ALL_IN_B[1] | {"settings": {"k": 2, "filter": {"category": {"$eq": "Dogs"}}}},
    ]
    assert client.put_scenario(user, settings={"k": 5}, variants=respelled, restart=False)["started_at"] == started_at
    assert [variant["name"] for variant in client.results(user)["variants"]] == ["control", "b"]
    with pytest.raises(ClientError, match="would end the running experiment"):
        client.put_scenario(user, variants=[variant | {"share": 0.5} for variant in respelled], restart=False)


def test_boosts_add_up_and_a_variant_that_needs_an_item_is_caught(client, user):
    def boost(item):
        return {"boosts": [{"filter": {"item": item}, "factor": 1e6}]}

    client.put_scenario(user, settings=boost("capo"), variants=[{"name": "a", "share": 1, "settings": boost("tarp")}])
    assert set(items_of(client.recommend(user, scenario=user, k=2))) == {"capo", "tarp"}
    client.finish(user, "a")
    assert set(items_of(client.recommend(user, scenario=user, k=2))) == {"capo", "tarp"}
    halves = [{"name": name, "share": 0.5, "settings": {"strategy": name}} for name in ("personal", "similar")]
    with pytest.raises(ClientError, match="only some variants have strategy=similar"):
        client.put_scenario(user, variants=halves)
    client.put_scenario(user, settings={"strategy": "similar"}, variants=halves)


def test_an_admin_sees_any_variant_uncounted(server, client, user):
    client.put_scenario(user, variants=ALL_IN_B)
    listed = recommend(server, user, scenario=user, variant="a")
    ok(server.post("/events", json={"user": user, "item": "tent", "recommendation": listed["id"]}))
    assert (listed["variant"], len(listed["items"])) == ("a", 10)
    assert [(variant["lists"], variant["clicks"]) for variant in client.results(user)["variants"]] == [(0, 0)] * 2
    assert (
        server.get(f"/recommend/{user}?scenario={user}&variant=a", headers=bearer(token_for(user))).status_code == 403
    )
    assert [
        server.get(f"/recommend/u?{query}").status_code for query in ("variant=a", f"scenario={user}&variant=c")
    ] == [422, 404]
