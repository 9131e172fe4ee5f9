"""Reading a log in columns gives what reading it row by row gives, for generated files both sound and faulty."""

import csv
import gzip
import io
import json
import os
import random
import threading
from datetime import UTC, datetime, timedelta

import duckdb
import numpy as np
import pytest

from splitrec.model.errors import SplitrecError
from splitrec.model.event_types import Roles
from splitrec.model.ids import timed_event_id
from splitrec.training.data.histories import arrange
from splitrec.training.data.readers import dates, events, labels, loading, row_checks, tables, time_column
from splitrec.training.data.readers.database import scratch_database
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.log_columns import LogOptions, log_columns, suited_to
from splitrec.training.data.readers.sorting import repeated_rows, sorted_rows
from splitrec.training.data.readers.sources import open_source
from splitrec.training.progress import Progress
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
        "\u2028a",
        "\x1fa",
        "a\n",
        "a\r\nb",
        "a\rb",
    ),
    *('12"', '"a"', "a,b", "a;b", "a|b", "'=1", "'tis", "\ufeffa", "a\0", "#a", "\\", "user", "é" * 256, "'); --"),
]
BAD_TEXT = ["", " ", "x" * 257]
ODD_JSON = [7, -7, 2**70, None, 1.5, True, [], {"a": 1}, "\ud800", float("nan")]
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
DAMAGE = [b"\n", b"\r\n", b"\r", b'"', b" ", b",", b",,", b"\t", b"\xff", b"\n,,\n", b"\n \n", b"}", b"x"]


