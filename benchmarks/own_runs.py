"""Runs splitrec for the accuracy benchmark. Each run does what `evaluate`, `tune` or `refresh` does."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from benchmarks import live, new_items
from benchmarks.data_sets import LIVE, DataSet
from benchmarks.diversity import by_diversity, by_variety
from benchmarks.results import Result, Results
from benchmarks.rival import rankers
from benchmarks.time_scale import by_pause
from benchmarks.together import completing_baskets
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.settings import Settings
from splitrec.model.times import SECOND_US
from splitrec.training.data.dataset import Dataset
from splitrec.training.data.histories import Histories, Ties, arrange
from splitrec.training.data.readers.events import Log, read_log
from splitrec.training.data.readers.items import read_items
from splitrec.training.data.splits import VALIDATION_USERS, Split, SplitKind, split_for_test
from splitrec.training.evaluation import metrics
from splitrec.training.evaluation.evaluate import evaluate
from splitrec.training.evaluation.judge import Judge
from splitrec.training.evaluation.ranking import rank, top_lists
from splitrec.training.evaluation.reason_metrics import reason_metrics
from splitrec.training.evaluation.thread_metrics import thread_metrics
from splitrec.training.fit import Fitting
from splitrec.training.progress import Progress
from splitrec.training.trained import Trained
from splitrec.training.tuning import tune


class _Printed(Progress):
    def note(self, text: str) -> None:
        print(" ", text, flush=True)


class OwnRuns:
    def __init__(self, data_set: DataSet, data: Path, results: Results) -> None:
        self._data_set, self._data = data_set, data
        self._saved = partial(results.get_or_run, data_set.name)
        self._models: dict[tuple[Settings, Ties], Trained] = {}

    def test(self, name: str, settings: Settings, ties: Ties = "shuffle") -> None:
        """Saves the test metrics. File order is for the paper's table, which needs seen items both removed and kept."""

        def run() -> Result:
            parts = self._split("last", ties)
            trained = self._trained(settings, ties)
            modes = [False, True] if ties == "file" else [self._data_set.keep_seen]
            with_baselines = ties == "shuffle" and settings == Settings()
            return {"epochs": trained.report["epochs"]} | {
                "kept" if keep else "removed": evaluate(
                    trained, parts, keep, self._log.known_threads, with_baselines
                ).model_dump()
                for keep in modes
            }

        self._saved(name, run)

    def test_soon_after(self, name: str, settings: Settings, ties: Ties) -> None:
        """Asks 30 s after each user's previous event, so that the model is not told when the user came back."""

        def run() -> Result:
            parts = self._split("last", ties)
            trained, cases = self._fitting(parts.early, settings).run(), parts.cases
            asked = [replace(case, at_us=int(case.history.time_us[-1]) + 30 * SECOND_US) for case in cases]
            lists = top_lists(trained.pipeline, asked, keep_seen=False)
            return {"figures": metrics.means(metrics.target_ranks(lists, [case.target for case in cases]))}

        self._saved(name, run)

    def validate(self, name: str, settings: Settings) -> None:
        """Saves the validation metrics, by which variants are compared. They take half the training of a test."""

        def run() -> Result:
            fitting = self._fitting(self._early, settings)
            search = fitting.search()
            trained, cases = search.trained, fitting.validation.cases
            allocated = [each.threads for each in rank(trained.pipeline, cases, self._data_set.keep_seen)]
            threads = thread_metrics(trained.catalog, cases, allocated, self._log.known_threads)
            return {
                "epochs": search.epochs,
                "figures": search.figures,
                "threads": threads.model_dump(),
                "curve": search.curve,
            }

        self._saved(name, run)

    def tune(
        self, name: str, start: Settings, budget_s: float | None, users: int = VALIDATION_USERS, **limits: int
    ) -> Mapping[str, Any]:
        """Searches for better settings than `start` on so many validation users, and returns those that changed."""

        def run() -> Result:
            tuned = tune(partial(self._fitting, self._early, users=users), start, budget_s, _Printed(), **limits)
            changes = {key: value for key, value in tuned.settings if value != getattr(start, key)}
            return {
                "settings": changes,
                "validation": tuned.figure,
                "untuned": tuned.untuned_figure,
                "trials": tuned.trials,
            }

        return self._saved(f"{name} tuning", run)["settings"]

    def new_items(self, one_user_in: int) -> None:
        """Trains without a tenth of the items, sends them as live items, and ranks them among themselves."""

        def run() -> Result:
            whole = arrange(self._log, "shuffle")[0]
            assert self._items
            return new_items.measure(
                whole.where(whole.users % one_user_in == 0).compacted(),
                self._items,
                lambda early, items: Fitting(early, Settings(), items, progress=_Printed()).run(),
            )

        self._saved("new items", run)

    def live(self, name: str, settings: Settings, goals: Sequence[str] = (), with_http: bool = False) -> None:
        dataset = Dataset(self._log, arrange(self._log, "shuffle")[0], self._items)
        self._saved(
            name, partial(live.replay, dataset, settings, goals, with_http, name == "live" and self._data_set in LIVE)
        )

    def rival(self) -> None:
        """Saves the rival's figures, for the very cases that `live` judges."""

        def run() -> Result:
            return rankers.replay(self._split("live"), self._items)

        self._saved("rival", run)

    def diversity(self) -> None:
        def run() -> Result:
            parts = self._split("last")
            trained = self._trained(Settings(), "shuffle")
            return by_diversity(trained.pipeline, parts.cases_for(trained.catalog.ids))

        self._saved("diversity", run)

    def reasons(self) -> None:
        """Saves the judge's figures, the cost of `variety`, and what a pause does to an interest."""

        def run() -> Result:
            parts = self._split("last")
            trained = self._trained(Settings(), "shuffle")
            pipeline, cases = trained.pipeline, parts.cases_for(trained.catalog.ids)
            judge = Judge(trained.catalog, parts.early)
            judged = reason_metrics(pipeline, judge, cases)
            assert judged
            return {
                "judged": judged.model_dump(),
                "variety": by_variety(pipeline, cases, self._data_set.keep_seen),
                "pauses": by_pause(pipeline, judge, cases),
            }

        self._saved("reasons", run)

    def together(self) -> None:
        def run() -> Result:
            parts = self._split("time")
            return completing_baskets(self._fitting(parts.early, Settings()).run().pipeline, parts)

        self._saved("together", run)

    def _trained(self, settings: Settings, ties: Ties) -> Trained:
        """A model of all but each user's last event. Several parts need the same one, so it is kept."""
        if (settings, ties) not in self._models:
            early = self._split("last", ties).early
            self._models[settings, ties] = self._fitting(early, settings).run()
        return self._models[settings, ties]

    def _split(self, kind: SplitKind, ties: Ties = "shuffle") -> Split:
        return split_for_test(arrange(self._log, ties)[0], kind)

    def _fitting(self, histories: Histories, settings: Settings, users: int = VALIDATION_USERS) -> Fitting:
        return Fitting(histories, settings, self._items, progress=_Printed(), validation_users=users)

    @cached_property
    def _log(self) -> Log:
        return read_log(self._data_set.events(self._data))

    @cached_property
    def _items(self) -> Catalog | None:
        path = self._data_set.items(self._data)
        return read_items(path) if path else None

    @cached_property
    def _early(self) -> Histories:
        return self._split("last").early
