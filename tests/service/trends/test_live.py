"""Live items, trends and event types, through workers that share a real store."""

import asyncio
import time
import uuid
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from splitrec.model.counts.counting import DAILY_EVENTS, CountBatch
from splitrec.model.counts.trends import Trends
from splitrec.model.ranking.request import RecommendRequest
from splitrec.service.catalog.items import pack_item
from splitrec.service.events import IncomingEvent
from splitrec.service.trends import replica
from splitrec.service.users.merge import merge_users
from splitrec.training.features.live_counts import batch_of, counted_events
from tests.support.data import ALL_ITEMS, SHOP_ITEMS, T0, histories_from
from tests.support.pipelines import with_counts
from tests.support.workers import NOW_US, Worker, assert_cache_equals_replay

pytestmark = pytest.mark.slow

NOW_S = NOW_US // 10**6 - T0


@pytest.fixture(params=["redis", "sqlite", "cluster"])
def start(request, bundle, tmp_path):
    """Starts a worker on this test's own part of a store."""
    if request.param == "sqlite":
        url, own = f"sqlite:///{tmp_path}/store.db", {}
    else:
        url, own = request.getfixturevalue(f"{request.param}_url"), {"key_prefix": uuid.uuid4().hex}
    with ExitStack() as workers:
        model = with_counts(bundle)
        yield lambda **settings: workers.enter_context(Worker(model, url, **own, **settings))


def sync(*workers):
    for worker in workers:
        worker.run(worker.engine.recorder.flush())
    for worker in workers:
        worker.run(worker.engine.replica.sync())
        worker.run(worker.engine.trends.sync())


def put(worker, item, **fields):
    worker.run(worker.engine.replica.put([pack_item(item, fields)]))


def have(worker, user, *items, ago_s=60, kind=None):
    """The user has these items, a second apart."""
    events = [
        IncomingEvent(user, f"{item}{kind}{ago_s}-{n}", item, kind, NOW_US - (ago_s - n) * 10**6)
        for n, item in enumerate(items)
    ]
    return [outcome.status for outcome in worker.run(worker.engine.ingestion.ingest(events))]


def listed(worker, user, **fields):
    reply = worker.run(worker.engine.recommender.recommend(RecommendRequest(user, NOW_US, **fields)))
    return [each.item for each in reply.items]


def users_of(worker):
    trends = worker.engine.pipeline.live.trends
    return {item: int(trends.users[row]) for item, row in trends.rows.items()}


def test_a_new_item_is_served_by_every_worker_and_only_its_users_are_replayed(start):
    first, second = start(), start()
    put(second, "other", categories=["Coffee"])  # the two workers then give the items different rows
    assert have(first, "early", "capo", "hammock") == ["allocated", "stored"]
    have(first, "camper", "tent")
    put(first, "hammock", title="Hammock", categories=["Camping"])
    put(first, "other", title="Other")
    sync(second, third := start())
    assert (second.cached("early"), second.cached("camper") is None) == (None, False)
    assert "hammock" in listed(second, "camper", k=13)
    assert listed(second, "early") == listed(third, "early") == listed(first, "early")
    assert "tent" in listed(third, "early", k=24)
    assert have(second, "late", "hammock") == ["allocated"]
    assert_cache_equals_replay(second, "late")
    assert listed(third, "late") == listed(second, "late")
    assert set(listed(third, "late", k=3)) < set(SHOP_ITEMS[:12])

    put(third, "hammock", categories=["Coffee"])
    assert third.cached("late") is None
    assert not set(listed(third, "late", k=3)) & set(SHOP_ITEMS[:12])


def test_an_item_without_content_takes_its_vector_from_its_users(start):
    worker = start()
    put(worker, "mystery")
    for number in range(4):
        have(worker, f"camper-{number}", *SHOP_ITEMS[number : number + 3], "mystery")
    sync(worker, other := start())
    for each in (worker, other):
        similar = each.run(each.engine.recommender.similar("mystery", RecommendRequest(None, 0, 5))).items
        assert len(similar) == 5
        assert {neighbor.item for neighbor in similar} < set(SHOP_ITEMS[:12])
    listed(worker, "camper-0")
    assert_cache_equals_replay(other, "camper-0")