def made_up_rows(rng, is_json):
    """Return a header, rows and options. Most logs are sound, and some have odd or bad cells."""
    spelling, rate = rng.choice(SPELLINGS + NUMBERS), rng.choice([0, 0, 0.02, 0.2])
    odd = ODD_TEXT + rng.choice([[], [], BAD_TEXT + ODD_JSON * is_json])
    header = ["user", "item", *rng.choice([["time"], ["timestamp"], ["timestamp"], ["date", "time"]])]
    header += rng.sample(["type", "id", "true_thread", "it's {a} note"], rng.randint(0, 4))
    rng.shuffle(header)
    span_s, rows = rng.choice([3, 5000, 10**7]), []
    for _ in range(rng.randint(1, 40)):
        moment = datetime.fromtimestamp(T0, UTC) + timedelta(0, rng.randrange(span_s), rng.choice([0, 123456]))
        time = moment.strftime(spelling).format(s=int(moment.timestamp()), ms=moment.microsecond // 1000)
        time = rng.choice(ODD_TIMES) if rng.random() < rate / 4 else time
        row = {name: rng.choice(odd if rng.random() < rate else "abc") for name in header}
        row["id"] = rng.choice([str(rng.randrange(30)), row.get("id"), ""])
        if rng.random() < rate:
            row["id"] = timed_event_id("a", None, T0 * 10**6)
        row["time"] = row["timestamp"] = time
        if "date" in header:
            row["date"], _, row["time"] = time.partition(" ")
        if is_json and time.replace(".", "", 1).isdigit() and time[0] != "0" and rng.random() < 0.8:
            row["timestamp"] = rng.choice(ODD_JSON) if rng.random() < rate / 4 else json.loads(time)
        rows.append([row[name] for name in header])
    return header, rows, LogOptions(time_format=spelling if "%" in spelling and rng.random() < 0.3 else None)


def separated(rng, header, rows):
    text = io.StringIO()
    separator, ending = rng.choice(",,;\t|"), rng.choice(["\n", "\n", "\r\n", "\r\n", "\r"])
    text.write(rng.choice(["", "", "\ufeff", f'A "title{ending}{ending}']))
    for _ in range(rng.choice([0, 0, 2])):
        rows.insert(
            rng.randrange(len(rows)), rng.choice([header, [], [""] * len(header), [*rows[0], ""], rows[0][:-1]])
        )
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows([header, *rows])
    return text.getvalue().removesuffix(rng.choice(["", ending])).encode()


def json_lines(rng, header, rows):
    rate, lines = rng.choice([0, 0, 0.1]), []
    for row in rows:
        pairs = [pair for pair in zip(header, row, strict=True) if pair[1] != "" or rng.random() < 0.5]
        if rng.random() < rate:
            pairs = [*reversed(pairs), (rng.choice(["user_id", "event", "user"]), "z")]
        lines.append("{" + ", ".join(f'"{key}": {json.dumps(value)}' for key, value in pairs) + "}")
    return rng.choice(["\n", "\r\n", "\n\n"]).join(lines).encode()


def made_up_log(seed, folder):
    rng = random.Random(seed)
    suffix = rng.choice([".csv"] * 5 + [".jsonl"] * 2 + [".parquet"])
    header, rows, options = made_up_rows(rng, suffix == ".jsonl")
    path = folder / f"it's [a] log*{suffix}"
    if suffix == ".parquet":
        casts = {name: rng.choice(["{}"] * 30 + ["[{}]", "length({})", "length({}) / 2"]) for name in header}
        casts["timestamp"] = rng.choice(["{}", *(f"try_cast({{}} AS {kind})" for kind in ("TIMESTAMPTZ", "DOUBLE"))])
        picks = ", ".join(f'{casts[name].format(f"cells[{at}]")} AS "{name}"' for at, name in enumerate(header, 1))
        source = """(SELECT unnest(from_json(?, '[["VARCHAR"]]')) AS cells)"""
        duckdb.sql(f"SELECT {picks} FROM {source}", params=[json.dumps(rows)]).write_parquet(str(folder / "made"))
        content = (folder / "made").read_bytes()
    else:
        content = (separated if suffix == ".csv" else json_lines)(rng, header, rows)
        for _ in range(rng.choice([0, 0, 0, 1, 2])):
            at = rng.choice([at for at, byte in enumerate(content + b"\n") if byte in b',;\t|"\r\n}'])
            at += rng.randrange(2)
            content = content[:at] + rng.choice(DAMAGE) + content[at:]
    if rng.random() < 0.2:
        path, content = path.with_name(path.name + ".gz"), gzip.compress(content)[: rng.choice([None] * 5 + [-5])]
    path.write_bytes(content)
    return path, options


def records_of(path, options):
    with open_source(path) as source:
        return tables.sample(source, log_columns(options))[1]


def read_row_by_row(path, options):
    columns, numbers, indexes = (
        suited_to(log_columns(options), records_of(path, options)),
        [{} for _ in range(5)],
        [[] for _ in range(5)],
    )
    times, lines, time_us = [], [], []
    with open_source(path) as source:
        rows = tables.read_rows(source, columns)
        for line, (*ids, time, clock, _, _) in rows:
            if problem := row_checks.problem_of([*ids, time], columns):
                Faults().add(line, problem)
            for cell, known, index in zip(ids, numbers, indexes, strict=True):
                index.append(-1 if cell is None else known.setdefault(row_checks.as_id(cell), len(known)))
            apart = isinstance(time, str) and isinstance(clock, str) and ":" in clock[:3] and ":" not in time
            times.append(f"{time} {clock}" if apart and not time.replace(".", "", 1).isdigit() else time)
            lines.append(line)
        if not lines:
            raise SplitrecError("the file has no events")
        day_first = None if options.time_format else dates.day_comes_first(times, lines)
        for line, time in zip(lines, times, strict=True):
            try:
                time_us.append(dates.read_time(time, options.time_format, day_first))
            except ValueError as error:
                hint = "" if options.time_format else f". {dates.advice_for(time)}"
                Faults().add(line, f"bad time: {error}{hint}")
    found = [labels.Labels(list(known), np.array(index)) for known, index in zip(numbers, indexes, strict=True)]
    return events.Log(*found[:4], found[4].index if numbers[4] else None, np.array(time_us), np.array(lines))


def outcome(read, path, options):
    try:
        log = read(path, options)
    except SplitrecError as error:
        return str(error)
    texts = [(column.values, column.index.tolist()) for column in (log.users, log.items, log.types, log.ids)]
    return texts, np.asarray(log.known_threads).tolist(), log.time_us.tolist(), log.lines.tolist()


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
@pytest.mark.slow
def test_columns_give_what_rows_give(tmp_path, monkeypatch, first_seed):
    monkeypatch.setattr(labels, "_FETCH_ROWS", 16)
    monkeypatch.setattr(events, "_without_shared_ids", lambda log, *_: log)  # a step after the reading
    for seed in range(first_seed, first_seed + 50):
        monkeypatch.setattr(loading, "_BLOCK_BYTES", 300 if seed % 2 else 10**6)
        path, options = made_up_log(seed, tmp_path)
        assert outcome(read_log, path, options) == outcome(read_row_by_row, path, options), seed


@pytest.mark.parametrize("ties", ["file", "shuffle"])
def test_arranging_gives_what_plain_sorting_gives(tmp_path, ties):
    logs = 0
    for seed in range(60):
        try:
            log = read_row_by_row(*made_up_log(seed, tmp_path))
        except SplitrecError:
            continue
        logs, rows = logs + 1, range(len(log))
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
    assert logs > 20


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
def test_a_usual_log_is_not_read_row_by_row(tmp_path, monkeypatch, name, header, row):
    parsed = []
    monkeypatch.setattr(
        time_column, "read_time", lambda *args, **flags: parsed.append(0) or dates.read_time(*args, **flags)
    )
    for reader in ("separated_rows", "json_rows"):
        monkeypatch.setattr(tables, reader, lambda *_, **__: pytest.fail("the row reader was used"))
    monkeypatch.setattr(loading, "_BLOCK_BYTES", 10_000)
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
    assert 0 < shares[0] < 0.5 < shares[-1] == 1


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(tmp_path / "log")
    threading.Thread(target=(tmp_path / "log").write_text, args=[f"user,item,time\nu,i,{T0}\n"], daemon=True).start()
    assert read_log(tmp_path / "log").time_us.tolist() == [T0 * 10**6]


def test_duckdb_fetches_no_extensions():
    with scratch_database() as database:
        settings = "current_setting('autoinstall_known_extensions'), current_setting('autoload_known_extensions')"
        assert database.run(f"SELECT {settings}") == [(False, False)]
