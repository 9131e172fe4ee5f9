"""What `export` may replace, what it says of damage, and what a spreadsheet makes of its tables."""

import csv
import gzip
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import ANY

import pytest

from harness.servers import serving
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.items import read_item_changes
from tests.support.commands import assert_fails
from tests.support.data import T0
from tests.support.replies import ok

STORE = ("--store", "sqlite:///store.db")
TEXTS = ["=1+1", "+1", "-A1", "@SUM(1)", "＝1", "'=1+1", "''-x", "'tis", "'", "-5", "-1.5e3", "'-5", "a;=1+1"]
CHANGES = [
    *({"item": text, "title": text, "categories": [text, "=B"]} for text in TEXTS),
    {"item": "indented", "title": "\t=1"},
    {"item": "tent", "categories": []},
]
MINE = "user,item,time\nme,tent,2026-01-05\n"


@pytest.fixture(scope="module")
def filled(bundle_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    with serving(bundle_path, f"sqlite:///{folder}/store.db") as server:
        events = [{"user": text, "item": text, "id": text, "type": text} for text in TEXTS]
        events += [{"user": "ann", "item": item, "timestamp": T0} for item in ("tent", "tarp", "capo")]
        ok(server.post("/events", json=events))
        ok(server.put("/items", json=[*CHANGES, {"item": "tarp", "title": None}]))
    return folder


@pytest.fixture(autouse=True)
def _store(filled, tmp_path):
    shutil.copytree(filled, tmp_path, dirs_exist_ok=True)


def change_store(script):
    with closing(sqlite3.connect("store.db")) as database:
        database.executescript(script)


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if not path.name.startswith("store.db")}


@pytest.mark.parametrize("kind", ["csv", "jsonl", "tsv.gz"])
@pytest.mark.parametrize("emptied", ["heads", "items"])
def test_no_rows_never_replace_some(cli, kind, emptied):
    change_store(f"DELETE FROM {emptied}")
    for name in ("mine", "myitems"):
        Path(f"{name}.{kind}").write_bytes(gzip.compress(MINE.encode()) if kind.endswith("gz") else MINE.encode())
    before = files()
    assert_fails(cli("export", *STORE, "--out", f"mine.{kind}", "--items", f"myitems.{kind}"), "store has no .* rows")
    assert files() == before


@pytest.mark.parametrize("name", ["events.csv.gz", "events.jsonl"])
def test_an_empty_store_may_be_exported_again(cli, name):
    change_store("DELETE FROM heads")
    assert [cli("export", *STORE, "--out", name).stdout for _ in range(2)] == [f"Wrote 0 events to {name}\n"] * 2
    assert list(files()) == [name]


@pytest.mark.parametrize("kind", ["csv.gz", "jsonl"])
def test_an_earlier_export_is_replaced_and_any_other_file_is_kept(cli, kind):
    events, command = Path(f"events.{kind}"), ("export", *STORE, "--out", f"events.{kind}", "--items", f"items.{kind}")
    for backup in (f"{events}.1.bak", f"{events}.2.bak"):
        events.write_text(MINE)
        assert backup in cli(*command).stderr
        assert Path(backup).read_text() == MINE
    events.chmod(0o600)
    assert (cli(*command).stderr, len(files())) == ("", 4)
    assert (len(read_log(events)), events.stat().st_mode & 0o777) == (len(TEXTS) + 3, 0o600)


def test_the_stores_own_file_is_never_replaced(cli):
    content = Path("store.db").rename("store.csv").read_bytes()
    Path("link.csv").symlink_to("store.csv")
    for name in ("store.csv", "link.csv"):
        assert_fails(cli("export", "--store", "sqlite:///store.csv", "--out", name), f"cannot write {name}")
    assert files() == {"store.csv": content, "link.csv": content}


def test_a_failure_in_the_second_file_leaves_both(cli):
    change_store("UPDATE items SET item = ' padded' WHERE item = 'tent'")
    Path("events.csv").write_text(MINE)
    assert_fails(cli("export", *STORE, "--out", "events.csv", "--items", "items.csv"), "' padded'")
    assert files() == {"events.csv": MINE.encode()}


