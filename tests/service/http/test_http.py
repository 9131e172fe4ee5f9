"""The routes' contract, through the real server."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness.servers import serving
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.times import format_time
from splitrec.training.evaluation.ranking import batches, top_lists
from tests.support.data import SHOP_ITEMS, T0
from tests.support.reference import ranker_scores
from tests.support.replies import (
    assert_same_list,
    items_of,
    ok,
    post,
    recommend,
    statuses,
    stored,
    threads,
    wait_for_counts,
)

NDJSON = {"Content-Type": "application/x-ndjson"}


def test_the_three_routes_agree_on_threads(service, bundle, user):
    reply = post(service, user, ("tent", T0), ("capo", T0 + 1), ("sleeping-bag", T0 + 2))
    camping, guitar, again = (result["thread"] for result in reply["results"])
    assert camping == again != guitar
    assert [result["new_thread"] for result in reply["results"]] == [True, True, False]
    assert reply["model"] == bundle.id
    listed = threads(service, user)["threads"]
    assert {t["id"]: [e["item"] for e in t["events"]] for t in listed} == {
        camping: ["tent", "sleeping-bag"],
        guitar: ["capo"],
    }
    assert listed[0]["events"][0]["probability"] == 1
    items = {item["item"]: item for item in recommend(service, user, at=T0 + 3)["items"]}
    assert [items["sleeping-mat"][key] for key in ("thread", "because", "title")] == [
        camping,
        "sleeping-bag",
        "Sleeping mat",
    ]
    assert [items["guitar-strap"][key] for key in ("thread", "because")] == [guitar, "capo"]


def test_a_seventh_interest_retires_the_first(service, user):
    post(service, user, *SHOP_ITEMS[::12])
    active = [thread["active"] for thread in threads(service, user)["threads"]]
    assert (active[0], sum(active)) == (False, 6)


def test_an_unknown_user_has_empty_lists(service, bundle, user):
    assert threads(service, user) == {
        "user": user,
        "model": bundle.id,
        "threads": [],
        "unallocated": [],
        "warnings": [],
    }


@pytest.mark.parametrize("keep_seen", [False, True])
def test_the_served_list_is_the_evaluators(service, trained, split, user, keep_seen):
    cases, ids = split.cases[:40], trained.catalog.ids
    (batch,) = batches(trained.runtime, cases)
    requests = [RecommendRequest(None, case.at_us, include_seen=keep_seen) for case in cases]
    expected = ranker_scores(trained.pipeline, trained.pipeline.queries(requests, batch.states, batch.histories))
    for number, (case, top) in enumerate(zip(cases, top_lists(trained.pipeline, cases, keep_seen), strict=True)):
        events = zip(case.history.items.tolist(), case.history.time_us.tolist(), strict=True)
        post(service, f"{user}{number}", *((ids[item], format_time(time_us)) for item, time_us in events))
        reply = recommend(service, f"{user}{number}", at=format_time(case.at_us), include_seen=keep_seen)
        # The very same items, but for those that the evaluator scores alike.
        served = [trained.catalog.index[item] for item in items_of(reply)]
        assert len(set(served)) == len(top)
        assert expected[number][served] == pytest.approx(expected[number][top], abs=1e-3)
        assert [item["score"] for item in reply["items"]] == pytest.approx(expected[number][top], abs=1e-3)


@pytest.mark.parametrize("history", [["tent", "capo"], []], ids=["threads", "popular"])
def test_filters_and_pages_are_parts_of_the_whole_list(service, bundle, user, history):
    post(service, user, *history)
    wait_for_counts()
    whole = items_of(recommend(service, user, k=500, at=T0))
    pages = [items_of(recommend(service, user, offset=offset, at=T0)) for offset in range(0, 150, 10)]
    assert [item for page in pages for item in page] == whole[:150]
    assert items_of(recommend(service, user, exclude=[*whole[:3], "unheard-of"], at=T0)) == whole[3:13]
    for names in (["Camping"], ["Camping", "Coffee", "Unheard of"], ["Unheard of"]):
        members = [item for item in whole if set(bundle.catalog.categories[bundle.catalog.index[item]]) & set(names)]
        assert items_of(recommend(service, user, k=30, category=names, at=T0)) == members
        assert bool(members) == ("Camping" in names)


@pytest.mark.slow
def test_concurrent_writers_through_two_workers_lose_and_double_nothing(service, bundle_path, store_url, user):
    """Each event is sent twice, once to each server, by writers that race; half of the events are late."""
    events = [{"user": user, "item": SHOP_ITEMS[n * 7 % 120], "timestamp": T0 + n * (-1) ** n} for n in range(80)]
    with serving(bundle_path, store_url) as other:

        def send(number):
            event, (writer, reader) = events[number // 2], (service, other)[:: (-1) ** number]
            accepted = ok(writer.post("/events", json=event))["accepted"]
            assert event["item"] not in items_of(recommend(reader, user, k=500))
            return accepted

        with ThreadPoolExecutor(12) as pool:
            assert sum(pool.map(send, range(160))) == 80
    ok(service.post("/events", json=[event | {"user": user + "calm"} for event in events]))
    assert len(stored(service, user)) == 80
    assert threads(service, user)["threads"] == threads(service, user + "calm")["threads"]
    assert_same_list(*(recommend(service, name, at=T0)["items"] for name in (user, user + "calm")))


def test_one_event_an_array_and_lines_are_all_taken(service, user):
    one, two, three = ({"user": user, "item": item} for item in ("tent", 7, "capo"))
    ok(service.post("/events", json=one))
    ok(service.post("/events", content=f"{json.dumps(two)}\r\n\n{json.dumps(three)}", headers=NDJSON))
    assert ok(service.post("/events", json=[]))["results"] == []
    assert sorted(event["item"] for event in stored(service, user)) == ["7", "capo", "tent"]


def test_where_an_events_id_comes_from(service, user):
    def twice(body, **headers):
        return sum(ok(service.post("/events", json=body, headers=headers))["accepted"] for _ in range(2))

    event = {"user": user, "item": "tent"}
    assert twice([event | {"id": "e"}, event | {"id": "e", "item": "capo"}]) == 1
    assert twice([event | {"timestamp": T0}, event | {"timestamp": T0, "type": "buy"}]) == 2
    assert twice([event, event], **{"Idempotency-Key": "k"}) == 2
    assert twice(event) == 2


def test_an_ignored_type_is_stored_but_not_used(service, user):
    assert statuses(ok(service.post("/events", json={"user": user, "item": "tent", "type": "return"}))) == ["stored"]
    assert threads(service, user)["unallocated"][0]["type"] == "return"


def test_results_are_in_input_order_across_many_users(service, user):
    events = [{"user": f"{user}{n % 150}", "item": "tent" if n % 3 else "unheard-of"} for n in range(310)]
    assert statuses(ok(service.post("/events", json=events))) == [
        "allocated" if n % 3 else "stored" for n in range(310)
    ]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("user", ""),
        ("user", 1.5),
        ("item", None),
        ("item", "x" * 257),
        ("id", True),
        ("timestamp", -1),
        ("timestamp", "soon"),
        ("timestamp", time.time() + 7200),
        ("rating", 5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_one_invalid_event_refuses_all_and_is_located(service, user, field, value):
    event = {"user": user, "item": "tent"}
    reply = service.post("/events", json=[event, event | {field: value}])
    assert (reply.status_code, reply.json()["detail"][0]["loc"]) == (422, ["body", 1, field])
    assert stored(service, user) == []


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xff\xfe\x00",
        b"null",
        b"[" * 10**5,
        b'{"user": "\\ud800", "item": "a"}',
        b'{"user": "u", "item": "a", "timestamp": NaN}',
        b'{"user": "u", "item": "a", "timestamp": 1e999}',
        b'{"user": ' + b"9" * 5000 + b', "item": "a"}',
        b'{"' + b"k" * 10**6 + b'": 1}',
        json.dumps([{}] * 10_000).encode(),
    ],
    ids=lambda body: ascii(body[-16:]),
)
def test_a_malformed_body_gets_a_short_422(service, body):
    reply = service.post("/events", content=body)
    assert reply.status_code == 422
    assert reply.json()["detail"]
    assert len(reply.content) < 4000


def test_too_much_is_413(service, user):
    event, padding = {"user": user, "item": "tent"}, b" " * 2**20
    for options in (
        {"json": [event] * 10_001},
        {"content": padding * 4 + b"[]"},
        {"content": iter([padding] * 5)},
    ):
        with httpx.Client(base_url=service.base_url, trust_env=False) as client:
            reply = client.post("/events", **options)
        assert reply.status_code == 413
        assert "at most" in reply.json()["detail"]
    assert stored(service, user) == []


@pytest.mark.parametrize(
    "path",
    [
        "u?k=0",
        "u?k=501",
        "u?k=x",
        "u?offset=491",
        "u?offset=-1",
        "u?exclude=",
        "u?" + "exclude=a&" * 1001,
        "u?at=soon",
        "u?at=1",
        "u?include_seen=maybe",
        "u" * 257,
    ],
    ids=lambda p: p[:12],
)
def test_a_bad_query_is_422(service, path):
    assert service.get(f"/recommend/{path}").status_code == 422


@pytest.mark.parametrize(
    ("path", "wrong", "right"),
    [
        ("/recommend/u", "categories", "category"),
        ("/recommend/u", "K", "k"),
        ("/rows/u", "includeSeen", "include_seen"),
        ("/similar/tent", "exclude[]", "exclude"),
        ("/threads/u", "explained", "explain"),
    ],
)
def test_an_unknown_parameter_is_named_with_the_nearest_known_one(service, path, wrong, right):
    (warning,) = ok(service.get(path, params={wrong: "1"}))["warnings"]
    assert f"'{wrong}'" in warning
    assert warning.endswith(f"Did you mean '{right}'?")
    assert ok(service.get(path, params={right: "1"}))["warnings"] == []


@pytest.mark.parametrize("path", ["/recommend/u", "/similar/tent"])
def test_warnings_of_unknown_parameters_are_few_and_short(service, path):
    reply = ok(service.get(f"{path}?{'x' * 9000}=1&%ff%00&" + "&".join(map(str, range(5000))) + "&k=2"))
    assert (len(reply["items"]), len(reply["warnings"])) == (2, 6)
    assert max(map(len, reply["warnings"])) < 400
    assert "5,002" in reply["warnings"][-1]


def test_a_post_warns_of_parameters_in_its_url(service):
    for path, body in (("/recommend", {"user": "u"}), ("/threads", {"user": "u"}), ("/events", [])):
        assert "'k' was ignored" in ok(service.post(f"{path}?k=3", json=body))["warnings"][0]


@pytest.mark.parametrize("path", ["/health/live", "/health/ready", "/metrics", "/ui"])
def test_a_monitor_may_ask_with_head(service, path):
    reply = service.head(path)
    assert (reply.status_code, reply.content) == (200, b"")


def test_positions_give_ids_throughout_a_long_batch(service, user):
    events = [{"user": f"{user}{n % 2}", "item": "unheard-of"} for n in range(600)]
    replies = [ok(service.post("/events", json=events, headers={"Idempotency-Key": "k"})) for _ in range(2)]
    assert [reply["accepted"] for reply in replies] == [600, 0]


def test_probes_and_the_reference(service, bundle):
    assert ok(service.get("/health/live")) == ok(service.get("/health/ready")) == {"status": "ok", "model": bundle.id}
    assert {"/events", "/recommend/{user}", "/threads/{user}"} <= set(ok(service.get("/openapi.json"))["paths"])
    assert service.get("/nowhere").json() == {"detail": "Not Found"}
