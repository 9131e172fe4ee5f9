"""Files that are easy to misread. Each gives the right result, or a refusal whose advice works."""

import json
import random
import re
import shlex
import unicodedata
import zipfile
from pathlib import Path

import duckdb
import pytest
import zstandard

from splitrec.model.errors import SplitrecError
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.items import read_item_changes
from tests.support.data import T0
from tests.support.files import CLEAN, ROWS, lines_of, parquet, rows_of, workbook, write, zipped

pytestmark = pytest.mark.usefixtures("cli")  # for its folder

GUESTS = "user,item,ts\n" + "".join(f"{n if n % 4 else '{0}'},i{n % 5},{T0 + n}\n" for n in range(1, 41))
RSS = """<?xml version="1.0" encoding="ISO-8859-1"?><rss xmlns:g="http://base.google.com/ns/1.0">
<channel><title>S</title>
<item><title>Own</title><g:id>a</g:id><g:title><![CDATA[Café, "big"]]></g:title><link>/a</link>
<g:price>1,289.50 EUR</g:price>
<g:product_type>X &gt; Y</g:product_type><g:product_type>Z</g:product_type>
<g:shipping><g:price>4 EUR</g:price></g:shipping></item>
<item><g:id>b</g:id><g:availability>out of stock</g:availability><g:brand>Own</g:brand></item></channel></rss>"""
ATOM = re.sub("</?channel>", "", RSS).replace("rss", "feed").replace("item>", "entry>")
ATOM = ATOM.replace("<feed ", '<feed xmlns="http://www.w3.org/2005/Atom" ').replace(
    "<link>/a</link>", '<link href="/a"/>'
)


def items_in(name, content):
    return [change for _, change in read_item_changes(write(name, content))]


@pytest.mark.parametrize(
    ("text", "advice", "result"),
    [
        *((GUESTS.format(guest), 0, "Read 30 rows: 30 users") for guest in ("0", "-1", "NULL")),
        (GUESTS.format("0"), 1, "Read 40 rows: 31 users"),
        ("item,title,price\na,A,1\nb,B,2\nTotal,,3\n", 0, "Read 2 items"),
        ("item,title,price\na,A,1\nb,B,2\nTotal,,3\n", 1, "Read 3 items"),
        (
            f"Email,Lineitem name,Lineitem sku,ts\nu,A,,{T0}\nu,B,,{T0}\nv,C,1,{T0}\n",
            0,
            "Read 3 rows: 2 users, 3 items",
        ),
    ],
    ids=["0", "-1", "NULL", "a real 0", "sums", "a real Total", "few SKUs"],
)
def test_it_stops_until_told_and_its_advice_works(cli, output, text, advice, result):
    refusal = cli("check", path := write("a.csv", text), "--skip-bad-rows")
    assert refusal.returncode == 1
    assert result in output("check", path, *shlex.split(re.findall(r"--[a-z-]+ '[^']*'", refusal.stderr)[advice]))


@pytest.mark.parametrize("text", [RSS, ATOM], ids=["RSS", "Atom"])
def test_a_product_feed(text):
    first = {"item": "a", "title": 'Café, "big"', "categories": ["X", "Y", "Z"], "url": "/a"}
    second = {"item": "b", "available": False, "attributes": {"brand": "Own"}}
    assert items_in("feed", text.encode("latin-1")) == [first | {"attributes": {"price": 1289.5}}, second]
    with pytest.raises(SplitrecError, match="cut short"):
        items_in("feed", text[:-30].encode("latin-1"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Product ID;Categories (x,y,z...)\na;2,10\n", {"categories": ["2", "10"]}),
        ("item;shelves;price\na;2,10;8.90\n", {"attributes": {"shelves": ("2", "10"), "price": 8.9}}),
        ("article_id,prod_name,product_type_name\na,T,X\n", {"title": "T", "categories": ["X"]}),
        ('item,category\na,"[\'X\', ""Kid\'s""]"\n', {"categories": ["X", "Kid's"]}),
        (
            "item,category,sizes\na,['X' 'Y'],\"['S', 'M']\"\n",
            {"categories": ["X", "Y"], "attributes": {"sizes": ("S", "M")}},
        ),
        (f"item,category\na,Café|{unicodedata.normalize('NFD', 'Café')}\n", {"categories": ["Café"]}),
    ],
    ids=["PrestaShop", "lists of numbers", "other names", "pandas", "numpy", "Unicode forms"],
)
def test_catalogs(text, expected):
    assert items_in("a.csv", text) == [{"item": "a", **expected}]


def test_flags_name_the_title_and_the_category(output):
    path = write("a.csv", "item,name,bezeichnung,art\na,x,Zelt,Camping\n")
    printed = output("check", path, "--items-title-col", "bezeichnung", "--items-category-col", "art")
    assert "title = 'bezeichnung', category = 'art'" in printed


def test_a_file_with_a_logs_flag_is_a_log(output):
    path = write("a.csv", "player,game_name,played_on\np,Farm,2026-03-01 10:00:00\n")
    assert "Read 1 rows" in output("check", path, "--item-col", "game_name", "--time-col", "played_on")


