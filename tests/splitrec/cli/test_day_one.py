"""A shop's first days: a service with no model, and its first logs."""

import json

import pytest

from harness.servers import SPLITREC, free_port, running, serving, wait_until
from splitrec.training.data.readers.events import read_log
from tests.support.commands import assert_fails, output_of
from tests.support.data import T0
from tests.support.replies import items_of, ok, post, recommend, stored, wait_for_counts
from tests.support.streams import news_rows, write_log

SMALL = ("--set", "width=16", "--epochs", 3)
HEADER = ("user", "item", "timestamp", "type", "value")


@pytest.mark.slow
def test_with_no_model_it_answers_from_content_and_trends_and_then_takes_the_first(bundle, tmp_path):
    port, names = (
        free_port(),
        {"tent": "Camping", "tarp": "Camping", "capo": "Guitar", "tuner": "Guitar", "mug": "Coffee"},
    )
    command = [*SPLITREC, "serve", "--store", "sqlite:///store.db", "--port", port, "--workers", 2]
    with running(command, port, cwd=tmp_path) as server:
        assert (recommend(server, "me")["items"], ok(server.get("/model"))["id"]) == ([], "untrained")
        ok(server.put("/items", json=[{"item": item, "categories": [name]} for item, name in names.items()]))
        for number in range(3):
            post(server, f"other-{number}", "never-described")
        post(server, "me", "tent")
        wait_until(lambda: len(server.workers_on()) == 2, "both workers")
        wait_for_counts()
        assert set(items_of(recommend(server, "stranger"))) == set(names)
        first = recommend(server, "me")["items"][0]
        assert (first["item"], first["because"]) == ("tarp", "tent")
        post(server, "me", "capo")
        assert [items_of(row) for row in ok(server.get("/rows/me?k=1"))["rows"]] == [["tuner"], ["tarp"]]
        assert items_of(ok(server.get("/similar/capo")))[0] == "tuner"
        wait_for_counts()
        assert items_of(recommend(server, "stranger", strategy="together", item="tent"))[0] == "capo"

        output_of("publish", bundle.folder, "--to", tmp_path / "models")
        wait_until(lambda: len(server.workers_on(bundle.id)) == 2, "the first model")
        assert [event["item"] for event in stored(server, "me")] == ["tent", "capo"]
        assert recommend(server, "me")["model"] == bundle.id


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_values_outlast_an_import_and_an_export(output, bundle_path, tmp_path, kind):
    rows = [("u", "tent", T0, "view", ""), ("u", "tent", T0 + 1, "buy", -19.5), ("u", "tarp", T0 + 2, "rate", 4)]
    store, out = f"sqlite:///{tmp_path}/store.db", tmp_path / f"out.{kind}"
    with serving(bundle_path, store) as server:
        output("import", write_log(tmp_path / "in.csv", rows, HEADER), "--url", server.url)
    output("export", "--store", store, "--out", out)
    assert str(read_log(out).values.tolist()) == "[nan, -19.5, 4.0]"


@pytest.mark.slow
def test_evaluate_replays_the_newest_hours(cli, output, tmp_path):
    log = write_log(tmp_path / "events.csv", news_rows(3000))
    found = json.loads(
        output("evaluate", log, "--split", "live", "--hours", 5, "--json", "--report", tmp_path / "r.html", *SMALL)
    )
    assert (found["live"]["events"], list(found["models"])) == (300, ["splitrec", "trending", "followers"])
    assert "300 events replayed" in (tmp_path / "r.html").read_text()
    assert_fails(cli("evaluate", log, "--hours", 5), "need --split live")
    assert_fails(cli("evaluate", log, "--split", "live", "--hours", 999), "Give fewer")
    assert_fails(cli("evaluate", log, "--split", "live", "--goal", "buy"), "no row has the type 'buy'")
