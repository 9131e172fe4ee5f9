"""Joining and erasing users."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from splitrec.service.errors import UnavailableError
from splitrec.service.users.merge import merge_users
from tests.support.data import SHOP_ITEMS, T0
from tests.support.replies import assert_same_list, ok, post, recommend, stored, threads
from tests.support.workers import Worker


def merge(service, source, into):
    return ok(service.post("/users/merge", json={"from": source, "into": into}))["moved"]


def test_a_merged_history_is_the_one_that_a_single_user_would_have(service, user):
    events = [(item, T0 + at) for at, item in enumerate(["tent", "capo", "unheard-of", "tarp", "chord-book"])]
    post(service, user + "visitor", *events[::2], events[1])
    post(service, user, *events[1::2])
    post(service, user + "single", *events)
    assert [merge(service, user + "visitor", user) for _ in range(2)] == [3, 0]
    assert threads(service, user) | {"user": ""} == threads(service, user + "single") | {"user": ""}
    assert_same_list(*(recommend(service, name, at=T0)["items"] for name in (user, user + "single")))
    assert stored(service, user + "visitor") == []
    post(service, user + "visitor", "flash")
    assert (merge(service, user, user), len(stored(service, user))) == (0, 5)


def test_two_events_that_share_only_an_id_are_both_kept(service, user):
    ok(service.post("/events", json=[{"user": user + item, "item": item, "id": "1"} for item in ("tent", "capo")]))
    merge(service, user + "tent", user + "capo")
    assert sorted(event["item"] for event in stored(service, user + "capo")) == ["capo", "tent"]


def test_merges_lose_nothing_to_concurrent_events_or_to_each_other(service, user):
    a, b = user + "a", user + "b"

    def act(n):
        if n % 3 == 2:
            return merge(service, *[a, b][:: (-1) ** n])
        return post(service, [a, b][n % 2], (SHOP_ITEMS[n], T0 + n))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(act, range(60)))
    merge(service, a, b)
    assert sorted(e["item"] for e in stored(service, b)) == sorted(SHOP_ITEMS[n] for n in range(60) if n % 3 != 2)


@pytest.mark.parametrize("mishap", ["crash", "event", "merge back"])
def test_a_mishap_between_the_copy_and_the_erasure(bundle, store_url, user, monkeypatch, mishap):
    with Worker(bundle, store_url) as worker:
        worker.send(user + "a", [("1", "tent", 1)])
        worker.send(user + "b", [("1", "capo", 2)])
        delete = worker.store.delete

        async def interrupted(*arguments):
            monkeypatch.undo()
            if mishap == "crash":
                raise UnavailableError
            if mishap == "event":
                await worker.sending(user + "a", [("2", "tarp", 3)])
            else:
                await merge_users(worker.engine, user + "b", user + "a")
            return await delete(*arguments)

        monkeypatch.setattr(worker.store, "delete", interrupted)
        (outcome,) = worker.together(merge_users(worker.engine, user + "a", user + "b"))
        if mishap == "crash":
            assert isinstance(outcome, UnavailableError)
            assert worker.run(merge_users(worker.engine, user + "a", user + "b")) == 0
        assert worker.replay(user + "a").events == []
        items = [event.item for event in worker.replay(user + "b").events]
        assert items == ["tent", "capo"] + ["tarp"] * (mishap == "event")
