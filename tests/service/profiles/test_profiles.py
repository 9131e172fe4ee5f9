"""Impressions and attributes, through real servers and both stores."""

import time

import pytest

from harness.servers import wait_until
from splitrec.model.impressions import Impression
from splitrec.model.times import HOUR_US
from splitrec.service.errors import UnavailableError
from splitrec.service.profiles.impressions import IncomingList
from splitrec.service.stores.base import ProfileChange
from tests.support.data import SHOP_ITEMS, T0
from tests.support.replies import ok
from tests.support.stores import Driver, first_write
from tests.support.workers import NOW_US, Worker


def show(service, user, items, **fields):
    reply = ok(service.post("/impressions", json={"user": user, "items": items, **fields}))
    return next(name for name in ("accepted", "duplicates", "expired") if reply[name])


def about(service, user):
    return ok(service.get(f"/users/{user}"))


def top(service, user, **parameters):
    return [entry["item"] for entry in ok(service.get(f"/recommend/{user}", params=parameters))["items"]]


def test_a_retry_counts_once_and_an_impression_is_not_an_event(service, user):
    ok(service.post("/events", json={"user": user, "item": "tent", "timestamp": T0}))
    before = top(service, user, at=T0 + 99)
    for fields in ({"id": "i-1"}, {"timestamp": T0 + 1}):
        assert [show(service, user, before, **fields) for _ in "ab"] == ["accepted", "duplicates"]
    viewed = [{"user": user, "item": item, "type": "view_item_list", "timestamp": T0 + 2} for item in before[:2]]
    assert [ok(service.post("/events", json=viewed))["accepted"] for _ in "ab"] == [2, 0]
    stored = about(service, user)
    assert [shown["items"] for shown in stored["impressions"]] == [before, before[:2], before]
    assert len(stored["events"]) == 1
    assert top(service, user, at=T0 + 99) == before


def test_a_click_is_found_whichever_is_reported_first(service, user):
    ok(service.post("/events", json={"user": user, "item": "tent", "timestamp": T0 + 5}))
    show(service, user, ["stove", "tent", "tarp"], timestamp=T0)
    assert about(service, user)["impressions"][0]["clicked"] == ["tent"]

    def has_both():  # another worker may not know yet that there are impressions
        ok(service.post("/events", json={"user": user, "item": "tarp", "timestamp": T0 + 9}))
        return about(service, user)["impressions"][0]["clicked"] == ["tent", "tarp"]

    wait_until(has_both, "the second click", 20)


def test_only_the_newest_lists_are_kept_and_the_others_stay_out(service, user):
    lists = [{"user": user, "items": SHOP_ITEMS[:20], "timestamp": T0 + at} for at in range(120)]
    assert ok(service.post("/impressions", json=lists[::-1]))["accepted"] == 120
    kept = len(about(service, user)["impressions"])
    assert 10 < kept < 30  # they fill the bytes first
    assert ok(service.post("/impressions", json=lists)) == {
        "accepted": 0,
        "duplicates": kept,
        "expired": 120 - kept,
        "warnings": [],
    }


def test_rotate_lowers_only_what_was_reported_as_seen(service, user):
    ok(service.post("/events", json={"user": user, "item": "tent"}))
    first = top(service, user, rotate=1, k=5)
    show(service, user, first[:2])
    assert top(service, user, rotate=1, k=3) == first[2:]


def test_attributes_merge_key_by_key_and_go_with_a_merge_and_an_erasure(service, user):
    visitor = f"{user}-visitor"
    ok(service.put(f"/users/{user}", json={"attributes": {"country": "DE", "age": 30}}))
    changed = ok(service.put(f"/users/{user}", json={"attributes": {"age": None, "plan": "{pro}"}}))
    assert changed["attributes"] == {"country": "DE", "plan": "{pro}"}
    assert service.put(f"/users/{user}", json={"attributes": dict.fromkeys("abcdefghi", "x")}).status_code == 422
    ok(service.put(f"/users/{visitor}", json={"attributes": {"country": "JP", "device": "phone"}}))
    show(service, visitor, ["tent"], timestamp=T0, context={"page": "home"})
    ok(service.post("/users/merge", json={"from": visitor, "into": user}))
    ok(service.post("/events", json={"user": user, "item": "tent", "context": {"unconfirmed": "true"}}))
    stored, left = about(service, user), about(service, visitor)
    assert stored["attributes"] == {"country": "DE", "plan": "{pro}", "device": "phone"}
    assert (stored["impressions"][0]["context"], stored["events"][0]["context"]) == (
        {"page": "home"},
        {"unconfirmed": "true"},
    )
    assert (left["attributes"], left["impressions"]) == ({}, [])
    ok(service.delete(f"/users/{user}"))
    assert show(service, user, ["tent"], timestamp=T0) == "expired"
    assert [about(service, user)[name] for name in ("attributes", "impressions")] == [{}, []]


@pytest.mark.parametrize(
    "fields", [{"items": ["a"] * 101}, {"positions": [1, 2]}, {"context": {"a": ["b"]}}, {"timestamp": 4 * 10**9}]
)
def test_a_bad_list_is_refused_with_its_place(service, user, fields):
    reply = service.post("/impressions", json=[{"user": user, "items": ["tent"]} | own for own in ({}, fields)])
    assert (reply.status_code, reply.json()["detail"][0]["loc"][:2]) == (422, ["body", 1])
    assert about(service, user)["impressions"] == []


def test_retention_reaches_both_parts_and_an_event_renews_the_attributes(store_url, user):
    idle = f"{user}-idle"
    with Driver(store_url) as driver:
        store, run = driver.store, driver.run
        for part in ("attributes", "impressions"):
            assert (
                run(store.write_profiles(part, [ProfileChange(own, b"", b"x") for own in (user, idle)])) == [True] * 2
            )
            assert run(store.write_profiles(part, [ProfileChange(user, b"", b"y")])) == [False]
            run(store.renew_profiles(part, [user, idle], 1))
        store.retention_s = 60
        driver.write(first_write(user))
        time.sleep(1.1)
        assert [driver.record(own).profile for own in (user, idle)] == [(b"x", b""), (b"", b"")]


def test_a_nearly_full_redis_keeps_its_last_room_for_events(redis_servers):
    with redis_servers.RedisServer() as redis, Driver(redis.url) as driver:
        redis.client.set("ballast", bytes(2**23))
        redis.client.config_set("maxmemory", round(1.1 * redis.client.info("memory")["used_memory"]))
        with pytest.raises(UnavailableError, match="kept for events"):
            driver.run(driver.store.write_profiles("impressions", [ProfileChange("u", b"", b"x")]))
        assert driver.write(first_write("u"))


def test_a_token_adds_few_lists_to_the_counts_and_only_items_of_the_catalog(bundle, store_url, user):
    with Worker(bundle, store_url) as worker:
        for at in range(60):
            shown = Impression(str(at), NOW_US + at - (2 * HOUR_US if at == 0 else 100), [SHOP_ITEMS[at], "made-up"])
            assert worker.run(worker.engine.impressions.add([IncomingList(user, shown, True)])) == ["stored"]
        (batch,) = worker.engine.recorder.batches()
        assert sorted(item for shown in batch.shown for item in shown.items) == sorted(SHOP_ITEMS[1:31])
