"""What an earlier release stored opens whole. Each folder here is a sample that `sample.py` made."""

import json

import numpy as np
import pytest

from harness.servers import serving
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest, ThreadedHistory
from splitrec.training.export.refresh import refresh_bundle
from tests.formats.sample import FANS, LIVE, answers, counts, exports
from tests.support.data import T0
from tests.support.pipelines import on_cpu_tensors, similar_to
from tests.support.replies import items_of, ok, post, recommend, statuses, threads

pytestmark = pytest.mark.slow

USERS = ("org/42", "trimmed")  # those of format 1
LATER = ["2"]


def in_order(reply):
    events = [event for thread in reply["threads"] for event in thread["events"]] + reply["unallocated"]
    return sorted(events, key=lambda event: event["position"])


def parsed(files):
    return {name: list(map(json.loads, lines)) for name, lines in files.items()}


def assert_covers(found, expected):
    """Replies may gain fields, and a last digit may differ on another processor."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_covers(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_covers(*pair)
    else:
        assert found == (pytest.approx(expected, abs=1e-3) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("release", ["1"])
def test_a_store_of_format_1_gives_the_same_answers_and_takes_events(sample, sample_store):
    """The first user has had an item that the bundle lacks. It is live now, so that event has a thread."""
    expected = json.loads((sample / "answers.json").read_text())
    with serving(sample / "models", sample_store) as client:
        found = {
            "threads": [threads(client, user) for user in USERS],
            "items": [ok(client.get(f"/items/{own['item']}")) for own in expected["items"]],
        }
        visit = [event for thread in expected["threads"][0]["threads"] for event in thread["events"]]
        visit = [{key: event[key] for key in ("item", "timestamp", "id", "type")} for event in visit]
        asked = [{"events": visit}, {"user": USERS[1]}]
        lists = [
            ok(client.post("/recommend", json={**who, "at": T0 + 100, "k": 5, "exclude": [LIVE]})) for who in asked
        ]
        assert statuses(post(client, USERS[0], ("tent", T0 + 2), ("tent", T0 + 9))) == ["duplicate", "allocated"]
        # That release had trimmed this event and kept no copy, so it is taken again.
        assert post(client, USERS[1], ("coffee-beans", T0))["accepted"] == 1
    for reply, before in zip(lists, expected.pop("lists"), strict=True):
        # The built-in ranker gives other scores than that release did, to much the same items.
        assert len(set(items_of(reply)) & {entry["item"] for entry in before}) >= 4
    now, before = found["threads"].pop(0), expected["threads"].pop(0)
    assert ([event["item"] for event in before["unallocated"]], now["unallocated"]) == ([LIVE], [])
    before["unallocated"][0]["title"] = "Größe"
    assert_covers(in_order(now), in_order(before))
    assert_covers(found, expected)


@pytest.mark.parametrize("release", LATER)
def test_a_store_opens_whole_and_goes_on(sample, sample_store, tmp_path):
    expected = json.loads((sample / "answers.json").read_text())[sample_store.partition(":")[0]]
    bundle = open_bundle(sample / "models" / registry_at(sample / "models").published()[-1])
    assert parsed(exports(sample_store, tmp_path)) == parsed(expected.pop("exports"))  # before any worker opens it
    assert counts(bundle, sample_store) == expected.pop("counts")
    with serving(sample / "models", sample_store) as client:
        assert_covers(answers(client, expected["items"]), expected)
        changed, hidden, deleted, *_ = bundle.catalog.ids
        asked = {"user": "buyer", "candidates": [changed, hidden, deleted, LIVE, bundle.catalog.ids[50]]}
        assert {own["item"] for own in ok(client.post("/recommend", json=asked))["items"]} == {changed, LIVE}
        retry = {"user": "buyer", "item": bundle.catalog.ids[10], "type": "purchase", "id": "order-1"}
        assert statuses(ok(client.post("/events", json=[retry, retry | {"id": "2"}]))) == ["duplicate", "allocated"]
        # A user's record still says what they added to the results, so erasing them takes that back.
        ok(client.delete(f"/users/{FANS[0]}"))
        recommend(client, FANS[1], scenario="home")
        variants = ok(client.get("/scenarios/home/results"))["variants"]
        assert [sum(own[name] for own in variants) for name in ("users", "lists", "value")] == [11, 12, 137.5]


@pytest.mark.parametrize("release", LATER)
def test_a_bundle_keeps_all_of_its_parts(sample):
    bundle = open_bundle(sample / "models" / registry_at(sample / "models").published()[-1])
    assert bundle.runtime.types.names == ["view", "cart", "purchase"]
    assert bundle.catalog.fields_of(bundle.catalog.index["goldcrumb-dough-scraper"])["price"] == 3.99
    assert bundle.partners.weights.any()
    assert bundle.manifest.settings.negative_types == ("dislike",)


def tops_of(pipeline):
    history = History(np.arange(5), 10**15 + 10**10 * np.arange(5))
    states, (allocations,) = pipeline.runtime.advance(pipeline.runtime.blank, [history])
    request, threaded = RecommendRequest(None, 10**15 + 10**11), ThreadedHistory(history, allocations.threads)
    return pipeline.ranker.top(pipeline.queries([request], states, [threaded]), [pipeline.search(request, threaded)])[0]


@pytest.mark.parametrize("release", ["1", *LATER])
def test_every_bundle_scores_and_takes_new_items(sample):
    for model in registry_at(sample / "models").published():
        bundle = open_bundle(sample / "models" / model)
        assert len(similar_to(Pipeline.of(bundle), "tent")) == 10
        on_cpu, on_card = tops_of(Pipeline.of(bundle)), tops_of(on_cpu_tensors(Pipeline.of(bundle), bundle))
        np.testing.assert_allclose(on_card.scores, on_cpu.scores, atol=1e-3)
    refresh_bundle(bundle.folder, Catalog(["hammock"], ["Hammock"], [["Camping"]]), sample / "next")
    assert open_bundle(sample / "next").catalog.ids == [*bundle.catalog.ids, "hammock"]
