"""Early stopping on validation NDCG@10, and the record of a run's epochs."""

from dataclasses import dataclass, field

from splitrec.model.settings import Settings
from splitrec.training.loop.trainer import Snapshot, Trainer

# A small log has few updates in an epoch, and its validation NDCG is noisy, so patience is at least this long.
_PATIENCE_UPDATES = 100
_MIN_IMPROVEMENT_RATIO = 1.01
_VALIDATIONS_IN_PATIENCE = 5


@dataclass
class EarlyStopping:
    # After each epoch of the search: the seconds of training so far, and the latest validation NDCG@10.
    curve: list[tuple[float, float]] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    best_epoch: int = 0
    best: Snapshot = field(default_factory=dict)
    threshold: float = -1.0  # the NDCG that an epoch must exceed to count as an improvement
    stale_epochs: int = 0  # since the last improvement
    figures: dict[str, float] | None = None  # the best epoch's metrics, once the search has ended
    ranker: str = ""  # the weights that were fitted then, as JSON
    final_epochs: int = 0  # the epochs trained on every event after the search

    def should_validate(self, settings: Settings) -> bool:
        """Whether to validate the epoch that is about to be recorded. With a long patience, only every few are."""
        done, interval = len(self.curve), max(1, settings.patience // _VALIDATIONS_IN_PATIENCE)
        return done % interval == 0 or done + 1 == settings.epochs

    def record(self, spent_s: float, loss: float, ndcg: float | None, trainer: Trainer) -> None:
        if ndcg is None:
            ndcg = self.curve[-1][1]
        elif all(ndcg >= earlier for _, earlier in self.curve):
            self.best_epoch, self.best = len(self.curve) + 1, trainer.snapshot()
        self.curve.append((spent_s + (self.curve[-1][0] if self.curve else 0), ndcg))
        self.losses.append(loss)
        self.stale_epochs += 1
        if ndcg > self.threshold:
            self.threshold, self.stale_epochs = ndcg * _MIN_IMPROVEMENT_RATIO, 0

    def should_stop(self, settings: Settings, updates: int) -> bool:
        epochs = len(self.curve)
        patience = max(settings.patience, _PATIENCE_UPDATES * epochs / max(1, updates))
        return epochs >= settings.epochs or self.stale_epochs >= patience
