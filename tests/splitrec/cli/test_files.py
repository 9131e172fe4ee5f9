"""Files as other tools write them. Each is read right, or is refused with advice that works."""

import gzip
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
import zstandard

from harness import ROOT
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.items import read_item_changes
from tests.support.data import T0
from tests.support.files import CLEAN, RECORDS, ROWS, lines_of, parquet, rows_of, workbook, write, zipped


def ga4():
    return [
        {"event_name": "page_view", "user_pseudo_id": "1", "event_timestamp": f"{T0}000000", "items": []},
        *(
            {"event_name": "view_item", "user_id": None, "user_pseudo_id": user, "event_timestamp": f"{time}000000"}
            | {"event_params": [{"key": "k", "value": {"int_value": 1}}], "items": [{"item_id": item}]}
            for user, item, time in ROWS
        ),
    ]


def nested_parquet():
    duckdb.read_json(str(write("a.jsonl", lines_of(ga4())))).write_parquet("a.parquet")
    return Path("a.parquet")


READ_AS_THEY_ARE = {
    "zstd": lambda: write("a.csv.zst", zstandard.compress(CLEAN.encode())),
    "zip": lambda: zipped("a.zip", {"b/a.csv": CLEAN, "__MACOSX/._a.csv": "junk"}),
    "workbook": workbook,
    "array": lambda: write("a.json", json.dumps(RECORDS, indent=1)),
    "no suffix": lambda: parquet("result"),
    "Parquet parts": lambda: (
        [write("d/_SUCCESS", "x"), *(parquet(f"d/{n}[*]", where=f"user = {n}") for n in (7, 8))][0].parent
    ),
    "gzipped parts": lambda: (
        [write(f"d/{n}.json.gz", gzip.compress(lines_of([own]).encode())) for n, own in enumerate(RECORDS)][-1].parent
    ),
    "decimals and bytes": lambda: parquet(
        "a.parquet", '"user"::DECIMAL(38, 10) AS user, encode(item) AS item, timestamp'
    ),
    "pandas's floats": lambda: write("a.csv", re.sub(r"\n(\d),", r"\n\1.0,", CLEAN)),
    "floats in JSON": lambda: write("a.jsonl", lines_of(own | {"user": float(own["user"])} for own in RECORDS)),
    "microseconds": lambda: write("a.csv", re.sub(r"(\d{10})", r"\g<1>000000", CLEAN)),
    "nanoseconds": lambda: write("a.jsonl", lines_of(own | {"timestamp": own["timestamp"] * 10**9} for own in RECORDS)),
    "date and clock": lambda: write(
        "a.csv",
        "user,item,event_time,event_date\n"
        + "".join(f"{u},{i},10:0{n},2026-01-05\n" for n, (u, i, _) in enumerate(ROWS)),
    ),
    "::": lambda: write("a.dat", CLEAN.replace(",", "::")),
    "GA4": lambda: write("a.jsonl", lines_of(ga4())),
    "GA4 in Parquet": nested_parquet,
}
NEED_ADVICE = {
    "no header": lambda: write("a.dat", CLEAN.partition("\n")[2].replace(",", "::")),
    "spaces": lambda: write("a.inter", CLEAN.replace(",", " ")),
    "cp1252": lambda: write("a.csv", CLEAN.encode("cp1252")),
    "guests and junk": lambda: write("a.csv", CLEAN + f",tent,{T0}\n9,tent\n9,tent,{T0},x\n9,tent,soon\n"),
    "bad JSON": lambda: write("a.jsonl", lines_of([*RECORDS, {"item": "x"}, {**RECORDS[0], "user": [1]}]) + "{"),
    "NaN": lambda: (
        duckdb.sql(f"FROM '{write('a.csv', CLEAN + f'nan,x,{T0}')}'").write_parquet("a.parquet"),
        Path("a.parquet"),
    )[1],
    "serial days": lambda: write("a.csv", re.sub(r"\d{10}", lambda own: f"{int(own[0]) / 86400 + 25569:.7f}", CLEAN)),
    "placeholder": lambda: write("a.csv", CLEAN + f"NULL,tent,{T0}\n"),
}


@pytest.mark.parametrize("kind", READ_AS_THEY_ARE)
def test_it_is_read_as_the_clean_file(cli, kind):
    assert rows_of(READ_AS_THEY_ARE[kind]()) == ROWS


@pytest.mark.parametrize("kind", NEED_ADVICE)
def test_the_first_flag_that_a_message_names_gets_past_it(cli, output, kind):
    first = cli("check", path := NEED_ADVICE[kind]())
    flag, value = re.search(r"(--[a-z-]+)(?: ('[^']*'|[\w,]+))?", first.stderr or first.stdout).groups()
    assert "Read 3 rows: 2 users, 2 items" in output("check", path, flag, *shlex.split(value or ""))
    given = True if value is None else shlex.split(value) if flag == "--missing" else shlex.split(value)[0]
    assert rows_of(path, **{flag[2:].replace("-", "_"): given}) == ROWS


def test_skipped_rows_are_counted_by_cause_with_their_lines(output):
    printed = output("check", NEED_ADVICE["guests and junk"](), "--skip-bad-rows")
    assert "1 rows where there are more fields than the header has: line 7" in printed
    assert ("the user is empty: line 5" in printed, "the time cannot be read: line 8" in printed) == (True, True)