def test_a_trend_reaches_every_worker_outlasts_a_restart_and_names_no_user(start, monkeypatch):
    first, second = start(), start()
    have(first, "guitarist", "capo", ago_s=9000)
    assert "filler-7" not in listed(first, "guitarist", k=13) + listed(first, "stranger")
    for number in range(40):
        have([first, second][number % 2], f"someone-{number}", "filler-7")
    sync(first, second)
    monkeypatch.setattr(replica, "_LEAST_LOG_BYTES", 0)
    monkeypatch.setattr(Trends, "size_bytes", 0)
    have(first, "one more", "filler-7")
    sync(first, second, restarted := start())
    log = first.run(first.store.read_counts(1))
    assert log.snapshot
    assert b"someone" not in log.snapshot + b"".join(batch for _, batch in log.batches)
    for worker in (first, second, restarted):
        assert users_of(worker) == {"capo": 1, "filler-7": 41}
        assert listed(worker, "stranger")[0] == listed(worker, "guitarist", strategy="trending")[0] == "filler-7"
        assert "filler-7" in listed(worker, "guitarist", k=13)  # 11 other items are about guitars


def test_retries_repeats_merges_and_bots_count_once_at_most(start):
    worker = start(history_limit=1000)
    usual = listed(worker, "stranger")
    for _ in range(3):
        have(worker, "retrier", "filler-1")
    have(worker, "bot", *["filler-2"] * 30, ago_s=2000)
    for ago_s in range(1000, 990, -1):
        have(worker, "bot", "filler-2", ago_s=ago_s)
    have(worker, "crawler", *ALL_ITEMS[::-1][:290], ago_s=1000)
    worker.run(merge_users(worker.engine, "retrier", "account"))
    sync(worker)
    counts = users_of(worker)
    assert (counts["filler-1"], counts["filler-2"], sum(counts.values())) == (1, 1, 2 + DAILY_EVENTS)
    assert listed(worker, "stranger") == usual


def test_a_bot_gains_nothing_by_having_its_history_trimmed(start):
    worker = start(history_limit=4)
    for lap in range(5):
        have(worker, "bot", "filler-1", *SHOP_ITEMS[6 * lap : 6 * lap + 6], ago_s=1000 - 10 * lap)
    sync(worker)
    assert users_of(worker)["filler-1"] == 1


def test_an_import_of_old_events_is_no_trend(start):
    worker = start()
    usual = listed(worker, "stranger", k=3)
    old = [IncomingEvent(f"old-{n}", "e", "filler-1", None, NOW_US - 90 * 86_400 * 10**6) for n in range(300)]
    worker.run(worker.engine.ingestion.import_events(old))
    for number in range(9):
        have(worker, f"fresh-{number}", "filler-2")
    sync(worker)
    assert users_of(worker) == {"filler-1": 300, "filler-2": 9}
    assert listed(worker, "stranger", k=4) == ["filler-2", *usual]


@pytest.mark.parametrize("way", ["one by one", "imported", "at once"])
def test_the_service_counts_what_training_counts(start, bundle, way):
    rng, worker = np.random.default_rng(0), start()
    histories = histories_from([rng.integers(300, size=length) for length in (1, 5, 30, 260)], gap_s=200)
    histories = replace(histories, item_ids=bundle.catalog.ids)
    events = [
        IncomingEvent(f"u{user}", str(at), histories.item_ids[item], None, time_us)
        for at, (user, item, time_us) in enumerate(
            zip(histories.users, histories.items, histories.time_us.tolist(), strict=True)
        )
    ]
    send = worker.engine.ingestion.import_events if way == "imported" else worker.engine.ingestion.ingest
    for start_at in range(0, len(events), size := {"one by one": 1, "imported": 70, "at once": 1000}[way]):
        worker.run(send(events[start_at : start_at + size]))
    sync(worker)
    served, trained = worker.engine.pipeline.live.trends, Trends()
    trained.add(batch_of(histories, np.flatnonzero(counted_events(histories))))
    assert served.rows.keys() == trained.rows.keys()
    for name in ("users", "counts", "openings", "first_s", "last_s", "pair_totals"):
        rows = [served.rows[item] for item in trained.rows]
        np.testing.assert_allclose(getattr(served, name)[rows], getattr(trained, name)[1 : 1 + len(rows)], rtol=1e-4)


