"""A generated log of any size, for the benchmarks that need no data set."""

import tempfile
from pathlib import Path

import numpy as np

from splitrec.training.data.histories import Histories, arrange
from splitrec.training.data.readers.events import read_log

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


def generated_log(events: int) -> Histories:
    with tempfile.TemporaryDirectory() as scratch:
        write_log(path := Path(scratch, "events.csv"), events)
        return arrange(read_log(path))[0]
