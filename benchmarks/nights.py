"""Living through a log, period by period, from an empty service: `python -m benchmarks.nights DATA`.

After each period the real `retrain` runs on the service's store, and the model that it leaves serving is judged on the
next period. In the other arm it runs on an empty folder, and so trains afresh on every event.
"""

import argparse
import resource
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import commands
from benchmarks import data_sets as sets
from benchmarks.pages import table
from benchmarks.results import Result, Results, add_results_flags, results_from
from harness.servers import Server, serving
from splitrec.model.arrays import Ints
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.locations import registry_at
from splitrec.model.times import DAY_US, format_time
from splitrec.training.data.splits import split_at
from splitrec.training.successor.gate import as_served, ndcgs

NIGHTLY, AFRESH = "nights, the job", "nights, afresh"
_AT_ONCE = 5000
_MOST_CASES = 2000  # of a period
_IDLE_PERIODS = 7  # an item is deleted so long after its last event


@dataclass(frozen=True)
class Schedule:
    data_set: sets.DataSet
    days: int  # in a period
    afresh_every: int  # training afresh after every period of a long log would take hours


SCHEDULES = (Schedule(sets.REES46, 1, 1), Schedule(sets.RETAIL, 7, 7))


class Shop:
    """A log and its catalog, cut into periods. An item arrives with its first event."""

    def __init__(self, schedule: Schedule, data: Path) -> None:
        dataset = schedule.data_set.read(data)
        assert dataset.items
        self.log, self.histories, self.items = dataset.log, dataset.histories, dataset.items
        time_us, items = self.histories.time_us, self.histories.items
        self.periods = (time_us - time_us.min()) // (schedule.days * DAY_US)
        self._first_us, self._leaving = np.full(items.max() + 1, time_us.max()), np.zeros(items.max() + 1, np.int64)
        np.minimum.at(self._first_us, items, time_us)
        np.maximum.at(self._leaving, items, self.periods + _IDLE_PERIODS)
        self._arriving = (self._first_us - time_us.min()) // (schedule.days * DAY_US)

    def live_through(self, period: int, server: Server) -> None:
        changes = [self._described(item) for item in np.flatnonzero(self._arriving == period).tolist()]
        changes += [{"item": item, "deleted": True} for item in self._ids(np.flatnonzero(self._leaving == period))]
        for start in range(0, len(changes), _AT_ONCE):
            server.put("/items", json=changes[start : start + _AT_ONCE]).raise_for_status()
        events = np.flatnonzero(self.periods == period)
        for start in range(0, len(events), _AT_ONCE):
            server.post("/events/import", json=self._columns(events[start : start + _AT_ONCE])).raise_for_status()

    def next_ndcg(self, period: int, bundle: Path) -> float:
        """Of the period after this one, in a live replay."""
        histories, is_gone = self.histories, self._leaving <= period
        whole = histories.where((self.periods <= period + 1) & ~is_gone[histories.items]).compacted()
        replay = split_at(whole, int(histories.time_us[self.periods <= period].max()), most=_MOST_CASES)
        pipeline = as_served(open_bundle(bundle), self.items, replay.early.item_ids)
        return float(ndcgs(pipeline, replay, self.items).mean())

    def _ids(self, items: Ints) -> list[str]:
        return [self.histories.item_ids[item] for item in items]

    def _described(self, item: int) -> dict[str, Any]:
        change = {"item": self.histories.item_ids[item], "added_at": format_time(int(self._first_us[item]))}
        if (row := self.items.index.get(change["item"])) is None:
            return change
        described = {"title": self.items.titles[row], "categories": self.items.categories[row]}
        return change | described | {"attributes": self.items.attributes_of(row)}

    def _columns(self, events: Ints) -> dict[str, list[Any]]:
        histories, rows = self.histories, self.histories.rows[events]
        columns: dict[str, list[Any]] = {
            "user": [histories.user_ids[user] for user in histories.users[events]],
            "item": self._ids(histories.items[events]),
            "timestamp": list(map(format_time, histories.time_us[events].tolist())),
            "type": [self.log.types[row] for row in rows],
        }
        return columns if self.log.values is None else columns | {"value": self.log.values[rows].tolist()}


def live(schedule: Schedule, data: Path, arm: str, keep_in: Path | None) -> Result:
    shop, nights = Shop(schedule, data), []
    last = int(shop.periods.max()) - 1
    with tempfile.TemporaryDirectory() as scratch:
        models, store = Path(scratch, "models"), Path(scratch, "store.db")
        models.mkdir()
        with serving(models, f"sqlite:///{store}") as server:
            for period in range(last + 1):
                shop.live_through(period, server)
                if arm == AFRESH and (last - period) % schedule.afresh_every:
                    continue
                folder = models if arm == NIGHTLY else Path(scratch, f"afresh-{period}")
                night = _retrain(folder, server.store_url)
                bundle = registry_at(folder).open_newest(open_bundle)
                night |= {"period": period, "events": int((shop.periods <= period).sum())}
                night |= {"ndcg": shop.next_ndcg(period, bundle.folder), "items": len(bundle.catalog)}
                night |= {"bundle_bytes": bundle.size_bytes, "store_bytes": store.stat().st_size}
                print(night, flush=True)
                nights.append(night)
                if keep_in:
                    shutil.copytree(bundle.folder, keep_in / f"{schedule.data_set.name}, {arm}, {period}")
    return {"nights": nights}


def _retrain(models: Path, store: str) -> Result:
    """The time is the whole command's, on one thread."""
    before_s = _children_cpu_s()
    done = commands.retrain(models, store)
    is_afresh = "Starting afresh" in done.stderr
    return {"cpu_s": _children_cpu_s() - before_s, "status": done.returncode, "is_afresh": is_afresh}


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _rows(results: Results) -> Iterator[list[str]]:
    for schedule in SCHEDULES:
        nightly, afresh = (results.of(schedule.data_set.name)[arm]["nights"] for arm in (NIGHTLY, AFRESH))
        ratios = [nightly[own["period"]]["ndcg"] / own["ndcg"] for own in afresh]
        events, times_s = ([own[name] for own in afresh] for name in ("events", "cpu_s"))
        afresh_s = np.interp([own["events"] for own in nightly], events, times_s).sum()
        yield [
            schedule.data_set.name,
            f"{len(nightly)}",
            f"{sum(own['status'] == 0 for own in nightly)}",
            f"{sum(own['is_afresh'] for own in nightly)}",
            f"{np.mean(ratios):.3f}",
            f"{min(ratios):.3f}",
            f"{sum(own['cpu_s'] for own in nightly) / afresh_s:.2f}",
            f"{nightly[-1]['bundle_bytes'] / afresh[-1]['bundle_bytes']:.2f}",
        ]


def tables(results: Results) -> dict[str, str]:
    header = ["Log", "Runs", "Published", "Afresh", "NDCG@10, mean", "NDCG@10, lowest", "Time", "Last bundle's size"]
    return {"nights": table(header, _rows(results))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="*", help="the names of some logs")
    parser.add_argument("--arm", choices=[NIGHTLY, AFRESH])
    parser.add_argument("--keep-in", type=Path, help="a folder for a copy of each night's bundle")
    add_results_flags(parser)
    flags = parser.parse_args()
    for schedule in SCHEDULES:
        for arm in [flags.arm] if flags.arm else [NIGHTLY, AFRESH]:
            if not flags.only or schedule.data_set.name in flags.only:
                run = partial(live, schedule, flags.data, arm, flags.keep_in)
                results_from(flags).get_or_run(schedule.data_set.name, arm, run)


if __name__ == "__main__":
    main()