def test_a_worker_that_has_missed_batches_starts_from_the_snapshot(start, monkeypatch):
    for kind in ("redis.store", "sqlite.counts"):
        monkeypatch.setattr(f"splitrec.service.stores.{kind}.COUNTS_KEPT_US", -(10**7))
    monkeypatch.setattr(replica, "_SNAPSHOT_AFTER_S", -1)
    first, behind = start(), start()
    for number in range(4):
        have(first, f"user-{number}", "tent")
        first.run(first.store.add_counts(b"damaged"))
        sync(first, *[behind] * (number == 0))
    assert first.run(first.store.read_counts(0)).batches == []
    sync(behind)
    assert users_of(behind) == users_of(first) == {"tent": 4}


def test_a_negative_event_hides_its_item_and_draws_in_nothing(start):
    worker, plain = start(), start(negative_types="none")
    have(worker, "liker", "capo")
    have(worker, "disliker", "capo")
    assert have(worker, "disliker", "tent", ago_s=30, kind="dislike") == ["stored"]
    expected = [item for item in listed(worker, "liker", k=500, include_seen=True) if item != "tent"]
    assert listed(worker, "disliker", k=500, include_seen=True) == expected
    assert "tent" not in listed(worker, "disliker", k=500, strategy="trending", include_seen=True)
    assert "tent" in listed(plain, "disliker", k=500, include_seen=True)
    sync(worker)
    assert users_of(worker) == {"capo": 2}


def test_a_negative_event_on_an_unknown_item_hides_it_once_it_is_live(start):
    worker = start(negative_types="dislike")
    have(worker, "u", "tent")
    have(worker, "u", "hammock", ago_s=30, kind="dislike")
    before = listed(worker, "u", k=500, hide_types=["dislike"])
    put(worker, "hammock", categories=["Camping"])
    assert listed(worker, "u", k=500, hide_types=["view"]) == before


def test_types_say_what_is_hidden_and_what_is_ranked(start):
    worker = start()
    put(worker, "hammock", categories=["Camping"])
    have(worker, "u", "tent", "tarp", kind="view")
    have(worker, "u", "tarp", "hammock", ago_s=30, kind="purchase")
    have(worker, "u", "capo", ago_s=20, kind="return")  # the model ignores this type
    everything = set(listed(worker, "u", k=500, include_seen=True))
    assert everything - set(listed(worker, "u", k=500, hide_types=["purchase", "return"])) == {
        "tarp",
        "hammock",
        "capo",
    }
    assert set(listed(worker, "u", only_types=["purchase"])) == {"tarp", "hammock"}
    assert listed(worker, "u", only_types=["view"], hide_types=["purchase"]) == ["tent"]
    assert listed(worker, "stranger", only_types=["view"]) == []


def test_goals_and_negative_events_are_trimmed_last(start):
    worker = start(history_limit=8, goal_types="purchase", negative_types="dislike")
    have(worker, "u", "tent", ago_s=900, kind="purchase")
    have(worker, "u", "capo", ago_s=890, kind="dislike")
    for lap in range(4):
        have(worker, "u", *SHOP_ITEMS[20:29], *["unknown"] * 9, ago_s=800 - 20 * lap)
    kept = worker.replay("u").events
    assert ([event.type for event in kept[:3]], len(kept)) == (["purchase", "dislike", None], 16)
    have(worker, "u", *SHOP_ITEMS[:20], ago_s=500, kind="purchase")
    assert have(worker, "u", "filler-1", "filler-2", ago_s=100) == ["allocated"] * 2
    assert worker.replay("u").events[-1].item == "filler-2"


def test_concurrent_syncs_count_a_batch_once(start):
    worker = start()
    have(worker, "u", "tent")
    worker.run(worker.engine.recorder.flush())
    assert worker.together(worker.engine.trends.sync(), worker.engine.trends.sync(), asyncio.sleep(0)) == [None] * 3
    assert users_of(worker) == {"tent": 1}


