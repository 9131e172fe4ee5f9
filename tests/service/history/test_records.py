"""The bytes of a stored history: they take further fields, and damage stays where it is."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splitrec.model.event_types import Roles
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.service.events import Event, HistoryVersion, read_events
from splitrec.service.history.indexing import index_history
from splitrec.service.state import event_index
from splitrec.service.state.item_codes import ItemCodes
from splitrec.service.state.user_state import StateUpdater
from splitrec.service.stores.base import Cache, Write
from splitrec.service.users.merge import merge_users
from tests.support.data import T0
from tests.support.replies import ok, post, recommend, threads
from tests.support.workers import Worker, in_order

T0_US = T0 * 10**6
TEXT = st.text(st.sampled_from('a{}"\uffff\0é'), min_size=1, max_size=6)
DAMAGED = [b"", b"\x01\x02", bytes(40), b"\xff" * 40, Event("id", "tent", None, T0_US).pack()[:-1]]


def put(worker, user, head, events):
    worker.run(worker.store.write([Write(user, None, head, 0, Cache(b"", b""), events=events)]))


def held(worker, user):
    return worker.run(worker.store.read_histories([user]))[0]


def test_the_stored_bytes_never_change():
    event = Event("e1", "größe", "view", 2**40 + 1)
    assert event.pack() == b"\x01\0\0\0\0\x01\0\0\x02\0\x07\0e1gr\xc3\xb6\xc3\x9feview"
    assert event._replace(id="30" * 8).pack()[8:20] == b"\0\0\x07\x0000000000"
    assert event._replace(fields='{"a":1}').pack()[8:24] == b'\x0c\0\x07\0e1\xef\xbf\xbf{"a":1}'
    for event_id in ("e1", "0123456789abcdef", "0123456789ABCDEF", "0123456789abcdef\n", "12345678"):
        assert Event.unpack(event._replace(id=event_id).pack()) == event._replace(id=event_id)
    assert HistoryVersion(b"12345678", 2).pack() == b"\x0312345678\x02\0\0\0"
    with_past = HistoryVersion(b"12345678", 2, 3, 4, 5)
    assert with_past.pack()[13:] == b"\x03" + bytes(7) + b"\x04" + bytes(7) + b"\x05\0\0\0"
    assert HistoryVersion.unpack(with_past.pack()) == with_past
    assert HistoryVersion.unpack(b"\x0112345678\x02" + bytes(7)) == HistoryVersion(b"12345678", trimmed_us=2)


@given(TEXT | st.just('x\uffff{"a":1}'), st.none() | st.dictionaries(TEXT, TEXT, min_size=1, max_size=2))
def test_no_id_is_mistaken_for_fields(event_id, fields):
    event = Event(event_id, "tent", "view", T0_US, json.dumps(fields, ensure_ascii=False) if fields else "")
    back = Event.unpack(event.pack())
    assert (back[:4], json.loads(back.fields or "null")) == (event[:4], fields)


@given(st.binary(max_size=40))
def test_any_bytes_are_an_event_or_are_reported(data):
    events, damaged = read_events([data])
    assert len(events) + len(damaged) == 1


EVENTS = st.builds(
    Event,
    TEXT | st.just("0123456789abcdef"),
    st.sampled_from(["tent", "größe 42", "unknown"]),
    st.sampled_from([None, "view", "return"]),
    st.integers(T0_US, T0_US + 3),
    st.sampled_from(["", '{"a":1}']),
)


@pytest.mark.parametrize("by_columns_from", [0, 100])
@settings(max_examples=100)
@given(st.lists(st.tuples(EVENTS, st.integers(0, 150), st.sampled_from([b"", b"\xff", b"\0"])), max_size=8))
def test_the_quick_index_is_the_plain_one_even_of_damaged_events(bundle, monkeypatch, by_columns_from, changes):
    monkeypatch.setattr("splitrec.service.history.indexing._BY_COLUMNS_FROM", by_columns_from)
    pipeline = Pipeline(bundle.runtime)
    updater, packed = StateUpdater(pipeline.runtime, ItemCodes(pipeline, Roles(ignored=frozenset(["return"])))), []
    for event, at, byte in changes:
        data = event.pack()
        packed.append(data if at >= len(data) else data[:at] + (byte and byte + data[at + 1 :]))
    (events, damaged), quick = read_events(packed), index_history(packed, updater)
    assert quick.event_index == event_index.index_of(events, updater.items.of_events(events))
    assert (list(map(Event.unpack, quick.packed)), list(quick.damaged)) == (events, damaged)


def test_an_events_fields_outlast_a_merge_and_a_trim(bundle, store_url, user):
    rich = Event("rich", "tent", "purchase", T0_US + 10**9, '{"value":9.5}')
    with Worker(bundle, store_url, history_limit=4) as worker:
        put(worker, user + "visitor", HistoryVersion(b"12345678", 0).pack(), [rich.pack()])
        assert worker.run(merge_users(worker.engine, user + "visitor", user)) == 1
        worker.send(user, in_order(6))
        worker.send(user, [("newest", "capo", None)])
        assert worker.send(user, [("rich", "tent", None)])[0].status == "duplicate"
        head, events, _ = held(worker, user)
    assert HistoryVersion.unpack(head).trimmed_us > 0
    assert rich.pack() in events


def test_damaged_events_are_skipped_counted_and_named(service, bundle, store_url, user):
    whole = [Event(item, item, None, T0_US + n).pack() for n, item in enumerate(["tent", "capo"])]
    with Worker(bundle, store_url) as worker:
        put(worker, user, HistoryVersion(b"12345678", 0).pack(), [whole[0], *DAMAGED, whole[1]])
    assert recommend(service, user)["source"] == "threads"
    assert post(service, user, ("tarp", T0 - 5))["accepted"] == 1
    reply = threads(service, user)
    assert sum(len(thread["events"]) for thread in reply["threads"]) == 3
    assert reply["warnings"] == [
        "damaged stored events are left out: 5. Their places in order of arrival: 1, 2, 3, 4, 5"
    ]
    assert "splitrec_damaged_events_total 0.0" not in service.get("/metrics").text
    assert ok(service.post("/users/merge", json={"from": user, "into": user + "2"}))["moved"] == 3


@pytest.mark.parametrize("head", [b"\x01short", b"\x00", HistoryVersion(b"12345678", 0).pack()])
def test_a_damaged_head_is_replaced_and_a_trim_keeps_damaged_events(bundle, store_url, user, head):
    with Worker(bundle, store_url, history_limit=4) as worker:
        put(worker, user, head, [b"?", Event("a", "tent", None, T0_US).pack()])
        assert worker.recommend(user).source == "threads"
        worker.send(user, in_order(6, start=1))
        head, events, _ = held(worker, user)
    assert (len(head), events[0], len(events)) == (33, b"?", 5)
