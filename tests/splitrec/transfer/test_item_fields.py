"""Attributes and further fields: read from people's files, kept in a bundle, exported and imported."""

import json

import duckdb
import pytest

from harness.servers import serving
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.model.catalog.catalog import Catalog
from splitrec.training.data.readers.items import read_item_changes
from splitrec.training.export.refresh import refresh_bundle
from splitrec.training.progress import Progress
from tests.support.data import T0
from tests.support.replies import items_of, ok, recommend
from tests.support.small_shop import write_shop

CLEAN = """item,title,group,image,added_at,price,size,stock,sale,code
a,Boot,7,/a.jpg,2026-01-15,12.5,42,DE|FR,true,007
b,Coat,,,,1200,M,DE,false,12
"""
EXPECTED = [
    {"item": "a", "title": "Boot", "group": "7", "image": "/a.jpg", "added_at": "2026-01-15T00:00:00Z"}
    | {"attributes": {"price": 12.5, "size": "42", "stock": ("DE", "FR"), "sale": True, "code": "007"}},
    {
        "item": "b",
        "title": "Coat",
        "attributes": {"price": 1200, "size": "M", "stock": ("DE",), "sale": False, "code": "12"},
    },
]
SPREADSHEET = """\ufeffOur products

;Item;TITLE;Item group ID;Image URL;Created at;Price;SIZE;Stock;Sale;Code
0;a;Boot;7;/a.jpg;15.01.2026;12,5;42;DE | FR;YES;007
;;;;;;;;;;
1;b;Coat;;;;1200;M;DE;No;12
"""


class Notes(Progress, list):
    note = list.append


def read(path, text=None):
    if text is not None:
        path.write_text(text, encoding="utf-8")
    notes = Notes()
    return [change for _, change in read_item_changes(path, progress=notes)], "\n".join(notes)


def test_further_columns_are_attributes_however_the_file_was_saved(tmp_path):
    found, notes = read(tmp_path / "clean.csv", CLEAN)
    assert found == EXPECTED
    assert "'price' (number), 'size' (text), 'stock' (list), 'sale' (true or false)" in notes
    assert read(tmp_path / "saved.csv", SPREADSHEET)[0] == EXPECTED
    assert read(tmp_path / "nested.jsonl", "\n".join(map(json.dumps, EXPECTED)))[0] == EXPECTED
    flat = [{key: own for key, own in (item | item["attributes"]).items() if key != "attributes"} for item in EXPECTED]
    assert read(tmp_path / "flat.jsonl", "\n".join(map(json.dumps, flat)))[0] == EXPECTED
    table = duckdb.read_json(str(tmp_path / "flat.jsonl")).select("* REPLACE (price::DECIMAL(9, 2) AS price)")
    table.write_parquet(str(tmp_path / "items.parquet"))
    assert read(tmp_path / "items.parquet")[0] == EXPECTED


@pytest.mark.parametrize(
    ("name", "cell", "cause"),
    [
        ("price", '"1,200"', "thousands or decimals"),
        ("description", "x" * 1025, "line 2: is longer than 1,024"),
        ("$x", "1", "start with $"),
        ("created_at", "03/04/2026", "day or the month"),
        ("url", "x" * 2049, "2,048"),
    ],
    ids=lambda value: value[:12],
)
def test_a_column_that_cannot_be_used_is_named_and_the_rest_is_read(tmp_path, name, cell, cause):
    found, notes = read(tmp_path / "items.csv", f"item,title,{name}\na,Boot,{cell}\n")
    assert found == [{"item": "a", "title": "Boot"}]
    assert "left out" in notes
    assert cause in notes


@pytest.mark.parametrize(
    "cells", [("1,289.5", "1,200"), ("1.289,5", "1.200"), ("1\xa0289,5", "1200"), ("1.2895E+03", "1200")]
)
def test_numbers_are_read_as_spreadsheets_write_them(tmp_path, cells):
    found, _ = read(tmp_path / "items.csv", "item;price\na;{}\nb;{}\n".format(*cells))
    assert [own["attributes"]["price"] for own in found] == [1289.5, 1200]


def test_amounts_that_are_read_as_text_are_named(tmp_path):
    assert (
        "is text, which no range matches: line 3 has '$5'" in read(tmp_path / "items.csv", "item,price\na,4\nb,$5\n")[1]
    )


@pytest.mark.slow
def test_fields_survive_training_refreshing_retraining_export_and_import(output, tmp_path):
    shop, models, store = (
        write_shop(tmp_path, end_s=T0, shoppers=100),
        tmp_path / "models",
        f"sqlite:///{tmp_path}/a.db",
    )
    (tmp_path / "fields.csv").write_text(
        "item,category,price,group,url\ntent,Camping,90,tents,/tent\ntarp,Camping,35,,/tarp\ncapo,Guitar,9,,\n"
    )
    small = ("--epochs", 1, "--set", "width=8")
    output("train", shop.events, "--items", tmp_path / "fields.csv", "--out", tmp_path / "bundle", *small)
    bundle = open_bundle(tmp_path / "bundle")
    new = Catalog(["peg"], [None], [["Camping"]]).with_fields([{"price": 1}])
    refresh_bundle(bundle.folder, new, bundle.folder)
    odd = {"n": "12", "t": "true", "f": "=1+1", "e": "", "s": " x", "l": ["a|b", ""], "item_id": -1.5, "Case": '"q"'}
    changes = [
        {"item": "tent", "group": None, "attributes": {"price": None, "stock": ["DE"]}},
        {"item": "capo", "deleted": True},
        {"item": "kite", "image": "=x", "attributes": odd},
    ]

    def described(server):
        return [
            server.get(f"/items/{item}").json() | {"in_model": 0} for item in ("tent", "tarp", "capo", "kite", "peg")
        ]

    with serving(bundle.folder, store) as server:
        assert items_of(recommend(server, "u", filter='{"price": {"$lt": 50}}', strategy="newest"))[0] == "peg"
        ok(server.put("/items", json=changes))
        output("import", shop.events, "--url", server.url)
        expected = described(server)
    assert [own.get("attributes") for own in expected] == [{"stock": ["DE"]}, {"price": 35}, None, odd, {"price": 1}]
    for name, flags in [("items.tsv", ()), ("all.csv", ("--model", bundle.folder)), ("items.jsonl", ())]:
        output("export", "--store", store, "--items", tmp_path / name, *flags)
        with serving(bundle.folder, f"sqlite:///{tmp_path}/{name}.db") as server:
            output("import", "--items", tmp_path / name, "--url", server.url)
            assert described(server) == expected
    output("retrain", "--models", models, "--store", store, "--items", tmp_path / "all.csv", *small)
    assert registry_at(models).open_newest(open_bundle).catalog.fields["url"].count("/tarp") == 1
    with serving(models, store) as server:
        assert described(server) == expected
