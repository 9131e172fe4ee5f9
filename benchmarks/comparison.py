"""Runs the peers on the same splits that `splitrec evaluate --ties shuffle` uses, and scores their lists."""

import json
import subprocess
import tempfile
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data_sets import GAMES, TUNING_BUDGET_S, DataSet
from benchmarks.results import Result, Results
from splitrec.model.arrays import Ints
from splitrec.training.data.histories import Histories, arrange
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.splits import Case, Split, split_for_test, split_for_validation
from splitrec.training.evaluation import metrics

PEERS = ("ease", "sasrec", "hstu")


class PeerRuns:
    def __init__(self, data_set: DataSet, data: Path, python: Path, results: Results) -> None:
        self._data_set, self._data, self._python, self._results = data_set, data, python, results

    def run(self, peer: str) -> None:
        data_set = self._data_set
        # EASE has one setting and no epochs, so it is cheap to tune on all but the largest catalog.
        if data_set.is_small or (peer == "ease" and data_set != GAMES):
            tuned = self._results.get_or_run(data_set.name, f"{peer} tuning", partial(self._ask, "tune", peer))
            settings = tuned["settings"]
        else:
            settings = self._results.of(data_set.settings_from)[f"{peer} tuning"]["settings"]
            settings.pop("epochs", None)
        for seed in [0] if peer == "ease" else data_set.seeds:
            self._results.get_or_run(data_set.name, f"{peer} seed={seed}", partial(self._test, peer, settings, seed))

    @cached_property
    def _split(self) -> Split:
        return split_for_test(arrange(read_log(self._data_set.events(self._data)), "shuffle")[0], "last")

    def _test(self, peer: str, settings: dict[str, Any], seed: int) -> Result:
        answer = self._ask("rank", peer, settings=settings, seed=seed)
        ranks = metrics.target_ranks(list(np.array(answer["top"])), [case.target for case in self._split.cases])
        return {
            "settings": answer["settings"],
            "curve": answer["curve"],
            "figures": {k: round(v, 5) for k, v in metrics.means(ranks).items()},
        }

    def _ask(self, task: str, peer: str, **details: object) -> Result:
        early = self._split.early
        validation = split_for_validation(early)
        job = {
            "task": task,
            "model": peer,
            "keep_seen": self._data_set.keep_seen,
            "budget_s": TUNING_BUDGET_S,
            "patience": 8 if len(early) < 100_000 else 3,
            "restart": validation.holds_out_many,
        }
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "job.json").write_text(json.dumps(job | details))
            np.savez(
                folder / "split.npz",
                train=_events(validation.early),
                early=_events(early),
                validation=_asks(validation.cases, early),
                test=_asks(self._split.cases, early),
            )
            command = [str(self._python), "-m", "benchmarks.peers.job", name]
            subprocess.run(command, check=True, cwd=Path(__file__).parents[1])
            return json.loads((folder / "answer.json").read_text())


def _events(histories: Histories) -> Ints:
    return np.stack([histories.users, histories.items, histories.time_us])


def _asks(cases: list[Case], early: Histories) -> Ints:
    users = {user: index for index, user in enumerate(early.user_ids)}
    return np.array([(users[case.user], case.target, case.at_us) for case in cases]).T
