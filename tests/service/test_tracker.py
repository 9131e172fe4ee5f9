"""Counting for experiments: several workers' notes, in any order and through failures, on each real store."""

import asyncio
import time
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splitrec.service import metrics
from splitrec.service.errors import UnavailableError
from splitrec.service.events import IncomingEvent, fields_of
from splitrec.service.experiments.activity import Activity, ListNote
from splitrec.service.experiments.results import read_results
from splitrec.service.experiments.scenario import new_list_id
from splitrec.service.experiments.tracker import Tracker
from splitrec.service.requests.scenario_schemas import ScenarioBody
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
    return [[own.users, own.lists, own.clicks, own.goals, own.value] for own in found]


def test_a_lost_reply_counts_once_however_often_others_write_before_the_retry(url):
    async def scenario(store, trackers, saved, clock):
        write, variant = store.write_activity, saved.variant_for(user := saved.name)

        async def losing_the_reply(changes):
            await write(changes)
            raise UnavailableError("the reply was lost")

        for number in range(100):
            store.write_activity, tracker = (write, trackers[1]) if number > 1 else (losing_the_reply, trackers[0])
            tracker.note_list(user, next(clock), variant, [])
            await asyncio.gather(tracker.flush(), return_exceptions=True)
        await trackers[0].flush()
        assert (await counts(store, saved))[variant.number][:2] == [1, 100]

    on_store(url, scenario)


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_everything_counts_once_whatever_the_order_the_retries_and_the_lost_replies(url, seed):
    async def scenario(store, trackers, saved, clock):
        rng, write, by_user = np.random.default_rng(seed), store.write_activity, {}

        async def losing_replies(changes):
            made = await write(changes)
            if rng.random() < 0.3:
                raise UnavailableError("the reply was lost")
            return made

        store.write_activity = losing_replies
        for number in range(120):
            user, tracker = f"{saved.name}-{rng.integers(8)}", trackers[rng.integers(3)]
            variant, kind = saved.variant_for(user), rng.choice(["list", "click", "goal", "flush"])
            if kind == "list":
                tracker.note_list(user, next(clock), variant, [])
                by_user.setdefault(user, np.array([1.0, 0, 0, 0, 0]))[1] += 1
            elif kind == "flush":
                await asyncio.gather(*(own.flush() for own in trackers[: rng.integers(1, 4)]), return_exceptions=True)
            elif kind == "goal" or user in by_user:
                event = IncomingEvent(user, f"e{number}", "tent", None, next(clock) + 1, fields_of(number))
                # Either try may be the only one that is noted, or both may be.
                for is_duplicate in [[False], [True], [True, False]][rng.integers(3)]:
                    list_id = new_list_id(variant) if kind == "click" else None
                    trackers[rng.integers(3)].note_event(event, list_id, kind == "goal", is_duplicate)
                if user in by_user:
                    by_user[user] += [0, 0, 1, 0, 0] if kind == "click" else [0, 0, 0, 1, number]
        store.write_activity = write
        await trackers[0].erase(erased := min(by_user))
        del by_user[erased]
        await asyncio.gather(*(own.flush() for own in trackers))
        expected = np.zeros((2, 5))
        for user, own in by_user.items():
            expected[saved.variant_for(user).number] += own
        assert await counts(store, saved) == expected.tolist()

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
    activity.add("w", [ListNote(number, None, 0, list(map(str, range(7)))) for number in range(1, 1001)])
    for now_us, remembered in ((1000, 800), (1001 + hour_us, 300)):
        activity.tidy((), now_us)
        assert (sum(len(items) for _, items in activity.shown), activity.shown[-1][0]) == (remembered, 1000)
    activity.tidy((), 1000 + (7 * 24 + 1) * hour_us)
    assert activity.pack() == b""


def test_metrics_name_a_bounded_number_of_variants():
    for number in range(500):
        metrics.count_for_variant("goals", f"scenario-{number}", "a", 1)
    assert metrics.exposition().count(b"splitrec_scenario_goals_total{") <= 201
