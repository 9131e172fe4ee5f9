"""Short ways to ask the service and to read its answers."""

import time
from urllib.parse import quote

import pytest


def path_of(route, user):
    return f"/{route}/{quote(user, safe='').replace('.', '%2E')}"


def ok(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()


def post(client, user, *events, **options):
    """Each event is an item, or (item, timestamp)."""
    bodies = [{"item": e} if isinstance(e, str) else {"item": e[0], "timestamp": e[1]} for e in events]
    return ok(client.post("/events", json=[{"user": user, **body} for body in bodies], **options))


def wait_for_counts():
    """A worker sends its counts four times a second, and the others read them as often."""
    time.sleep(0.8)


def threads(client, user):
    return ok(client.get(path_of("threads", user)))


def recommend(client, user, **params):
    return ok(client.get(path_of("recommend", user), params=params))


def without_id(reply):
    return reply | {"id": None}


def items_of(reply):
    return [entry["item"] for entry in reply["items"]]


def stored(client, user):
    """All of a user's events, thread by thread and then the unallocated."""
    reply = threads(client, user)
    return [event for thread in reply["threads"] for event in thread["events"]] + reply["unallocated"]


def statuses(reply):
    return [result["status"] for result in reply["results"]]


def assert_same_list(first, second):
    """Two lists of recommendations. A stored state is rounded, so items that all but tie may change places."""
    first, second = ([entry if isinstance(entry, dict) else vars(entry) for entry in each] for each in (first, second))
    assert [entry["score"] for entry in first] == pytest.approx([entry["score"] for entry in second], abs=1e-3)
    others = {entry["item"]: entry for entry in second}
    for entry in first:
        if entry["score"] > second[-1]["score"] + 2e-3:
            assert entry == others[entry["item"]] | {"score": pytest.approx(others[entry["item"]]["score"], abs=1e-3)}
