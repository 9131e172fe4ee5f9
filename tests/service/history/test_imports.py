"""An import stores what `POST /events` would, without running the model."""

import asyncio
import gzip
import json
import random
import re
import uuid
from itertools import count

import pytest

from splitrec.service.errors import UnavailableError
from splitrec.service.events import HistoryVersion, IncomingEvent
from splitrec.service.low_priority import LowPriorityPacer
from splitrec.service.pacer import Pacer
from splitrec.service.stores.base import NO_CACHE, Write
from tests.support.data import SHOP_ITEMS, T0
from tests.support.replies import assert_same_list, ok, recommend, statuses, stored, threads
from tests.support.workers import Worker, assert_cache_equals_replay, count_steps, in_order

pytestmark = pytest.mark.slow

ROUTE = "/events/import"
ITEMS = [*SHOP_ITEMS[::3], *["unknown"] * 8]


@pytest.fixture(params=["redis", "sqlite", "cluster"])
def any_store(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def worker(bundle, any_store):
    with Worker(bundle, any_store, history_limit=8) as worker:
        yield worker


def random_events(rng, users, size):
    """They have ties, late times, repeats, reused ids, unknown items and ignored types."""
    events = []
    for _ in range(size):
        event_id, kind = str(rng.randrange(4 * size + 20)), rng.choice([None, None, "view", "return"])
        event = IncomingEvent(rng.choice(users), event_id, rng.choice(ITEMS), kind, (T0 + rng.randrange(60)) * 10**6)
        events.append(rng.choice(events) if events and rng.random() < 0.1 else event)
    return events


def of(prefix, events):
    return [event._replace(user=prefix + event.user) for event in events]


def importing(worker, user, events):
    incoming = [IncomingEvent(user, str(id_), item, None, (T0 + s) * 10**6) for id_, item, s in events]
    return worker.engine.ingestion.import_events(incoming)


def verdicts(outcomes):
    return [(outcome.status, outcome.status == "duplicate" and outcome.warning) for outcome in outcomes]


def in_store(worker, user):
    """All that is stored of a user, but for the random version and the cache."""
    ((head, events, archive),), trimmed_ids = worker.together(
        worker.store.read_histories([user]), worker.store.read_trimmed_ids([user])
    )
    return events, archive, HistoryVersion.unpack(head)[2:], trimmed_ids


def assert_same_user(worker, first, second):
    assert in_store(worker, first) == in_store(worker, second)
    for user in (first, second):
        worker.recommend(user)
    worker.settle()
    assert_same_list(worker.recommend(first).items, worker.recommend(second).items)
    assert worker.threads(first).threads == worker.threads(second).threads


def post_after_first_read(worker, monkeypatch, live):
    """These events of one user are posted just after the next read of that user."""
    read = worker.store.read

    async def read_and_post(users):
        records = await read(users)
        if live[0].user in users:
            monkeypatch.setattr(worker.store, "read", read)
            await worker.engine.ingestion.ingest(live)
        return records

    monkeypatch.setattr(worker.store, "read", read_and_post)


@pytest.mark.parametrize("seed", range(12))
def test_an_import_stores_what_posting_would(worker, monkeypatch, seed):
    """Each user has a twin who is only ever posted to."""
    rng, users, ingestion, write = random.Random(seed), list("abcde"), worker.engine.ingestion, worker.store.write
    imported, posted, later_s = uuid.uuid4().hex, uuid.uuid4().hex, count()
    monkeypatch.setattr("splitrec.service.history.bulk.GROUP_SIZE", 3)
    monkeypatch.setattr("splitrec.service.history.bulk._HISTORIES_AT_ONCE", 2)

    async def fail_halfway(writes):
        await write(writes[: rng.randint(0, len(writes))])
        raise UnavailableError("the store went away")

    for way in rng.choices(["import", "post", "import after a failure", "import in a race"], k=8):
        events = random_events(rng, rng.sample(users, rng.randint(1, 5)), rng.choice([1, 6, 25, 90]))
        if way == "import in a race":
            live = [event._replace(id=uuid.uuid4().hex) for event in random_events(rng, [events[0].user], 2)]
            worker.run(ingestion.ingest(of(posted, live)))
            post_after_first_read(worker, monkeypatch, of(imported, live))
            # An import that has nothing to write takes effect when it reads, which would be before the live events.
            events.append(live[0]._replace(id=uuid.uuid4().hex, time_us=(T0 + 60 + next(later_s)) * 10**6))
        elif way == "import after a failure":
            monkeypatch.setattr(worker.store, "write", fail_halfway)
            worker.together(ingestion.import_events(of(imported, events)))
            monkeypatch.setattr(worker.store, "write", write)
        outcomes = worker.run((ingestion.ingest if way == "post" else ingestion.import_events)(of(imported, events)))
        expected = worker.run(ingestion.ingest(of(posted, events)))
        if way != "import after a failure":
            assert verdicts(outcomes) == verdicts(expected)
        for user in users:
            assert in_store(worker, imported + user) == in_store(worker, posted + user)
        worker.recommend(imported + rng.choice(users))  # so that some have a cached state, and others have none
    for user in users:
        assert_same_user(worker, imported + user, posted + user)


def test_imports_and_live_events_at_once_lose_and_double_nothing(bundle, any_store, user):
    users, events = [f"{user}{number}" for number in range(6)], in_order(70)
    with Worker(bundle, any_store) as worker:
        imports = [importing(worker, name, part) for name in users for part in (events[:40], events[20:60])]
        posts = [worker.sending(name, [event]) for event in events[55:] for name in users]
        results = worker.together(*imports, *posts)
        assert sum(outcome.status == "allocated" for outcomes in results for outcome in outcomes) == 6 * 70
        worker.send(user, events)
        for name in users:
            assert worker.replay(name).events == worker.replay(user).events
            assert_same_list(worker.recommend(name).items, worker.recommend(user).items)


def test_the_model_runs_only_when_a_state_is_needed(bundle, store_url, user, monkeypatch):
    with Worker(bundle, store_url) as worker:
        worker.send(user + "posted", in_order(1300))
        worker.send(user, in_order(3))
        steps = count_steps(worker, monkeypatch)
        outcomes = worker.run(importing(worker, user, in_order(1300)))
        assert [outcome.status for outcome in outcomes] == ["duplicate"] * 3 + ["stored"] * 297 + ["allocated"] * 1000
        assert (steps, worker.run(worker.store.read([user]))[0].caches) == ([], [NO_CACHE] * 2)
        assert worker.recommend(user).source == "recent"
        worker.settle()
        assert_cache_equals_replay(worker, user)
        assert_same_user(worker, user, user + "posted")


def test_a_retry_waits_for_replicas_and_keeps_the_state(bundle, redis_servers, user):
    with (
        redis_servers.redis_pair() as (primary, replica),
        Worker(bundle, primary.url, wait_replicas=1, store_timeout_s=1) as worker,
    ):
        with replica.frozen():
            for _ in range(2):
                with pytest.raises(UnavailableError, match="reached 0 replicas"):
                    worker.run(importing(worker, user, in_order(3)))
        worker.recommend(user)
        assert [outcome.status for outcome in worker.run(importing(worker, user, in_order(3)))] == ["duplicate"] * 3
        assert replica.client.llen(f"splitrec:{{{user}}}:events") == 3
        assert_cache_equals_replay(worker, user)


def test_a_history_of_a_newer_format_fails_only_its_own_import(bundle, tmp_path):
    with Worker(bundle, f"sqlite:///{tmp_path}/store.db") as worker:
        worker.run(worker.store.write([Write("newer", None, b"\x04new", 0, NO_CACHE, events=[b"?"])]))
        refused, made = worker.together(*(importing(worker, user, in_order(1)) for user in ("newer", "other")))
        assert ("newer splitrec" in str(refused), made[0].status) == (True, "allocated")


def test_imports_take_turns_and_give_way_to_quick_requests(monkeypatch):
    monkeypatch.setattr("splitrec.service.low_priority._LONGEST_REST_S", 60)

    async def work():
        steps, is_serving = [], [True, True, False]
        pacer = LowPriorityPacer(
            Pacer(lambda: 0), lambda: bool(is_serving) and is_serving.pop(0), lambda: len(steps) * 0.0002
        )

        async def one_import(name):
            for _ in range(6):
                await pacer.wait()
                steps.append(name if not is_serving else "too soon")

        await asyncio.gather(one_import("a"), one_import("b"))
        return "".join(steps)

    assert asyncio.run(work()) == "aaabbbaaabbb"


def columns_of(events):
    return {name: [event.get(name) for event in events] for name in ("user", "item", "timestamp", "id", "type")}


def events_of(user, length):
    times = [T0, (T0 + 1) * 1000 + 5, "2026-01-05T10:00:00.000001+01:00", T0 + 0.25]
    extras = [{}, {"type": "return"}, {"id": 7}, {"id": "0123456789abcdef"}, {"item": "unheard-of"}, {"item": 7}, {}]
    return [
        {"user": f"{user}{n % 3}", "item": SHOP_ITEMS[n % 31], "timestamp": times[n % 4], **extras[n % 7]}
        for n in range(length)
    ]


def test_the_route_answers_and_stores_as_posting_does(service, user):
    posted = ok(service.post("/events", json=events_of(user + "posted", 250)))
    body = json.dumps(columns_of(events_of(user, 250))).encode()
    reply = ok(service.post(ROUTE, content=gzip.compress(body)))
    assert reply.pop("unusable") == statuses(posted).count("stored") > 0
    assert reply == {name: value for name, value in posted.items() if name != "results"}
    assert reply["warnings"]
    for twins in ([f"{user}{n}", f"{user}posted{n}"] for n in range(3)):
        first, second = (threads(service, name) | {"user": ""} for name in twins)
        assert first == second
        assert_same_list(*(recommend(service, name, at=T0 + 9)["items"] for name in twins))
    assert statuses(ok(service.post("/events", json=events_of(user, 250)))) == ["duplicate"] * 250
    assert ok(service.post(ROUTE, content=body))["duplicates"] == 250


def test_imported_events_are_counted_apart(service, user):
    def counts():
        found = re.findall(r'^splitrec_events_total{outcome="(\w+)"} (\S+)', service.get("/metrics").text, re.M)
        return {outcome: float(number) for outcome, number in found}

    before = counts()
    ok(service.post(ROUTE, json={"user": [user] * 3, "item": ["tent", "tent", "unheard-of"], "timestamp": [T0] * 3}))
    changes = {outcome: number - before[outcome] for outcome, number in counts().items() if number != before[outcome]}
    assert changes == {"imported": 2, "duplicate": 1}


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("user", "", "is empty"),
        ("item", None, "must be text or an integer"),
        ("timestamp", None, "must be ISO 8601"),
        ("timestamp", "2190-01-01", "too far in the future"),
        ("id", "x" * 257, "longer than 256"),
        ("type", 1.5, "must be text or an integer"),
    ],
)
def test_an_invalid_event_is_named_and_nothing_is_stored(service, user, column, value, message):
    columns = columns_of(events_of(user, 250))
    columns[column][234] = value
    reply = service.post(ROUTE, json=columns)
    (problem,) = reply.json()["detail"]
    assert (reply.status_code, problem["loc"], message in problem["msg"]) == (422, ["body", column, 234], True)
    assert stored(service, user + "0") == []


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"item": ["tent"]}, 422, "the column item has 1 entries, and user has 2"),
        ({"id": []}, 422, "the column id has 0 entries"),
        ({"user": "u"}, 422, "valid list"),
        ({"timestamp": None}, 422, "valid list"),
        ({"price": [1, 2]}, 422, "Extra inputs"),
        ({str(n): [1, 2] for n in range(200)}, 422, "more than 100 fields"),
        ({"item": ["tent"] * 10_001}, 413, "at most 10,000 events"),
        ({"user": [], "item": [], "timestamp": []}, 200, '"accepted":0'),
    ],
)
def test_the_shape_of_a_body(service, user, change, status, message):
    reply = service.post(ROUTE, json={"user": [user] * 2, "item": ["tent"] * 2, "timestamp": [T0] * 2} | change)
    assert (reply.status_code, message in reply.text) == (status, True), reply.text


@pytest.mark.parametrize("body", [b"", b"{}", b"[]", b"7", b'{"user": ["\\ud800"], "item": [1], "timestamp": [1e9]}'])
def test_a_body_that_is_no_table_is_422(service, body):
    assert service.post(ROUTE, content=body).status_code == 422
