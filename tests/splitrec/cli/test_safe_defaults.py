"""What the shop has said once reaches every command, and no command harms what it was not meant for."""

import json
import signal
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest

from harness import ROOT
from harness.servers import SPLITREC, clean_environment, free_port, serving, wait_until
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.locations import registry_at
from tests.support.commands import assert_fails, splitrec
from tests.support.data import T0
from tests.support.replies import items_of, ok, post, recommend, statuses
from tests.support.streams import typed_rows, write_log
from tests.support.tokens import ADMIN_KEY, SECRETS, token_for
from tests.support.workers import Worker

SMALL = ("--set", "width=8", "--epochs", 1)
HEADER = ("user", "item", "timestamp", "type", "value")
STORE = "sqlite:///store.db"


def test_the_version_is_the_changelogs_newest_and_the_clients(output):
    number, root = version("splitrec"), ROOT
    assert output("--version") == f"splitrec {number}\n"
    assert (root / "CHANGELOG.md").read_text().partition("\n## ")[2].startswith(number)
    assert json.loads((root / "client-js/package.json").read_text())["version"] == number
    assert f'version = "{number}"' in (root / "client/pyproject.toml").read_text()


def test_with_no_flags_a_return_is_not_learned_as_interest(output):
    types = ["view", "Purchase", "Return", "refund", "impression"]
    printed = output("check", write_log(Path("a.csv"), [("u", name, T0, name, "") for name in types], HEADER))
    assert "Roles: goal 'Purchase'; negative 'Return', 'refund'; impression 'impression'" in printed
    assert "1 users, 2 items" in printed


@pytest.mark.slow
def test_a_bundle_keeps_availability_and_the_store_overrides_it(output, tmp_path):
    rows = typed_rows(100)
    ids = sorted({row[1] for row in rows})
    hidden = set(ids[::2])
    Path("items.csv").write_text("item,title,available\n" + "".join(f"{i},Thing,{i not in hidden}\n" for i in ids))
    output("train", write_log(Path("e.csv"), rows, HEADER), "--items", "items.csv", "--out", "bundle", *SMALL)
    with serving("bundle", STORE) as server:
        assert set(items_of(recommend(server, "u", k=500))) == set(ids) - hidden
        ok(server.put("/items", json=[{"item": ids[0], "available": True}, {"item": ids[2], "title": "Renamed"}]))
        assert set(items_of(recommend(server, "u", k=500))) == set(ids) - hidden | {ids[0]}
    Path("items.csv").write_text(f"item,title,available\n{ids[0]},A,true\n{ids[1]},B,false\n{ids[2]},C,\n")
    output("refresh", "bundle", "--items", "items.csv", "--out", "bundle")
    assert open_bundle(tmp_path / "bundle").catalog.unavailable == hidden - {ids[0]} | {ids[1]}


@pytest.mark.slow
@pytest.mark.parametrize("has_catalog", [False, True])
def test_retraining_takes_the_stores_roles_and_no_item_from_a_token(cli, output, tmp_path, has_catalog):
    rows, models = typed_rows(100), tmp_path / "models"
    ids = {row[1] for row in rows}
    rows += [(rows[0][0], "skipped", T0, "skip", ""), (rows[0][0], "not-in-catalog", T0, "view", "")]
    models.mkdir()
    flags = ("--admin-keys", ADMIN_KEY, "--token-secrets", SECRETS[0], "--negative-types", "skip")
    with serving(models, STORE, *flags) as server:
        server.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        if has_catalog:
            ok(server.put("/items", json=[{"item": item, "title": "Thing"} for item in ids]))
        output("import", write_log(Path("e.csv"), rows, HEADER), "--url", server.url, "--key", ADMIN_KEY)
        post(server, "v", "Visit evil.example", min(ids), headers={"Authorization": f"Bearer {token_for('v')}"})
    retrained = cli("retrain", "--models", models, "--store", STORE, *SMALL)
    published = registry_at(models).open_newest(open_bundle)
    assert set(published.catalog.ids) - ids == (set() if has_catalog else {"not-in-catalog"})
    assert "negative 'skip'" in retrained.stderr
    output("export", "--store", STORE, "--out", "events.jsonl")
    assert Path("events.jsonl").read_text().count('"user":"v"') == 1


@pytest.mark.slow
def test_roles_reach_running_workers_later_ones_and_bulk_lists(output, bundle_path):
    skip = {"user": "u", "item": "tarp", "type": "skip"}
    with serving(bundle_path, STORE) as running:
        assert statuses(ok(running.post("/events", json=[{"user": "u", "item": "tent"}, skip]))) == ["allocated"] * 2
        with serving(bundle_path, STORE, "--negative-types", "skip"):
            pass
        wait_until(lambda: "tarp" not in items_of(recommend(running, "u", k=500, include_seen=True)), "the role", 10)
    with serving(bundle_path, STORE) as later:
        assert statuses(ok(later.post("/events", json=skip))) == ["stored"]
    output("recommend", "--model", bundle_path, "--store", STORE, "--out", "l.jsonl", "--include-seen", "-k", 500)
    assert {"tent", "tarp"} & {json.loads(line)["item"] for line in Path("l.jsonl").read_text().splitlines()} == {
        "tent"
    }


@pytest.mark.slow
def test_a_terminated_retraining_leaves_no_events_behind(output, bundle_path, tmp_path):
    with serving(bundle_path, STORE) as server:
        output("import", write_log(Path("e.csv"), typed_rows(800), HEADER), "--url", server.url)
    (scratch := tmp_path / "scratch").mkdir()
    command = [*SPLITREC, "retrain", "--models", "models", "--store", STORE]
    with subprocess.Popen(command, env=clean_environment(TMPDIR=str(scratch))) as process:
        wait_until(lambda: list(scratch.glob(".splitrec-*/*/*")), "its scratch files")
        process.send_signal(signal.SIGTERM)
    assert (process.returncode != 0, list(scratch.glob(".splitrec-*"))) == (True, [])


def test_the_demo_refuses_a_store_with_other_data(bundle, tmp_path):
    with Worker(bundle, url := f"sqlite:///{tmp_path}/store.db") as worker:
        worker.send("customer", [("1", "tent", 0)])
    assert_fails(splitrec("demo", "--port", free_port(), timeout_s=30, SPLITREC_STORE=url), "holds other data")
