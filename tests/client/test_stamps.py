"""The times that the client gives to events, and its replies, against a scripted service."""

import json
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler

import pytest
from splitrec_client import Client, ClientError

from tests.support.web import web_server

TENT = {"user": "u", "item": "tent"}
YEAR_S = 365 * 86_400
real_time = time.time


class Scripted(BaseHTTPRequestHandler):
    """Its clock is `ahead_s` ahead of the real one."""

    def do_GET(self):
        self.server.gets += 1
        self.reply(200, {"items": []})

    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        body = {
            "accepted": 0,
            "duplicates": 0,
            "expired": 0,
            "model": "m",
            "results": [],
            "warnings": [],
            **self.server.extra,
        }
        self.reply(self.server.statuses.pop(0) if self.server.statuses else 200, body)

    def reply(self, status, body):
        self.send_response_only(status)
        self.send_header("Date", self.date_time_string(real_time() + self.server.ahead_s))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def service():
    with web_server(Scripted) as server:
        server.bodies, server.statuses, server.extra, server.ahead_s, server.gets = [], [], {}, 0, 0
        yield server


@pytest.fixture
def client(service):
    url = f"http://127.0.0.1:{service.server_port}"
    with Client(url, batch_size=3, retry_policy=lambda _, retried: None if retried else 0) as client:
        yield client


def times(events):
    return [datetime.fromisoformat(event["timestamp"]).timestamp() for event in events]


def test_a_retry_is_the_same_request(service, client):
    service.statuses = [503, 200, 503, 503]
    with pytest.raises(ClientError) as failure:
        client.send_events([TENT, TENT, TENT | {"id": "mine"}, TENT | {"timestamp": None}])
    client.send_events(failure.value.unsent)
    first, again, *last = service.bodies
    assert (first, last) == (again, [failure.value.unsent] * 3)
    sent = first + last[0]
    assert (len({event["id"] for event in sent}), sent[2]["id"], service.gets) == (4, "mine", 1)
    assert times(sent) == sorted(set(times(sent)))


def test_an_event_with_a_time_is_sent_as_it_is(service, client):
    events = [TENT | {"timestamp": given} for given in ("2026-01-05", "soon", 1e300)]
    list(client.stream_events(events))
    assert (service.bodies, service.gets) == ([events], 0)


@pytest.mark.parametrize("ahead_s", [0, 600, -600, YEAR_S, -YEAR_S])
def test_a_wrong_clock_gives_way_to_the_services(service, client, ahead_s):
    service.ahead_s, before_s = ahead_s, time.time()
    list(client.stream_events([TENT]))
    assert before_s - 2 <= times(service.bodies[0])[0] - ahead_s <= time.time()


@pytest.mark.parametrize("jump_s", [YEAR_S, -YEAR_S])
def test_a_clock_that_is_set_between_two_calls(service, client, monkeypatch, jump_s):
    client.send_events([TENT])
    monkeypatch.setattr("time.time", lambda: real_time() + jump_s)
    client.send_events([TENT])
    first_s, second_s = times(service.bodies[0] + service.bodies[1])
    assert first_s < second_s < real_time() + 1


@pytest.mark.parametrize(
    "spell", [lambda at: at, datetime.isoformat, datetime.timestamp, lambda at: str(int(1000 * at.timestamp()))]
)
def test_an_event_follows_the_one_before_it_even_if_that_is_ahead(service, client, spell):
    ahead = datetime.now(UTC).replace(microsecond=0) + timedelta(minutes=30)
    client.send_events([TENT | {"timestamp": spell(ahead)}, TENT, TENT | {"user": "other"}])
    own_s, others_s = times(service.bodies[0][1:])
    assert others_s < time.time() + 1 < ahead.timestamp() <= own_s


def test_the_warnings_of_all_batches_are_gathered(service, client):
    service.extra = {"warnings": ["Mind"]}
    assert client.send_events([TENT] * 4)["warnings"] == ["Mind", "Mind"]
