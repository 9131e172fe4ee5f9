"""Measures the time and memory of `splitrec train` on generated logs of 500,000 and 5,000,000 events.

python -m benchmarks.scale [--results FOLDER]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.results import Result, add_results_flags, results_from
from splitrec.model.bundle.bundle import verify

SIZES = (500_000, 5_000_000)
_HISTORY, _INTERESTS, _TOPIC_ITEMS, _EVENTS_PER_ITEM = 20, 3, 100, 10


def write_log(path: Path, events: int) -> None:
    """Each user interleaves three topics of 100 items. Popularity is skewed, and every item occurs at least once."""
    rng, items = np.random.default_rng(0), events // _EVENTS_PER_ITEM
    users = np.arange(events) // _HISTORY
    interests = rng.integers(items // _TOPIC_ITEMS, size=(events // _HISTORY, _INTERESTS))
    topics = interests[users, rng.integers(_INTERESTS, size=events)]
    chosen = topics * _TOPIC_ITEMS + (_TOPIC_ITEMS * rng.random(events) ** 3).astype(int)
    missing = np.setdiff1d(np.arange(items), chosen)
    common = np.flatnonzero(chosen % _TOPIC_ITEMS == 0)
    chosen[rng.choice(common, len(missing), replace=False)] = missing
    time_s = 1_700_000_000 + rng.integers(10**7, size=events)
    np.savetxt(path, np.column_stack([users, chosen, time_s]), "%d", ",", header="user,item,timestamp", comments="")


def train(events: int) -> Result:
    with tempfile.TemporaryDirectory() as name:
        log, out = Path(name, "events.csv"), Path(name, "bundle")
        write_log(log, events)
        started_s = time.monotonic()
        process = subprocess.Popen([sys.executable, "-m", "splitrec", "train", log, "--out", out, "--epochs", "1"])
        usage = os.wait4(process.pid, 0)[2]
        times = {"train_s": time.monotonic() - started_s, "cpu_s": usage.ru_utime + usage.ru_stime}
        return verify(out).training | times | {"peak_gb": usage.ru_maxrss * 1024 / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_results_flags(parser)
    results = results_from(parser.parse_args())
    for events in SIZES:
        print(results.get_or_run("scale", f"{events} events", partial(train, events)))


if __name__ == "__main__":
    main()
