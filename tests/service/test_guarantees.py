"""The guarantees in docs/architecture.md, on both stores."""

import asyncio
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.bundle.bundle import open_bundle
from splitrec.service.errors import UnavailableError
from splitrec.service.state import event_index
from splitrec.service.stores.base import Cache, Write
from tests.support.data import SHOP_ITEMS
from tests.support.replies import assert_same_list
from tests.support.workers import NOW_US, Worker, assert_cache_equals_replay, count_steps, in_order

ITEMS = st.sampled_from([*SHOP_ITEMS[::3], "unknown"])


@pytest.fixture
def worker(bundle, store_url):
    with Worker(bundle, store_url) as worker:
        yield worker


@pytest.fixture
def forgetful(bundle, store_url):
    with Worker(bundle, store_url, history_limit=8) as worker:
        yield worker


def layout(worker, user):
    reply = worker.threads(user)
    return [(t.id, t.active, [e.id for e in t.events]) for t in reply.threads], [e.id for e in reply.unallocated]


@given(st.lists(ITEMS, min_size=1, max_size=20), st.data())
def test_any_delivery_order_and_batching_gives_the_same_threads(worker, items, data):
    events = [(number, item, 50_000 * number) for number, item in enumerate(items)]
    ordered, shuffled = uuid.uuid4().hex, uuid.uuid4().hex
    for event in events:
        worker.send(ordered, [event])
    deliveries = data.draw(st.permutations(events + events[::3]))
    while deliveries:
        size = data.draw(st.integers(1, 4))
        worker.send(shuffled, deliveries[:size])
        deliveries = deliveries[size:]
        assert_cache_equals_replay(worker, shuffled)
    assert_cache_equals_replay(worker, ordered)
    assert layout(worker, shuffled) == layout(worker, ordered)
    assert_same_list(worker.recommend(shuffled).items, worker.recommend(ordered).items)


@given(st.lists(st.lists(st.tuples(ITEMS, st.integers(0, 40)), min_size=1, max_size=12), min_size=2, max_size=8))
def test_state_equals_a_replay_across_trims_and_the_newest_events_stay(forgetful, batches):
    user, accepted = uuid.uuid4().hex, []
    batches = [
        [(f"{b}.{n}", item, second) for n, (item, second) in enumerate(batch)] for b, batch in enumerate(batches)
    ]
    for batch in batches:
        assert all(outcome.is_stored for outcome in forgetful.send(user, batch))
        accepted += batch
        assert_cache_equals_replay(forgetful, user)
        for is_usable in (True, False):
            kept = [event.id for event in forgetful.replay(user).events if (event.item != "unknown") == is_usable]
            own = [id_ for id_, item, _ in sorted(accepted, key=lambda e: e[2]) if (item != "unknown") == is_usable]
            assert min(8, len(own)) <= len(kept) < 10
            assert kept[-8:] == own[-8:]
        whole = forgetful.run(forgetful.engine.snapshots.with_events(user)).all_events()
        assert sorted(event.id for event in whole) == sorted(id_ for id_, _, _ in accepted)
    again = forgetful.send(user, [event for batch in batches for event in batch])
    assert {outcome.status for outcome in again} <= {"duplicate"}


def test_a_trim_comes_at_a_quarter_over_the_limit(forgetful, user):
    lengths = []
    for event in in_order(13):
        forgetful.send(user, [event])
        lengths.append(event_index.length(forgetful.cached(user).event_index))
    assert lengths == [1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 9, 8, 9]
    assert [outcome.status for outcome in forgetful.send(user, [("late", "tent", 2)])] == ["stored"]


def test_an_in_order_event_takes_one_step_and_reads_no_history(worker, user, monkeypatch):
    worker.send(user, in_order(1000))
    steps = count_steps(worker, monkeypatch)
    monkeypatch.delattr(type(worker.store), "read_histories")
    outcomes = worker.send(user, [("new", "tent", 999), in_order(1)[0]])
    assert [outcome.status for outcome in outcomes] == ["allocated", "duplicate"]
    assert worker.recommend(user).source == "threads"
    assert steps == [1]
    assert len(worker.send(user, in_order(40, start=1000))) == sum(steps) - 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda state, index: (b"", b""),
        lambda state, index: (b"noise", index),
        lambda state, index: (state[:-100], index),
        lambda state, index: (state[:50] + bytes([state[50] ^ 1]) + state[51:], index),
        lambda state, index: (state, index[event_index.RECORD.size :]),
    ],
    ids=["missing", "foreign", "cut", "one bit", "short index"],
)
def test_an_unreadable_state_is_replayed_and_stored_again(worker, user, spoil):
    worker.send(user, in_order(9))
    expected = worker.recommend(user)
    (record,) = worker.run(worker.store.read([user]))
    worker.run(worker.store.write([Write(user, record.head, record.head, 0, Cache(*spoil(*record.caches[0])))]))
    assert worker.cached(user) is None
    assert worker.recommend(user) == expected
    assert_cache_equals_replay(worker, user)