def test_a_log_without_times_goes_by_its_rows_or_by_a_column(cli):
    path = write("a.csv", "user,item,order_number\nu,b,2\nu,a,1\nu,c,10\n")
    assert "--time-format order" in cli("check", path).stderr
    assert "--time-format order" in cli("check", path, "--time-col", "order_number").stderr
    for flags, expected in (({}, "bac"), ({"time_col": "order_number"}, "abc")):
        rows = sorted(rows_of(path, time_format="order", **flags), key=lambda row: row[2])
        assert "".join(item for _, item, _ in rows) == expected


def test_an_orders_lines_are_all_kept_and_a_retried_line_is_not(output):
    lines = [f"5,u,{item},{T0}\n" for item in "aba"]
    assert read_log(write("a.csv", "id,user,sku,ts\n" + "".join(lines))).duplicates().tolist() == [False, False, True]
    products = {"products": [{"product_id": item} for item in "ab"]}
    order = {
        "type": "track",
        "event": "Bought",
        "anonymousId": "v",
        "messageId": "m",
        "timestamp": T0,
        "properties": products,
    }
    log = read_log(write("a.jsonl", lines_of([order, order])))
    assert (log.duplicates().tolist(), log.types.values, log.users.values) == (
        [False, False, True, True],
        ["Bought"],
        ["v"],
    )


def test_check_names_columns_and_what_is_suspicious(output):
    printed = output("check", write("a.csv", f"user,item,ts,event_name,\x1b[2J\nu,9.78E+12,{T0},cancel,x\n"))
    assert "user = 'user', item = 'item', type = 'event_name', time = 'ts'. Left: '\\x1b[2J'" in printed
    assert all(word in printed for word in ("has rounded", "--negative-type", "training needs 10"))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.item", "item_id:token\tclass:token_seq\na\tX Y\n", {"categories": ["X", "Y"]}),
        (
            "a.jsonl",
            '{"id": "a", "name": {"en": "T"}, "categories": [["X"], {"id": 1, "name": "Y"}, null]}',
            {"title": "T", "categories": ["X", "Y"]},
        ),
        ("a.csv", "ITEM_ID,CATEGORY_L2,CATEGORY_L1\na,Y,X\n", {"categories": ["X", "Y"]}),
        ("a.csv", "item,title\na,Old\na,T\n", {"title": "T"}),
        ("a.tsv", 'item\ttitle\na\t"T\nb\t9"\n', {"title": '"T'}),
        (
            "a.csv",
            'ID,SKU,Name,In stock?,Categories\n1,a,T,backorder,"X > Y, Z\\, too"\n',
            {"title": "T", "available": True, "categories": ["X", "Y", "Z, too"], "attributes": {"id": 1}},
        ),
        (
            "a.tsv",
            "id\tavailability\tprice\tproduct_type\titem_group_id\tlink\na\tout_of_stock\t9.50 EUR\tX > Y\tg\t/a\n",
            {"available": False, "categories": ["X", "Y"], "group": "g", "url": "/a", "attributes": {"price": 9.5}},
        ),
        (
            "a.csv",
            'Handle,Title,Type,Tags,Vendor,Variant Price\na,T,X,"Y, Z",Own,5\n',
            {"title": "T", "categories": ["X", "Y", "Z"], "attributes": {"brand": "Own", "price": 5}},
        ),
    ],
    ids=["RecBole", "objects", "levels", "retitled", "stray quote", "WooCommerce", "feed", "Shopify"],
)
def test_catalogs(cli, name, text, expected):
    assert read_item_changes(write(name, text))[0][1] == {"item": "a", **expected}


def test_a_comma_in_a_category_is_warned_of_and_its_flag_splits_it(output):
    path = write("a.csv", 'item,category\na,"X, Y"\n')
    assert "give --category-separator ," in output("check", path)
    assert "'X' 1, 'Y' 1" in output("check", path, "--category-separator", ",")


def test_the_manuals_line_for_each_source(output):
    write(
        "orders.csv",
        "Name,Email,Created at,Lineitem sku\n"
        + "".join(f"#1,{own},2026-01-05 11:00:00 +0100,T-2\n" for own in ("a@example.com", "")),
    )
    write("products.csv", "Handle,Title,Type,Variant SKU\ntent,Tent,Camping,T-1\ntent,,,T-2\n")
    write("analytics.jsonl", lines_of(ga4()))
    write("warehouse/part-0.csv", CLEAN + f"NULL,tent,{T0}\n")
    write("ratings.dat", f"1::007::4::{T0}\n")
    write("movies.dat", '007::"Café" (2001)::Comedy|Drama\n'.encode("latin-1"))
    commands = re.findall(r"\| `splitrec (check [^`]+)` \|", (ROOT / "docs/data.md").read_text(encoding="utf-8"))
    described = "100% of the log's items have"
    expected = ["Read 1 rows", "Read 1 items", described, "Read 3 rows", "Read 3 rows", described]
    for command, text in zip(commands, expected, strict=True):
        assert text in output(*shlex.split(command))


def test_check_and_import_splitrec_load_no_torch(shop):
    script = "import sys, splitrec; assert 'numpy' not in sys.modules; splitrec.load; from splitrec.cli import main\n"
    script += "try: main()\nfinally: assert not {'torch', 'polars'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script, "check", shop.events], check=True, capture_output=True)
