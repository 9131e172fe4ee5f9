"""Threads as a feature, visitors and similar items, through the real server and on each CPU retriever."""

import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from redis import Redis

from tests.support.data import SHOP_ITEMS, T0
from tests.support.replies import (
    assert_same_list,
    items_of,
    ok,
    post,
    recommend,
    stored,
    threads,
    wait_for_counts,
    without_id,
)

HISTORY = [("coffee-beans", T0 - 9), ("capo", T0 - 8), ("tent", T0 - 2), ("sleeping-bag", T0 - 1)]
VISIT = [{"item": item, "timestamp": time_s} for item, time_s in HISTORY]


@pytest.fixture
def thread_ids(own_service, user):
    """Of coffee, guitar and camping."""
    return [result["thread"] for result in post(own_service, user, *HISTORY)["results"][:3]]


def categories(bundle, items):
    return {name for item in items for name in bundle.catalog.categories[bundle.catalog.index[item]]}


def test_one_thread_alone(own_service, bundle, user, thread_ids):
    for thread, because, name in zip(
        thread_ids, ["coffee-beans", "capo", "sleeping-bag"], ["Coffee", "Guitar", "Camping"], strict=True
    ):
        reply = recommend(own_service, user, thread=thread, k=500, at=T0)
        assert {entry["thread"] for entry in reply["items"]} == {thread}
        assert categories(bundle, {entry["because"] for entry in reply["items"]} - {None}) == {name}
        assert reply["items"][0]["because"] == because
        of_name = {
            item for item, names in zip(bundle.catalog.ids, bundle.catalog.categories, strict=True) if name in names
        }
        assert set(items_of(reply)) & set(bundle.catalog.ids) == of_name - {item for item, _ in HISTORY}


def test_a_thread_that_is_not_active_is_404(own_service, user):
    retired = post(own_service, user, *SHOP_ITEMS[::12])
    for who, thread in [(user, retired["results"][0]["thread"]), (user, "nothing"), (user + "new", "nothing")]:
        assert own_service.get(f"/recommend/{who}", params={"thread": thread}).status_code == 404


def test_rows_are_one_for_each_thread_and_share_no_item(own_service, bundle, user, thread_ids):
    reply = ok(own_service.get(f"/rows/{user}", params={"k": 100, "at": T0, "exclude": "tarp"}))
    assert {row["thread"]: row["because_title"] for row in reply["rows"]} == dict(
        zip(thread_ids, ["Coffee beans", "Capo", "Sleeping bag"], strict=True)
    )
    shown = [item for row in reply["rows"] for item in items_of(row)]
    assert len(set(shown) - {"tarp", "tent", "capo"}) == len(shown) == 3 * 12 - len(HISTORY) - 1
    assert [categories(bundle, items_of(row)) for row in reply["rows"]] == [{row["name"]} for row in reply["rows"]]
    short = ok(own_service.post("/rows", json={"events": VISIT, "k": 3, "at": T0}))["rows"]
    assert [categories(bundle, items_of(row)) for row in short] == [categories(bundle, [r["because"]]) for r in short]


def test_a_user_with_no_history_has_one_popular_row(own_service, user):
    wait_for_counts()
    reply = ok(own_service.get(f"/rows/{user}", params={"at": T0}))
    assert reply["source"] == "popular"
    assert [(row["thread"], row["items"]) for row in reply["rows"]] == [
        (None, recommend(own_service, user, at=T0)["items"])
    ]


def test_diversity_spreads_a_list_and_its_pages_agree(own_service, user, thread_ids):
    assert without_id(recommend(own_service, user, diversity=0, at=T0)) == without_id(
        recommend(own_service, user, at=T0)
    )
    even = recommend(own_service, user, diversity=1, k=9, at=T0)["items"]
    assert Counter(entry["thread"] for entry in even) == dict.fromkeys(thread_ids, 3)
    for diversity in (0.3, 1):
        pages = [recommend(own_service, user, diversity=diversity, offset=n, at=T0) for n in range(0, 50, 10)]
        whole = items_of(recommend(own_service, user, diversity=diversity, k=50, at=T0))
        assert [item for page in pages for item in items_of(page)] == whole
        assert len(set(whole)) == 50
    assert len(recommend(own_service, user, diversity=1, k=50, category="Dogs")["items"]) == 12


