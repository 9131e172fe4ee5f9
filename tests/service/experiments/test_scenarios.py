"""Scenarios, experiments and `rotate`, through the real server with two workers."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from splitrec_client import Client, ClientError

from harness.servers import serving, wait_until
from splitrec.demo.experiment import SCENARIO, simulate
from splitrec.service.experiments.edits import edited
from splitrec.service.experiments.scenario import Scenario
from splitrec.service.experiments.schemas import ScenarioBody
from splitrec.service.experiments.split import Split
from tests.support.commands import assert_fails, output_of, splitrec
from tests.support.data import SHOP_ITEMS
from tests.support.replies import items_of, ok, post, recommend

pytestmark = pytest.mark.slow

FLAGS = ("--workers", 2, "--goal-types", "purchase")
HALVES = [{"name": "personal", "share": 0.5}, {"name": "best", "share": 0.5, "settings": {"strategy": "trending"}}]
FIGURES = ("users", "lists", "clicks", "goals", "value")


@pytest.fixture(scope="module")
def server(bundle_path, redis_url):
    with serving(bundle_path, redis_url, "--key-prefix", "scenarios", *FLAGS) as server:
        ok(server.put("/items", json=[{"item": item, "attributes": {"n": n}} for n, item in enumerate(SHOP_ITEMS)]))
        time.sleep(0.5)
        yield server


def save(server, name, **body):
    return ok(server.put(f"/scenarios/{name}", json=body))


def totals(server, name):
    variants = ok(server.get(f"/scenarios/{name}/results"))["variants"]
    return [sum(own[figure] for own in variants) for figure in FIGURES]


def test_a_requests_own_parameters_win_and_filters_add_up_on_every_route(server, user):
    settings = {"k": 3, "filter": {"n": {"$lt": 30}}, "exclude": [SHOP_ITEMS[21]], "fields": ["n"]}
    save(
        server,
        user,
        settings=settings,
        variants=[{"name": "x", "share": 1, "settings": {"filter": {"n": {"$ne": 22}}}}],
    )
    own = {"scenario": user, "filter": json.dumps({"n": {"$gte": 20}}), "exclude": [SHOP_ITEMS[23]]}

    def replies(**more):
        found = [ok(server.get(path, params=own | more)) for path in ("/recommend/u", "/rows/u", "/similar/tent")]
        return [*found, ok(server.post("/recommend", json={"user": "u", **own, **more}))]

    assert [len(reply.get("rows", [reply])[0]["items"]) for reply in replies()] == [3] * 4
    for reply in replies(k=50):
        numbers = [entry["attributes"]["n"] for entry in reply.get("rows", [reply])[0]["items"]]
        assert (sorted(numbers), reply["scenario"], reply["variant"]) == ([20, *range(24, 30)], user, "x")
    with Client(server.url) as client:
        assert len(client.recommend("u", scenario=user)["items"]) == 3
        assert client.why_not(SHOP_ITEMS[22], "u", scenario=user)["removed_by"] == "filter"
    plain = [recommend(server, "u") for _ in range(2)]
    assert (plain[0]["id"] != plain[1]["id"], plain[0]["scenario"]) == (True, None)


def test_a_scenario_may_leave_the_item_to_the_request(server, user):
    save(server, user, settings={"strategy": "together"})
    assert recommend(server, "u", scenario=user, item="tent")["source"] == "together"
    assert "needs `item`" in server.get("/recommend/u", params={"scenario": user}).json()["detail"][0]["msg"]
    assert server.get("/recommend/u?scenario=unheard-of").status_code == 404


@pytest.mark.parametrize(
    ("body", "place"),
    [
        ({"settings": {"kk": 3}}, ["settings", "kk"]),
        ({"settings": {"at": 1767607200}}, ["settings", "at"]),
        (
            {"variants": [{"name": "a", "share": 1, "settings": {"filter": {"n": {"$x": 1}}}}]},
            ["variants", 0, "settings", "filter", "n", "$x"],
        ),
        ({"variants": [{"name": "a", "share": 0.5}]}, []),
        ({"variants": [{"name": "a", "share": 0.5}] * 2}, []),
        ({"settings": {"k": 400}, "variants": [{"name": "a", "share": 1, "settings": {"offset": 200}}]}, []),
        ({"settings": {"exclude": ["x" * 200] * 200}}, []),
    ],
)
def test_a_scenario_is_checked_when_it_is_saved(server, user, body, place):
    assert server.put(f"/scenarios/{user}", json=body).json()["detail"][0]["loc"] == ["body", *place]
    assert server.get(f"/scenarios/{user}").status_code == 404


def test_of_two_editors_one_wins_and_the_other_is_told(server, user):
    path, first = f"/scenarios/{user}", save(server, user, version="", settings={"caps": {"nn": 1}})
    assert "Did you mean 'n'" in first["warnings"][0]
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda k: server.put(path, json=first | {"settings": {"k": k}}), range(1, 7)))
    assert Counter(reply.status_code for reply in replies) == {200: 1, 409: 5}
    (won,) = (reply for reply in replies if reply.is_success)
    assert ok(server.put(path, content=won.request.content)) == ok(server.get(path)) == won.json()  # a retry
    stale = {"If-Match": f'"{first["version"]}"'}
    refused = [server.put(path, json={}, headers=stale), server.delete(path, headers=stale)]
    assert [reply.status_code for reply in [*refused, server.put(path, json={"version": ""})]] == [409] * 3
    assert "unseen" in save(server, user)["warnings"][0]
    ok(server.delete(path, headers={"If-Match": server.get(path).headers["ETag"]}))
    assert user not in [own["name"] for own in ok(server.get("/scenarios"))["scenarios"]]


def test_the_split_is_fixed_follows_the_shares_and_is_independent_between_scenarios():
    def split(name, share):
        variants = [{"name": "a", "share": share}, {"name": "b", "share": 1 - share}]
        experiment = ["id", 0, [(own["name"], own["share"]) for own in variants]]
        scenario = Scenario(name, {"version": "", "given": {"variants": variants}, "experiment": experiment})
        return "".join(scenario.variant_for(f"u{number}").name for number in range(4000))

    home = split("home", 0.5)
    assert home[:16] == "bbaaababababbbaa"  # stored results depend on it
    assert all(900 < count < 1100 for count in Counter(zip(home, split("cart", 0.5), strict=True)).values())
    moved = Counter(zip(split("home", 0.1), home, strict=True))
    assert (340 < moved["a", "a"] < 460, moved["a", "b"]) == (True, 0)


@given(st.lists(st.lists(st.integers(0, 9), min_size=4, max_size=4).filter(any), min_size=2, max_size=6))
def test_new_shares_move_only_as_many_users_as_they_must(weights):
    shares = np.array(weights) / np.sum(weights, 1, keepdims=True)
    split, points = Split.of(0, shares[0].tolist()), (np.arange(4000) + 0.5) / 4000
    for before, after in pairwise(shares):
        old, split = split, split.with_shares(after.tolist())
        was, now = (np.take(one.variants, np.searchsorted(one.ends, points, "right")) for one in (old, split))
        assert np.bincount(now, minlength=4) / 4000 == pytest.approx(after, abs=0.005)
        assert (was != now).mean() == pytest.approx(np.abs(after - before).sum() / 2, abs=0.005)


def test_a_new_experiment_splits_users_anew():
    def after(old, variants):
        given = {"settings": {}, "variants": variants}
        return Scenario("home", edited(old, ScenarioBody(**given), given, 0))

    first = after(None, HALVES)
    second = after(first, [HALVES[0], HALVES[1] | {"settings": {"strategy": "newest"}}])
    pairs = Counter(tuple(one.variant_for(f"u{number}").name for one in (first, second)) for number in range(4000))
    assert all(900 < pairs[names] < 1100 for names in product(("personal", "best"), repeat=2))


def test_counts_through_retries_a_merge_an_edit_and_an_erasure(server, user):
    save(server, user, variants=HALVES)
    visitor, purchase = f"{user}-cookie", {"item": "tent", "type": "purchase", "value": 20}
    ok(server.post("/events", json={"user": visitor, "id": "before", **purchase}))
    listed = recommend(server, visitor, scenario=user)
    ok(server.post("/recommend", json={"events": [], "scenario": user}))  # nobody to count
    events = [{"item": "tarp", "id": "c", "recommendation": listed["id"]}, {"id": "p", **purchase}]
    for _ in range(3):
        ok(
            server.post(
                "/events", json=[{"user": visitor, **event} for event in events], headers={"Connection": "close"}
            )
        )
    wait_until(lambda: totals(server, user) == [1, 1, 1, 1, 20], "the counts", 10)
    labels = f'{{scenario="{user}",variant="{listed["variant"]}"}} 1.0'
    assert all(f"splitrec_scenario_{name}_total{labels}" in server.get("/metrics").text for name in FIGURES[1:4])

    for _ in range(2):
        ok(server.post("/users/merge", json={"from": visitor, "into": user}))
    order = {"user": [user], "item": ["capo"], "timestamp": [time.time()], "type": ["purchase"], "value": [2.5]}
    ok(server.post("/events/import", json=order))
    recommend(server, user, scenario=user)
    save(server, user, variants=HALVES, settings={"k": 2})
    wait_until(lambda: totals(server, user) == [1, 2, 1, 2, 22.5], "the account's counts", 10)
    results = ok(server.get(f"/scenarios/{user}/results"))
    assert results["verdict"] == "There is not enough data yet."
    assert {own["name"]: own["goals"] for own in results["variants"]}[listed["variant"]] == 2

    recommend(server, user, scenario=user)  # its note is still on its way
    ok(server.delete(f"/users/{user}", headers={"Connection": "close"}))
    time.sleep(0.8)
    assert totals(server, user) == [0] * 5
    recommend(server, user, scenario=user)
    wait_until(lambda: totals(server, user)[0] == 1, "the user's return", 10)
    assert "start again" in save(server, user, variants=HALVES[::-1])["warnings"][-1]
    assert totals(server, user) == [0] * 5
    assert sum(own["users"] for own in ok(server.get(f"/scenarios/{user}/results"))["previous"]["variants"]) == 1


@pytest.mark.parametrize("strategy", ["personal", "newest"])
def test_rotate_lowers_what_was_passed_over_and_its_pages_agree(server, user, strategy):
    def listed(**more):
        return recommend(server, user, **{"strategy": strategy, "k": 5, "rotate": 1} | more)

    post(server, user, "tent")
    plain, first = items_of(listed(rotate=0, k=10)), listed()
    assert items_of(first) + items_of(listed(offset=5, at=first["at"])) == plain
    post(server, user, plain[0])
    time.sleep(0.8)
    body = {"user": user, "strategy": strategy, "rotate": 1, "include_seen": True}
    parts = [ok(server.post("/why-not", json={"item": item, "request": body}))["parts"] for item in plain[:2]]
    assert [own["rotation"] for own in parts] == pytest.approx([0, -6], abs=0.01)
    scores = {entry["item"]: entry["score"] for entry in listed(rotate=0, k=50)["items"]}
    lowered = sorted(scores, key=lambda item: 6 * (item in plain) - scores[item])
    assert items_of(listed()) == lowered[:5] != list(scores)[:5]
    ok(server.delete(f"/users/{user}"))
    assert "rotation" not in ok(server.post("/why-not", json={"item": plain[1], "request": body}))["parts"]


def test_pages_agree_when_rotate_remembers_all_that_it_can(server, user):
    post(server, user, "tent")
    for _ in range(20):
        first = recommend(server, user, rotate=0.2)
        second = recommend(server, user, rotate=0.2, offset=10, at=first["at"])
        assert not set(items_of(first)) & set(items_of(second))


def test_scenarios_are_exported_and_imported(server, bundle_path, tmp_path, user):
    save(server, user, variants=HALVES[::-1])
    recommend(server, user, scenario=user)
    saved = save(server, user, settings={"filter": {"n": "=größe"}}, variants=HALVES)
    time.sleep(0.8)
    store, file = ("--store", server.store_url, "--key-prefix", "scenarios"), tmp_path / "scenarios.jsonl"
    output_of("export", *store, "--scenarios", file)
    with serving(bundle_path, f"sqlite:///{tmp_path}/store.db") as other, Client(other.url) as client:
        for _ in range(2):
            output_of("import", "--scenarios", file, "--url", other.url)
        (finished,) = ok(server.get(f"/scenarios/{user}/results"))["finished"]
        assert (client.results(user)["finished"], sum(variant["users"] for variant in finished["variants"])) == (
            [finished],
            1,
        )
        here, there = ([recommend(one, str(n), scenario=user)["variant"] for n in range(20)] for one in (server, other))
        assert here == there
        assert [client.scenario(user)[key] for key in ("settings", "variants")] == [
            saved["settings"],
            saved["variants"],
        ]
        assert len(client.scenarios()) == len(ok(server.get("/scenarios"))["scenarios"])
        with pytest.raises(ClientError, match="409"):
            client.put_scenario(user, version=saved["version"])
        file.write_text('{"name": "x", "settings": {"k": 0}}')
        assert_fails(splitrec("import", "--scenarios", file, "--url", other.url), "'x' was refused.*'k'")


@pytest.mark.parametrize("kind", ["sqlite", "redis", "cluster"])
def test_the_counts_equal_the_simulators_own_record(request, bundle, tmp_path, kind):
    url = f"sqlite:///{tmp_path}/store.db" if kind == "sqlite" else request.getfixturevalue(f"{kind}_url")
    catalog = {item: (bundle.catalog.categories[bundle.catalog.index[item]][0], 9.99) for item in SHOP_ITEMS}
    prefix = () if kind == "sqlite" else ("--key-prefix", "simulated")
    with serving(bundle.folder, url, *FLAGS, *prefix) as server, Client(server.url) as client:
        record = simulate(client, catalog, shoppers=80)
        time.sleep(1.5)
        for own in client.results(SCENARIO)["variants"]:
            counts = Counter({name: own[name] for name in FIGURES[:4]}, cents=round(100 * own["value"]))
            assert counts == record[own["name"]]
