"""What is trimmed from a history stays in the store, and still counts as seen."""

import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis import Redis

from tests.support.commands import output_of
from tests.support.data import SHOP_ITEMS, T0
from tests.support.replies import items_of, ok, post, recommend
from tests.support.workers import Worker, assert_cache_equals_replay, in_order


def purchases(user, items, first):
    timestamps = [T0 + first + number for number in range(len(items))]
    return {"user": [user] * len(items), "item": items, "timestamp": timestamps, "type": ["purchase"] * len(items)}


def whole(worker, user):
    return worker.run(worker.engine.snapshots.with_events(user)).all_events()


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_long_history_is_kept_counted_exported_and_seen(service, bundle, user, tmp_path, newest_first):
    bought_once, staples = bundle.catalog.ids[:100], bundle.catalog.ids[100:150]
    parts = [purchases(user, bought_once + staples * 38, 0), purchases(user, staples * 40, 2000)]
    parts = parts[::-1] if newest_first else parts
    for expected in ((2000, 0, 0, 0), (0, 0, 2000, 0)):
        for part in parts:
            reply = ok(service.post("/events/import", json=part))
            assert (reply["accepted"], reply["unusable"], reply["duplicates"], reply["expired"]) == expected
    post(service, user, "capo")
    for query in ({}, {"hide_type": "purchase"}):
        assert not set(items_of(recommend(service, user, k=400, **query))) & set(bought_once)
    assert set(items_of(recommend(service, user, k=400, only_type="purchase"))) >= set(bought_once)

    ok(service.post("/users/merge", json={"from": user, "into": user + "-account"}))
    assert len(ok(service.get(f"/users/{user}-account"))["events"]) == 4001
    if newest_first:
        output_of("export", "--store", service.store_url, "--user", user + "-account", "--out", tmp_path / "e.jsonl")
        times = [json.loads(line)["timestamp"] for line in (tmp_path / "e.jsonl").read_text().splitlines()]
        assert (len(times), times) == (4001, sorted(times))


def test_an_archive_is_compact_and_goes_with_its_user(bundle, redis_url, user):
    with Worker(bundle, redis_url, history_limit=100, retention_s=500) as worker, Redis.from_url(redis_url) as redis:
        worker.send(user, in_order(5100))
        assert redis.memory_usage(key := f"splitrec:{{{user}}}:archive") < 8 * 5000
        assert redis.pexpiretime(key) == redis.pexpiretime(f"splitrec:{{{user}}}:head") > 0
        worker.run(worker.store.delete(user))
        assert not redis.keys(f"*{user}*")


def test_beyond_its_limit_the_oldest_go_and_are_not_counted_as_stored(bundle, store_url, user, monkeypatch):
    monkeypatch.setattr("splitrec.service.history.archive.ARCHIVE_LIMIT", 20)
    with Worker(bundle, store_url, history_limit=8) as worker:
        outcomes = worker.send(user, in_order(40))
        assert [outcome.status for outcome in outcomes] == ["expired"] * 12 + ["stored"] * 20 + ["allocated"] * 8
        assert [outcome.status for outcome in worker.send(user, in_order(40))] == ["expired"] * 12 + ["duplicate"] * 28
        for event in in_order(30, start=40):
            worker.send(user, [event])
            assert_cache_equals_replay(worker, user)
            assert 28 <= len(whole(worker, user)) < 35


@pytest.fixture(scope="module")
def forgetful(bundle, store_url):
    with Worker(bundle, store_url, history_limit=4) as worker:
        yield worker


@given(st.lists(st.lists(st.tuples(st.sampled_from(SHOP_ITEMS[:30]), st.integers(0, 40)), min_size=1), min_size=1))
def test_in_any_order_every_event_is_kept_once_and_no_seen_item_is_listed(forgetful, batches):
    user = uuid.uuid4().hex
    batches = [[(f"{item}@{second}", item, second) for item, second in batch] for batch in batches]
    accepted = sum(outcome.is_stored for batch in batches * 2 for outcome in forgetful.send(user, batch))
    sent = {event_id: item for batch in batches for event_id, item, _ in batch}
    assert sorted(event.id for event in whole(forgetful, user)) == sorted(sent)
    assert accepted == len(sent)
    assert not {entry.item for entry in forgetful.recommend(user, k=500).items} & set(sent.values())
