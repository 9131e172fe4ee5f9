"""Export, and import of what it writes."""

from unittest.mock import ANY

import pytest

from harness.servers import serving
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.items import read_item_changes, read_items
from tests.support.commands import assert_fails
from tests.support.data import ODD_ITEMS, SHOP_ITEMS, T0
from tests.support.replies import ok, path_of, threads

KEY = "moving-0123456789abcdef"
USERS = ["plain", 'a,"b"\nc', "{a}", "=1+1", "größe/42", "007"]
CHANGES = [
    {"item": "tarp", "available": False},
    {"item": "new, 1", "title": 'A "new"\nthing', "categories": ["A", "B"]},
]


@pytest.fixture(scope="module")
def source(bundle_path, tmp_path_factory):
    """Histories with ties, late events, types, and ids of every origin."""
    url = f"sqlite:///{tmp_path_factory.mktemp('source')}/store.db"
    with serving(bundle_path, url) as server:
        for at, item in enumerate([*SHOP_ITEMS[::7], *ODD_ITEMS, "unheard-of"]):
            extra = [{"timestamp": T0 - at // 4}, {"id": f"e{at}", "type": "return"}, {}, {"timestamp": T0 - at // 4}]
            ok(server.post("/events", json=[{"user": user, "item": item, **extra[at % 4]} for user in USERS]))
        ok(server.put("/items", json=CHANGES))
        yield server, url


@pytest.mark.slow
def test_a_deployment_moves_from_sqlite_to_a_cluster_and_back(
    cli, output, source, bundle_path, redis_servers, tmp_path
):
    first, url = source
    with redis_servers.redis_cluster() as (cluster, _):
        for target, kind in [(cluster, "csv.gz"), (f"sqlite:///{tmp_path}/back.db", "jsonl")]:
            events, items = tmp_path / f"events.{kind}", tmp_path / f"items.{kind}"
            assert "156 events" in output("export", "--store", url, "--out", events, "--items", items)
            assert [change for _, change in read_item_changes(items)] == [CHANGES[0], CHANGES[1] | {"added_at": ANY}]
            with serving(bundle_path, target, "--admin-keys", KEY) as moved:
                moved.headers["Authorization"] = f"Bearer {KEY}"
                output("import", events, "--items", items, "--url", moved.url, SPLITREC_KEY=KEY)
                assert [threads(moved, user) for user in USERS] == [threads(first, user) for user in USERS]
                for path in (path_of("items", change["item"]) for change in CHANGES):
                    assert ok(moved.get(path)) == ok(first.get(path))
                if target == cluster:
                    assert_fails(cli("import", events, "--url", moved.url), "needs --key")
            url = target


def test_with_a_model_the_export_is_all_that_training_reads(output, source, bundle, tmp_path):
    files = ("--out", tmp_path / "events.tsv", "--items", tmp_path / "items.csv", "--model", bundle.folder)
    output("export", *files, SPLITREC_STORE=source[1])
    log, items = read_log(tmp_path / "events.tsv"), read_items(tmp_path / "items.csv")
    assert (sorted(log.users.values), log.types.values) == (sorted(USERS), ["return"])
    assert not log.duplicates().any()
    assert set(items.ids) == {*bundle.catalog.ids, "new, 1"}
    assert (items.titles[items.index["tarp"]], items.categories[items.index["tarp"]]) == ("Tarp", ["Camping"])


def test_a_failed_export_leaves_the_old_file(cli, source, tmp_path):
    server, url = source
    out = tmp_path / "events.csv"
    out.write_text("before")
    ok(server.post("/events", json={"user": "padded ", "item": "tent"}))
    assert_fails(cli("export", "--store", url, "--out", out), "'padded ' .* .jsonl")
    ok(server.delete("/users/padded%20"))
    assert_fails(cli("export", "--store", f"sqlite:///{tmp_path}/typo.db", "--out", out), "no SQLite file")
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(out, "before")]
