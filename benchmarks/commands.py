"""The time of the commands and the Python functions, each on one core. Linux only."""

import asyncio
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

import splitrec
from benchmarks.data_sets import events_in, items_in
from benchmarks.generated import write_log
from benchmarks.results import Result
from harness.rig import SERVER_CORE, Load, in_turn, redis_server, server
from harness.servers import SPLITREC, clean_environment, pinned
from splitrec.bulk.users import batches_of_users, exact_states, import_log
from splitrec.model.bundle.bundle import open_bundle, verify
from splitrec.service.engine import Engine
from splitrec.service.events import HistoryVersion
from splitrec.service.settings import ServiceSettings
from splitrec.service.stores import open_store
from splitrec.service.stores.base import Write
from splitrec.training.data.readers.events import read_log


def files_of(folder: Path) -> list[object]:
    """A data set's files, as `splitrec train` takes them."""
    items = items_in(folder)
    return [events_in(folder), *(["--items", items] if items else [])]


def run(*arguments: object, may_fail: bool = False, is_pinned: bool = False) -> dict[str, float]:
    started_s, command = time.monotonic(), [*(pinned(SERVER_CORE) * is_pinned), *SPLITREC, *map(str, arguments)]
    environment = clean_environment(OMP_NUM_THREADS="1")
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        # A child's own `ru_maxrss` would start from this process's.
        peak_kb, said = 0, b""
        while process.returncode is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kb = max([peak_kb, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
            try:
                said = process.communicate(timeout=0.1)[1]
            except subprocess.TimeoutExpired:
                continue
    if process.returncode and not may_fail:
        raise RuntimeError(f"{command} failed: {said.decode()[-1000:]}")
    return {"seconds": time.monotonic() - started_s, "peak_mb": peak_kb * 1024 / 1e6}


def train(out: Path, *arguments: object) -> Result:
    found = run("train", *arguments, "--out", out, "--device", "cpu")
    return found | {name: verify(out).training[name] for name in ("events", "items", "epochs")}


def trained_bundle(out: Path, folder: Path, *flags: object) -> Path:
    """Trains on the data set in this folder, unless `out` is there already."""
    if not out.exists():
        train(out, *files_of(folder), *flags)
    return out


def retrain(models: Path, store: str) -> "subprocess.CompletedProcess[str]":
    """Runs the nightly job on one thread. A model that is not published is no failure."""
    command = [*SPLITREC, "retrain", "--models", str(models), "--store", store]
    done = subprocess.run(command, env=clean_environment(OMP_NUM_THREADS="1"), capture_output=True, text=True)
    if done.returncode not in (0, 3, 4):
        raise RuntimeError(done.stderr)
    return done


def train_on_generated(events: int, scratch: Path) -> Result:
    write_log(log := scratch / "generated.csv", events)
    return train(scratch / "generated", log, "--epochs", 1)


def seconds(bundle: Path, data: Path, scratch: Path) -> Result:
    """Each command's time includes its start. `train` is timed apart."""
    events, *items = files_of(data)
    job = ("--model", bundle, "--out", scratch / "lists.parquet", "--device", "cpu")
    frame, models = pd.read_csv(str(events), dtype={"user": str, "item": str}), scratch / f"models-{data.name}"
    found = {
        "`splitrec check`": run("check", events, *items),
        "`splitrec publish`": run("publish", bundle, "--to", models),
    }
    if items:
        found["`splitrec refresh`"] = run("refresh", bundle, *items, "--out", scratch / "refreshed")
    found["`splitrec evaluate --epochs 1`"] = run("evaluate", events, *items, "--epochs", 1, "--device", "cpu")
    found["`splitrec recommend`, from the log"] = run("recommend", events, *job)
    found["`splitrec audience`, from the log"] = run("audience", frame["item"][0], events, *job)
    with redis_server() as store, server(bundle, store, "splitrec", "serve") as service:
        found["`splitrec import`"] = run("import", events, *items, "--url", service.url)
        found["`splitrec export`"] = run("export", "--store", store, "--out", scratch / f"{data.name}.csv")
    times_s = {name: own["seconds"] for name, own in found.items()}
    times_s["`splitrec.load`"] = _timed(lambda: splitrec.load(bundle))
    model = splitrec.load(bundle)
    times_s["`Model.recommend`"] = _timed(lambda: model.recommend(frame, progress=False))
    times_s["`Model.threads`"] = _timed(lambda: model.threads(frame, progress=False))
    return {"events": len(frame), "users": int(frame["user"].nunique()), "seconds": times_s}


def _timed(call: Callable[[], object]) -> float:
    started_s = time.monotonic()
    call()
    return time.monotonic() - started_s


def lists_from_store(bundle: Path, events: Path, scratch: Path) -> Result:
    """Every user has a stored state. The rate leaves out the command's start."""
    with redis_server() as url, server(bundle, url, "harness.floor") as floor:
        job = ["recommend", "--model", bundle, "--out", scratch / "lists.parquet", "--device", "cpu", "--store", url]
        start_s = run(*job, may_fail=True, is_pinned=True)["seconds"]  # the store is still empty
        users = asyncio.run(_fill(bundle, events, url))
        found = run(*job, is_pinned=True)
        floor_per_s = in_turn({"": Load(floor, "/health/ready")}, 3, 2)[""]["per_s"]
    return {"per_s": users / (found["seconds"] - start_s), "floor_per_s": floor_per_s, "peak_mb": found["peak_mb"]}


async def _fill(bundle: Path, events: Path, url: str) -> int:
    settings = ServiceSettings(store=url)
    engine, log = Engine(open_bundle(bundle), open_store(settings), settings), read_log(events)
    await import_log(engine, log)
    await engine.trends.sync()  # which leaves a snapshot of the counts, as a worker would have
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


def beside_sasrec(bundle: Path, events: Path, peers_python: Path) -> Result:
    """The seconds from a DataFrame of events to one of ten items for each user, one model after the other."""
    frame, model = pd.read_csv(events), splitrec.load(bundle)
    own_s = min(_timed(lambda: model.recommend(frame, progress=False)) for _ in range(2))
    command = [str(peers_python), "-m", "benchmarks.peers.timing", str(events)]
    said = subprocess.run(command, stdout=subprocess.PIPE, stderr=sys.stderr, text=True, check=True).stdout
    return {"users": int(frame["user"].nunique()), "splitrec_s": own_s, "sasrec_s": float(said.split()[-1])}
