"""Counting for experiments: several workers' notes, in any order and through failures, on each real store."""

import asyncio
import time
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splitrec.model.times import DAY_US
from splitrec.service import metrics
from splitrec.service.engine import system_time_us
from splitrec.service.errors import UnavailableError
from splitrec.service.experiments.activity import Activity
from splitrec.service.experiments.counting import Counting
from splitrec.service.experiments.days import drop_days, read_days
from splitrec.service.experiments.notes import EventNote, ListNote, ListSource
from splitrec.service.experiments.results import read_results
from splitrec.service.experiments.schemas import ScenarioBody
from splitrec.service.experiments.totals import DAYS_KEPT
from splitrec.service.experiments.tracker import Tracker
from splitrec.service.settings import StoreSettings
from splitrec.service.stores import open_store
from splitrec.service.stores.base import SHARDS, key_of

GIVEN = {"settings": {}, "variants": [{"name": "a", "share": 0.5}, {"name": "b", "share": 0.5}]}


@pytest.fixture(scope="module", params=["redis", "sqlite", "cluster"])
def url(request, tmp_path_factory):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path_factory.mktemp('tracker')}/store.db"
    return request.getfixturevalue(f"{request.param}_url")


def on_store(url, scenario, retention_s=None):
    """Gives the scenario a store, three workers' trackers and a saved scenario."""

    async def run():
        store = open_store(StoreSettings(store=url, **({} if "sqlite" in url else {"key_prefix": "tracker"})))
        clock = iter(range(int(1e6 * time.time()), 2**62, 10))
        store.retention_s = retention_s
        trackers, name = [Tracker(store, clock.__next__) for _ in range(3)], uuid.uuid4().hex
        try:
            await trackers[0].scenarios.put(name, ScenarioBody(**GIVEN), GIVEN, "")
            await scenario(store, trackers, await trackers[1].scenarios.find(name), clock)
        finally:
            await trackers[0].scenarios.delete(name, None)
            await store.close()

    asyncio.run(run())


async def counts(store, scenario):
    found = (await read_results(store, scenario.experiment)).variants
    return [[own.users, own.lists, own.clicks, own.goals, own.value, *vars(own.attributed).values()] for own in found]


def test_a_lost_reply_counts_once_however_often_others_write_before_the_retry(url):
    async def scenario(store, trackers, saved, clock):
        write, variant = store.write_activity, saved.variant_for(user := saved.name)

        async def losing_the_reply(*changes):
            await write(*changes)
            raise UnavailableError("the reply was lost")

        for number in range(100):
            store.write_activity, tracker = (write, trackers[1]) if number > 1 else (losing_the_reply, trackers[0])
            tracker.note_list(user, next(clock), variant, [])
            await asyncio.gather(tracker.flush(), return_exceptions=True)
        await trackers[0].flush()
        assert (await counts(store, saved))[variant.source.variant][:2] == [1, 100]

    on_store(url, scenario)


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_everything_counts_once_whatever_the_order_the_retries_and_the_lost_replies(url, seed):
    async def scenario(store, trackers, saved, clock):
        rng, write, by_user = np.random.default_rng(seed), store.write_activity, {}
        clicked, bought = set(), {}

        async def losing_replies(*changes):
            made = await write(*changes)
            if rng.random() < 0.3:
                raise UnavailableError("the reply was lost")
            return made

        store.write_activity = losing_replies
        for number in range(160):
            user, tracker = f"{saved.name}-{rng.integers(8)}", trackers[rng.integers(3)]
            variant, kind = saved.variant_for(user), rng.choice(["list", "click", "goal", "return", "flush"])
            product, counts_of_user = str(rng.integers(2)) if kind != "return" else "0", by_user.get(user)
            if kind == "list":
                tracker.note_list(user, next(clock), variant, [])
                by_user.setdefault(user, np.array([1.0, 0, 0, 0, 0, 0, 0]))[1] += 1
            elif kind == "flush":
                await asyncio.gather(
                    *(other.flush() for other in trackers[: rng.integers(1, 4)]), return_exceptions=True
                )
            elif counts_of_user is not None or (kind == "goal" and product == "1"):
                # Each product 0 is bought at most once, and returned whole.
                source, time_us = variant.source if kind == "click" else None, next(clock)
                if kind == "goal" and product != "1" and (user, product) in bought:
                    continue
                # Either try may be the only one that is noted, or both may be.
                for is_duplicate in [[False], [True], [True, False]][rng.integers(3)]:
                    value = number if kind == "goal" else None
                    note = EventNote(time_us, f"e{number}", kind, time_us, product, value, source, is_duplicate)
                    trackers[rng.integers(3)].note_event(user, note)
                if counts_of_user is None:
                    continue
                if kind == "click":
                    counts_of_user[2] += 1
                    clicked.add((user, product))
                elif kind == "goal":
                    is_owed = (user, product) in clicked
                    counts_of_user[3:] += (added := np.array([1, number, is_owed, is_owed * number]))
                    bought[user, product] = added * [0, 1, 0, 1]
                elif (user, product) in bought:
                    counts_of_user[3:] -= bought[user, product]
                    bought[user, product] = 0
        store.write_activity = write
        await trackers[0].erase(erased := min(by_user))
        del by_user[erased]
        for _ in range(2):
            await asyncio.gather(*(tracker.flush() for tracker in trackers))
        expected = np.zeros((2, 7))
        for user, counts_of_user in by_user.items():
            expected[saved.variant_for(user).source.variant] += counts_of_user
        assert await counts(store, saved) == expected.tolist()

    on_store(url, scenario)


