"""The CPU time of replaying histories: as the runtime chooses to, and with the `step` graph alone.

python -m benchmarks.replay BUNDLE
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.pages import table
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.history import History
from splitrec.model.inference.graphs import GRAPH_INPUTS
from splitrec.model.inference.runtime import Runtime
from splitrec.model.times import SECOND_US

CASES = ((1, 1000), (1, 100), (1, 16), (4, 1000), (32, 1000))  # users, and events for each
_ROUNDS = 11
_START_US, _MEAN_GAP_US = 1_767_607_200 * SECOND_US, 600 * SECOND_US


def cpu_ms(runtime: Runtime, histories: list[History]) -> float:
    states, started_s = runtime.start([""] * len(histories)), time.thread_time()
    runtime.advance(states, histories)
    return 1000 * (time.thread_time() - started_s)


def compare(runtime: Runtime, users: int, events: int) -> list[str]:
    """The two take turns on the same histories, so that a busy machine slows both alike. Each figure is a median."""
    stepping = Runtime(
        {name: runtime.graphs[name] for name in GRAPH_INPUTS}, runtime.tables, runtime.catalog, runtime.settings
    )
    rng, rounds = np.random.default_rng(0), []
    for _ in range(_ROUNDS):
        items = rng.integers(len(runtime.catalog), size=(users, events))
        time_us = _START_US + rng.exponential(_MEAN_GAP_US, (users, events)).cumsum(1).astype(np.int64)
        histories = list(map(History, items, time_us))
        rounds.append([cpu_ms(runtime, histories), cpu_ms(stepping, histories)])
    chosen_ms, stepped_ms = np.median(rounds, axis=0)
    return [f"{users} × {events:,}", f"{chosen_ms:.1f} ms", f"{stepped_ms:.1f} ms", f"{stepped_ms / chosen_ms:.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    opened = open_bundle(parser.parse_args().bundle)
    if "replay" not in opened.runtime.graphs:
        parser.error("this bundle has no replay.onnx. docs/formats.md says which have one")
    rows = [compare(opened.runtime, *case) for case in CASES]
    print(table(["Users × events", "CPU time", "With `step` alone", "Ratio"], rows))
