"""The functions behind `splitrec train`, `evaluate` and `tune`.

Each reads its files before it imports torch, which takes seconds, so that bad input fails at once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from splitrec.model.bundle.bundle import Bundle, check_destination
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.errors import SplitrecError
from splitrec.model.settings import Settings
from splitrec.training.data.dataset import DataFiles, Dataset, read_dataset
from splitrec.training.data.histories import Histories, Ties
from splitrec.training.data.learned import unseen_events
from splitrec.training.data.splits import DELAY_S, Split, SplitKind, live_start_us, split_at, split_for_test
from splitrec.training.progress import SILENT, Progress

if TYPE_CHECKING:
    from splitrec.model.ranking.pipeline import Pipeline
    from splitrec.training.evaluation.evaluate import Evaluation
    from splitrec.training.evaluation.given_lists import Given, MakeGiven
    from splitrec.training.trained import Trained
    from splitrec.training.tuning import Tuned


@dataclass(frozen=True)
class EvaluatedModel:
    trained: Trained
    split: Split
    evaluation: Evaluation

    def as_json(self, ties: Ties) -> dict[str, Any]:
        return _as_json(self.evaluation, self.split, ties, self.trained.report)


def _as_json(evaluation: Evaluation, split: Split, ties: Ties, report: dict[str, Any]) -> dict[str, Any]:
    return (
        {"split": split.kind, "ties": ties, "delay_s": split.delay_s} | evaluation.model_dump() | {"training": report}
    )


def train(
    files: DataFiles,
    out: Path,
    settings: Settings,
    *,
    start: Bundle | None = None,
    device: str = "cpu",
    progress: Progress = SILENT,
) -> Trained | None:
    """Read the files, train on every event and write a bundle to `out`.

    Given a bundle to `start` from, it goes on from those weights. `warm_settings` makes the settings for that.

    The same call resumes an interrupted run from its last epoch. Under `torchrun` only the first process writes the
    bundle, and the others return None.
    """
    check_destination(out)
    dataset = read_dataset(files, settings, progress, start.runtime.types.low_ratings if start else None)
    return train_on_dataset(dataset, out, settings, start=start, device=device, progress=progress)


def train_on_dataset(
    dataset: Dataset,
    out: Path,
    settings: Settings,
    *,
    start: Bundle | None = None,
    is_whole: bool = False,
    report: dict[str, Any] | None = None,
    device: str = "cpu",
    progress: Progress = SILENT,
) -> Trained | None:
    """Do what `train` does, with data that has already been read.

    If the data `is_whole`, an item of `start` that it lacks is dropped. `report` is added to the manifest's.
    """
    from splitrec.training.export.onnx_export import write_bundle
    from splitrec.training.fit import Fitting
    from splitrec.training.loop import distributed
    from splitrec.training.loop.devices import pick_device
    from splitrec.training.successor.warm_start import WarmFitting

    checkpoint = Path(f"{out.resolve()}.checkpoint")
    with distributed.process_group(pick_device(device)):
        is_first = distributed.rank() == 0
        arguments = (dataset.histories, settings, dataset.items, device, progress if is_first else SILENT)
        fitting = WarmFitting(start, *arguments, is_whole) if start else Fitting(*arguments)
        trained = fitting.run(checkpoint)
        if not is_first:
            return None
        progress.stage("Writing the bundle")
        write_bundle(replace(trained, report=trained.report | (report or {})), out)
    checkpoint.unlink()
    return trained


def train_and_evaluate(
    files: DataFiles,
    settings: Settings,
    *,
    split: SplitKind | None = None,
    keep_seen: bool = False,
    hours: float | None = None,
    goal: str | None = None,
    delay_s: float = DELAY_S,
    device: str = "cpu",
    progress: Progress = SILENT,
    make_given: MakeGiven | None = None,
) -> EvaluatedModel:
    """Train on the early part of a log, and measure the model and the baselines on the rest.

    `hours` and `goal` are for a live replay. Seen items are always ranked for a goal, which is often one of them.
    Only a replay can judge impressions and context, so that is the split if the files have those and none is given.
    """
    split = split or ("live" if files.impressions or files.options.context_cols else "last")
    if split != "live" and (hours is not None or goal):
        raise SplitrecError("--hours and --goal need --split live")
    dataset = read_dataset(files, settings, progress)
    from splitrec.training.evaluation.evaluate import check_cases, evaluate
    from splitrec.training.fit import Fitting

    if split == "live":
        keep_seen = keep_seen or bool(goal)
        return evaluate_by_replay(dataset, settings, keep_seen, hours, goal, delay_s, device, progress, make_given)
    if dataset.histories.shown or dataset.histories.contexts:
        progress.note("Only --split live judges what impressions and context add")
    parts = split_for_test(dataset.histories, split, delay_s)
    fitting = Fitting(parts.early, settings, dataset.items, device, progress)
    check_cases(parts)
    given = make_given(parts.early) if make_given else None
    trained = fitting.run()
    progress.stage("Ranking")
    evaluation = evaluate(trained, parts, keep_seen, dataset.log.known_threads, progress=progress, given=given)
    return EvaluatedModel(trained, parts, evaluation)


def evaluate_by_replay(
    dataset: Dataset,
    settings: Settings,
    keep_seen: bool = False,
    hours: float | None = None,
    goal: str | None = None,
    delay_s: float = DELAY_S,
    device: str = "cpu",
    progress: Progress = SILENT,
    make_given: MakeGiven | None = None,
) -> EvaluatedModel:
    """Train up to a moment, and replay what follows. The model is told of no item before someone has had it."""
    from splitrec.training.export.onnx_export import exported_pipeline
    from splitrec.training.fit import Fitting

    histories, items = dataset.histories, dataset.items
    parts = replace(split_at(histories, live_start_us(histories, hours), keep_seen, goal), delay_s=delay_s)
    if not len(parts.early):
        raise SplitrecError("--hours covers the whole log, which leaves nothing to train on. Give fewer")
    fitting = Fitting(parts.early, settings, known_by_then(parts.early, items), device, progress)
    if not len(parts.targets):
        raise SplitrecError("too little data: no replayed event can be judged. Give more --hours, or --keep-seen")
    given = make_given(parts.early) if make_given else None
    trained = fitting.run()
    evaluation = _replayed(partial(exported_pipeline, trained), dataset, parts, keep_seen, goal, progress, given)
    return EvaluatedModel(trained, parts, evaluation)


def evaluate_fitted(
    bundle: Bundle,
    files: DataFiles,
    *,
    keep_seen: bool = False,
    hours: float | None = None,
    goal: str | None = None,
    progress: Progress = SILENT,
    make_given: MakeGiven | None = None,
) -> dict[str, Any]:
    """Replay a log from the first event that the model has not learned from, and judge it on those alone."""
    from splitrec.training.successor.gate import without_rules

    dataset = read_dataset(files, bundle.manifest.settings, progress, bundle.runtime.types.low_ratings)
    histories, keep_seen = dataset.histories, keep_seen or bool(goal)
    if not (is_unseen := unseen_events(bundle, histories)).any():
        raise SplitrecError(f"model {bundle.id} has learned from every event of this log. Give one with newer events")
    start_us = max(int(histories.time_us[is_unseen].min()) - 1, int(histories.time_us.min()))
    start_us = start_us if hours is None else max(start_us, live_start_us(histories, hours))
    parts = split_at(histories, start_us, keep_seen, goal, among=is_unseen)
    if not len(parts.targets):
        raise SplitrecError("too little data: no event that is new to the model follows another of its user's")
    given = make_given(histories.where(~is_unseen | (histories.time_us <= start_us))) if make_given else None
    evaluation = _replayed(partial(without_rules, bundle), dataset, parts, keep_seen, goal, progress, given)
    return _as_json(evaluation, parts, files.ties, bundle.manifest.training)


def _replayed(
    new_pipeline: Callable[[], Pipeline],
    dataset: Dataset,
    parts: Split,
    keep_seen: bool,
    goal: str | None,
    progress: Progress,
    given: Given | None,
) -> Evaluation:
    from splitrec.training.evaluation.live import evaluate_live
    from splitrec.training.evaluation.shown_and_first import judge_first_lists, judge_reranking

    progress.stage("Replaying")
    items, known_threads = dataset.items, dataset.log.known_threads
    evaluation = evaluate_live(new_pipeline(), parts, items, keep_seen, goal, known_threads, progress, given)
    if dataset.histories.shown:
        progress.stage("Re-ranking the lists that were shown")
        evaluation.reranking = judge_reranking(new_pipeline(), parts, items, progress)
    if dataset.histories.contexts:
        progress.stage("Making first lists")
        evaluation.first_lists = judge_first_lists(new_pipeline(), parts, items, progress)
    return evaluation


def known_by_then(early: Histories, items: Catalog | None) -> Catalog | None:
    """The descriptions of the items that have been had or shown."""
    from splitrec.training.features.content import describe

    if not items:
        return None
    shown = (item for entry in early.shown_by_then() for item in entry.impression.items if item in items.index)
    return describe(list(dict.fromkeys(chain(early.item_ids, shown))), items)


def tune_settings(
    files: DataFiles,
    start: Settings,
    budget_s: float,
    *,
    split: SplitKind = "last",
    device: str = "cpu",
    progress: Progress = SILENT,
) -> Tuned:
    """Search for better settings than `start`, without the events that `split` holds out for a test."""
    dataset = read_dataset(files, start, progress)
    from splitrec.training.fit import Fitting
    from splitrec.training.loop.devices import pick_device
    from splitrec.training.tuning import tune

    device = pick_device(device, progress).type
    early = split_for_test(dataset.histories, split).early
    progress.stage("Searching")
    return tune(lambda settings: Fitting(early, settings, dataset.items, device), start, budget_s, progress)
