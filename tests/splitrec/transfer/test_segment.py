"""Segment's protocol: from both makers' SDKs, from a page, in an exported file and in a stream."""

import json
import random
import subprocess
import time
from collections import Counter

import pytest
from rudderstack.analytics.client import Client as RudderStack
from segment.analytics import Client as Segment

from harness.servers import SPLITREC, clean_environment, serving
from splitrec.model.segment import CAUSES, UnusableError, meaning_of
from splitrec.model.times import format_time
from tests.support.data import SHOP_ITEMS
from tests.support.files import lines_of, write
from tests.support.replies import ok

WRITE, ADMIN, READ, PUBLIC = (f"{scope}-key-0123456789" for scope in ("write", "admin", "read", "public"))
NOW_S = int(time.time())


@pytest.fixture(scope="module")
def server(bundle_path, redis_url):
    keys = "--write-keys", WRITE, "--admin-keys", ADMIN, "--read-keys", READ, "--public-keys", PUBLIC
    with serving(bundle_path, redis_url, "--key-prefix", "segment", *keys) as server:
        server.headers["Authorization"] = f"Bearer {ADMIN}"
        yield server


def send(server, *messages, key=WRITE, **options):
    return server.post("/v1/batch", content=json.dumps({"batch": messages}), auth=(key, ""), **options)


def viewed(user, item="tent", **more):
    return {"type": "track", "event": "Product Viewed", "userId": user, "properties": {"product_id": item}} | more


def events_of(server, user):
    return [(event["item"], event["type"], event["value"]) for event in ok(server.get(f"/users/{user}"))["events"]]


@pytest.mark.parametrize("sdk", [Segment, RudderStack])
def test_an_sdk_needs_only_the_address_and_a_key(server, user, sdk):
    failures, visitor = [], f"visitor-{user}"
    client = sdk(WRITE, host=server.url, upload_interval=0.05, on_error=lambda error, _: failures.append(error))
    client.page(anonymous_id=visitor, name="Home")
    listed = [{"product_id": "tarp", "position": 22}, {"product_id": "tent", "position": 21}]
    client.track(anonymous_id=visitor, event="Product List Viewed", properties={"products": listed})
    client.track(anonymous_id=visitor, event="Product Viewed", properties={"product_id": "tent", "price": float("nan")})
    client.identify(user, traits={"email": "a@example.com", "address": {"country": "DE"}}, anonymous_id=visitor)
    lines = [{"product_id": "tent", "price": 90, "quantity": 2}, {"sku": "tarp", "price": "19.90"}]
    for _ in range(2):
        client.track(user, event="Order Completed", properties={"products": lines}, message_id="order-1")
    client.track(user, event="Order Refunded", properties={"products": lines[1:]})
    client.track(anonymous_id=f"old-{user}", event="Product Added", properties={"product_id": "capo"})
    client.alias(f"old-{user}", user)
    client.shutdown()

    bought = [("tent", "Order Completed", 180), ("tarp", "Order Completed", 19.9), ("tarp", "Order Refunded", 19.9)]
    others = [("capo", "Product Added", None), ("tent", "Product Viewed", None)]
    assert Counter(events_of(server, user)) == Counter(bought + others)
    stored = ok(server.get(f"/users/{user}"))
    assert [(shown["items"], shown["positions"]) for shown in stored["impressions"]] == [(["tent", "tarp"], [21, 22])]
    assert (stored["attributes"], events_of(server, visitor), failures) == ({"country": "DE"}, [], [])


def test_a_bad_message_is_counted_by_its_cause_and_costs_no_other(server, user):
    def refused():
        return ok(server.get("/stats?days=1"))["days"][-1]["refused"]

    bad = [7, viewed(None), viewed(user, None), viewed(user, ["x"]), viewed(user, timestamp="2099-01-01")]
    before, reply = refused(), ok(send(server, *bad, viewed(user)))
    assert reply["refused"] == [{"position": at, "cause": cause} for at, cause in enumerate(CAUSES[:5])]
    assert (reply["accepted"], len(events_of(server, user))) == (1, 1)
    assert [count - before[cause] for cause, count in refused().items()] == [1, 1, 1, 1, 1, 0]
    assert 'splitrec_messages_refused_total{cause="bad_item"} 1.0' in server.get("/metrics").text


def test_no_shape_of_a_message_fails_the_batch(server, user):
    rng, odd = random.Random(0), [None, "", "x" * 300, 0, -1, 1e308, 10**30, 1.5, True, [], [[]], {}, {"a": 1}, "\0"]
    product = {"product_id": "tent", "price": 1, "quantity": 1, "position": 1}
    whole = viewed(user, messageId="m", anonymousId="v", timestamp=NOW_S, sentAt=NOW_S, receivedAt=NOW_S, traits={})
    whole |= {"properties": {"products": [product], "recommendation": "r"}, "context": {"location": {"country": "DE"}}}

    def damaged(value):
        if rng.random() < 0.12:
            return rng.choice(odd)
        if isinstance(value, dict):
            return {key: damaged(inner) for key, inner in value.items()}
        return list(map(damaged, value)) if isinstance(value, list) else value

    kinds = [{"event": name} for name in ("Order Completed", "Product List Viewed", "x")] + [{"type": "identify"}]
    assert ok(send(server, *(damaged(whole | rng.choice(kinds)) for _ in range(200))))["accepted"] > 0


