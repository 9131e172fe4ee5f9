import csv
import gzip
import json
import tracemalloc

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.errors import SplitrecError
from splitrec.model.event_types import Roles
from splitrec.model.ids import timed_event_id
from splitrec.training.data.histories import arrange
from splitrec.training.data.readers import spreadsheet
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.items import read_item_changes, read_items
from splitrec.training.data.readers.log_columns import LogOptions
from splitrec.training.data.readers.stream import StreamReader
from splitrec.training.evaluation.given_lists import read_lists
from tests.support.data import ODD_ITEMS, T0

T1 = T0 + 15 * 86_400 + 5 * 3600  # 2026-01-20T15:00:00Z
CLEAN = f"user,item,timestamp\n007,NA,{T0}\n7,größe 42,{T1}\n"
EXPECTED = [("007", "NA", T0 * 10**6), ("7", "größe 42", T1 * 10**6)]


@pytest.fixture
def read(tmp_path):
    def rows(content, name="log.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        log = read_log(path, LogOptions(**options))
        return [(log.users[row], log.items[row], log.time_us[row]) for row in range(len(log))]

    return rows


def with_times(first, second):
    return CLEAN.replace(str(T0), f'"{first}"').replace(str(T1), f'"{second}"')


AS_PEOPLE_SAVE_IT = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "header case and spacing": CLEAN.replace("user,item,timestamp", " Customer ID ,movieId,TIME_STAMP"),
    "spaces after separators": CLEAN.replace(",", ", ").replace("NA", '"NA"'),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": 'Orders, by "user\nsep=;\n\n' + CLEAN.replace(",", ";"),
    "extra columns": f'note,timestamp,item,user,rating\n"a,\nb",{T0},NA,007,5\n,{T1},größe 42,7\n',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "two files joined": CLEAN.replace("\n7,", "\nuser,item,timestamp\n7,"),
    "date and time apart": "user,item,Date,Time\n007,NA,2026-01-05,10:00\n7,größe 42,2026-01-20,15:00\n",
    "milliseconds": with_times(T0 * 1000, T1 * 1000),
    "iso": with_times("2026-01-05T10:00:00Z", "2026-01-20 16:00:00+01:00"),
    "named zone": with_times("2026-01-05 10:00:00 UTC", "2026-01-20 15:00:00.000 GMT"),
    "day first": with_times("05.01.2026 10:00", "20.01.2026 15:00"),
    "month first": with_times("1/5/26 10:00 AM", "1/20/26 3:00 PM"),
    "year first": with_times("2026/1/5 10:00:00", "2026/1/20 15:00:00"),
    "month names": with_times("5 Jan 2026 10:00", "Tuesday, January 20th, 2026 3:00pm"),
}


@pytest.mark.parametrize("kind", AS_PEOPLE_SAVE_IT)
def test_a_file_as_people_save_it_gives_the_clean_result(read, kind):
    assert read(AS_PEOPLE_SAVE_IT[kind]) == EXPECTED


def test_other_formats(read, tmp_path):
    lines = [
        {"userId": "007", "item": "NA", "ts": T0},
        {"ts": "2026-01-20T15:00Z", "item": "größe 42", "user": 7},
    ]
    jsonl = "\n\n".join(map(json.dumps, lines))
    inter = CLEAN.replace("user,item,timestamp", "user_id:token,item_id:token,timestamp:float").replace(",", "\t")
    assert read(jsonl, "log.jsonl") == read(gzip.compress(jsonl.encode()), "log.ndjson.gz") == EXPECTED
    assert read(inter, "log.inter") == read(gzip.compress(CLEAN.encode()), "LOG.CSV.GZ") == EXPECTED


@pytest.mark.parametrize("time", ["t", "t * 1000.0::DOUBLE", "to_timestamp(t)", "make_timestamp(t * 1000000)"])
def test_parquet(read, tmp_path, time):
    rows = f"(VALUES ('007', 'NA', {T0}::BIGINT), ('7', 'größe 42', {T1})) rows(u, i, t)"
    duckdb.sql(f'SELECT i AS "Item ID", u AS user, {time} AS time FROM {rows}').write_parquet(str(tmp_path / "made"))
    content = (tmp_path / "made").read_bytes()
    assert read(content, "log[1]*.parquet") == read(gzip.compress(content), "log.parquet.gz") == EXPECTED


def test_columns_and_time_format_can_be_given(read):
    content = "who,user,what,when\n007,x,NA,05/01/2026 10h\n7,x,größe 42,20/01/2026 15h\n"
    assert read(content, user_col="who", item_col="WHAT", time_col="when", time_format="%d/%m/%Y %Hh") == EXPECTED