def cut_zstandard(share):
    rng = random.Random(0)
    packed = zstandard.compress((CLEAN + "".join(f"{rng.random()},i,{T0}\n" for _ in range(20_000))).encode())
    return write("a.csv.zst", packed[: int(share * len(packed))])


def deflate64():
    content = zipped("a.zip", {"a.csv": CLEAN}).read_bytes()
    at = content.index(b"PK\x01\x02") + 10
    return write("a.zip", content[:at] + b"\x09" + content[at + 1 :])


def edited_workbook(edit):
    with zipfile.ZipFile(workbook()) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    return zipped("a.xlsx", {name: edit(text) for name, text in members.items()})


def parts_of_two_types():
    parquet("d/1.parquet", '"user" + 1234567890123456780 AS user, item, timestamp')
    return parquet("d/2.parquet", '"user"::DOUBLE AS user, item, timestamp').parent


REFUSED = {
    "a column for each line": (lambda: write("a.csv", f"user,ts,line_item_1,line_item_2\nu,{T0},a,b\n"), "each line"),
    "a cut .zst": (lambda: cut_zstandard(0.6), "cut short"),
    "a .zst without its end": (lambda: cut_zstandard(0.9999), "cut short"),
    "Deflate64": (deflate64, "Unzip it"),
    "Delta": (lambda: (parquet("d/0.parquet"), write("d/_delta_log/0.json", "{}"))[0].parent, "Delta table"),
    "long ids in a workbook": (lambda: edited_workbook(lambda text: text.replace("<v>7<", f"<v>{10**18}<")), "rounded"),
    "parts of two types": (parts_of_two_types, "rounded"),
    "single precision": (lambda: parquet("a.parquet", '("user" + 5e8)::FLOAT AS user, item, timestamp'), "rounded"),
    "a quote that never ends": (lambda: write("a.csv", CLEAN.replace("\n8,", '\n8,"') * 2), "line 4 is not valid CSV"),
    "mostly bad rows": (lambda: write("a.csv", CLEAN + "u,i,soon\n" * 20), "20 rows are bad and only 3 good"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_would_be_misread_is_refused(kind):
    make, cause = REFUSED[kind]
    with pytest.raises(SplitrecError, match=cause):
        rows_of(make(), skip_bad_rows=True)


def with_hidden_sheet(text):
    return text.replace("</sheets>", '<sheet name="H" state="hidden" r:id="r1"/></sheets>')


def after_page_views():
    pages = [{"user": "9", "timestamp": T0, "properties": {"path": "/"}}] * 250
    views = [{"user": user, "timestamp": time, "properties": {"product_id": item}} for user, item, time in ROWS]
    return write("a.jsonl", lines_of(pages + views))


def json_in_cells():
    rows = (f'{user},{time},"{{""product_id"": ""{item}""}}"\n' for user, item, time in ROWS)
    return write("a.csv", "user,ts,event_properties\n" + "".join(rows))


@pytest.mark.parametrize(
    "make",
    [
        lambda: edited_workbook(with_hidden_sheet),
        after_page_views,
        json_in_cells,
        lambda: write("a.csv.zst", zstandard.compress(CLEAN[:30].encode()) + zstandard.compress(CLEAN[30:].encode())),
    ],
    ids=["a hidden sheet", "after page views", "JSON in cells", "two frames"],
)
def test_it_is_read_as_the_clean_file(make):
    assert rows_of(make()) == ROWS


@pytest.mark.parametrize("suffix", ["parquet", "csv", "json"])
def test_a_folders_name_gives_a_column_that_its_files_lack(suffix):
    for user, kind in ((7, "add%20to%20cart"), (8, "view")):
        (folder := Path(f"d/date=2020-01-01/event_type={kind}")).mkdir(parents=True)
        rows = f"SELECT * RENAME timestamp AS time FROM '{write('a.csv', CLEAN)}' WHERE \"user\" = {user}"
        duckdb.connect().execute(f"COPY ({rows}) TO '{folder}/0.{suffix}'")
    log = read_log(Path("d"))
    assert ([log.types[row] for row in range(3)], rows_of(Path("d"))) == (["add to cart"] * 2 + ["view"], ROWS)


def test_values():
    def values(name, text):
        return json.dumps(read_log(write(name, text)).values.tolist())

    bought = {"event_name": "purchase", "user_id": 1, "ts": T0, "items": [{"item_id": 1, "price": 2.5, "quantity": 3}]}
    assert values("a.jsonl", lines_of([bought])) == "[7.5]"
    assert values("a.csv", f'user,item,ts,value\nu,a,{T0},"1,289.50"\nu,b,{T0},"1,200"\n') == "[1289.5, 1200.0]"
    assert values("a.csv", f"User-ID;ISBN;ts;Book-Rating\nu;a;{T0};0\nu;b;{T0};9\n") == "[NaN, 9.0]"


def test_products_that_share_an_events_id_are_all_kept():
    text = "event_id,user,item,ts\n" + "".join(f"e,u,{item},{T0}\n" for item in "abcb")
    assert read_log(write("a.csv", text)).duplicates().tolist() == [False, False, False, True]
