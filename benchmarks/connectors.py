"""The speed of a feed's sync and of `consume`: `python -m benchmarks.connectors DATA`. It needs what `speed` does."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import commands
from benchmarks.data_sets import events_in
from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from harness.kafka_cluster import MockCluster
from harness.rig import LOAD_CORE, Load, in_turn, redis_server, server
from harness.servers import SPLITREC, Server, clean_environment, pinned, wait_until
from splitrec.training.data.readers.events import Log, read_log

_LOG, _ITEMS = "online-retail", 200_000
_PRODUCT = """<item><g:id>p{0}</g:id><g:title>A product with a title of the usual length, model {0}</g:title>
<g:description>{2}Number {0}.</g:description><g:link>https://shop.example/products/p{0}</g:link>
<g:image_link>https://shop.example/images/p{0}.jpg</g:image_link><g:availability>in_stock</g:availability>
<g:price>{1:.2f} EUR</g:price><g:brand>Brand {3}</g:brand><g:product_type>Home &gt; Kind {4}</g:product_type></item>"""


def write_feed(path: Path, changes_every: int = _ITEMS + 1) -> Path:
    with path.open("w") as feed:
        feed.write('<rss xmlns:g="http://base.google.com/ns/1.0"><channel>')
        for number in range(1, _ITEMS + 1):
            price = 1 + number % 9973 / 10 + (number % changes_every == 0)
            feed.write(_PRODUCT.format(number, price, "Some words about it. " * 10, number % 500, number % 300))
        feed.write("</channel></rss>")
    return path


def _start(service: Server, *arguments: object) -> "subprocess.Popen[bytes]":
    command = [*pinned(LOAD_CORE), *SPLITREC, *map(str, arguments), "--url", service.url]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=clean_environment())


def _run(service: Server, *arguments: object) -> Result:
    started_s = time.monotonic()
    _, status, usage = os.wait4(_start(service, *arguments).pid, 0)
    assert not status
    return {"seconds": time.monotonic() - started_s, "peak_mb": usage.ru_maxrss * 1024 / 1e6}


@contextmanager
def _empty_service(bundle: Path) -> Iterator[Server]:
    with redis_server() as store, server(bundle, store, "splitrec", "serve") as service:
        yield service


def measure_sync(bundle: Path, events: Path, scratch: Path) -> Result:
    feeds = write_feed(scratch / "a.xml"), write_feed(scratch / "b.xml", 100)
    with _empty_service(bundle) as service:
        _run(service, "import", events)
        first, second = (_run(service, "import", "--items", feed, "--replace", "--force") for feed in feeds)
        lists = Load(service, "/recommend/1<user>", users=8000, connections=4)
        quiet = in_turn({"": lists}, 3, 2)[""]
        syncing, beside = _start(service, "import", "--items", feeds[0], "--replace"), []
        while syncing.poll() is None:
            beside.append(in_turn({"": lists}, 1, 2)[""])
    worst = {"per_s": min(run["per_s"] for run in beside), "p99_ms": max(run["p99_ms"] for run in beside)}
    return {"first": first, "again": second, "quiet": quiet, "beside": worst}


def _messages(log: Log, as_segment: bool) -> Iterator[tuple[str, str]]:
    for row in log.time_us.argsort(kind="stable").tolist():
        user, item, time_ms = log.users[row] or "", log.items[row], log.time_us.item(row) // 1000
        track = {"type": "track", "event": "Product Viewed", "userId": user, "properties": {"product_id": item}}
        yield user, json.dumps((track if as_segment else {"user": user, "item": item}) | {"timestamp": time_ms})


def measure_consume(bundle: Path, events: Path) -> Result:
    """Events a second. The consumer's time runs from when it has joined its group."""
    log = read_log(events)
    with _empty_service(bundle) as service:
        found = {"import": len(log) / _run(service, "import", events)["seconds"]}
    for name in ("events", "messages"):
        with _empty_service(bundle) as service, MockCluster() as kafka:
            kafka.produce(_messages(log, name == "messages"))
            command = [*pinned(LOAD_CORE), *SPLITREC, "consume", kafka.url, "--url", service.url]
            with subprocess.Popen(command, stderr=subprocess.PIPE, env=clean_environment()) as consumer:
                next(line for line in consumer.stderr or () if b"partitions" in line)
                started_s = time.monotonic()
                wait_until(lambda: kafka.committed("splitrec") == len(log), "the end of the topic", 600)
                found[name] = len(log) / (time.monotonic() - started_s)
                consumer.terminate()
    return found


def tables(results: Results) -> dict[str, str]:
    sync, rates = (results.of("connectors")[name] for name in ("sync", "consume"))
    runs = {"All items are new": sync["first"], "1% have changed": sync["again"]}
    lists = {"With no sync": sync["quiet"], "In a sync's worst 2 seconds": sync["beside"]}
    ways = {
        "import": "`import`, from a file",
        "events": "`consume`, events",
        "messages": "`consume`, Segment's messages",
    }
    return {
        "sync": table(
            ["Feed", "Seconds", "The command's memory, MB"],
            ([name, f"{run['seconds']:.0f}", f"{run['peak_mb']:.0f}"] for name, run in runs.items()),
        ),
        "lists beside a sync": table(
            ["Lists", "Each second", "99th percentile, ms"],
            ([name, f"{run['per_s']:,.0f}", f"{run['p99_ms']:.0f}"] for name, run in lists.items()),
        ),
        "consume": table(["Way", "Events each second"], ([way, f"{rates[key]:,.0f}"] for key, way in ways.items())),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with a subfolder for each data set")
    parser.add_argument("--bundle", type=Path, help=f"one that was trained on {_LOG}")
    add_results_flags(parser)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bundle = commands.trained_bundle(flags.bundle or Path(scratch, "bundle"), flags.data / _LOG)
        events = events_in(flags.data / _LOG)
        run = partial(results_from(flags).get_or_run, "connectors")
        print(run("sync", partial(measure_sync, bundle, events, Path(scratch))))
        print(run("consume", partial(measure_consume, bundle, events)))


if __name__ == "__main__":
    main()
