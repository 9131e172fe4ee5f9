"""Faults that users of other recommenders have met, each with its right result, through the real server."""

import pytest

from harness.servers import serving
from tests.support.data import ALL_ITEMS, FILLERS, ODD_ITEMS, SHOP_ITEMS, T0
from tests.support.replies import assert_same_list, items_of, ok, path_of, post, recommend, statuses, stored, threads

pytestmark = pytest.mark.slow


def test_real_ids_are_neither_refused_nor_merged(service, user):
    assert statuses(post(service, user, *ODD_ITEMS)) == ["allocated"] * 7
    assert sorted(event["item"] for event in stored(service, user)) == sorted(ODD_ITEMS)
    assert set(ODD_ITEMS) <= set(items_of(recommend(service, user, k=500, include_seen=True)))


@pytest.mark.parametrize(
    "name",
    ["org/42", "bob/", "/", "..", "a\nb\n", "a b+c?d#e%2F", "größe <b>", "\x00", "😀" * 256],
    ids=lambda n: ascii(n[:9]),
)
def test_any_text_is_a_user_in_a_path(service, user, name):
    post(service, "bob", ("capo", T0))
    post(service, name, "tent")
    assert [event["item"] for event in stored(service, name)] == ["tent"]
    assert recommend(service, name)["user"] == name
    assert ok(service.delete(path_of("users", name)))["user"] == name
    assert stored(service, name) == []
    assert len(stored(service, "bob")) == 1


def assert_five_separate_users(client):
    items = dict(zip(["a", "a:seen", "a*", "{a}", "}a"], SHOP_ITEMS, strict=False))
    ok(client.post("/events", json=[{"user": name, "item": item} for name, item in items.items()]))
    assert {name: [event["item"] for event in stored(client, name)] for name in items} == {
        n: [i] for n, i in items.items()
    }
    assert {recommend(client, name)["source"] for name in items} == {"threads"}


def test_ids_do_not_collide_with_key_syntax(service):
    assert_five_separate_users(service)


def test_ids_do_not_collide_with_key_syntax_on_a_cluster(bundle_path, cluster_url):
    with serving(bundle_path, cluster_url) as client:
        assert_five_separate_users(client)


def test_time_units(service, user):
    spellings = [T0, T0 * 1000, "2026-01-05T10:00:00Z", "2026-01-05T12:00:00+02:00"]
    assert statuses(post(service, user, *(("tent", time) for time in spellings))) == [
        "allocated",
        *["duplicate"] * 3,
    ]
    assert stored(service, user)[0]["timestamp"] == "2026-01-05T10:00:00Z"
    assert {recommend(service, user, at=time)["at"] for time in spellings} == {"2026-01-05T10:00:00Z"}


def test_times_keep_their_seconds_and_microseconds(service, user):
    post(service, user, ("tent", T0 + 1), ("tent", "2026-01-05T10:00:00.000001Z"), ("tent", T0))
    assert [event["timestamp"][17:] for event in stored(service, user)] == ["00Z", "00.000001Z", "01Z"]


def test_late_events(service, user):
    events = [("tent", T0), ("capo", T0 + 60), ("sleeping-bag", T0 + 120)]
    for event in events:
        post(service, user, event)
    for at in (2, 0, 1):
        post(service, user + "late", events[at])
    assert threads(service, user + "late")["threads"] == threads(service, user)["threads"]
    assert_same_list(*(recommend(service, name, at=T0)["items"] for name in (user, user + "late")))


def test_ties_keep_their_order(service, user):
    post(service, user, ("z", T0), ("a", T0))
    post(service, user, ("m", T0))
    post(service, user, ("earlier", T0 - 1))
    assert [event["item"] for event in stored(service, user)] == ["earlier", "z", "a", "m"]


def test_repeat_views_do_not_collapse_and_retries_do(service, user):
    events = [("tent", T0), ("capo", T0 + 1), ("tent", T0 + 2)]
    for accepted, duplicates in ((3, 0), (0, 3)):
        reply = post(service, user, *events)
        assert (reply["accepted"], reply["duplicates"], len(stored(service, user))) == (
            accepted,
            duplicates,
            3,
        )


def test_seen_items_never_return(service, user):
    post(service, user, *FILLERS)
    assert set(items_of(recommend(service, user, k=500))) == set(ALL_ITEMS) - set(FILLERS)


def test_short_lists(service, user):
    post(service, user, *ALL_ITEMS[12:])
    assert len(items_of(recommend(service, user, k=10))) == 10
    assert sorted(items_of(recommend(service, user, k=50))) == sorted(ALL_ITEMS[:12])


def test_a_fallback_says_so(service, user):
    nobody = recommend(service, user)
    post(service, user, "unheard-of")
    for reply in (nobody, recommend(service, user)):
        assert (reply["source"], len(reply["items"])) == ("popular", 10)
        assert {(item["thread"], item["because"]) for item in reply["items"]} == {(None, None)}


def test_a_new_user_gets_a_personal_list_after_one_event(service, user):
    (result,) = post(service, user, "tent")["results"]
    reply = recommend(service, user, k=3)
    assert reply["source"] == "threads"
    assert set(items_of(reply)) <= set(SHOP_ITEMS[1:12])
    assert {(item["thread"], item["because"]) for item in reply["items"]} == {(result["thread"], "tent")}


def test_a_new_item_is_stored_and_used_once_a_model_knows_it(service, next_bundle_path, store_url, user):
    assert statuses(post(service, user, "hammock")) == ["stored"]
    assert [event["item"] for event in threads(service, user)["unallocated"]] == ["hammock"]
    with serving(next_bundle_path, store_url) as newer:
        assert threads(newer, user)["unallocated"] == []
        assert recommend(newer, user)["source"] == "threads"
