"""Reasons, rows, fading and variety, through the pipeline."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import Filters, OtherEvents, Pin, RecommendRequest, ThreadedHistory
from tests.support.data import SHOP_ITEMS, T0

DAY_S = 86_400
CAMPING, COFFEE, GUITAR = SHOP_ITEMS[:12], SHOP_ITEMS[12:24], SHOP_ITEMS[60:72]
seeds = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def pipeline(bundle):
    return Pipeline.of(bundle)


def user(pipeline, items, days=0, turned_down=()):
    """`days` is each event's day."""
    time_s = T0 + np.asarray(days) * DAY_S + 60 * np.arange(len(items))
    events, runtime = History(pipeline.catalog.indexes(items), time_s * 10**6), pipeline.runtime
    state, (allocations,) = runtime.advance(runtime.start([""]), [events])
    negative = pipeline.catalog.indexes(turned_down)
    ones = np.ones(len(negative), bool)
    others = OtherEvents(negative, np.zeros(len(negative), np.uint32), ones, ~ones, len(events) * ones)
    return state, ThreadedHistory(events, allocations.threads, others=others if turned_down else None)


def ask(pipeline, *users, after_days=0, **fields):
    states, histories = zip(*users, strict=True)
    times = [int(own.events.time_us[-1]) + (after_days * DAY_S + 60) * 10**6 for own in histories]
    requests = [RecommendRequest(None, at_us, **fields) for at_us in times]
    return pipeline.recommend(requests, type(states[0]).join(states), histories)


def listed(pipeline, who, **fields):
    return ask(pipeline, who, **fields)[0][0].items


def any_user(pipeline, rng):
    length = rng.choice([1, 4, 12, 50])
    return user(pipeline, rng.choice(SHOP_ITEMS, length).tolist(), np.sort(rng.choice([0, 20, 200, 500], length)))


def test_the_cause_is_the_event_that_leads_to_the_item_and_not_the_latest(pipeline):
    items = ["tent", "gas-canister", "capo", "lantern"]
    because = {entry.item: entry.because for entry in listed(pipeline, user(pipeline, items), k=30)}
    assert [because[item] for item in ("sleeping-bag", "camp-chair", "guitar-strap")] == ["tent", "lantern", "capo"]


def test_an_item_falls_without_its_cause(pipeline):
    items = ["tent", "capo", "coffee-beans", "dog-bed"]

    def ranks(history):
        ranked = listed(pipeline, user(pipeline, history), k=400, filters=Filters(exclude=items))
        return {entry.item: at for at, entry in enumerate(ranked)}

    named = listed(pipeline, user(pipeline, items))
    assert {entry.reason for entry in named} == {"history"}
    for at, entry in enumerate(named):
        assert ranks([item for item in items if item != entry.because])[entry.item] > at


def test_a_thread_that_is_idle_for_many_events_still_gives_causes(pipeline):
    who = user(pipeline, ["tent", *GUITAR[:4] * 10])
    (entry,) = listed(pipeline, who, filters=Filters(candidates=["sleeping-bag"]))
    assert (entry.because, entry.thread) == ("tent", "0")


def test_other_reasons_are_given_in_place_of_a_cause(bundle):
    pipeline = Pipeline.of(bundle)
    pipeline.catalog.put("kite", "Kite", [], available=True)
    pipeline.live.catch_up()
    who = user(pipeline, ["tent"])
    found = {entry.item: (entry.reason, entry.because) for entry in listed(pipeline, who, k=500, include_seen=True)}
    assert [found[item] for item in ("tent", "kite", "varnish")] == [("repeat", None), ("new", None), ("taste", None)]
    assert [entry.reason for entry in listed(pipeline, who, k=4, explore=0.5)] == [
        "history",
        "new",
        "history",
        "explore",
    ]
    assert {entry.reason for entry in listed(pipeline, who, strategy="trending")} == {"popular"}


def test_what_was_turned_down_is_no_cause_and_heads_no_row(pipeline):
    who = user(pipeline, ["tent", "sleeping-bag", "capo"], turned_down=["sleeping-bag"])
    assert "sleeping-bag" not in {entry.because for entry in listed(pipeline, who, k=100)}
    assert {row.because for row in ask(pipeline, who, in_rows=True)[0]} == {"tent", "capo"}


@pytest.mark.parametrize("after_days", [0, 30, 300])
def test_rows_keep_to_their_threads_however_long_they_are_idle(pipeline, after_days):
    who = user(pipeline, ["tent", "coffee-beans", "hand-grinder", "capo"])
    (rows,) = ask(pipeline, who, in_rows=True, k=5, after_days=after_days)
    departments = {"Camping": CAMPING, "Coffee": COFFEE, "Guitar": GUITAR}
    assert {row.name for row in rows} == set(departments)
    assert all(entry.item in departments[row.name] for row in rows for entry in row.items)
    strengths = [row.strength for row in rows]
    assert strengths == sorted(strengths, reverse=True)
    assert 0 < strengths[-1] < strengths[0] == 1


