"""What a history keeps, and what counts as a retry."""

import pytest

from splitrec.service.history import trimming
from tests.support.data import SHOP_ITEMS, T0
from tests.support.replies import ok, post, recommend, statuses, stored, without_id
from tests.support.workers import Worker, count_steps, in_order


@pytest.mark.parametrize("junk", [{"item": "tent", "type": "return"}, {"item": "unheard-of"}])
def test_events_that_the_model_cannot_use_never_evict_those_that_it_can(service, user, junk):
    post(service, user, *[(item, T0 + n) for n, item in enumerate(SHOP_ITEMS[:20])])
    before = recommend(service, user, at=T0 + 9999)
    ok(service.post("/events", json=[{"user": user, "timestamp": T0 + 100 + n, **junk} for n in range(1250)]))
    assert without_id(recommend(service, user, at=T0 + 9999)) == without_id(before)
    assert len(stored(service, user)) == 20 + 1000
    late = post(service, user, ("capo", T0 + 50))
    assert statuses(late) == ["allocated"]


@pytest.mark.parametrize("known_by", ["id", "Idempotency-Key"])
def test_a_retry_stays_a_retry_after_a_trim(service, user, known_by):
    events = [{"user": user, "item": SHOP_ITEMS[n % 120] if n % 10 == 0 else "unheard-of"} for n in range(2000)]
    events = [event | {"id": f"e{n}"} for n, event in enumerate(events)] if known_by == "id" else events
    headers = {} if known_by == "id" else {known_by: user}
    ok(service.post("/events", json=events, headers=headers))
    before = stored(service, user)
    assert len(before) == 1200
    for again in (events, events[:2]):
        reply = ok(service.post("/events", json=again, headers=headers))
        assert (reply["accepted"], reply["duplicates"], reply["warnings"]) == (0, len(again), [])
    assert stored(service, user) == before


def test_trimmed_ids_are_remembered_up_to_a_bound_and_go_with_the_user(bundle, store_url, user, monkeypatch):
    monkeypatch.setattr(trimming, "TRIMMED_IDS", 5)
    untimed = [(id_, item, None) for id_, item, _ in in_order(20)]
    with Worker(bundle, store_url, history_limit=8) as worker:
        for event in untimed:
            worker.send(user, [event])
        assert [event.id for event in worker.replay(user).events] == list(map(str, range(12, 20)))
        assert [outcome.status for outcome in worker.send(user, untimed[6:12])] == ["allocated"] + ["duplicate"] * 5
        worker.run(worker.store.delete(user))
        assert [outcome.status for outcome in worker.send(user, untimed[8:10])] == ["allocated"] * 2


def test_trimming_only_unusable_events_needs_no_replay(bundle, redis_url, user, monkeypatch):
    with Worker(bundle, redis_url, history_limit=8) as worker:
        worker.send(user, in_order(8))
        steps = count_steps(worker, monkeypatch)
        worker.send(user, [(f"junk{n}", "unknown", 100 + n) for n in range(30)])
        assert sum(steps) == 0
        assert len(worker.replay(user).events) == 16


def test_an_id_that_belongs_to_a_different_event_gets_a_warning(service, user):
    lines = [{"user": user, "id": "order-1", "item": item, "timestamp": T0} for item in ("tent", "tarp", "capo")]
    reply = ok(service.post("/events", json=lines))
    assert statuses(reply) == ["allocated", "duplicate", "duplicate"]
    assert reply["warnings"] == ["events 1, 2: not stored, as its id or Idempotency-Key belongs to a different event"]
    changes = [{}, {"timestamp": None}, {"item": "tarp"}, {"type": "view"}, {"timestamp": T0 + 1}]
    replies = [ok(service.post("/events", json=lines[0] | change)) for change in changes]
    assert [(reply["duplicates"], len(reply["warnings"])) for reply in replies] == [(1, 0)] * 2 + [(1, 1)] * 3


def test_an_idempotency_key_with_another_body_gets_a_warning(service, user):
    replies = [post(service, user, item, headers={"Idempotency-Key": "k"}) for item in ("tent", "tent", "capo")]
    assert [(reply["duplicates"], len(reply["warnings"])) for reply in replies] == [(0, 0), (1, 0), (1, 1)]
