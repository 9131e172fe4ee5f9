"""Erasure lasts, retention reaches everyone, and a user's data and the catalog can be handed over."""

import json
import sqlite3
import time
import uuid
from contextlib import closing

import pytest
from redis import Redis

from harness.servers import serving, wait_until
from splitrec.client import Client
from splitrec.service.users.erasure import erase_user
from tests.support.commands import output_of
from tests.support.data import ALL_ITEMS, T0
from tests.support.replies import items_of, ok, post, recommend, statuses, stored
from tests.support.workers import Worker, in_order


def all_bytes(store_url):
    if store_url.startswith("redis"):
        with Redis.from_url(store_url) as redis:
            return b"".join(key + (redis.get(key) if b":markers:" in key else b"") for key in redis.scan_iter())
    with closing(sqlite3.connect(store_url.removeprefix("sqlite:///"))) as db:
        return "".join(db.iterdump()).encode()


@pytest.fixture(params=["redis", "sqlite"])
def new_store(request, tmp_path):
    """The URL and the flags of a store that no other test uses."""
    if request.param == "sqlite":
        return [f"sqlite:///{tmp_path}/store.db"]
    return [request.getfixturevalue("redis_url"), "--key-prefix", uuid.uuid4().hex]


def test_events_from_before_an_erasure_stay_out(service, user):
    timed = {"user": [user] * 2, "item": ["tent", "tarp"], "timestamp": [T0, time.time() + 600]}
    untimed = {"user": user, "item": "capo", "id": "from-a-queue"}

    def send_again():
        imported = ok(service.post("/events/import", json=timed))
        return imported["accepted"] + ok(service.post("/events", json=untimed))["accepted"]

    assert send_again() == 3
    for _ in range(2):
        ok(service.delete(f"/users/{user}"))
        assert (send_again(), stored(service, user)) == (0, [])
    assert user.encode() not in all_bytes(service.store_url)
    assert statuses(post(service, user, "kettle")) != ["expired"]
    assert (send_again(), [event["item"] for event in stored(service, user)]) == (0, ["kettle"])


def test_an_erasure_also_holds_against_events_that_have_yet_to_arrive(service, user):
    ok(service.delete(f"/users/{user}"))
    assert statuses(post(service, user, ("tent", T0), ("tarp", int(time.time())))) == ["expired", "allocated"]


def test_an_erasure_lasts_on_a_cluster(bundle, cluster_url, user):
    with Worker(bundle, cluster_url) as worker:
        for name in (user, f"{{ö}}/{user}"):
            worker.send(name, in_order(3))
            worker.run(erase_user(worker.engine, name))
            assert {outcome.status for outcome in worker.send(name, in_order(3))} == {"expired"}


def test_all_that_is_stored_of_a_user_is_handed_over(service, user):
    ok(service.put(f"/scenarios/{user}", json={}))
    event = {"id": "o-1", "item": "tent", "type": "purchase", "timestamp": "2026-01-05T10:00:00Z", "value": 9.5}
    ok(service.post("/events", json={"user": user, **event}))
    shown = items_of(recommend(service, user, scenario=user, rotate=0.2))
    wait_until(lambda: ok(service.get(f"/users/{user}"))["shown"], "the list's note")
    found = ok(service.get(f"/users/{user}"))
    assert (found["events"], found["shown"][0]["items"]) == ([event | {"context": {}}], shown)
    assert [(own["scenario"], own["variant"], own["lists"]) for own in found["experiments"]] == [(user, "default", 1)]
    assert json.loads(output_of("export", "--store", service.store_url, "--user", user)) == found
    ok(service.delete(f"/users/{user}"))
    ok(service.delete(f"/scenarios/{user}"))
    assert ok(service.get(f"/users/{user}")) == {
        "user": user,
        "events": [],
        "experiments": [],
        "shown": [],
        "impressions": [],
        "attributes": {},
        "warnings": [],
    }


@pytest.mark.slow
def test_the_catalog_comes_in_pages(bundle, bundle_path, new_store):
    with serving(bundle_path, *new_store) as server, Client(server.url) as client:
        ok(server.put("/items", json=[{"item": "a b/ü", "attributes": {"n": 1}}, {"item": "tent", "available": False}]))
        ok(server.delete("/items/capo"))
        pages = [ok(server.get("/items?limit=200"))]
        while pages[-1]["next"]:
            pages.append(ok(server.get("/items", params={"limit": 200, "after": pages[-1]["next"]})))
        items = {own["item"]: own for page in pages for own in page["items"]}
        assert [len(page["items"]) for page in pages] == [200, len(bundle.catalog) - 200]
        assert list(client.items()) == list(items.values())
        assert list(items) == sorted({*bundle.catalog.ids, "a b/ü"} - {"capo"})
        assert all(items[item] == client.item(item) for item in ("a b/ü", "tent", "tarp"))


@pytest.mark.slow
def test_retention_reaches_users_who_never_return_and_workers_without_the_flag(bundle_path, new_store):
    with serving(bundle_path, *new_store) as without_flag:
        post(without_flag, "gone", "tent")
        with serving(bundle_path, *new_store, "--retention-s", 3):
            time.sleep(0.5)
        post(without_flag, "later", "tent")
        assert stored(without_flag, "later")
        wait_until(lambda: not stored(without_flag, "gone") + stored(without_flag, "later"), "their expiry", 20)


@pytest.mark.slow
@pytest.mark.parametrize("retention_s", [0, 3600])
def test_a_longer_retention_reaches_users_who_were_due(bundle_path, redis_url, retention_s):
    store = (redis_url, "--key-prefix", prefix := uuid.uuid4().hex, "--history-limit", 4)
    with serving(bundle_path, *store, "--retention-s", 600) as server:
        post(server, "u", *ALL_ITEMS[:9])
    with serving(bundle_path, *store, "--retention-s", retention_s), Redis.from_url(redis_url) as redis:
        keys = [f"{prefix}:{{u}}:{name}" for name in ("head", "events", "archive")]
        expected = range(3400, 3603) if retention_s else [-1]
        wait_until(lambda: all(redis.ttl(key) in expected for key in keys), "the new expiry", 20)