def test_old_and_new_models_keep_their_own_states(worker, next_bundle_path, store_url, user):
    with Worker(open_bundle(next_bundle_path), store_url) as newer:
        worker.send(user, in_order(3))
        newer.recommend(user)
        assert worker.cached(user)
        assert newer.cached(user)
        newer.send(user, in_order(1, start=3))
        assert worker.cached(user) is None
        worker.recommend(user)
        assert [event_index.length(each.cached(user).event_index) for each in (worker, newer)] == [4, 4]


@pytest.mark.parametrize("race", ["write", "delete", "delete and write"])
def test_a_rebuild_on_a_read_yields_to_what_happened_meanwhile(worker, next_bundle_path, store_url, user, race):
    worker.send(user, in_order(3))
    with Worker(open_bundle(next_bundle_path), store_url) as reader:
        write = reader.store.write

        def interfere():
            if "delete" in race:
                worker.run(worker.store.delete(user))
            if "write" in race:
                worker.send(user, in_order(3, start=3))
            return worker.run(worker.store.read([user]))

        async def late_write(writes):
            records.extend(await asyncio.to_thread(interfere))
            return await write(writes)

        records, reader.store.write = [], late_write
        reader.recommend(user)
    assert worker.run(worker.store.read([user])) == records


def test_a_lost_reply_does_not_double_an_event(worker, user, monkeypatch):
    async def made_but_reported_as_a_conflict(writes, write=worker.store.write):
        await write(writes)
        return [False] * len(writes)

    monkeypatch.setattr(worker.store, "write", made_but_reported_as_a_conflict)
    worker.send(user, [("only", "tent", None)])
    assert len(worker.replay(user).events) == 1


def test_an_event_without_a_time_follows_the_newest(worker, user):
    worker.send(user, [(1, "tent", None), (2, "capo", 10**7 + 60), (3, "tarp", None)])
    worker.send(user, [(4, "easel", None)])
    assert [event.time_us - NOW_US for event in worker.replay(user).events] == [0, *[60 * 10**6] * 3]


def test_full_replay_queues_refuse_late_events_and_still_take_others(worker, user):
    worker.send(user, in_order(2, start=5))
    worker.engine.ingestion.rewrites.of(user).limit = 0
    with pytest.raises(UnavailableError, match="too many late events"):
        worker.send(user, in_order(1))
    assert worker.send(user, in_order(1, start=9))[0].status == "allocated"


def test_concurrent_requests_share_their_steps_and_each_gets_its_own_answer(worker, user, monkeypatch):
    users = [f"{user}{number}" for number in range(20)]
    steps = count_steps(worker, monkeypatch)
    outcomes = worker.together(*(worker.sending(name, in_order(1, start=n)) for n, name in enumerate(users)))
    assert steps == [20]
    assert [own[0].assignment.thread for own in outcomes] == [worker.threads(name).threads[0].id for name in users]
    worker.send(user, [(1, "unknown", 0)])
    users += [user, user + "nobody"]
    for name, reply in zip(users, worker.together(*map(worker.recommending, users)), strict=True):
        assert (reply.user, reply.source) == (name, worker.recommend(name).source)
        assert_same_list(reply.items, worker.recommend(name).items)


def test_a_flood_of_late_events_shares_one_replay_and_others_are_served_meanwhile(worker, user, monkeypatch):
    worker.send(user, in_order(300, start=100))
    steps = count_steps(worker, monkeypatch)

    async def another_user():
        while not steps:
            await asyncio.sleep(0)
        await worker.sending(user + "calm", in_order(1))
        return sum(steps)

    *outcomes, steps_so_far = worker.together(*(worker.sending(user, [e]) for e in in_order(40)), another_user())
    assert [own[0].status for own in outcomes] == ["allocated"] * 40
    assert steps_so_far < sum(steps) <= 341
    assert_cache_equals_replay(worker, user)


def test_a_history_of_a_newer_format_is_left_alone(worker, user):
    worker.run(worker.store.write([Write(user, None, b"\x04new", 0, Cache(b"", b""), events=[b"?"])]))
    for action in (worker.recommend, worker.threads, lambda user: worker.send(user, in_order(1))):
        with pytest.raises(UnavailableError, match="newer splitrec"):
            action(user)
    for asking in (lambda name: worker.sending(name, in_order(1)), worker.recommending):
        answers = worker.together(asking(user), asking(user + "2"))
        assert [isinstance(answer, UnavailableError) for answer in answers] == [True, False]
