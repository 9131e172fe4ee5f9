"""`recommend`, `audience`, `import -` and the Python interface, against what the real server answers."""

import asyncio
import csv
import json
import pickle
import re
import shutil
import subprocess
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from splitrec_client import Client

import splitrec
from harness import ROOT
from harness.servers import SPLITREC, clean_environment, serving, wait_until
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.ranking.presenting import Presenter
from splitrec.training.export.refresh import refresh_bundle
from tests.support.commands import assert_fails
from tests.support.data import SHOP_ITEMS, T0
from tests.support.replies import assert_same_list, ok, recommend, stored, threads, wait_for_counts
from tests.support.streams import write_log

pytestmark = pytest.mark.slow

HISTORIES = {1: ["tent", "tarp"], 2: ["capo"], 3: SHOP_ITEMS, 4: ["unheard-of"], 5: ["coffee-beans", "tent"]}
ROWS = [(user, item, T0 + at) for user, items in HISTORIES.items() for at, item in enumerate(items)]
AT, FIELDS = T0 + 1000, ("item", "score", "thread", "because", "reason", "title")


@pytest.fixture(scope="module")
def server(bundle_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bulk")
    with serving(bundle_path, f"sqlite:///{folder}/store.db") as server, Client(server.url) as client:
        server.events = write_log(folder / "events.csv", ROWS)
        client.import_events(pd.read_csv(server.events))
        client.put_items([{"item": "lantern", "attributes": {"note": "=1+1", "price": np.float32(2.5)}}])
        wait_for_counts()
        ok(server.get("/threads/3"))
        wait_until(lambda: recommend(server, "3")["source"] == "threads", "the exact state")
        yield server


def assert_as_served(server, rows, **parameters):
    for user in map(str, HISTORIES):
        served = [{name: own[name] for name in FIELDS} for own in recommend(server, user, at=AT, **parameters)["items"]]
        own = [row for row in rows if str(row["user"]) == user]
        assert [row["rank"] for row in own] == list(range(1, len(served) + 1))
        assert_same_list([{name: row[name] for name in FIELDS} for row in own], served)


@pytest.mark.parametrize(("source", "name"), [("store", "a.parquet"), ("log", "a.jsonl.gz")])
def test_every_user_gets_the_services_list(output, server, bundle_path, source, name):
    given, where = (
        ["--store", server.store_url] if source == "store" else [server.events],
        '{"category": {"$ne": "Dogs"}}',
    )
    for _ in range(2):  # its own file is replaced
        output("recommend", *given, "--model", bundle_path, "--out", name, "--at", AT, "--k", 4, "--filter", where)
    assert_as_served(server, duckdb.sql(f"FROM '{name}'").to_arrow_table().to_pylist(), k=4, filter=where)


def test_a_rule_about_the_context_takes_each_users_attributes(output, server, bundle_path):
    with Client(server.url) as client:
        client.put_user("1", attributes={"likes": "Dogs"})
    where = '{"category": {"$eq": {"$context": "likes"}}}'
    job = ("--store", server.store_url, "--model", bundle_path, "--out", "a.jsonl", "--at", AT, "--k", 4)
    output("recommend", *job, "--filter", where)
    assert_as_served(server, duckdb.sql("FROM 'a.jsonl'").to_arrow_table().to_pylist(), k=4, filter=where)


def test_a_scenario_and_fields_in_a_table_that_holds_no_formula(output, server, bundle_path):
    settings = {"k": 1, "filter": {"price": 2.5}, "include_seen": True, "fields": ["note", "price"]}
    ok(server.put("/scenarios/mail", json={"settings": settings, "variants": [{"name": "a", "share": 1}]}))
    output("recommend", "--store", server.store_url, "--model", bundle_path, "--out", "a.csv", "--scenario", "mail")
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert [(row["item"], row["variant"], row["note"], row["price"]) for row in rows] == [
        ("lantern", "a", "'=1+1", "2.5")
    ] * 5


def test_each_variant_has_its_own_ranks_and_warnings(cli, server, bundle_path):
    settings = {"a": {"offset": 2, "caps": {"hue": 1}}, "b": {"caps": {"size": 1}}}
    variants = [{"name": name, "share": 0.5, "settings": own} for name, own in settings.items()]
    ok(server.put("/scenarios/pages", json={"settings": {"k": 1}, "variants": variants}))
    job = ("--store", server.store_url, "--model", bundle_path, "--out", "a.csv", "--scenario", "pages")
    said = cli("recommend", *job).stderr
    rows = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert {(row["variant"], row["rank"]) for row in rows} == {("a", "3"), ("b", "1")}
    assert "no item has the attribute 'hue'" in said
    assert "no item has the attribute 'size'" in said


def test_a_stopped_or_refused_run_leaves_the_files_as_they_were(cli, server, bundle_path, monkeypatch):
    job, mine = ("recommend", "--store", server.store_url, "--model", bundle_path, "--out"), Path("mine.csv")
    mine.write_text("user,item\n")
    assert_fails(cli(*job, mine), "is not an earlier list")
    assert_fails(cli(*job, "a.csv", "--filter", '{"a": {"$x": 1}}'), r"filter: a: \$x: .* is no operator")
    assert_fails(cli(*job, "a.csv", "--scenario", "none"), "no scenario")

    def interrupted(self, plan, *others, usual=Presenter._row):
        if plan.request.user == "5":
            raise KeyboardInterrupt
        return usual(self, plan, *others)

    monkeypatch.setattr(Presenter, "_row", interrupted)
    assert cli(*job, "a.csv").returncode
    assert (list(Path().iterdir()), mine.read_text()) == ([mine], "user,item\n")


def test_an_audience_is_of_the_users_whose_interest_it_is_also_for_a_new_item(cli, output, bundle_path):
    rows = [(user, item, T0) for user, item in {"camper": "tent", "player": "capo", "owner": "guitar-strap"}.items()]
    job = ("--model", bundle_path, write_log(Path("log.csv"), rows), "--out", "a.jsonl", "--at", T0 + 60)

    def users(*arguments):
        output("audience", *arguments, *job)
        return [json.loads(line)["user"] for line in Path("a.jsonl").read_text().splitlines()]

    assert users("guitar-strap") == ["player", "camper"]
    assert users("hammock", "--category", "Camping", "--k", 1) == ["camper"]
    assert "merely active users" in cli("audience", "kite", "--title", "Zzyzx", *job).stderr
    assert {json.loads(line)["score"] for line in Path("a.jsonl").read_text().splitlines()} == {0.99997}
    assert_fails(cli("audience", "hammock", *job), "--title and --category")


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_a_table_gets_the_services_lists_and_threads_in_its_own_kind(server, bundle_path, library):
    frame = pd.DataFrame(ROWS, columns=["who", "item", "timestamp"]).astype({"who": "int16"})
    frame["timestamp"] = pd.to_datetime(frame.timestamp, unit="s", utc=True).dt.tz_convert("Asia/Tokyo")
    table = {"pandas": lambda own: own, "polars": pl.from_pandas, "arrow": pa.table}[library](frame)
    model = splitrec.load(bundle_path)
    lists, split = model.recommend(table, k=3, at=AT, user_col="who"), model.threads(table, user_col="who")
    assert (type(lists), type(split), pa.table(lists).schema.field("user").type) == (
        type(table),
        type(table),
        pa.int16(),
    )
    assert_as_served(server, pa.table(lists).to_pylist(), k=3)
    served = {(own["item"], thread["id"]) for thread in threads(server, "5")["threads"] for own in thread["events"]}
    assert {(row["item"], row["thread"]) for row in pa.table(split).to_pylist() if row["user"] == 5} == served


def test_item_ids_keep_their_type_only_where_it_can_hold_them(bundle_path):
    model, events = splitrec.load(bundle_path), pd.DataFrame({"user": [1.0], "item": [7], "timestamp": [T0]})
    assert model.recommend(events, filter={"item": 7}, include_seen=True).item.tolist() == [7]
    assert model.recommend(events, filter={"item": "007"})[["user", "item"]].values.tolist() == [[1.0, "007"]]
    with pytest.raises(splitrec.SplitrecError, match="no 'kk'"):
        model.recommend(events, kk=1)
    with pytest.raises(TypeError, match="not a set"):
        model.recommend(set())


def test_a_model_takes_what_a_notebook_has_and_gives_fields_their_types(bundle_path, tmp_path):
    fields = [{"price": 2, "sale": True, "sizes": ("S", "M")}, {"price": 9, "sale": False}]
    new = Catalog(["peg", "pole"], ["Peg", "Pole"], [["Camping"]] * 2).with_fields(fields)
    refresh_bundle(bundle_path, new, tmp_path / "bundle")
    model = pickle.loads(pickle.dumps(splitrec.load(tmp_path / "bundle")))
    events = pd.DataFrame(ROWS, columns=["user", "item", "timestamp"]).assign(month=pd.Period("2026-01"))
    rules = {"candidates": np.array(["peg", "pole", "tent"]), "filter": {"price": {"$lte": np.float32(5)}}}
    lists = model.recommend(events, users=pd.Series([99, 1]), fields=["sale", "sizes"], progress=False, **rules)
    assert lists[["user", "item"]].to_numpy().tolist() == [[99, "peg"], [1, "peg"]]
    assert (lists.sale.dtype, list(lists.sizes[0])) == (bool, ["S", "M"])


def test_a_model_gives_the_services_alternatives_and_its_vectors(server, bundle_path):
    model = splitrec.load(bundle_path)
    served = ok(server.get("/similar/tent?k=4&exclude=tarp"))["items"]
    found = model.similar(["capo", "tent"], k=4, exclude="tarp")[4:]
    assert [(row["item"], row["rank"], row["similar"]) for row in found] == [
        ("tent", rank, entry["item"]) for rank, entry in enumerate(served, 1)
    ]
    vectors = dict(zip(model.items, model.vectors, strict=True))
    cosines = [vectors["tent"] @ vectors[row["similar"]] for row in found]
    assert [row["score"] for row in found] == pytest.approx(cosines, abs=1e-3)
    assert len(model.similar(k=1)) == len(model.items)
    with pytest.raises(splitrec.SplitrecError, match="does not know the item 'nothing'"):
        model.similar("nothing")


def test_evaluate_judges_a_fitted_model_and_given_lists(shop):
    events = pd.read_csv(shop.events, dtype={"user": str, "item": str}, keep_default_na=False).sort_values("timestamp")
    early, late = events[: len(events) * 9 // 10], events[len(events) * 9 // 10 :]
    model = splitrec.fit(early, shop.items, epochs=2, width=16, progress=False)

    def popular(training):
        assert len(training) < len(events) - len(late) / 2
        best = training["item"].value_counts().index[:40].to_frame(name="item")
        return training[["user"]].drop_duplicates().merge(best, how="cross")

    answers = late.assign(rank=late.groupby("user").cumcount() + 1)[::-1]
    found = splitrec.evaluate(events, model=model, lists={"popular": popular, "answers": answers}, progress=False)
    ndcgs = {name: result["figures"]["ndcg@10"] for name, result in found["models"].items()}
    assert ndcgs["answers"] > 0.9 > ndcgs["splitrec"] > ndcgs["popular"] > 0
    assert 0 < found["cases"] <= len(late)
    assert splitrec.evaluate(late, model=model, progress=False)["cases"] > 0
    with pytest.raises(splitrec.SplitrecError, match="has learned from every event"):
        splitrec.evaluate(early, model=model, progress=False)
    last = splitrec.evaluate(events, lists=events.groupby("user").tail(1), epochs=1, width=16, progress=False)
    assert last["models"]["given"]["figures"]["ndcg@10"] > 0.85


def test_the_client_takes_tables_and_their_values(server, user):
    columns = {"item": [7.0, 7.0], "value": [np.nan, 2], "timestamp": pd.to_datetime([T0, None], unit="s")}
    frame = pd.DataFrame({"user": user, **columns})
    with Client(server.url) as client:
        for events in (frame, pl.from_pandas(frame[:1]), pa.table(frame[:1])):
            assert client.send_events(events)["results"]
        client.send_events([{"user": user, "item": np.int64(7), "timestamp": np.datetime64(T0 * 10**9, "ns")}])
        assert len(client.recommend(user, k=np.int32(2), exclude=np.array([1, 2]), at=pd.Timestamp.now())["items"]) == 2
    assert [(own["item"], own["value"]) for own in stored(server, user)] == [("7", None), ("7", 2)]
    ok(server.delete(f"/users/{user}"))


def test_the_example_notebook_inside_an_event_loop(capsys):
    cells, names = json.loads((ROOT / "docs/example.ipynb").read_text())["cells"], {}

    async def run():
        exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names)

    asyncio.run(run())
    assert "Epoch  3" in capsys.readouterr().err
    assert (len(names["lists"]), names["lists"].price.max() <= 50, names["threads"].name.nunique()) == (600, True, 3)
    assert splitrec.load(names["folder"] / "bundle").id == names["model"].id
    shutil.rmtree(names["folder"])


def test_evaluate_gives_what_the_command_prints(output, shop):
    found = splitrec.evaluate(
        pl.read_csv(shop.events, infer_schema=False).head(1000), epochs=1, width=8, progress=False
    )
    Path("a.csv").write_text("".join(shop.events.read_text(encoding="utf-8").splitlines(True)[:1001]), encoding="utf-8")
    printed = json.loads(output("evaluate", "a.csv", "--epochs", 1, "--set", "width=8", "--json", "--thread-col", ""))
    assert found == printed


# It comes last, as its events change the shared server's trends.
def test_standard_input_is_sent_as_it_comes(server, user):
    def start(*flags):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*SPLITREC, "import", "-", "--url", server.url, *flags]
        return subprocess.Popen(command, text=True, env=clean_environment(), **pipes)

    good, ahead = (
        json.dumps({"userId": user, "properties": {"product_id": "tent"}, **own}) for own in ({}, {"ts": 7 * 10**9})
    )
    with start("--skip-bad-rows") as process:
        print(good, file=process.stdin, flush=True)
        wait_until(lambda: stored(server, user), "the first event, while the input is still open")
        printed, notes = process.communicate("\n".join(["junk", ahead, good]))
    assert ("Sent 2 events" in printed, "JSON object: line 2" in notes, "refused the event: line 3" in notes) == (
        True,
    ) * 3
    with start() as process:
        print(good, ahead, sep="\n", file=process.stdin, flush=True)
        assert process.wait(60) == 1  # though its input stays open
        assert re.search("refused line 2.*--skip-bad-rows", process.stderr.read())
    assert len(stored(server, user)) == 3
    ok(server.delete(f"/users/{user}"))
