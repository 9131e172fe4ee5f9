"""The command line, run as a person runs it."""

import json
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT
from harness.servers import SPLITREC, free_port, running
from splitrec.cli.terminal import Lines
from splitrec.model.bundle.bundle import open_bundle, verify
from splitrec.training.config import read_config
from tests.support.commands import assert_fails, in_readme, splitrec
from tests.support.data import T0
from tests.support.replies import stored, threads

QUICK = ("--epochs", 1, "--set", "width=16")


@pytest.mark.slow
def test_train_is_repeatable_and_accounts_for_every_row(shop, tmp_path):
    lines = shop.events.read_text(encoding="utf-8").splitlines()
    (tmp_path / "log.csv").write_text("\n".join([*lines, lines[1]]), encoding="utf-8")
    ids = []
    for hash_seed in "12":
        result = splitrec(
            "train",
            tmp_path / "log.csv",
            "--out",
            tmp_path / "out",
            "--items",
            shop.items,
            *QUICK,
            PYTHONHASHSEED=hash_seed,
        )
        assert result.returncode == 0, result.stderr
        assert re.search(f"Left out 1 rows that repeat .* line {len(lines) + 1}\n.*Epoch +1", result.stderr, re.DOTALL)
        ids.append(verify(tmp_path / "out").id)
    assert ids[0] == ids[1] in result.stdout
    assert verify(tmp_path / "out").training["events"] == len(lines) - 1


@pytest.mark.slow
def test_train_goes_on_from_a_bundle_in_its_place(cli, shop, tmp_path):
    log, out = tmp_path / "log.csv", tmp_path / "out"
    shutil.copy(shop.events, log)
    assert cli("train", log, "--out", out, "--items", shop.items, *QUICK).returncode == 0
    first = verify(out)
    refused = cli("train", log, "--from", out, "--out", out)
    assert (refused.returncode, "nothing new to learn" in refused.stderr, verify(out).id) == (1, True, first.id)
    with log.open("a", encoding="utf-8") as file:
        file.writelines(f"shopper-{n},kayak,{T0 + 200 * 86_400 + n},new,0\n" for n in range(1, 31))
    result = cli("train", log, "--from", out, "--out", out)
    assert f"Going on from model {first.id}: 30 new events, 1 new items" in result.stderr
    assert verify(out).training["events"] == first.training["events"] + 30
    catalog = open_bundle(out).catalog
    assert ("kayak" in catalog.index, catalog.titles[catalog.index["tent"]]) == (True, "Tent")


def test_a_long_stage_writes_its_time_left_to_a_log(capsys):
    lines = Lines(iter([0, 0, 10, 40, 50, 90]).__next__)
    lines.stage("Epoch 1")
    for share in (0.05, 0.2, 0.3, 0.75):
        lines.advance(share)
    assert capsys.readouterr().err == "Epoch 1: 20% done, 0:02:40 left\nEpoch 1: 75% done, 0:00:30 left\n"


@pytest.mark.slow
def test_evaluate_prints_figures_beside_baselines(cli, shop):
    result = cli("evaluate", shop.events, "--split", "time", "--ties", "shuffle", *QUICK)
    assert re.search(r"splitrec +popularity", result.stdout), result.stderr
    for figure in ("Precision", "Recall", "NDCG", "MRR"):
        assert len(re.findall(rf"^{figure}@(5|10)( +0\.\d{{4}}){{5}}$", result.stdout, re.MULTILINE)) == 2


@pytest.mark.slow
def test_tune_writes_settings_that_evaluate_reads(cli, shop, tmp_path):
    config = tmp_path / "tuned.toml"
    assert cli("tune", shop.events, "--out", config, "--minutes", 0.05, "--preset", "paper", *QUICK).returncode == 0
    assert read_config(config)["scoring"] == "paper"
    report = json.loads(cli("evaluate", shop.events, "--config", config, "--keep-seen", "--json").stdout)
    assert (report["cases"], report["keep_seen"], report["training"]["epochs"]) == (335, True, 1)