def test_candidates_are_ranked_as_in_the_whole_list(own_service, user, thread_ids):
    whole = items_of(recommend(own_service, user, k=500, at=T0))
    body = {"user": user, "at": T0, "candidates": [*whole[300:0:-60], whole[60], "tent", "unheard-of"]}
    assert items_of(ok(own_service.post("/recommend", json=body))) == whole[60:301:60]
    assert "tent" in items_of(ok(own_service.post("/recommend", json=body | {"include_seen": True})))
    assert ok(own_service.post("/recommend", json=body | {"candidates": []}))["items"] == []
    narrowed = {"user": user + "new", "candidates": ["tarp", "flash"], "category": ["Camping"]}
    assert items_of(ok(own_service.post("/recommend", json=narrowed))) == ["tarp"]


def everything_in(store_url):
    """The store's keys or rows, read without the service, which would not list a user whose id is empty.

    The days' figures are left out, as they count every list.
    """
    if store_url.startswith("redis"):
        with Redis.from_url(store_url) as client:
            return {key: client.dump(key) for key in client.scan_iter() if b":activity:" not in key}
    with closing(sqlite3.connect(store_url.removeprefix("sqlite:///"))) as db:
        return [row for row in db.iterdump() if not row.startswith(('INSERT INTO "activity"', 'INSERT INTO "totals"'))]


def test_a_visitor_gets_what_a_user_would_and_nothing_is_stored(own_service, user, thread_ids):
    wait_for_counts()  # those of the user's events
    before = everything_in(own_service.store_url)
    shuffled = [*VISIT[::-1], VISIT[0]]
    reply = ok(own_service.post("/recommend", json={"events": shuffled, "at": T0}))
    assert (reply["user"], reply["source"]) == (None, "threads")
    assert_same_list(reply["items"], recommend(own_service, user, at=T0)["items"])
    assert ok(own_service.post("/threads", json={"events": shuffled})) == threads(own_service, user) | {"user": None}
    assert everything_in(own_service.store_url) == before
    for events in ([], [{"item": "unheard-of"}]):
        assert ok(own_service.post("/recommend", json={"events": events}))["source"] == "popular"


def test_similar_items_are_those_of_the_kind_and_then_the_others_by_cosine(own_service, bundle):
    vectors, index = bundle.runtime.tables.vectors, bundle.catalog.index
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = units @ units[index["tent"]]
    cosines -= 3 * np.array(["Camping" not in names for names in bundle.catalog.categories])
    found = ok(own_service.get("/similar/tent?k=20"))
    assert [entry["reason"] for entry in found["items"]] == ["similar"] * 11 + ["related"] * 9
    assert [entry["score"] for entry in found["items"]] == pytest.approx(np.sort(cosines)[-2:-22:-1], abs=1e-3)
    assert [cosines[index[item]] for item in items_of(found)] == pytest.approx(np.sort(cosines)[-2:-22:-1], abs=1e-3)
    assert (
        items_of(ok(own_service.get(f"/similar/tent?offset=2&exclude={items_of(found)[0]}"))) == items_of(found)[3:13]
    )
    assert categories(bundle, items_of(ok(own_service.get("/similar/tent?category=Dogs")))) == {"Dogs"}
    assert own_service.get("/similar/unheard-of").status_code == 404


def test_explain_gives_the_figures_that_decided(service, bundle, user):
    post(service, user, "unheard-of", *SHOP_ITEMS[:96:12], *SHOP_ITEMS[85::-12])
    assert not any("explain" in event for event in stored(service, user))
    reply = ok(service.get(f"/threads/{user}?explain=true"))
    assert reply["unallocated"][0]["position"] == 0
    for thread in reply["threads"]:
        for event in thread["events"]:
            rivals, epsilon = event["explain"]["threads"], event["explain"]["epsilon"]
            assert len(rivals) == min(6, sum(t["events"][0]["position"] < event["position"] for t in reply["threads"]))
            assert all(r["coherence"] == pytest.approx(r["similarity"] * r["tau"], abs=2e-4) for r in rivals)
            choices = {r["thread"]: r["coherence"] for r in rivals} | {"open": epsilon}
            assert max(choices, key=choices.get) == ("open" if event is thread["events"][0] else thread["id"])
            weights = np.exp(np.array(list(choices.values())) / bundle.manifest.settings.zeta)
            assert event["probability"] == pytest.approx(weights.max() / weights.sum(), abs=2e-3)


def test_the_model_describes_itself(service, bundle):
    reply = ok(service.get("/model"))
    assert [reply[name] for name in ("id", "device", "items")] == [bundle.id, "cpu", len(bundle.catalog)]
    assert reply["settings"]["width"] == 32
    assert reply["validation"] == bundle.manifest.training["validation"]
    assert reply["size_bytes"] > bundle.runtime.tables.vectors.nbytes
