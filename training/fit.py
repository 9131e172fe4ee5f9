"""From histories to a trained model: find the best epoch on validation events, then learn from those too."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch

from model.errors import SplitrecError
from model.runtime.catalog import Catalog
from model.settings import Settings
from training import metrics
from training.blending import fit_blend
from training.content import content_of, describe, shared_features
from training.cooccurrence import neighbors_of
from training.histories import Histories
from training.learner import Learner
from training.progress import Progress
from training.ranking import top_lists
from training.refresh import with_new_items
from training.splits import split_for_validation, worth_restarting
from training.trained import Trained, tabulate

MIN_USERS = 10
# A small log has few updates in an epoch, and its validation figure is noisy.
_PATIENCE_UPDATES = 100
_PROGRESS_WORTH_WAITING_FOR = 1.005


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise SplitrecError("--device cuda: torch finds no CUDA device")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Search:
    """The best epoch, with its blend fitted."""

    learner: Learner
    trained: Trained
    epochs: int
    figures: dict[str, float]


class Fitting:
    def __init__(
        self,
        histories: Histories,
        settings: Settings,
        items: Catalog | None = None,
        device: str = "cpu",
        progress: Progress | None = None,
    ) -> None:
        _check_size(histories)
        self._histories, self._settings, self._progress = histories, settings, progress or Progress()
        self._items = items
        self._device = pick_device(device)
        self._catalog = describe(histories.item_ids, items)
        self._features = shared_features(self._catalog) if settings.content else []
        self._content = content_of(self._catalog, self._features, self._device)
        self.validation = split_for_validation(histories)
        # Where users often come back to an item, a model that predicts that is the better one.
        self._keep_seen = bool(np.mean([case.is_repeat for case in self.validation.cases]) >= 0.1)

    def run(self) -> Trained:
        """A model that has learned from every event."""
        search = self.search()
        learner, epochs = search.learner, 1
        if worth_restarting(self.validation):
            learner, epochs = self._new_learner(), search.epochs
            learner.averaged.blend.load_state_dict(search.learner.averaged.blend.state_dict())
        for epoch in range(1, epochs + 1):
            self._progress.stage(f"Learning from every event, epoch {epoch} of {epochs}")
            learner.run_epoch(self._histories, self._progress.advance)
        histories = self._histories
        report = {
            "events": len(histories),
            "users": len(histories.user_ids),
            "items": len(histories.item_ids),
            "epochs": search.epochs,
            "validation": {
                "cases": len(self.validation.cases),
                "keep_seen": self._keep_seen,
                **search.figures,
            },
        }
        trained = self._trained(learner, histories, self._settings.neighbors)
        catalog, tables = trained.catalog, trained.tables
        if self._items and self._features:
            embeddings = trained.network.items.features
            catalog, tables = with_new_items(catalog, tables, self._features, embeddings, self._items, self._settings)
        return replace(trained, catalog=catalog, tables=tables, report=report)

    def search(self) -> Search:
        settings, early = self._settings, self.validation.early
        learner = best = self._new_learner()
        best_figure, best_epoch, bar, waited = -1.0, 0, -1.0, 0
        for epoch in range(1, settings.epochs + 1):
            self._progress.stage(f"Epoch {epoch}")
            loss = learner.run_epoch(early, self._progress.advance)
            figure = self._validate(self._trained(learner, early, neighbors=0))[metrics.HEADLINE]
            self._progress.note(f"Epoch {epoch:>2}  loss {loss:.3f}  validation NDCG@10 {figure:.4f}")
            if figure >= best_figure:
                best, best_figure, best_epoch = copy.deepcopy(learner), figure, epoch
            bar, waited = (figure * _PROGRESS_WORTH_WAITING_FOR, 0) if figure > bar else (bar, waited + 1)
            if waited >= max(settings.patience, _PATIENCE_UPDATES * epoch / learner.updates):
                break
        self._progress.note(f"The best epoch is {best_epoch}")
        trained = self._trained(best, early, settings.neighbors)
        if settings.neighbors or settings.trend:
            self._progress.stage("Weighing neighbors and trends")
            fit_blend(
                best.averaged.blend,
                trained.recommender,
                self.validation.cases,
                self._keep_seen,
                settings.trend,
            )
        return Search(best, trained, best_epoch, self._validate(trained))

    def _new_learner(self) -> Learner:
        return Learner(self._histories, self._content, len(self._features), self._settings, self._device)

    def _trained(self, learner: Learner, histories: Histories, neighbors: int) -> Trained:
        network = learner.averaged
        tables = tabulate(
            network,
            self._content,
            histories,
            neighbors_of(histories, neighbors, self._settings.neighbor_ridge),
        )
        users = histories.user_ids if self._settings.user_vector == "id" else []
        return Trained(network, self._catalog, self._features, users, tables)

    def _validate(self, trained: Trained) -> dict[str, float]:
        cases = self.validation.cases
        lists = top_lists(trained.recommender, cases, self._keep_seen)
        return metrics.means(metrics.target_ranks(lists, [case.target for case in cases]))


def _check_size(histories: Histories) -> None:
    users = int((histories.lengths >= 3).sum())
    if users < MIN_USERS or len(histories.item_ids) < 2:
        raise SplitrecError(
            f"too little data: training needs at least {MIN_USERS} users with 3 or more events each (besides any "
            f"held out for a test) and 2 items. There are {users} such users, {len(histories.item_ids)} items "
            f"and {len(histories)} events"
        )
