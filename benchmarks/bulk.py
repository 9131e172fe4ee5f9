"""The speed and the memory of `splitrec recommend` and `check`. It needs Linux and redis-server.

python -m benchmarks.bulk BUNDLE EVENTS [--results FOLDER]
"""

import argparse
import asyncio
import re
import subprocess
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import redis

from benchmarks.load.rig import SERVER_CORE, redis_server
from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from benchmarks.servers import SPLITREC, clean_environment, pinned
from splitrec.bulk.users import batches_of_users, exact_states, import_log
from splitrec.model.bundle.bundle import open_bundle
from splitrec.service.engine import Engine
from splitrec.service.events import HistoryVersion
from splitrec.service.settings import ServiceSettings
from splitrec.service.stores import open_store
from splitrec.service.stores.base import Write
from splitrec.training.data.readers.events import read_log

_COPIES = 3


def measure(bundle: Path, events: Path) -> Result:
    with redis_server() as url, tempfile.TemporaryDirectory() as scratch:
        job = ["recommend", "--model", bundle, "--out", Path(scratch, "lists.parquet"), "--device", "cpu"]
        start_s = _run(*job, "--store", url, may_fail=True)["wall_s"]  # the store is still empty
        users = asyncio.run(_fill(bundle, events, url))
        runs = {"log": (users, _run(*job, events)), "states": (users, _run(*job, "--store", url))}
        _copy_users(url)
        runs["more states"] = _COPIES * users, _run(*job, "--store", url)
        found: Result = {
            name: {"users": count, "per_s": count / (run["wall_s"] - start_s), "peak_mb": run["peak_mb"]}
            for name, (count, run) in runs.items()
        }
        return found | {"check_s": _run("check", events)["wall_s"]}


async def _fill(bundle: Path, events: Path, url: str) -> int:
    settings = ServiceSettings(store=url)
    engine, log = Engine(open_bundle(bundle), open_store(settings), settings), read_log(events)
    await import_log(engine, log)
    async for users in batches_of_users(engine):
        heads = [record.head or b"" for record in await engine.store.read(users)]
        await engine.store.write(
            [
                Write(user, head, head, 0, engine.cache.pack(state, HistoryVersion.unpack(head)))
                for user, head, state in zip(users, heads, await exact_states(engine, users), strict=True)
            ]
        )
    await engine.store.close()
    return len(log.users.values)


def _copy_users(url: str) -> None:
    client: Any = redis.Redis.from_url(url)
    with client.pipeline(transaction=False) as pipeline:
        for key, number in product(client.keys("splitrec:{*"), range(1, _COPIES)):
            pipeline.copy(key, key.replace(b"}", b"-%d}" % number))
        pipeline.execute()


def _run(*arguments: object, may_fail: bool = False) -> dict[str, float]:
    started_s, command = time.monotonic(), [*pinned(SERVER_CORE), *SPLITREC, *map(str, arguments)]
    with subprocess.Popen(command, env=clean_environment(), stdout=subprocess.DEVNULL) as process:
        # A child's own `ru_maxrss` would start from this process's.
        peak_kb = 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kb = max([peak_kb, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
            time.sleep(0.05)
    if process.returncode and not may_fail:
        raise RuntimeError(f"{command} failed")
    return {"wall_s": time.monotonic() - started_s, "peak_mb": peak_kb * 1024 / 1e6}


def tables(results: Results) -> dict[str, str]:
    saved = results.of("speed")["bulk"]
    names = {"states": "Redis, with stored states", "more states": "… with three times the users", "log": "The log"}
    rows = [
        [label, f"{saved[name]['users']:,}", f"{saved[name]['per_s']:,.0f}", f"{saved[name]['peak_mb']:.0f} MB"]
        for name, label in names.items()
    ]
    found = table(["From", "Users", "Users/s", "Peak memory"], rows)
    return {"bulk": f"{found}\n\n`check` reads that log in {saved['check_s']:.1f} s."}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("events", type=Path, help="the log that the bundle was trained on")
    add_results_flags(parser)
    flags = parser.parse_args()
    print(results_from(flags).get_or_run("speed", "bulk", partial(measure, flags.bundle, flags.events)))


if __name__ == "__main__":
    main()
