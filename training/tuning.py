"""Hyperparameter search on validation events, within a time budget."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import optuna

from splitrec.model.settings import Settings
from splitrec.training.evaluation import metrics
from splitrec.training.fit import Fitting
from splitrec.training.progress import Progress


@dataclass(frozen=True)
class Tuned:
    settings: Settings
    figure: float  # validation NDCG@10
    untuned_figure: float
    trials: int


def tune(
    fitting_with: Callable[[Settings], Fitting],
    start: Settings,
    budget_s: float | None,
    progress: Progress,
    trials: int | None = None,
    widest: int = 128,
) -> Tuned:
    """Search until the budget or the trials run out. A trial that has begun is finished.

    The first trial is `start` itself, so the result is never worse.
    """

    def changed(changes: dict[str, Any]) -> Settings:
        return start.model_copy(update=changes)

    def objective(trial: optuna.Trial) -> float:
        if trial.number:
            _suggest(trial, start, widest)
        figure = fitting_with(changed(trial.params)).search().figures[metrics.HEADLINE]
        described = ", ".join(f"{name}={value:.3g}" for name, value in trial.params.items()) or "as given"
        progress.note(f"Trial {trial.number + 1}: validation NDCG@10 {figure:.4f}  ({described})")
        return figure

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(seed=start.seed, n_startup_trials=5)
    )
    study.optimize(objective, n_trials=trials, timeout=budget_s)
    return Tuned(changed(study.best_params), study.best_value, study.trials[0].values[0], len(study.trials))


def _suggest(trial: optuna.Trial, start: Settings, widest: int) -> None:
    trial.suggest_int("width", 64, widest, step=64)
    trial.suggest_float("learning_rate", 0.003, 0.02, log=True)
    trial.suggest_float("dropout", 0.1, 0.6, step=0.05)
    trial.suggest_float("epsilon", 0 if start.scoring == "paper" else 0.3, 0.7, step=0.05)
    if start.tau != "none" and start.scoring == "paper":  # otherwise τ keeps its human scale
        trial.suggest_float("kappa3" if start.tau == "exponential" else "kappa1", 0.03, 1, log=True)
    if start.unit_vectors:
        trial.suggest_float("sharpness", 5, 16, log=True)
    if start.scoring == "paper":
        trial.suggest_int("negatives", 4, 256, log=True)