def goal(time_us, value=1, name="order"):
    return EventNote(time_us, name, "goal", time_us, "tent", value)


def test_a_list_that_another_worker_still_holds_follows_a_merge_and_an_erasure_takes_both(url, user):
    async def scenario(store, trackers, saved, clock):
        for number, visitor in enumerate(("cookie", "phone")):
            trackers[0].note_list(f"{user} {visitor}", next(clock), saved.variants[number], [])
            if visitor == "phone":
                await trackers[0].flush()
            for _ in range(2):
                await trackers[1].merge(f"{user} {visitor}", user)
            trackers[1].note_event(user, goal(next(clock), 5, visitor))
            for tracker in (trackers[1], trackers[0], trackers[0]):
                await tracker.flush()
        assert await counts(store, saved) == [[1, 2, 0, 2, 10, 0, 0], [0] * 7]
        await trackers[2].erase(user)
        assert await counts(store, saved) == [[0] * 7] * 2

    on_store(url, scenario)


def test_workers_agree_on_what_came_first_though_their_clocks_differ(url, user):
    async def scenario(store, trackers, saved, clock):
        ahead, behind = Tracker(store, system_time_us), Tracker(store, lambda: system_time_us() - 3 * 10**6)
        await asyncio.gather(ahead.sync_clock(), behind.sync_clock())
        for name in (user, f"{user} erased"):
            ahead.note_list(name, system_time_us(), saved.variants[0], [])
        await asyncio.sleep(0.06)
        behind.note_event(user, goal(behind.now_us()))
        await behind.erase(f"{user} erased")
        await asyncio.gather(ahead.flush(), behind.flush())
        assert (await counts(store, saved))[0][:4] == [1, 1, 0, 1]

    on_store(url, scenario)


def test_erased_barcodes_leave_the_sums_exact(url, user):
    async def scenario(store, trackers, saved, clock):
        for number, value in enumerate((4006381333931.37, 19.99, 5901234123457.11)):
            trackers[0].note_list(f"{user}{number}", next(clock), saved.variants[0], [])
            trackers[0].note_event(f"{user}{number}", goal(next(clock), value))
        await trackers[0].flush()
        for number in (0, 2):
            await trackers[0].erase(f"{user}{number}")
        assert (await counts(store, saved))[0][:5] == [1, 1, 0, 1, 19.99]

    on_store(url, scenario)


def test_days_are_kept_for_their_time_and_no_longer(url, user):
    async def scenario(store, trackers, saved, clock):
        trackers[0].note_list(user, now_us := next(clock), saved.variants[0], [])
        await trackers[0].flush()
        for days, lists in ((DAYS_KEPT - 1, 1), (DAYS_KEPT, 0)):
            await drop_days(store, [saved.series], now_us + days * DAY_US)
            assert [day.lists for day in await read_days(store, saved.series, 1, now_us)] == [lists]

    on_store(url, scenario)


def test_a_record_expires_and_its_totals_stay(url, user):
    async def scenario(store, trackers, saved, clock):
        trackers[0].note_list(user, next(clock), saved.variants[0], ["tent"])
        await trackers[0].flush()
        await asyncio.sleep(1.2)
        for _ in range(SHARDS):
            await store.tidy()
        assert await store.read_activity([key_of(user)]) == [b""]
        assert (await counts(store, saved))[0][:2] == [1, 1]

    on_store(url, scenario, retention_s=0.1)


def test_what_rotate_remembers_is_bounded_and_expires():
    activity, hour_us = Activity(), 3600 * 10**6
    Counting(activity, {}, 0).add([ListNote(at, ListSource(), list(map(str, range(7))), at) for at in range(1, 1001)])
    for now_us, remembered in ((1000, 800), (1001 + hour_us, 300)):
        activity.tidy({}, now_us)
        assert (sum(len(items) for _, items in activity.shown), activity.shown[-1][0]) == (remembered, 1000)
    activity.tidy({}, 1000 + (7 * 24 + 1) * hour_us)
    assert activity.pack() == b""


def test_metrics_name_a_bounded_number_of_variants():
    for number in range(500):
        metrics.count_for_variant("goals", f"scenario-{number}", "a", 1)
    assert metrics.exposition().count(b"splitrec_scenario_goals_total{") <= 201