def test_the_format_that_an_ambiguous_date_suggests_works(read):
    content = with_times("05/01/2026 10:00 AM", "06/01/2026 3:00 PM")
    with pytest.raises(SplitrecError, match=r"line 2: '05/01/2026 10:00 AM' is ambiguous") as refusal:
        read(content)
    assert read(content, time_format=str(refusal.value).split("'")[3])[0] == EXPECTED[0]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (None, "log.csv", "No such file"),
        ("", "log.csv", "the file is empty"),
        ("user,item,timestamp\n", "log.csv", "no events"),
        (
            "Title\nuser;item;rating\n1;2;3\n",
            "log.csv",
            "no time column among 'user', 'item', 'rating'.*--time-col",
        ),
        ("1,2,1767607200\n", "log.csv", "it has no header.*--columns"),
        ("user,User,item,time\n", "log.csv", "two columns could be the user"),
        ("Title\n\n" + CLEAN + "\nu,i\n", "log.csv", "line 7: the time is empty"),
        (CLEAN + f"u,a,b,{T0}\n", "log.csv", "line 4 has more fields than the header's 3"),
        (CLEAN + f",i,{T0}\n", "log.csv", "line 4: the user is empty"),
        (CLEAN + f"u,{'i' * 257},{T0}\n", "log.csv", "line 4: the item is longer"),
        (CLEAN + "u,i,\n", "log.csv", "line 4: the time is empty"),
        (CLEAN + "u,i,soon\n", "log.csv", "line 4: bad time: 'soon'"),
        (CLEAN + "u,i,1.76761E+09\n", "log.csv", "line 4: .* rounded"),
        (CLEAN + f'u,"i,{T0}\nu,j,{T0}\n', "log.csv", "line 4 is not valid CSV"),
        (with_times("20/01/2026", "01/20/2026"), "log.csv", "line 3: .*other rows put the day first"),
        (with_times("26/01/05", "26/01/06"), "log.csv", "ambiguous"),
        (CLEAN.encode("utf-16"), "log.csv", "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-9], "log.csv.gz", "ended before"),
        (CLEAN, "log.parquet", "not a Parquet file"),
        (CLEAN, "log.xlsx", "not a workbook"),
        ('{"user": 1, "item": 2, "time": 1767607200}\n[]', "log.jsonl", "line 2 is not a JSON object"),
        ('{"user": 1.5, "item": 2, "time": 1767607200}', "log.jsonl", "line 1: the user must be text"),
        ('{"user": "\\ud800", "item": 2, "time": 1767607200}', "log.jsonl", "line 1 is not a JSON object"),
        ('{"user": 1, "item": 2}', "log.jsonl", "no time column.*--time-format order"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, name, message):
    with pytest.raises(SplitrecError, match=f"{name}: .*{message}"):
        read(content, name)


ids = st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), min_size=1, max_size=8).filter(
    lambda text: text == text.strip()
)


