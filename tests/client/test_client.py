"""The Python client, against the real server."""

import re
from datetime import UTC, datetime
from typing import is_typeddict

import pytest
from splitrec_client import Client, ClientError, _shapes

from harness import ROOT
from harness.faults.proxy import lossy_proxy
from harness.servers import free_port, serving
from splitrec.service import responses as replies

KEY = "client-0123456789abcdef"


@pytest.fixture(scope="module")
def lossy(shared_redis, bundle_path):
    with lossy_proxy(shared_redis.port) as proxy, serving(bundle_path, f"{proxy.url}/3", "--admin-keys", KEY) as server:
        yield proxy, server.url


@pytest.fixture
def client(lossy):
    with Client(lossy[1], key=KEY, batch_size=3) as client:
        yield client


def history(client, user):
    reply = client.threads(user)
    events = [event for thread in reply["threads"] for event in thread["events"]] + reply["unallocated"]
    return [event["item"] for event in sorted(events, key=lambda event: event["position"])]


def test_every_route(client, bundle, user):
    noon = datetime(2026, 1, 5, 12, tzinfo=UTC)
    sent = client.send_events({"user": user, "item": item, "timestamp": noon} for item in ["tent", 7, "x", "capo", "x"])
    assert [result["status"] for result in sent["results"]] == ["allocated"] * 2 + ["stored", "allocated", "duplicate"]
    assert (sent["accepted"], sent["duplicates"], sent["model"]) == (4, 1, client.model()["id"])
    listed = client.recommend(user, k=50, at=noon, category="Camping", exclude="tarp")
    assert (len(listed["items"]), listed["at"]) == (10, "2026-01-05T12:00:00Z")
    assert client.recommend(events=[{"item": "tent"}], candidates=["flash", "tarp"])["items"][0]["item"] == "tarp"
    assert len(client.rows(user, k=2)["rows"]) == len(client.threads(user)["threads"])
    assert client.threads(user, explain=True)["threads"][0]["events"][0]["explain"]["epsilon"] == 0.5
    assert len(client.similar("größe 42", k=50, category=["Dogs", "Coffee"])["items"]) == 24
    assert client.merge(user, into=user + "2")["moved"] == 4
    assert client.send_events([])["results"] == []


def test_a_list_can_do_without_its_pages_item(client, user):
    own = client.page(user, item="tent", lists=[{"item": [], "candidates": ["tent", "tarp"]}])["lists"][0]
    assert {entry["item"] for entry in own["items"]} == {"tent", "tarp"}


@pytest.mark.parametrize("name", [".", "..", "org/42", "a?b#c", "%2F", " é\n", "/"])
def test_any_id_is_safe_in_a_path(client, name):
    assert client.put_items([{"item": name, "title": name}]) == {"updated": 1, "not_in_model": 1}
    assert client.item(name)["title"] == name
    client.send_events([{"user": name, "item": "tent"}])
    assert history(client, name) == ["tent"]
    client.delete_user(name)
    assert history(client, name) == []


def test_retries_after_lost_replies_double_nothing(client, lossy, user):
    proxy, url = lossy
    events = [{"user": user, "item": "tent"}] * 9
    proxy.is_losing, proxy.writes = True, 0
    try:
        assert client.send_events(events)["duplicates"] == 3
        with Client(url, key=KEY, batch_size=3, retries=0) as impatient, pytest.raises(ClientError) as failure:
            impatient.send_events(events)
    finally:
        proxy.is_losing = False
    assert (failure.value.status, len(failure.value.unsent)) == (503, 3)
    client.send_events(failure.value.unsent)
    assert history(client, user) == ["tent"] * 18
    assert events[0] == {"user": user, "item": "tent"}