@pytest.mark.parametrize("separator", [",", "\t"])
def test_tables_hold_no_formula_and_read_back_whole(cli, separator):
    events, items = (Path(f"{name}.{'csv' if separator == ',' else 'tsv'}") for name in ("events", "items"))
    assert cli("export", *STORE, "--out", events, "--items", items).returncode == 0
    text = events.read_text("utf-8") + items.read_text("utf-8")
    cells = {cell for row in csv.reader(text.splitlines(), delimiter=separator) for cell in row}
    assert {cell for cell in cells if re.match("[-=+@＝\t]", cell)} == {"-5", "-1.5e3"}
    assert not re.search('(?<!")a;=', text)  # some spreadsheets split at semicolons too
    log = read_log(events)
    rows = {(log.users[row], log.items[row], log.ids[row], log.types[row]) for row in range(len(log))}
    assert {row for row in rows if row[0] != "ann"} == {(text,) * 4 for text in TEXTS}
    assert [change for _, change in read_item_changes(items)][:-2] == [own | {"added_at": ANY} for own in CHANGES[:-1]]


@pytest.mark.parametrize("name", ["items.csv", "items.jsonl"])
def test_cleared_fields_stay_cleared(cli, name, bundle_path):
    assert cli("export", *STORE, "--items", name, "--model", bundle_path).returncode == 0
    changes = {change["item"]: change for _, change in read_item_changes(Path(name))}
    assert changes["tent"] == {"item": "tent", "title": "Tent", "categories": [], "added_at": ANY}
    assert changes["tarp"] == {"item": "tarp", "title": None, "categories": ["Camping"], "added_at": ANY}


def test_damage_is_named_and_fails_the_export_though_the_rest_is_written(cli):
    change_store(
        "UPDATE events SET event = x'00' WHERE arrival = (SELECT min(arrival) + 1 FROM events WHERE user = 'ann');"
        "UPDATE items SET categories = x'5b' WHERE item = 'tent'"
    )
    result = cli("export", *STORE, "--out", "events.csv", "--items", "items.csv")
    assert re.search(
        r"(?s)user 'ann'.* place 1\b.*item 'tent'.*damaged: 1 of the events.* 1 of the items", result.stderr
    )
    log = read_log(Path("events.csv"))
    assert [log.items[row] for row in range(len(log)) if log.users[row] == "ann"] == ["tent", "capo"]
    assert (result.returncode, len(log), len(read_item_changes(Path("items.csv")))) == (
        1,
        len(TEXTS) + 2,
        len(CHANGES) + 1,
    )


def test_a_history_of_a_newer_format_is_refused(cli):
    change_store(f"UPDATE heads SET head = x'63{'00' * 16}' WHERE user = 'ann'")
    assert_fails(cli("export", *STORE, "--out", "events.csv"), "'ann'.*newer splitrec")
    assert files() == {}


def test_it_says_when_the_items_are_an_older_models(cli, bundle, next_bundle_path):
    newer = open_bundle(next_bundle_path)
    for published in (bundle, newer):
        registry_at(Path("models")).publish(published, keep=2)
    Path("models", newer.id, "vectors.npy").unlink()
    assert f"model {bundle.id}" in cli("export", *STORE, "--items", "items.csv", "--model", "models").stderr


def test_it_obeys_its_variables_but_never_writes_to_the_items_that_training_reads(cli, bundle):
    variables = {"STORE": STORE[1], "MODEL": bundle.folder, "ITEMS": "mine.csv", "WAIT_REPLICAS": 1}
    variables = {f"SPLITREC_{name}": value for name, value in variables.items()}
    assert cli("export", "--items", "items.csv", **variables).returncode == 0
    assert len(read_item_changes(Path("items.csv"))) > len(bundle.catalog)
    assert cli("export", SPLITREC_OUT="events.csv", **variables).returncode == 0
    assert set(files()) == {"items.csv", "events.csv"}
