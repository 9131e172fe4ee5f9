"""Training a model's successor, and comparing the two on the newest events, which neither has learned from."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from splitrec.model.bundle.bundle import Bundle, open_bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.settings import Settings
from splitrec.model.times import format_time
from splitrec.training.data.dataset import Dataset
from splitrec.training.data.splits import Split, split_at
from splitrec.training.evaluation import metrics
from splitrec.training.evaluation.live import live_lists
from splitrec.training.evaluation.live_replay import as_listed
from splitrec.training.fit import TooFewEventsError
from splitrec.training.progress import SILENT, Progress
from splitrec.training.train import train_on_dataset

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.25, 5000  # of the new events. The next retraining learns from them
_FEWEST_CASES = 30


@dataclass(frozen=True)
class Comparison:
    cases: int
    serving: float  # NDCG@10 in a live replay
    successor: float
    margin: float  # half the width of the 95% interval of their difference

    @property
    def is_no_worse(self) -> bool:
        return self.successor >= self.serving


def train_successor(
    serving: Bundle,
    dataset: Dataset,
    out: Path,
    settings: Settings,
    is_warm: bool = True,
    device: str = "cpu",
    progress: Progress = SILENT,
) -> Comparison:
    """Writes the successor to `out`. That very bundle is compared, so it has not learned from the newest events."""
    keep_seen = bool(serving.manifest.training.get("validation", {}).get("keep_seen"))
    split = _hold_out(serving, dataset, keep_seen)
    early = replace(dataset, histories=split.early)
    train_on_dataset(early, out, settings, start=serving if is_warm else None, device=device, progress=progress)
    progress.stage("Replaying the newest events through both models")
    old, new = (_ndcgs(bundle, split, dataset.items, keep_seen, progress) for bundle in (serving, open_bundle(out)))
    return Comparison(len(old), float(old.mean()), float(new.mean()), metrics.margin(new - old))


def _hold_out(serving: Bundle, dataset: Dataset, keep_seen: bool) -> Split:
    histories, since_us = dataset.histories, serving.runtime.log_end.time_us
    new_us = np.sort(histories.time_us[histories.time_us > since_us])
    held_out = min(_MOST_HELD_OUT, int(_HELD_OUT_SHARE * len(new_us)))
    if held_out:
        split = split_at(histories, int(new_us[-held_out - 1]), keep_seen)
        if len(split.targets) >= _FEWEST_CASES and (split.early.steps[split.early.time_us > since_us] > 0).any():
            return split
    raise TooFewEventsError(
        f"the store has {len(new_us):,} events after {format_time(since_us)}, up to which model {serving.id} has "
        "learned. That is too few to train on and to judge by"
    )


def _ndcgs(bundle: Bundle, split: Split, items: Catalog | None, keep_seen: bool, progress: Progress) -> metrics.PerCase:
    runtime = bundle.runtime.with_items(bundle.tables, bundle.catalog.without_rules(bundle.content.attribute_names))
    pipeline = Pipeline.of(replace(bundle, runtime=runtime))
    if items:
        pipeline.catalog.put_all({item: as_listed(items, row) for row, item in enumerate(items.ids)})
        pipeline.live.catch_up()
    lists = [own.items for own in live_lists(pipeline, split, items, keep_seen, progress=progress)]
    return metrics.per_case(metrics.target_ranks(lists, split.whole.items[split.targets].tolist()))[metrics.HEADLINE]
