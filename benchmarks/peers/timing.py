"""Prints the seconds that RecTools' SASRec takes to give every user of a log ten items, from a DataFrame.

Started by `benchmarks.speed` with the peers' interpreter: `python -m benchmarks.peers.timing EVENTS`.
"""

import sys
import time

import pandas as pd
from rectools.dataset import Dataset

from benchmarks.peers.job import FIRST_TRY
from benchmarks.peers.models import Sequential


def main(path: str) -> None:
    """Training makes no difference to the time, so it is for one epoch."""
    log = pd.read_csv(path)
    ids = {f"{name}_id": log[name].factorize()[0] for name in ("user", "item")}
    events = pd.DataFrame({**ids, "datetime": pd.to_datetime(log["timestamp"], unit="s"), "weight": 1.0})
    peer, times_s = Sequential("sasrec", FIRST_TRY["sasrec"], events, seed=0), []
    peer.train(events, 1)
    for _ in range(2):
        started_s = time.monotonic()
        peer.model.recommend(events["user_id"].unique(), Dataset.construct(events), 10, True)
        times_s.append(time.monotonic() - started_s)
    print(min(times_s))


if __name__ == "__main__":
    main(sys.argv[1])