@pytest.mark.parametrize(
    ("more", "behind_s"),
    [({}, 0), ({"sentAt": NOW_S - 5}, 0), ({"sentAt": NOW_S - 7200}, 7200), ({"sentAt": 1e9, "receivedAt": NOW_S}, 0)],
)
def test_a_wrong_clock_is_corrected_once(more, behind_s):
    meaning = meaning_of(viewed("u", timestamp=NOW_S - 9000, **more), received_us=NOW_S * 10**6)
    assert meaning.time_us == (NOW_S - 9000 + behind_s) * 10**6


def test_a_message_about_no_product_means_nothing():
    with pytest.raises(UnusableError, match="no_item"):
        meaning_of({"type": "track", "event": "Signed Up", "userId": "u", "properties": {"id": "form-1"}})


def test_keys(server, user):
    in_body = {"headers": {"Authorization": ""}, "json": viewed(user) | {"writeKey": WRITE}}
    assert ok(server.post("/v1/track", **in_body))["accepted"] == 1
    assert server.post("/v1/track", **in_body | {"json": viewed(user)}).status_code == 401
    assert [send(server, viewed(user), key=key).status_code for key in ("wrong", READ, ADMIN)] == [401, 403, 200]
    assert "--public-keys" in send(server, viewed(user), headers={"Origin": "https://shop.example"}).json()["detail"]
    assert server.post("/events", json=[], headers={"Authorization": f"Bearer {PUBLIC}"}).status_code == 403


def test_a_public_key_adds_views_and_nothing_else(server, user):
    others = [
        viewed(user, event="Order Completed"),
        {"type": "alias", "userId": "thief", "previousId": user},
        {"type": "identify", "userId": user, "traits": {"country": "XX"}},
        {"type": "delete", "userId": user},
    ]
    reply = ok(send(server, viewed(user), *others, key=PUBLIC, headers={"Origin": "https://shop.example"}))
    assert [refusal["cause"] for refusal in reply["refused"]] == ["not_allowed"] * 4
    assert events_of(server, user) == [("tent", "Product Viewed", None)]


def made_up_messages(seed, prefix):
    """Visitors log in and out, and some users are deleted and come back."""
    rng, messages = random.Random(seed), []
    for number in range(80):
        user, visitor = f"{prefix}user-{rng.randrange(3)}", f"{prefix}visitor-{rng.randrange(3)}"
        lines = [
            {"product_id": item, "price": 2, "quantity": 3, "position": rng.randrange(9)}
            for item in rng.choices(SHOP_ITEMS, k=2)
        ]
        kind = rng.choice(["Product Added", "Order Completed", "Product List Viewed"])
        track = {"type": "track", "event": kind, "properties": {"products": lines}}
        calls = [track | {"userId": user}, track | {"anonymousId": visitor}, {"type": "page", "anonymousId": visitor}]
        calls += [{"type": "identify", "userId": user, "anonymousId": visitor}, {"type": "delete", "userId": user}]
        stamp = {"messageId": f"m{number}", "timestamp": format_time((NOW_S - 1000 + number) * 10**6)}
        messages.append(rng.choices(calls, [5, 5, 1, 2, 0.3])[0] | stamp)
    return messages


def all_stored(server, prefix):
    users = (ok(server.get(f"/users/{prefix}{kind}-{number}")) for kind in ("user", "visitor") for number in range(3))
    return [
        (user["events"], [(shown["id"], shown["items"], shown["positions"]) for shown in user["impressions"]])
        for user in users
    ]


@pytest.mark.parametrize("seed", [1, 3, 24])
def test_messages_mean_the_same_in_a_request_and_in_a_file_and_when_they_come_again(server, output, user, seed):
    live, filed = f"live-{user}", f"file-{user}"
    ok(send(server, *made_up_messages(seed, live)))
    expected = all_stored(server, live)
    assert any(events for events, _ in expected)
    path = write("a.jsonl", lines_of(made_up_messages(seed, filed)))
    for _ in range(2):
        output("import", path, "--url", server.url, "--key", WRITE)
        assert all_stored(server, filed) == expected
    ok(send(server, *made_up_messages(seed, live)))
    assert all_stored(server, live) == expected


@pytest.mark.slow
def test_they_mean_the_same_in_a_stream(server, user):
    ok(send(server, *made_up_messages(0, f"live-{user}")))
    text = lines_of(message | {"sentAt": message["timestamp"]} for message in made_up_messages(0, user))
    command = [*SPLITREC, "import", "-", "--url", server.url, "--key", WRITE]
    subprocess.run(command, input=text, text=True, env=clean_environment(), check=True)
    assert all_stored(server, user) == all_stored(server, f"live-{user}")
