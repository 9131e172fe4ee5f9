"""How long the probes and a plain request take while one worker is flooded with each kind of heavy request.

python -m benchmarks.probes BUNDLE [--loads LOAD ...] [--results FOLDER]

It needs Linux, wrk and redis-server. It gives the bundle's first 10,000 items categories, in a Redis of its own.
"""

import argparse
import gzip
import json
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from harness.rig import LOAD_CORE, redis_server, server
from harness.servers import Server, pinned
from splitrec.model.bundle.bundle import open_bundle

_SECONDS, _ASK_EVERY_S = 10, 0.1
_PAST_S = 1_700_000_000
_ASKED = {"live": "/health/live", "ready": "/health/ready", "plain": "/recommend/short"}
_SCRIPT = """
wrk.method = "{method}"
wrk.body = io.open("{body}", "rb"):read("*a")
if wrk.body == "" then wrk.body = nil end
"""


class Flood(NamedTuple):
    connections: int
    route: str
    body: bytes = b""


def floods_of(items: Sequence[str]) -> dict[str, Flood]:
    def encoded(value: object) -> bytes:
        return json.dumps(value, separators=(",", ":")).encode()

    events = [{"user": f"user-{n}", "item": items[n % len(items)]} for n in range(10_000)]
    changes = [{"item": items[n % len(items)], "categories": list(range(100))} for n in range(10_000)]
    categories = "&".join(f"category=category-{n}" for n in range(90))
    visit = [{"item": event["item"]} for event in events[:1000]]
    columns = {name: [event[name] for event in events] for name in ("user", "item")}
    history = {"user": ["one"] * len(events), "item": columns["item"]}
    times = {"timestamp": [_PAST_S + n for n in range(len(events))]}
    few = {name: column[:50] for name, column in (columns | times).items()}
    return {
        "10,000 events": Flood(30, "POST /events", encoded(events)),
        "10,000 events, gzipped": Flood(100, "POST /events", gzip.compress(encoded(events))),
        "50 events": Flood(256, "POST /events", encoded(events[:50])),
        "an import of 10,000 users": Flood(100, "POST /events/import", encoded(columns | times)),
        "an import of one user's 10,000 events": Flood(100, "POST /events/import", encoded(history | times)),
        "an import of 50 users": Flood(256, "POST /events/import", encoded(few)),
        "10,000 items of 100 categories": Flood(16, "PUT /items", encoded(changes)),
        "k=500, diversity, 90 categories": Flood(64, f"GET /recommend/long?k=500&diversity=1&{categories}"),
        "rows of 100": Flood(256, "GET /rows/long?k=100"),
        "500 similar items": Flood(256, f"GET /similar/{items[0]}?k=500&{categories}"),
        "a visitor of 1,000 events": Flood(256, "POST /recommend", encoded({"events": visit})),
        "threads of 1,000 events, explained": Flood(256, "GET /threads/long?explain=true"),
        "5,000 unknown parameters": Flood(256, "GET /rows/short?" + "&".join(f"p{n}=1" for n in range(5000))),
    }


def measure(bundle: Path, items: Sequence[str], flood: Flood) -> Result:
    with (
        redis_server() as store,
        server(bundle, store, "splitrec", "serve") as service,
        tempfile.TemporaryDirectory() as scratch,
    ):
        _prepare(service, items)
        (method, path), script, body = flood.route.split(), Path(scratch, "flood.lua"), Path(scratch, "body")
        body.write_bytes(flood.body)
        script.write_text(_SCRIPT.format(method=method, body=body))
        wrk = ["wrk", "-t1", f"-c{flood.connections}", f"-d{_SECONDS}s", "--timeout=60s", "-s", str(script)]
        with (
            subprocess.Popen([*pinned(LOAD_CORE), *wrk, service.url + path], stdout=subprocess.DEVNULL) as flooding,
            ThreadPoolExecutor(len(_ASKED)) as pool,
        ):
            asked = dict(zip(_ASKED, pool.map(partial(_ask_during, flooding, service), _ASKED.values()), strict=True))
        statuses: Counter[str] = Counter()
        for status, count in re.findall(
            r'^splitrec_requests_total.*"(\d+)"} (\S+)', service.get("/metrics").text, re.M
        ):
            statuses[status] += int(float(count))
        memory = service.memory_mb()
        service.process.kill()  # or it would first answer all that wrk left behind
    return {"connections": flood.connections, **asked, "statuses": statuses, **memory}


def tables(results: Results) -> dict[str, str]:
    header = ["Flood", "Connections", "Live, s", "Ready, s", "A plain list, s", "Of those, failed", "Peak memory, MB"]
    rows = [
        [
            name,
            str(result["connections"]),
            *(f"{result[kind]['slowest_s']:.2f}" for kind in _ASKED),
            str(sum(result[kind]["failed"] for kind in _ASKED)),
            f"{result['peak_mb']:.0f}",
        ]
        for name, result in results.of("probes").items()
    ]
    return {"probes": table(header, rows)}


def _prepare(service: Server, items: Sequence[str]) -> None:
    changes = [{"item": item, "categories": [f"category-{n % 100}"]} for n, item in enumerate(items)]
    service.put("/items", json=changes).raise_for_status()
    for user, length in (("short", 20), ("long", 1000)):
        events = [{"user": user, "item": items[n * 7 % len(items)]} for n in range(length)]
        service.post("/events", json=events).raise_for_status()


def _ask_during(flooding: "subprocess.Popen[bytes]", service: Server, path: str) -> dict[str, float]:
    """Asks on a new connection each time, as Kubernetes does."""
    took_s, failed = [], 0
    while flooding.poll() is None:
        started_s = time.perf_counter()
        failed += not service.get(path, headers={"Connection": "close"}, timeout=300).is_success
        took_s.append(time.perf_counter() - started_s)
        time.sleep(_ASK_EVERY_S)
    return {"asked": len(took_s), "failed": failed, "slowest_s": max(took_s)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--loads", nargs="+", default=[""], help="run only those whose names hold one of these")
    add_results_flags(parser)
    flags = parser.parse_args()
    items, results = list(open_bundle(flags.bundle).catalog.ids[:10_000]), results_from(flags)
    for name, flood in floods_of(items).items():
        if any(part in name for part in flags.loads):
            print(results.get_or_run("probes", name, partial(measure, flags.bundle, items, flood)))
    print(tables(results)["probes"])


if __name__ == "__main__":
    main()
