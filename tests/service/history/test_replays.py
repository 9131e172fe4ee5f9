"""No request waits for the replay of a long history, or races with one."""

import asyncio
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.errors import NotFoundError
from splitrec.model.ranking.request import RecommendRequest
from splitrec.service.state import checkpoints, event_index
from splitrec.service.state.replay import EXACT_WITHIN_STEPS, RECENT_STEPS
from splitrec.service.stores.base import Cache, Write
from splitrec.service.users.merge import merge_users
from tests.support.data import SHOP_ITEMS
from tests.support.replies import assert_same_list
from tests.support.workers import NOW_US, Worker, assert_cache_equals_replay, count_steps, in_order

LONG = 400


@pytest.fixture
def worker(bundle, redis_url):
    with Worker(bundle, redis_url) as worker:
        yield worker


@pytest.fixture
def other(bundle_path, redis_url):
    """A second worker, with none of the first one's checkpoints."""
    with Worker(open_bundle(bundle_path), redis_url) as worker:
        yield worker


@pytest.fixture
def published(next_bundle_path, worker, redis_url, user):
    """A worker with a new model, which has no state yet for a user with a long history."""
    worker.send(user, in_order(LONG))
    with Worker(open_bundle(next_bundle_path), redis_url) as newer:
        yield newer


def hold_rebuilds(worker, monkeypatch):
    monkeypatch.setattr(worker.engine.replays, "rebuild_later", lambda user: None)


def test_after_a_publish_a_list_comes_from_the_newest_events_until_the_state_is_rebuilt(published, user, monkeypatch):
    steps = count_steps(published, monkeypatch)
    first = published.recommend(user, k=500)
    assert (first.source, steps[0]) == ("recent", RECENT_STEPS)
    newest = {item for _, item, _ in in_order(LONG)[-RECENT_STEPS:]}
    assert {entry.because for entry in first.items} - {None} <= newest
    assert not {entry.item for entry in first.items} & set(SHOP_ITEMS[:120])  # all that was seen, however long ago
    published.settle()
    assert sum(steps) == RECENT_STEPS + LONG
    assert published.recommend(user).source == "threads"
    assert_cache_equals_replay(published, user)


def test_a_provisional_list_is_that_of_a_user_with_only_the_newest_events(published, user, monkeypatch):
    hold_rebuilds(published, monkeypatch)
    published.recommend(user)
    published.settle()
    published.send(user + "short", in_order(LONG)[-RECENT_STEPS:])
    states = [published.cached(name) for name in (user, user + "short")]
    assert [state.is_provisional for state in states] == [True, False]
    provisional, short = map(published.engine.updater.active_threads, states)
    assert provisional == short
    unpacked, _ = published.engine.updater.unpack(states)
    np.testing.assert_allclose(*unpacked.threads, atol=2e-4)


def test_a_short_history_is_replayed_at_once(published, worker, user):
    worker.send(user + "short", in_order(EXACT_WITHIN_STEPS))
    assert published.recommend(user + "short").source == "threads"


def test_after_a_publish_a_write_takes_few_steps_and_says_that_its_thread_is_provisional(published, user, monkeypatch):
    steps = count_steps(published, monkeypatch)
    with monkeypatch.context() as patch:
        hold_rebuilds(published, patch)
        outcomes = [published.send(user, in_order(1, start))[0] for start in (LONG, LONG + 1, 0)]
    assert [outcome.status for outcome in outcomes] == ["allocated", "allocated", "duplicate"]
    assert ["provisional" in (outcome.warning or "") for outcome in outcomes] == [True, True, False]
    assert steps == [RECENT_STEPS + 1, 1]
    published.send(user, in_order(1, LONG + 2))
    published.settle()
    assert_cache_equals_replay(published, user)


@pytest.mark.parametrize("was_read", [False, True])
def test_a_thread_that_the_caller_knows_is_found_while_the_state_is_being_rebuilt(
    published, user, was_read, monkeypatch
):
    hold_rebuilds(published, monkeypatch)
    if was_read:
        published.recommend(user)
        published.settle()
    oldest = next(thread.id for thread in published.threads(user).threads if thread.active)
    recommend = published.engine.recommender.recommend
    assert published.run(recommend(RecommendRequest(user, NOW_US, thread=oldest))).source == "threads"
    with pytest.raises(NotFoundError):
        published.run(recommend(RecommendRequest(user, NOW_US, thread="never")))


def test_a_state_is_rebuilt_although_the_user_writes_during_every_long_replay(published, worker, user, monkeypatch):
    published.recommend(user)
    write_during_long_replays(published, worker, user, monkeypatch)
    published.settle()
    published.recommend(user)
    published.settle()
    assert_cache_equals_replay(published, user)