@given(seeds, st.sampled_from([1, 5, 60]))
def test_a_row_is_its_threads_list_less_the_rows_before_it(pipeline, seed, k):
    who, shown = any_user(pipeline, np.random.default_rng(seed)), []
    for row in ask(pipeline, who, in_rows=True, k=k)[0]:
        alone = listed(pipeline, who, thread=row.thread, k=k, filters=Filters(exclude=shown))
        assert row.items == [replace(entry, score=pytest.approx(entry.score, abs=1e-3)) for entry in alone]
        shown += [entry.item for entry in row.items]


@given(seeds)
def test_a_cause_is_in_the_thread_that_is_named_and_a_batch_changes_nothing(pipeline, seed):
    rng = np.random.default_rng(seed)
    users = [any_user(pipeline, rng) for _ in range(4)]
    for (row,), who in zip(ask(pipeline, *users, k=20), users, strict=True):
        alone = {entry.item: entry for entry in listed(pipeline, who, k=25)}
        for entry in row.items:
            assert replace(entry, score=pytest.approx(entry.score, abs=1e-3)) == alone[entry.item]
            if entry.because and entry.thread:
                own = who[1].events.items[who[1].threads == int(entry.thread)]
                assert pipeline.catalog.find(entry.because) in own


@pytest.mark.parametrize(("days", "threads"), [(35, 1), (400, 2)])
def test_an_interest_rejoins_its_thread_after_a_month_but_not_after_a_year(pipeline, days, threads):
    assert len(set(user(pipeline, CAMPING[:3], [0, 0, days])[1].threads)) == threads


def test_an_interest_fades_once_the_user_has_followed_another_for_a_year(pipeline):
    def camping(days, **fields):
        who = user(pipeline, [*CAMPING[:4], *GUITAR[:3]], [0] * 4 + [days] * 3)
        (rows,) = ask(pipeline, who, in_rows=True, **fields)
        strength = sum(row.strength for row in rows if row.name == "Camping")
        return sum(entry.item in CAMPING for entry in listed(pipeline, who, k=8, **fields)), strength

    (count, strength), (faded_count, faded_strength) = camping(30), camping(380)
    assert count >= max(2 * faded_count, 2)
    assert faded_strength < strength / 10
    assert camping(30, after_days=400)[0] > 1  # being away is not moving on


@given(seeds)
def test_a_pinned_item_keeps_its_score_in_any_batch(pipeline, seed):
    rng = np.random.default_rng(seed)
    users, items = [any_user(pipeline, rng) for _ in range(3)], rng.permutation(SHOP_ITEMS)[:3].tolist()
    pinned = ask(pipeline, *users, pins=[Pin(item, 1 + at) for at, item in enumerate(items)], include_seen=True)
    for who, (row,) in zip(users, pinned, strict=True):
        alone = listed(pipeline, who, filters=Filters(candidates=items), include_seen=True)
        expected = {entry.item: entry.score for entry in alone}
        assert {entry.item: entry.score for entry in row.items[:3]} == pytest.approx(expected, abs=1e-3)


def test_variety_keeps_one_products_colors_from_filling_a_list(bundle):
    pipeline, colors = Pipeline.of(bundle), [f"bag-{number}" for number in range(10)]
    for item in colors:
        pipeline.catalog.put(item, f"Sleeping bag {item[-1] * 2}", ["Camping"], available=True)
    pipeline.live.catch_up()
    who = user(pipeline, ["tent"])
    counts = [
        sum(
            entry.item in colors for entry in listed(pipeline, who, strategy="similar", items=colors[:1], variety=level)
        )
        for level in (0, 1)
    ]
    assert counts[0] >= 8
    assert 1 <= counts[1] <= counts[0] / 2


@given(seeds, st.sampled_from([0.1, 1]), st.sampled_from(["personal", "trending", "similar", "together"]))
def test_pages_agree_under_variety(pipeline, seed, variety, strategy):
    rng = np.random.default_rng(seed)
    fields = {"variety": variety, "strategy": strategy, "items": ["tarp"], "diversity": rng.choice([0, 0.5])}
    who = any_user(pipeline, rng)
    whole = [entry.item for entry in listed(pipeline, who, k=30, **fields)]
    pages = [entry.item for start in (0, 10, 20) for entry in listed(pipeline, who, offset=start, **fields)]
    assert pages == whole
    assert len(set(whole) - {"tarp"}) == 30