def test_an_import_goes_in_batches_and_survives_lost_replies(client, lossy, user):
    items, noon = ["tent", 7, "x", "capo", "x", "tarp", "easel"], datetime(2026, 1, 5, 12, tzinfo=UTC)
    columns = {"user": [user] * 7, "item": items, "timestamp": [noon] * 7, "type": None}
    counts = {"accepted": 6, "unusable": 1, "duplicates": 1, "expired": 0, "warnings": []}
    assert client.import_events(columns) == counts | {"model": client.model()["id"]}
    proxy, _ = lossy
    proxy.is_losing, proxy.writes = True, 0
    try:
        assert client.import_events(columns | {"user": [user + "2"] * 7})["duplicates"] > 1
    finally:
        proxy.is_losing = False
    assert history(client, user + "2") == history(client, user) == ["tent", "7", "x", "capo", "tarp", "easel"]
    with pytest.raises(ClientError, match="422") as failure:
        client.import_events(columns | {"id": [None] * 6 + [""]})
    assert failure.value.detail[0]["loc"] == ["body", "id", 6]
    for mistake in ({"item": items[1:]}, {"user": "1234567"}):
        with pytest.raises(ValueError, match="lists of one length"):
            client.import_events(columns | mistake)
    assert client.import_events({"user": [], "item": [], "timestamp": []})["accepted"] == 0


def test_an_import_keeps_within_the_body_limit(lossy, user):
    columns = {"user": [user] * 900, "item": ["🙂" * 256] * 900, "type": ["🙂" * 256] * 900}
    with Client(lossy[1], key=KEY, timeout_s=60) as client:
        assert client.import_events(columns | {"timestamp": range(10**9, 10**9 + 900)})["accepted"] == 900


def test_a_batch_keeps_within_the_body_limit(lossy, user):
    with Client(lossy[1], key=KEY, timeout_s=60) as client:
        assert client.put_items({"item": f"{user}{n}", "title": "é" * 4000} for n in range(200))["updated"] == 200


def test_errors_say_what_and_where(client, lossy, user):
    with pytest.raises(ClientError, match="422") as failure:
        client.send_events([{"user": user, "item": "tent"}] * 4 + [{"user": user, "item": ""}])
    assert failure.value.detail[0]["loc"] == ["body", 4, "item"]
    with Client(lossy[1]) as keyless, pytest.raises(ClientError, match="401: send a valid key"):
        keyless.model()
    with Client(f"http://127.0.0.1:{free_port()}", retries=1) as lost, pytest.raises(ClientError, match="no answer"):
        lost.model()


def test_a_silent_service_times_out(lossy, shared_redis, user):
    with Client(lossy[1], key=KEY, timeout_s=0.1, retries=0) as client, shared_redis.frozen():  # noqa: SIM117
        with pytest.raises(ClientError, match="Timeout"):
            client.recommend(user)


def test_its_types_have_the_services_fields():
    served = vars(replies) | {"ThreadEvent": replies.ExplainedEvent}
    shapes = {name: shape for name, shape in vars(_shapes).items() if is_typeddict(shape) and name in served}
    assert len(shapes) > 15
    for name, shape in shapes.items():
        assert set(shape.__annotations__) == set(served[name].__dataclass_fields__), name


def test_the_readmes_example(service, capsys):
    example = re.search(r"```python\n(.*?)```", (ROOT / "client/README.md").read_text(), re.DOTALL)
    exec(example[1].replace("http://127.0.0.1:8000", service.url).replace("org/42", "readme/42"))
    assert "because of tent" in capsys.readouterr().out


def test_a_retry_of_more_events_than_a_history_keeps_changes_nothing(lossy, user):
    events = [{"user": user, "item": ("tent", "tarp", "capo")[n % 3], "id": f"e{n}"} for n in range(1300)]
    with Client(lossy[1], key=KEY, timeout_s=60, batch_size=2000) as client:
        with pytest.raises(ClientError) as failure:
            client.send_events([*events, {"user": user, "item": ""}])
        stamped = failure.value.unsent[:-1]
        assert all(event["timestamp"] for event in stamped)
        assert [client.send_events(stamped)["accepted"] for _ in range(2)] == [1300, 0]
        assert history(client, user) == [event["item"] for event in events[300:]]
        assert [event["id"] for event in client.user(user)["events"]] == [event["id"] for event in events]
