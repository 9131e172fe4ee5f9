"""Reading generated files gives the rows that they were made from."""

import csv
import io
import os
import random
import re
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from splitrec.model.event_types import Roles
from splitrec.training.data.histories import arrange
from splitrec.training.data.readers import dates, labels, time_column
from splitrec.training.data.readers.cells import Cells
from splitrec.training.data.readers.database import scratch_database
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.log_columns import LogOptions
from splitrec.training.data.readers.sorting import repeated_rows, sorted_rows
from splitrec.training.data.readers.sources import FileOptions
from splitrec.training.progress import SILENT, Progress
from tests.support.data import T0

ODD_TEXT = [
    *(
        "007",
        "7",
        "NA",
        "null",
        "größe",
        "a b",
        " a",
        "a ",
        "\ta",
        "a\xa0",
        "\x1fa",
        "a\n",
        "a\r\nb",
        "a\rb",
    ),
    *('12"', '"a"', "a,b", "a;b", "a|b", "'tis", "\ufeffa", "a\0", "#a", "\\", "user", "é" * 256, "'); --"),
]
SPELLINGS = [
    *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%f789+05:30", "%Y-%m-%d %H:%M", "%Y-%m-%d"),
    *("%Y-%m-%dT%H+01:30", "%Y-%m-%dT%H:%M:%S,%f", "%Y%m%dT%H%M%S", "%Y%m%d", "%Y-%m-%d %H:%M:%S UTC"),
    *("%d/%m/%Y %H:%M", "%m/%d/%y %I:%M:%S %p", "%b %d, %Y %I:%M%p", "%d.%m.%Y %H:%S:%M", "%H:%M:%S.%d %m %Y"),
]
NUMBERS = ["{s}", "{s}{ms:03}", "{s}.0", "{s}.{ms:03}0005", "{s}.{ms:03}0015", "{s}{ms:03}.0025", "{s}.{ms}123456789"]
ODD_TIMES = [
    *("", "soon", "1.7e9", "1.76761E+09", "99999999", "100000000", "7258118399.9999999", "7258118400", "0100000000"),
    *("100000000000", "7258118400000", "1973-03-03T09:46:39", "1973-03-03T09:46:40", "2199-12-31T23:59:59-00:00:01"),
    *("2026-01-05T10:60", "2026-01-05T10:00:60", "2026-01-05T24:00", "2026-02-30 10:15", "13/13/2026 10:15"),
]


def made_up_rows(rng):
    header = ["user", "item", "timestamp", *rng.sample(["type", "id", "it's {a} note"], rng.randint(0, 3))]
    rng.shuffle(header)
    rate, rows = rng.choice([0, 0.05, 0.3]), []
    for _ in range(rng.randint(1, 40)):
        row = {name: rng.choice(ODD_TEXT if rng.random() < rate else "abc") for name in header}
        row["timestamp"] = str(T0 + rng.randrange(rng.choice([3, 5000])))
        rows.append([row[name] for name in header])
    return header, rows


def write_separated(rng, path, header, rows):
    """Gives each row's line, and the lines of the rows with too many fields."""
    separator, endings = rng.choice(",,;\t|"), rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    text, lines, too_long = rng.choice(["", "\ufeff", f'A "title{endings[0] * 2}']), [], []

    def add(row):
        nonlocal text
        line, out = 1 + len(re.findall("\r\n|\r|\n", text)), io.StringIO()
        csv.writer(out, delimiter=separator, quoting=quoting).writerow(row)
        text += out.getvalue()[:-2] + rng.choice(endings)
        return line

    add(header)
    for row in rows:
        while rng.random() < 0.1:
            add(rng.choice([header, [], [""] * len(header), [" "]]))
        if rng.random() < 0.02:
            too_long.append(add(row + ["x\n\ny"] * rng.randint(1, 3)))
        lines.append(add(row + [""] * (rng.random() < 0.1)))
    path.write_bytes(text.encode())
    return lines, too_long


def made_up_log(seed, folder):
    rng, path = random.Random(seed), folder / "it's [a] log*.csv"
    header, rows = made_up_rows(rng)
    return path, [dict(zip(header, row, strict=True)) for row in rows], *write_separated(rng, path, header, rows)


def read_leniently(path, progress=SILENT):
    return read_log(path, LogOptions(file=FileOptions(skip_bad_rows=True), real_ids=["null"]), progress)


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 80), marks=pytest.mark.slow)])
def test_separated_text_gives_its_rows_and_their_lines(tmp_path, monkeypatch, seeds):
    monkeypatch.setattr(labels, "_FETCH_ROWS", 16)
    for seed in seeds:
        path, rows, lines, too_long = made_up_log(seed, tmp_path)
        progress, notes = Progress(), []
        progress.note = notes.append
        log = read_leniently(path, progress)
        for name, column in (("user", log.users), ("item", log.items), ("type", log.types)):
            expected = [name in row and re.sub("\r\n?", "\n", row[name].strip()) for row in rows]
            assert [column[at] or False for at in range(len(log))] == expected, seed
        assert (log.lines.tolist(), log.time_us.tolist()) == (lines, [int(row["timestamp"]) * 10**6 for row in rows])
        named = [note.rpartition(": ")[2] for note in notes if "more fields" in note]
        assert re.findall("[0-9]+", "".join(named)) == list(map(str, too_long[:3])), seed