def write_during_long_replays(worker, rival, user, monkeypatch):
    """Has another worker send the user an event whenever this one runs through more than a few."""
    sent, stepper = [], worker.engine.replayer._stepper

    async def advance(state, events, lane, advance=stepper.advance):
        if len(events) > EXACT_WITHIN_STEPS:
            sent.append((f"rival{len(sent)}", "tent", 10**6 + len(sent)))
            await asyncio.to_thread(rival.send, user, sent[-1:])
        return await advance(state, events, lane)

    monkeypatch.setattr(stepper, "advance", advance)
    return sent


@pytest.mark.parametrize("write", ["late event", "long delivery with no times", "merge"])
def test_a_write_does_not_lose_the_same_race_again(worker, other, user, monkeypatch, write):
    other.send(user, in_order(LONG, start=10))
    other.send(user + "visitor", in_order(3))
    sent = write_during_long_replays(worker, other, user, monkeypatch)
    if write == "merge":
        added = worker.run(merge_users(worker.engine, user + "visitor", user))
    else:
        events = in_order(1) if write == "late event" else [(f"n{n}", item, None) for n, item, _ in in_order(300)]
        added = sum(outcome.status == "allocated" for outcome in worker.send(user, events))
    assert added == {"late event": 1, "long delivery with no times": 300, "merge": 3}[write]
    assert len(sent) <= 2
    worker.settle()
    assert len(worker.cached(user).event_index) == (LONG + added + len(sent)) * event_index.RECORD.size
    assert_cache_equals_replay(worker, user)


def test_events_behind_one_in_the_future_cost_only_a_few_steps(worker, user, monkeypatch):
    worker.send(user, [*in_order(900), ("ahead", "tent", 900 + 3000)])
    steps, costs = count_steps(worker, monkeypatch), []
    monkeypatch.delattr(type(worker.store), "read_histories")
    for event in in_order(5, start=900):
        assert worker.send(user, [event])[0].warning is None
        costs.append(sum(steps) - sum(costs))
    assert costs == [17, 2, 2, 2, 2]
    monkeypatch.undo()
    assert_cache_equals_replay(worker, user)


@pytest.mark.parametrize("one_by_one", [0, 300])
def test_a_late_event_costs_in_proportion_to_the_events_after_it(worker, user, monkeypatch, one_by_one):
    worker.send(user, in_order(700 - one_by_one))
    for start in range(700 - one_by_one, 700, 4):
        worker.send(user, in_order(4, start))
    steps = count_steps(worker, monkeypatch)
    for after in (1, 10, 40, 100):
        steps.clear()
        (outcome,) = worker.send(user, [(f"late{after}", "tent", 699 - after)])
        assert outcome.warning is None
        assert after < sum(steps) <= 5 * after + 20
    assert_cache_equals_replay(worker, user)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 260), st.integers(1, 12)), min_size=1, max_size=6))
def test_two_workers_end_with_the_exact_state_whatever_checkpoints_they_hold(worker, other, deliveries):
    user = uuid.uuid4().hex
    worker.send(user, in_order(200))
    for number, (by_other, second, count) in enumerate(deliveries):
        items = [*SHOP_ITEMS[second % 100 :][: count - 1], "unknown"]
        events = [(f"{number}.{n}", item, second + n) for n, item in enumerate(items)]
        (other if by_other else worker).send(user, events)
    for each in (worker, other):
        each.settle()
    assert_cache_equals_replay(worker, user)
    assert_same_list(worker.recommend(user).items, other.recommend(user).items)


def test_checkpoints_are_bounded_and_expire(monkeypatch):
    monkeypatch.setattr(checkpoints, "_MAX_BYTES", 50_000)
    kept, steps = checkpoints.Checkpoints(), event_index.records_of(bytes(event_index.RECORD.size * 1000))
    for step in range(1000):
        kept.add("steady", checkpoints.Checkpoint.after(steps[:step], bytes(1000)))
    assert 0 < kept.size_bytes <= 11 * 3000
    for number in range(100):
        kept.add(str(number), checkpoints.Checkpoint.after(steps, bytes(1000)))
    assert (kept.size_bytes, kept.latest("steady", steps).step, kept.latest("99", steps).step) == (48_000, 0, 1000)
    monkeypatch.setattr(checkpoints.time, "monotonic", lambda: float("inf"))
    kept.tidy()
    assert kept.size_bytes == 0


@pytest.mark.parametrize("users", [3, 12])
def test_rebuilds_that_share_their_slices_each_give_the_right_state(worker, other, user, users):
    names = [f"{user}{number}" for number in range(users)]
    for number, name in enumerate(names):
        other.send(name, in_order(120 + 9 * number, start=number))
        worker.run(worker.store.write([without_state(worker, name)]))
    assert {reply.source for reply in worker.together(*map(worker.recommending, names))} == {"recent"}
    worker.settle()
    for name in names:
        assert_cache_equals_replay(other, name)


def without_state(worker, user):
    """A write that takes away the user's state, as an expiry would."""
    (record,) = worker.run(worker.store.read([user]))
    return Write(user, record.head, record.head, 0, Cache(b"", b""))
