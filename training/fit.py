"""Fitting a model: find the best epoch on validation events, then train on those events too."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from splitrec.model.bundle.bundle import LEARNED, LENGTHS
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import attribute_names_in
from splitrec.model.catalog.habits import Habits
from splitrec.model.catalog.tables import Neighbors
from splitrec.model.counts.live_counts import NO_LOG_COUNTS, LogCounts
from splitrec.model.errors import quoted
from splitrec.model.inference.event_inputs import KnownTypes
from splitrec.model.network.network import Network
from splitrec.model.ranker.weights import RankerWeights, network_alone
from splitrec.model.settings import Settings
from splitrec.model.times import LATEST_US, SECOND_US, format_time
from splitrec.training.auto_settings import time_encoding_of, with_auto_values
from splitrec.training.data.histories import MIN_EVENTS, MIN_USERS, Histories, TooFewEventsError
from splitrec.training.data.learned import learned_filter
from splitrec.training.data.splits import (
    VALIDATION_USERS,
    Split,
    can_spare_tail,
    split_for_validation,
    tail_start_us,
)
from splitrec.training.data.windows import Spans, new_spans, whole_histories
from splitrec.training.evaluation import metrics
from splitrec.training.evaluation.ranking import best_items
from splitrec.training.export.onnx_export import exported_pipeline
from splitrec.training.export.refresh import with_new_items
from splitrec.training.features.attributes import informative_attributes
from splitrec.training.features.baskets import find_partners
from splitrec.training.features.content import content_of, describe, shared_features
from splitrec.training.features.cooccurrence import Ease, no_neighbors, recent_counts_by_type
from splitrec.training.features.event_types import known_types
from splitrec.training.features.habits import find_habits
from splitrec.training.features.log_counts import count_log
from splitrec.training.features.spectral import spectral_vectors
from splitrec.training.loop import distributed
from splitrec.training.loop.checkpoints import Checkpoint, generator_states, restore_generators, run_id
from splitrec.training.loop.devices import pick_device
from splitrec.training.loop.early_stopping import EarlyStopping
from splitrec.training.loop.memory import keeping_freed_memory
from splitrec.training.loop.trainer import Trainer
from splitrec.training.progress import SILENT, Progress
from splitrec.training.ranker import cases
from splitrec.training.ranker.examples import Examples
from splitrec.training.ranker.learning import fit_ranker
from splitrec.training.trained import Trained, log_end_of, tabulate

_MOST_WEIGHT = 6  # on amazon-garden's validation events, 15 did worse
_TAIL_EPOCHS, _TAIL_PASSES = 2, 2


@dataclass(frozen=True)
class Search:
    """The network at its best epoch, with no neighbors and no ranker, and its validation metrics."""

    trained: Trained
    epochs: int
    figures: dict[str, float]
    curve: list[tuple[float, float]]  # as in `EarlyStopping`


class Fitting:
    """One training run on some histories."""

    def __init__(
        self,
        histories: Histories,
        settings: Settings,
        items: Catalog | None = None,
        device: str = "cpu",
        progress: Progress = SILENT,
        validation_users: int = VALIDATION_USERS,
    ) -> None:
        _check_size(histories)
        self._histories, self._settings, self._progress = histories, settings, progress
        self._items = items
        self._checkpoint: Checkpoint | None = None
        self._device = pick_device(device, self._progress)
        self._catalog = describe(histories.item_ids, items)
        self._features = self._list_features() if settings.content else []
        self._content = content_of(self._catalog, self._features, self._device)
        # A thread keeps to a kind of thing, and not to a brand or a price.
        self._topical = self._content
        if attribute_names_in(self._features) or self._catalog.embeddings:
            self._topical = content_of(self._catalog.without_fields(), self._features, self._device)
        self._tail_us = self._tail_start_us()
        self.validation = self._hold_out(validation_users)
        # Where repeats are common, validation ranks seen items too, so that predicting them counts.
        self._keep_seen = bool(np.mean([case.is_repeat for case in self.validation.cases]) >= 0.1)

    @keeping_freed_memory()
    def run(self, checkpoint: Path | None = None) -> Trained:
        """Train a model on every event. The run is saved to `checkpoint` after each epoch, and resumes from it."""
        trainer, stopping = self._resume(checkpoint)
        if stopping.figures is None:
            search = self._search(trainer, stopping)
            stopping.figures, stopping.best = search.figures, {}
            if self._settings.has_ranker and (fitted := self._ranker(search.trained)):
                stopping.ranker = fitted.pack().decode()
        self._learn_held_out_events(trainer, stopping)
        histories = self._histories
        report = {
            "events": len(histories),
            "users": len(histories.user_ids),
            "items": len(histories.item_ids),
            **({"lists": lists} if (lists := len(histories.shown_by_then())) else {}),
            **({"with_context": int(histories.has_context.sum())} if histories.contexts else {}),
            "last_event": format_time(int(histories.time_us.max())),
            "epochs": stopping.best_epoch,
            "curve": [
                {"loss": round(loss, 5), metrics.HEADLINE: round(ndcg, 5)}
                for loss, (_, ndcg) in zip(stopping.losses, stopping.curve, strict=True)
            ],
            "validation": {
                "cases": len(self.validation.cases),
                "keep_seen": self._keep_seen,
                **stopping.figures,
            },
        }
        self._progress.stage("Finding each item's neighbors")
        ease = Ease(histories, self._settings.neighbor_ridge)
        trained = replace(self._trained(trainer, histories, self._neighbors(ease)), partners=self._partners())
        catalog, tables = trained.catalog, trained.tables
        if self._items and self._features:
            embeddings = trained.network.items.features
            catalog, tables = with_new_items(catalog, tables, self._features, embeddings, self._items, self._settings)
        catalog = _with_added_at(catalog, histories)
        ranker = RankerWeights.unpack(stopping.ranker.encode()) if stopping.ranker else None
        return replace(
            trained,
            catalog=catalog,
            tables=tables,
            report=report,
            ease=ease,
            ranker=ranker,
            type_popularity=recent_counts_by_type(histories, trained.network.types),
            for_warm_start={LEARNED: learned_filter(histories), LENGTHS: trained.network.items.lengths(self._content)},
            log_counts=self._log_counts() if self._settings.live else NO_LOG_COUNTS,
            habits=self._habits(),
        )

    @keeping_freed_memory()
    def search(self) -> Search:
        """Find the best epoch, and stop there without training on the validation events."""
        return self._search(self._new_trainer(), EarlyStopping())

    def ranker_examples(self, early: Trained) -> list[Examples | None]:
        """Those of the validation events, of the tail and of what comes before it, given the search's network."""
        histories, progress = self._histories, self._progress
        progress.stage("Finding each item's neighbors")
        neighbors = self._neighbors(Ease(self.validation.early, self._settings.neighbor_ridge))
        tables = early.tables._replace(
            neighbor_rows=neighbors.rows, neighbors=neighbors.items, neighbor_weights=neighbors.weights
        )
        early = replace(early, catalog=_with_added_at(early.catalog, histories), tables=tables, ranker=None)
        if self._tail_us:
            histories = histories.where(histories.time_us <= self._tail_us)
            early = early.without_items(histories.counts == 0)
        progress.stage("Replaying the log for the ranker")
        pipeline = exported_pipeline(early)
        found = [cases.held_out_examples(pipeline, self.validation), None, None]
        if self._settings.live:
            found[2] = cases.earlier_examples(pipeline, histories, self._items, progress)
        if self._tail_us:
            found[1] = cases.tail_examples(pipeline, self._histories, self._tail_us, self._items, progress)
        return found

    def _search(self, trainer: Trainer, stopping: EarlyStopping) -> Search:
        """Train until early stopping ends it, and restore the trainer to its best epoch."""
        settings, early, figures = self._settings, self.validation.early, {}
        while not stopping.should_stop(settings, trainer.updates):
            epoch, started_s = len(stopping.curve) + 1, time.monotonic()
            self._progress.stage(f"Epoch {epoch}")
            loss = trainer.run_epoch(early, self._spans(early, trainer.rng), self._progress.advance)
            spent_s = time.monotonic() - started_s
            ndcg, said = None, f"Epoch {epoch:>2}  loss {loss:.3f}"
            if stopping.should_validate(settings):
                figures[epoch] = self._validate(self._trained(trainer, early, no_neighbors(early)))
                ndcg = figures[epoch][metrics.HEADLINE]
                said += f"  validation NDCG@10 {ndcg:.4f}"
            stopping.record(spent_s, loss, ndcg, trainer)
            self._save(trainer, stopping)
            self._progress.note(said)
        self._progress.note(f"The best epoch is {stopping.best_epoch}")
        trainer.restore(stopping.best)
        trained = self._trained(trainer, early, no_neighbors(early))
        best = figures.get(stopping.best_epoch) or self._validate(trained)  # a run that was resumed may lack them
        return Search(trained, stopping.best_epoch, best, stopping.curve)

    def _learn_held_out_events(self, trainer: Trainer, stopping: EarlyStopping) -> None:
        """They have missed every epoch so far, so they count for more.

        One epoch is too few for the tail's new items, so short epochs on the tail's users come before it.
        """
        histories, tail_us = self._histories, self._tail_us or LATEST_US
        # If the held-out events are many, fewer epochs than this fall short of training afresh.
        epochs = math.ceil(stopping.best_epoch / 2) if self.validation.holds_out_many else 1
        short_epochs = _TAIL_EPOCHS if self._tail_us and epochs == 1 else 0
        if short_epochs:
            trainer.averaged_share = min(trainer.averaged_share, 1 / stopping.best_epoch)
        is_tail = histories.time_us > tail_us
        is_held_out = is_tail.copy()
        is_held_out[self.validation.targets] = True
        weights = np.ones(len(histories), np.float32)
        weights[is_held_out] = min(_MOST_WEIGHT, 1 + stopping.best_epoch / (epochs + 2 * short_epochs))
        epochs += short_epochs
        while stopping.final_epochs < epochs:
            stopping.final_epochs += 1
            self._progress.stage(f"Learning from every event, epoch {stopping.final_epochs} of {epochs}")
            is_short = stopping.final_epochs <= short_epochs
            spans = new_spans(histories, is_tail, trainer.rng, _TAIL_PASSES) if is_short else whole_histories(histories)
            trainer.run_epoch(histories, spans, self._progress.advance, weights)
            self._save(trainer, stopping)

    def _resume(self, path: Path | None) -> tuple[Trainer, EarlyStopping]:
        trainer = self._new_trainer()
        if path:
            self._checkpoint = Checkpoint(path, self._run_id())
        saved = self._checkpoint.load() if self._checkpoint else None
        if not saved:
            return trainer, EarlyStopping()
        self._progress.note(f"Resuming from {path}")
        trainer.restore(saved["learner"])
        restore_generators(saved, self._device)
        return trainer, EarlyStopping(**saved["stopping"])

    def _save(self, trainer: Trainer, stopping: EarlyStopping) -> None:
        if self._checkpoint:
            is_best = stopping.best and stopping.best_epoch == len(stopping.curve)
            snapshot = stopping.best if is_best else trainer.snapshot()
            self._checkpoint.save(learner=snapshot, stopping=vars(stopping), **generator_states(self._device))

    def _trained(self, trainer: Trainer, histories: Histories, neighbors: Neighbors) -> Trained:
        network = trainer.averaged
        tables = tabulate(network, self._content, histories, neighbors)
        users = histories.user_ids if self._settings.user_vector == "id" else []
        alone = network_alone(with_bias=self._settings.scoring != "paper")
        return Trained(network, self._catalog, self._features, users, tables, log_end_of(histories), ranker=alone)

    def _validate(self, trained: Trained) -> dict[str, float]:
        """Compute the validation metrics. Each process ranks a share of the cases, and all get the same result."""
        own = self.validation.cases[distributed.rank() :: distributed.size()]
        lists = best_items(trained.pipeline, own, self._keep_seen)
        return metrics.means(
            np.concatenate(distributed.gather(metrics.target_ranks(lists, [case.target for case in own])))
        )

    # A warm start does each of the following in its own way.

    def _list_features(self) -> list[str]:
        names = self._attribute_names()
        if names:
            self._progress.note(f"Learning from the attributes {', '.join(map(quoted, names))}")
        return shared_features(replace(self._catalog, fields={name: self._catalog.fields[name] for name in names}))

    def _attribute_names(self) -> list[str]:
        return informative_attributes(self._catalog, self._histories)

    def _tail_start_us(self) -> int | None:
        """The newest events are kept from the network until the ranker has been fitted on them."""
        return (
            tail_start_us(self._histories)
            if self._settings.has_ranker and self._settings.live and can_spare_tail(self._histories)
            else None
        )

    def _hold_out(self, users: int) -> Split:
        return split_for_validation(self._histories, users, until_us=self._tail_us)

    def _ranker(self, early: Trained) -> RankerWeights | None:
        held_out, tail, earlier = self.ranker_examples(early)
        self._progress.stage("Fitting the ranker")
        return fit_ranker(held_out, tail, earlier, seed=self._settings.seed)

    def _run_id(self) -> str:
        return run_id(self._histories, self._catalog, self._settings)

    def _spans(self, histories: Histories, rng: np.random.Generator) -> Spans:
        return whole_histories(histories)

    def _new_trainer(self) -> Trainer:
        torch.manual_seed(self._settings.seed)
        histories = self._histories
        settings = with_auto_values(self._settings, histories, is_on_card=self._device.type == "cuda")
        sizes = (len(histories.user_ids), len(histories.item_ids), len(self._features))
        network = Network(settings, time_encoding_of(histories), *sizes, self._known_types())
        if settings.scoring == "softmax":
            directions = spectral_vectors(self.validation.early, settings.width, settings.seed)
            network.items.start_from(torch.from_numpy(directions))
        return Trainer(network.to(self._device), self._content, self._topical)

    def _known_types(self) -> KnownTypes:
        return known_types(self._histories, self._settings)

    def _neighbors(self, ease: Ease) -> Neighbors:
        return ease.neighbors(self._settings.neighbors)

    def _log_counts(self) -> LogCounts:
        return count_log(self._histories, self._settings.roles.goal_codes)

    def _partners(self) -> Neighbors | None:
        return find_partners(self._histories, self._goal_types())

    def _habits(self) -> Habits:
        return find_habits(self._histories, self._catalog, self._goal_types())

    def _goal_types(self) -> list[str]:
        return self._settings.roles.among(self._histories.type_names)["goal"]


def _with_added_at(catalog: Catalog, histories: Histories) -> Catalog:
    """An item counts as added at its first event or, if it has none, at the end."""
    first_us = np.full(len(catalog), histories.time_us.max())
    np.minimum.at(first_us, histories.items, histories.time_us)
    return catalog.with_added_at((first_us / SECOND_US).tolist())


def _check_size(histories: Histories) -> None:
    users = int((histories.lengths >= MIN_EVENTS).sum())
    if users < MIN_USERS or len(histories.item_ids) < 2:
        raise TooFewEventsError(
            f"too little data: training needs at least {MIN_USERS} users with {MIN_EVENTS} or more events each "
            f"(besides any held out for a test) and 2 items. There are {users} such users, "
            f"{len(histories.item_ids)} items and {len(histories)} events"
        )