@pytest.mark.parametrize("spelling", SPELLINGS + NUMBERS)
def test_a_column_of_times_gives_what_each_gives_alone(spelling):
    rng = random.Random(spelling)
    moments = [datetime(2026, 1, 25, tzinfo=UTC) + timedelta(0, rng.randrange(9000), 123456) for _ in range(30)]
    texts = [time.strftime(spelling).format(s=int(time.timestamp()), ms=123) for time in moments] + ODD_TIMES[1:-1]
    expected = []
    for text in texts:
        with suppress(ValueError):
            expected.append(dates.read_time(text, None, spelling.startswith("%d")))
    with scratch_database() as database:
        (cells := Cells(database)).add_rows(enumerate(zip(texts)))
        assert time_column.read_times(cells, 0, 1, None, Faults(True)).tolist() == expected


@pytest.mark.parametrize("ties", ["file", "shuffle"])
def test_arranging_gives_what_plain_sorting_gives(tmp_path, ties):
    for seed in range(6):
        log = read_leniently(made_up_log(seed, tmp_path)[0])
        rows = range(len(log))
        keys = [(log.users[row], log.event_id(row)) for row in rows]
        repeats = [row for row in rows if keys[row] in keys[:row]]
        ignored = [row for row in rows if log.types[row] == "b" and row not in repeats]
        tie = np.random.default_rng(0).permutation(len(log)) if ties == "shuffle" else rows
        kept = sorted(
            {*rows} - {*repeats, *ignored}, key=lambda row: (log.users.index[row], log.time_us[row], tie[row])
        )
        histories, left_out = arrange(log, ties, Roles(ignored=["b"]))
        assert (histories.rows.tolist(), left_out.duplicates.tolist(), left_out.ignored.tolist()) == (
            kept,
            repeats,
            ignored,
        )
        assert [histories.item_ids[item] for item in histories.items] == [log.items[row] for row in kept]
        assert histories.user_ids == [user for user in log.users.values if user in {log.users[row] for row in kept}]


@pytest.mark.parametrize("length", [0, 1, 128, 129, 5000])
def test_sorting_and_matching_wide_keys(length):
    rng = np.random.default_rng(length)
    keys = [rng.choice(rng.integers(-1, 2**bits, size=12), length) for bits in (3, 62, 20)]
    assert sorted_rows(keys, np.arange(length)).tolist() == np.lexsort(keys[::-1]).tolist()
    firsts = np.unique(np.stack(keys, axis=1), axis=0, return_index=True)[1]
    assert np.flatnonzero(~repeated_rows(keys)).tolist() == sorted(firsts)


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("log.csv", "user,item,time\n", "u{0},i,{1:%s}\n"),
        ("log.csv", "Title\r\nuser;item;time;note\r\n", 'u{0}; é;{1:%Y-%m-%dT%H:%M:%S}Z;"a\r\n""b"""\r\n\r\n'),
        ("log.tsv", "user\titem\tdate\ttime\n", "u{0}\ti\t{1:%b %d, %Y}\t{1:%I:%M:%S %p}\n"),
        ("log.jsonl", "", '{{"user": {0}, "item": "i", "time": {1:%s}.5}}\n'),
    ],
)
def test_a_usual_logs_times_are_not_parsed_one_by_one(tmp_path, monkeypatch, name, header, row):
    parsed = []
    monkeypatch.setattr(
        time_column, "read_time", lambda *args, **flags: parsed.append(0) or dates.read_time(*args, **flags)
    )
    rows = (row.format(n, datetime(2026, 1, 5) + timedelta(seconds=n)) for n in range(1000))
    (tmp_path / name).write_bytes((header + "".join(rows)).encode())
    assert np.diff(read_log(tmp_path / name).time_us).tolist() == [10**6] * 999
    assert len(parsed) <= 2


def test_a_long_log_keeps_its_order_and_reports_progress(tmp_path):
    shares = []

    class Shares(Progress):
        advance = shares.append

    rows = np.arange(300_000)  # DuckDB gives each thread 122,880 rows
    lines = (f"u{n % 1009},i{n // 7},{T0 + n},event-{n % 250_007}\n" for n in rows.tolist())
    (tmp_path / "log.csv").write_text("user,item,time,id\n" + "".join(lines))
    log = read_log(tmp_path / "log.csv", progress=Shares())
    found = [log.users.index, log.items.index, log.ids.index, log.time_us, log.lines]
    assert np.array_equal(found, [rows % 1009, rows // 7, rows % 250_007, (T0 + rows) * 10**6, rows + 2])
    assert (log.items.values[-1], log.ids.values[-1]) == ("i42857", "event-250006")
    assert shares == sorted(shares)
    assert 0 < shares[0] < shares[-1] == 1


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(tmp_path / "log")
    threading.Thread(target=(tmp_path / "log").write_text, args=[f"user,item,time\nu,i,{T0}\n"], daemon=True).start()
    assert read_log(tmp_path / "log").time_us.tolist() == [T0 * 10**6]


def test_duckdb_fetches_no_extensions():
    with scratch_database() as database:
        settings = "current_setting('autoinstall_known_extensions'), current_setting('autoload_known_extensions')"
        assert database.run(f"SELECT {settings}") == [(False, False)]