@pytest.mark.slow
def test_import_is_safe_to_repeat(service, tmp_path, user):
    rows = [("capo", T0 + 5), ("z", T0), ("a", T0), ("tent", T0 + 1)]
    (tmp_path / "log.csv").write_text("user;item;time\n" + "".join(f"{user};{item};{time}\n" for item, time in rows))
    command = ("import", tmp_path / "log.csv", "--url", service.base_url)
    assert "2 stored for the model, 2 stored that it cannot use" in splitrec(*command).stdout
    assert "4 duplicates" in splitrec(*command).stdout
    assert [event["item"] for event in threads(service, user)["unallocated"]] == ["z", "a"]
    assert len(stored(service, user)) == 4
    (tmp_path / "log.csv").write_text(f"user,item,time\nu,a,2190-01-01\nu,a,{T0}\n")
    assert_fails(splitrec(*command), "refused line 2: .* future")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nowhere.csv --out out", "nowhere.csv: No such file"),
        ("train tiny.csv --out out", "too little data"),
        ("evaluate tiny.csv", "too little data"),
        ("train tiny.csv --out .", "something other than a bundle"),
        ("train tiny.csv --out tiny.csv/out", "not a writable folder"),
        ("train tiny.csv --out out --set widht=3", "widht: there is no such setting"),
        ("train tiny.csv --out out --set dropout=2", "dropout: .*less than 1"),
        ("train tiny.csv --out out --config tiny.csv", "is not TOML"),
        ("tune tiny.csv --out tiny.csv", "cannot write"),
        ("import tiny.csv --url http://127.0.0.1:{free}", "no splitrec service answers"),
        ("serve --goal-types a --negative-types a", "both a goal and negative"),
        ("serve --model nowhere", "nowhere is not a bundle"),
        ("serve --model damaged", "damaged is damaged: vectors.npy"),
        (
            "serve --model {bundle} --port {port} --store redis://:hunter2@127.0.0.1:{free}",
            "(?s)redis-server.*sqlite:///",
        ),
        (
            "serve --model {bundle} --port {port} --store redis://:hunter2@127.0.0.1:x",
            "not a valid Redis URL",
        ),
        ("serve --model {bundle} --port {port} --store mysql://:hunter2@127.0.0.1", "--store must be"),
        ("serve --model {bundle} --port {port} --store sqlite:///tiny.csv", "not a database"),
        ("serve --model {bundle} --port {busy}", "already in use"),
        ("serve --model {bundle} --host 0.0.0.0", "--no-auth"),
        ("serve --model {bundle} --device cuda", "--device cuda"),
    ],
)
@pytest.mark.slow
def test_a_failure_is_one_clear_message(bundle_path, tmp_path, arguments, message):
    (tmp_path / "tiny.csv").write_text(f"user,item,time\nu,i,{T0}\n")
    (shutil.copytree(bundle_path, tmp_path / "damaged") / "vectors.npy").write_text("")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        values = {
            "bundle": bundle_path,
            "free": free_port(),
            "port": free_port(),
            "busy": busy.getsockname()[1],
        }
        result = splitrec(*(word.format(**values) for word in arguments.split()), cwd=tmp_path)
    assert_fails(result, message)
    assert "hunter2" not in result.stderr


def test_serve_takes_its_flags_from_the_environment(bundle_path, tmp_path):
    port = free_port()
    environment = {"MODEL": bundle_path, "STORE": "sqlite:///env.db", "PORT": port, "HISTORY_LIMIT": 4}
    with running(
        [*SPLITREC, "serve"], port, cwd=tmp_path, **{f"SPLITREC_{k}": str(v) for k, v in environment.items()}
    ) as client:
        results = client.post("/events", json=[{"user": "u", "item": "tent"}] * 5).json()["results"]
        assert [result["status"] for result in results] == ["stored"] + ["allocated"] * 4
    assert (tmp_path / "env.db").exists()


@pytest.mark.slow
def test_the_readmes_demo_and_its_curl_lines_work(tmp_path):
    port, printed = free_port(), tmp_path / "printed.txt"
    variables = [f"BIN={Path(sys.executable).parent}", f"ARGS=--port {port}"]
    make = ["make", *in_readme("make")[0], "--old-file=install", *variables]
    with (
        printed.open("w") as stdout,
        # The demo trains before it serves.
        running(make, port, stdout, ROOT, timeout_s=600, TMPDIR=str(tmp_path)) as client,
    ):
        curls = [["curl", "-sSf", *(word.replace(":8000", f":{port}") for word in of)] for of in in_readme("curl")]
        sent, listed, searched, split = (json.loads(subprocess.check_output(curl)) for curl in curls)
        assert listed["items"][0]["because"] == "tent"
        assert "sleeping bag" in searched["items"][0]["title"]
        assert listed["items"][0]["thread"] == sent["results"][0]["thread"] == split["threads"][0]["id"]
        assert client.get("/ui").is_success
        client.delete("/users/me")
        text = printed.read_text()
        lines = [line for line in text.splitlines() if line.startswith("curl ")]
        history, known, rows, page, _, new, found = (
            json.loads(subprocess.check_output(f"{line} -sSf", shell=True)) for line in lines
        )
    assert "synthetic" in text
    assert len(history["threads"]) == 3
    assert [reply["source"] for reply in (known, *page["lists"])] == ["threads", "similar", "together"]
    assert "sleeping bag" in found["items"][0]["title"] or "dry bag" in found["items"][0]["title"]
    assert {row["name"] for row in rows["rows"]} == {thread["name"] for thread in history["threads"]}
    assert {item["because"] for item in new["items"][:2]} == {"tent", "dog-bed"}
    assert {item["thread"] for item in new["items"]} == {item["thread"] for item in new["items"][:2]}
    assert not list(tmp_path.glob("*splitrec*"))
