"""The GPU's tests and benchmarks, in under five minutes. It needs neither FastAPI nor Redis, nor any data.

python -m benchmarks.gpu [--items N] [--users N] [--events N] [--device D] [--no-tests]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.generated import generated_log
from benchmarks.results import Result
from harness.catalogs import grown, half_to_offspring
from splitrec.model.bundle.bundle import Bundle, open_bundle
from splitrec.model.gpu.link import CardLink, in_this_process
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest, ThreadedHistory
from splitrec.model.settings import Settings
from splitrec.training.data.histories import Histories
from splitrec.training.export.onnx_export import write_bundle
from splitrec.training.features.live_counts import batch_of
from splitrec.training.fit import Fitting

_TESTS = ("tests/model/gpu/test_gpu.py", "tests/training/loop/test_devices.py")
_EVENTS, _COMPARED_USERS, _TIMED_S = 20, 32, 3


def training(histories: Histories, device: str) -> Result:
    """The first epoch loads the kernels, so the second is timed. The CPU has one core."""
    torch.set_num_threads(1)
    fitting = Fitting(histories, Settings(epochs=2), device=device, validation_users=1000)
    search = fitting.search()
    (first_s, _), (second_s, _) = search.curve
    per_s = round(len(fitting.validation.early) / (second_s - first_s))
    return {"lanes": search.trained.network.settings.lanes, "events/s": per_s, **search.figures}


def ranking(bundle: Bundle, histories: Histories, items: int, users: int, device: str) -> Result:
    """Under the built-in ranker, with live counts, in a catalog that is grown from the bundle's."""
    catalog, tables = grown(bundle.tables, items)
    pipeline = Pipeline(bundle.runtime.with_items(tables, catalog))
    counted = batch_of(histories, np.sort(histories.time_us.argsort()[-20_000:]))
    pipeline.live.trends.add(counted._replace(ids=[catalog.ids[bundle.catalog.index[item]] for item in counted.ids]))
    pipeline.live.catch_up()

    now_us, lines = int(histories.time_us.max()), np.resize(histories.items, (users, _EVENTS))
    events = [
        History(own, now_us + 10**8 * np.arange(-_EVENTS, 0))
        for own in half_to_offspring(lines, len(bundle.catalog), items)
    ]
    states, allocations = pipeline.runtime.advance(pipeline.runtime.start([""] * users), events)
    threaded = [ThreadedHistory(history, own.threads) for history, own in zip(events, allocations, strict=True)]
    requests = [RecommendRequest("", now_us)] * users
    batch, searches = pipeline.queries(requests, states, threaded), list(map(pipeline.search, requests, threaded))

    few = range(min(users, _COMPARED_USERS))
    pipeline.ranker.nearest.is_exhaustive = True
    on_cpu = pipeline.ranker.top(batch.take(few), searches[: len(few)])
    link = CardLink(pipeline, in_this_process(device), bundle)
    pipeline.ranker.run = lambda job: link.start(job).result()
    on_card = pipeline.ranker.top(batch, searches)
    return {
        "items": items,
        "ranked users/s": round(users * _calls_per_s(lambda: pipeline.ranker.top(batch, searches))),
        "whole lists/s": round(users * _calls_per_s(lambda: pipeline.recommend(requests, states, threaded))),
        "one user, ms": round(1000 / _calls_per_s(lambda: pipeline.ranker.top(batch.take([0]), searches[:1])), 1),
        "items in common with the CPU": float(np.mean([np.isin(on_cpu[row].items, on_card[row].items) for row in few])),
    }


def _calls_per_s(call: Callable[[], object]) -> float:
    """No synchronization is needed, because each call ends by copying its answer to the host."""
    call()
    calls, started_s = 0, time.monotonic()
    while time.monotonic() < started_s + _TIMED_S:
        call()
        calls += 1
    return calls / (time.monotonic() - started_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=1024, help="in a batch")
    parser.add_argument("--events", type=int, default=200_000, help="to train on")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--no-tests", action="store_true")
    flags = parser.parse_args()
    if not flags.no_tests:
        subprocess.run([sys.executable, "-m", "pytest", "--noconftest", "-q", *_TESTS], check=True)
    print(torch.cuda.get_device_name() if flags.device == "cuda" else "No card: CPU tensors stand in for one")
    histories = generated_log(flags.events)
    for device in dict.fromkeys([flags.device, "cpu"]):
        print(json.dumps({"training on": device, **training(histories, device)}), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        trained = Fitting(histories, Settings(epochs=1, ranker=False), device=flags.device, validation_users=100).run()
        write_bundle(trained, Path(scratch, "bundle"))
        bundle = open_bundle(Path(scratch, "bundle"))
    bundle.runtime.settings = bundle.runtime.settings.model_copy(update={"ranker": True})
    print(
        json.dumps({"ranking on": flags.device, **ranking(bundle, histories, flags.items, flags.users, flags.device)})
    )


if __name__ == "__main__":
    main()