def test_a_visitor_who_is_merged_again_and_again_counts_once(start):
    worker = start()
    for lap in range(18):
        have(worker, "cookie", "filler-1", ago_s=60 - lap)
        worker.run(merge_users(worker.engine, "cookie", "account"))
    sync(worker)
    assert users_of(worker) == {"filler-1": 1}


def test_events_that_come_newest_first_count_no_more_than_in_order(start):
    worker = start()
    for number, item in enumerate(ALL_ITEMS[: DAILY_EVENTS + 10]):
        have(worker, "bot", item, ago_s=60 + number)
    sync(worker)
    assert sum(users_of(worker).values()) == DAILY_EVENTS


@pytest.mark.parametrize(("long_ago", "just_now"), [(1, 1), (50, 1), (0, 5)])
def test_a_trend_needs_more_than_a_few_recent_users(start, long_ago, just_now):
    worker = start()
    usual = listed(worker, "stranger", k=30)
    for number in range(long_ago + just_now):
        have(worker, f"user-{number}", "filler-1", ago_s=60 if number < just_now else 13 * 365 * 86_400)
    sync(worker)
    assert listed(worker, "stranger", k=30) == listed(worker, "stranger", k=30, strategy="trending") == usual


@pytest.mark.parametrize("is_in_snapshot", [False, True])
def test_trends_carry_on_after_an_event_through_a_worker_whose_clock_is_ahead(start, is_in_snapshot):
    worker, now_s = start(), int(time.time())
    ahead = CountBatch(["tent"], np.array([now_s + 30 * 86_400]), np.array([0]), np.full((1, 16), -1), np.array([0]))
    worker.run(worker.store.add_counts(ahead.pack()))
    if is_in_snapshot:
        (trends := Trends()).add(ahead)
        worker.run(worker.store.put_snapshot(worker.run(worker.store.read_counts(0)).batches[-1][0], trends.pack()))
    crowd = CountBatch(
        ["filler-1"], np.full(20, now_s), np.zeros(20, np.int64), np.full((20, 16), -1), np.zeros(20, np.int64)
    )
    worker.run(worker.store.add_counts(crowd.pack()))
    sync(worker)
    assert listed(worker, "stranger")[0] == "filler-1"


def test_a_later_event_lifts_a_negative_one_for_the_product_but_not_for_the_variant(start):
    worker = start(negative_types="refund")
    for size in "SML":
        put(worker, size, title="Shirt", group="shirt")
    have(worker, "u", "M", ago_s=90, kind="purchase")
    have(worker, "u", "M", ago_s=80, kind="refund")
    assert listed(worker, "u", only_types=["purchase"]) == []
    have(worker, "u", "L", ago_s=70, kind="purchase")
    assert listed(worker, "u", only_types=["purchase"], caps={"group": 3}) == ["L"]
    have(worker, "u", "M", ago_s=60, kind="purchase")
    assert set(listed(worker, "u", only_types=["purchase"], caps={"group": 3})) == {"M", "L"}
    have(worker, "u", "S", ago_s=100, kind="refund")  # it arrives late, but came before them all
    assert listed(worker, "u", only_types=["purchase"])


def test_trending_with_a_goal_gives_the_best_sellers_and_counts_a_buyer_once(start, monkeypatch):
    monkeypatch.setattr(replica, "_SNAPSHOT_AFTER_S", -1)
    worker = start()
    for number in range(20):
        have(worker, f"user-{number}", "filler-1", "filler-2", "filler-3", kind="view")
    for number in range(3):
        have(worker, f"user-{number}", "filler-3", ago_s=30, kind="purchase")
    for ago_s in range(30, 20, -1):
        have(worker, "user-9", "filler-2", "filler-2", ago_s=ago_s, kind="purchase")
    sync(worker, restarted := start())
    usual = listed(worker, "stranger", strategy="trending", goal="unheard of")
    for each in (worker, restarted):
        assert listed(each, "stranger", strategy="trending", goal="purchase")[:2] == ["filler-3", "filler-2"]
        assert users_of(each) == dict.fromkeys(["filler-1", "filler-2", "filler-3"], 20)
    assert usual == listed(worker, "stranger", strategy="trending")
