"""The importer's batches, retries and messages, against a scripted service."""

import json
from http.server import BaseHTTPRequestHandler

import pytest

from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.events import read_log
from splitrec.training.progress import Progress
from splitrec.transfer import importer
from tests.support.data import T0
from tests.support.web import web_server

DROP = None  # the connection closes with no reply


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {"model": "m"})

    def do_POST(self):
        events = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, count = self.server.statuses.pop(0), len(events["user"])
        detail = [{"loc": ["body", "item", 0], "msg": "is bad"}]
        if status == 200:
            reply = {"accepted": count, "unusable": count, "duplicates": 0, "expired": 0, "model": "m", "warnings": []}
            self.reply(200, reply | self.server.extra)
        elif status is not DROP:
            self.reply(status, {"detail": detail if status == 422 else "no"})

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def server():
    with web_server(Scripted) as server:
        yield server


@pytest.fixture
def send(server, tmp_path, monkeypatch):
    """Imports 5,001 events, the newest on line 2, into a service that answers with these statuses in turn."""
    (tmp_path / "log.csv").write_text("user,item,time\n" + "".join(f"u,i,{T0 - n}\n" for n in range(5001)))
    notes, pauses_s, progress = [], [], Progress()
    progress.note = notes.append
    monkeypatch.setattr("time.sleep", pauses_s.append)

    def send(*statuses, **extra):
        server.statuses, server.extra = list(statuses), extra
        with importer.connect(f"http://127.0.0.1:{server.server_port}", "", progress) as client:
            return importer.send_log(client, read_log(tmp_path / "log.csv"), progress), notes, pauses_s

    return send


def test_an_unavailable_service_is_tried_again(send):
    counts, notes, pauses_s = send(200, 503, DROP, 200)
    assert (counts, pauses_s) == ({"stored": 5001}, [0.5, 1])
    retries = [f"The service is unavailable; trying again in {pause_s} s" for pause_s in pauses_s]
    assert notes == ["5,000 of 5,001 events", *retries, "5,001 of 5,001 events"]


@pytest.mark.parametrize(
    ("statuses", "message"),
    [
        ([422], "refused line 2: item is bad"),
        ([401], "needs --key"),
        ([403], "needs --key"),
        ([502], 'answered 502: .{"detail": "no"}'),
        ([503] * 7, "answered 503"),
        ([DROP] * 7, "^the connection to the service failed: RemoteProtocolError"),
    ],
)
def test_a_failure_says_how_far_the_import_came(send, statuses, message):
    with pytest.raises(SplitrecError, match=f"{message}.* 5,000 of 5,001 events were sent before that"):
        send(200, *statuses)


def test_warnings_are_passed_on_briefly(send):
    _, notes, _ = send(200, 200, warnings=[f"number {n}" for n in range(8)])
    said = [note for note in notes if "warn" in note]
    assert said[:-1] == [f"The service warns: number {n}" for n in range(5)]
    assert said[-1] == "The service gave 16 warnings in all"