@given(
    st.lists(st.tuples(ids | st.sampled_from(ODD_ITEMS), ids), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
)
def test_any_ids_round_trip(read, tmp_path, pairs, separator):
    with (tmp_path / "log.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("user", "item", "time"), *((*pair, T0) for pair in pairs)])
    assert [row[:2] for row in read(None)] == pairs


def test_arranging_keeps_ties_in_file_order_and_accounts_for_every_row(tmp_path):
    rows = [
        ("z", 1, "view"),
        ("a", 1, "view"),
        ("m", 1, "view"),
        ("z", 1, "view"),
        ("z", 1, "buy"),
        ("b", 0, "view"),
        ("a", 2, "return"),
    ]
    (tmp_path / "log.csv").write_text("user,item,time,type\n" + "".join(f"u,{i},{T0 + s},{t}\n" for i, s, t in rows))
    histories, left_out = arrange(read_log(tmp_path / "log.csv"), roles=Roles(ignored=["return"]))
    assert [histories.item_ids[item] for item in histories.items] == ["b", "z", "a", "m", "z"]
    assert (histories.time_us - T0 * 10**6).tolist() == [0, *[10**6] * 4]
    assert (left_out.duplicates.tolist(), left_out.ignored.tolist()) == ([3], [6])


def test_an_event_id_decides_what_is_a_duplicate(tmp_path):
    (tmp_path / "log.csv").write_text(f"user,item,time,id\nu,a,{T0},1\nu,a,{T0},2\nu,b,{T1},1\nv,a,{T0},1\n")
    assert read_log(tmp_path / "log.csv").duplicates().tolist() == [False, False, True, False]
    assert read_log(tmp_path / "log.csv", LogOptions(id_col="")).duplicates().tolist() == [
        False,
        True,
        False,
        False,
    ]


def test_items_file(tmp_path):
    (tmp_path / "items.csv").write_text('Catalog\nmovieId;Title;Genres\n007;"A; B";x| y\n7;;\n007;;z\n')
    items = read_items(tmp_path / "items.csv")
    assert (items.ids, items.titles, items.categories) == (
        ["007", "7"],
        ["A; B", None],
        [["x", "y", "z"], []],
    )


@pytest.mark.parametrize(
    ("cell", "categories"),
    [
        (r'["Fun \ud83d\ude00", "Home\/Garden"]', ["Fun 😀", "Home/Garden"]),
        (r"""['Caf\xe9', "Men's", '12" \'x\'', 'a\\b']""", ["Café", "Men's", "12\" 'x'", "a\\b"]),
    ],
)
def test_a_list_of_categories_is_read_as_json_or_python_wrote_it(tmp_path, cell, categories):
    with (tmp_path / "items.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("item", "categories"), ("a", cell)])
    assert read_items(tmp_path / "items.csv").categories == [categories]


def test_a_stream_leaves_out_the_same_guests_as_a_log():
    reader = StreamReader(LogOptions(missing=["", "0"]), faults := Faults(), lambda _: None)
    records = [{"user": user, "item": "a"} for user in (None, "", 0, "ann")]
    assert [event["user"] for record in records for event in reader.read(1, record)] == ["ann"]
    assert faults.counts == {"the user or the item is missing": 3}


def test_another_recommenders_lists_may_say_when_they_were_made(tmp_path):
    (tmp_path / "lists.csv").write_text("user,item,rank,created_at\nann,b,2,2026-01-05\nann,a,1,2026-01-05\n")
    assert read_lists(tmp_path / "lists.csv", LogOptions()) == {"ann": ["a", "b"]}


def test_an_items_file_that_says_nothing_is_refused(tmp_path):
    (tmp_path / "items.csv").write_text("item,price\na,\n")
    with pytest.raises(SplitrecError, match="no item has a title"):
        read_items(tmp_path / "items.csv")


def test_item_changes_have_only_the_fields_that_the_file_gives(tmp_path):
    (tmp_path / "items.csv").write_text("SKU;Name;In Stock\n007;Tent;YES\n\n7;;0\n8;Tarp;\n")
    assert read_item_changes(tmp_path / "items.csv") == [
        (2, {"item": "007", "title": "Tent", "available": True}),
        (4, {"item": "7", "available": False}),
        (5, {"item": "8", "title": "Tarp"}),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item,available\na,soon\n", "line 2: available is 'soon'"),
        ("item,available\na,1\na,0\n", "line 3: .* both available and not"),
        ("item,price\na,\n", "says nothing of its items"),
    ],
)
def test_unclear_item_changes_are_refused(tmp_path, content, message):
    (tmp_path / "items.csv").write_text(content)
    with pytest.raises(SplitrecError, match=message):
        read_item_changes(tmp_path / "items.csv")


def test_a_row_without_an_id_has_the_one_that_the_service_derives(tmp_path):
    derived = timed_event_id("a", None, T0 * 10**6)
    rows = [("u", "a", ""), ("u", "b", derived), ("u", "c", ""), ("u", "c", ""), ("v", "a", derived), ("v", "a", "")]
    (tmp_path / "log.csv").write_text("user,item,id,time\n" + "".join(f"{','.join(row)},{T0}\n" for row in rows))
    assert read_log(tmp_path / "log.csv").duplicates().tolist() == [False, True, False, True, False, True]


def test_one_long_id_costs_no_more_memory(tmp_path):
    peaks = []
    for first in ("x", "x" * 256):
        rows = "".join(f"u,i,{T0},{event_id}\n" for event_id in [first, "", *range(3000)])
        (tmp_path / "log.csv").write_text("user,item,time,id\n" + rows)
        tracemalloc.start()
        arrange(read_log(tmp_path / "log.csv"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_only_a_table_with_an_exports_columns_is_unescaped(read):
    assert read(f"user,item,timestamp\n'=1,'tis,{T0}\n")[0][:2] == ("'=1", "'tis")
    assert read(f"note;ID;type;User;item;timestamp\n;;;'=1;'tis;{T0}\n")[0][:2] == ("=1", "'tis")


@given(st.text("'=+-@1.e \t\rx", max_size=5))
def test_escaped_text_is_no_formula_and_comes_back(text):
    cell = spreadsheet.escape(text)
    assert duckdb.execute(f"SELECT {spreadsheet.unescaped('$1')}", [cell]).fetchall() == [(text,)]
    if cell.lstrip().startswith(tuple("=+-@")):
        assert float(cell) <= 0
