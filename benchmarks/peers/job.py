"""One job for a peer: search its settings on validation data, time its learning, or rank the test cases.

Started by `benchmarks.comparison` with the peers' interpreter: `python -m benchmarks.peers.job FOLDER`.
The folder holds `job.json` and `split.npz`, and receives `answer.json`.
"""

import json
import logging
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import torch

from benchmarks.peers.models import Sequential, Settings, fit_ease, top_ten

FIRST_TRY: dict[str, Settings] = {
    "sasrec": {"n_factors": 64, "n_blocks": 2, "n_heads": 1, "dropout_rate": 0.4, "lr": 0.003},
    "hstu": {
        "n_factors": 64,
        "n_blocks": 2,
        "n_heads": 1,
        "dropout_rate": 0.4,
        "lr": 0.003,
        "temperature": 0.1,
    },
}
_EASE_REGULARIZATION = (30.0, 100.0, 300.0, 1000.0, 3000.0)


class Job:
    def __init__(self, folder: Path) -> None:
        self.spec = json.loads((folder / "job.json").read_text())
        split = np.load(folder / "split.npz")
        self.name = self.spec["model"]
        self.train, self.early, self.validation, self.test = (
            pd.DataFrame(
                {
                    "user_id": user,
                    "item_id": item,
                    "datetime": pd.to_datetime(time_us, unit="us"),
                    "weight": 1.0,
                }
            )
            for user, item, time_us in (split[part] for part in ("train", "early", "validation", "test"))
        )

    def validate(self, model: Any) -> float:
        hits = (
            top_ten(model, self.train, self.validation, self.spec["keep_seen"]) == self.validation[["item_id"]].values
        )
        return float((hits / np.log2(np.arange(2, 12))).sum(axis=1).mean())

    def tune(self) -> dict[str, Any]:
        if self.name == "ease":
            tried = {
                value: self.validate(fit_ease(self.train, {"regularization": value})) for value in _EASE_REGULARIZATION
            }
            best = max(tried, key=tried.__getitem__)
            return {"settings": {"regularization": best}, "validation": tried[best], "trials": len(tried)}
        study = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=4)
        )
        study.enqueue_trial(FIRST_TRY[self.name])
        study.optimize(self._trial, timeout=self.spec["budget_s"])
        settings = study.best_params | study.best_trial.user_attrs
        return {"settings": settings, "validation": study.best_value, "trials": len(study.trials)}

    def _trial(self, trial: optuna.Trial) -> float:
        trial.suggest_categorical("n_factors", [64, 128])
        trial.suggest_int("n_blocks", 1, 2)
        trial.suggest_int("n_heads", 1, 2)
        trial.suggest_float("dropout_rate", 0.1, 0.6)
        trial.suggest_float("lr", 0.001, 0.01, log=True)
        if self.name == "hstu":
            trial.suggest_float("temperature", 0.05, 0.25, log=True)
        peer = Sequential(self.name, trial.params, self.early, seed=0)
        figure, epochs = peer.train_until_best(self.train, self.validate, self.spec["patience"])
        trial.set_user_attr("epochs", epochs)
        return figure

    def rank(self) -> dict[str, Any]:
        """Like splitrec, a peer learns from the validation events too before it is tested."""
        settings, curve = self.spec["settings"], []
        if self.name == "ease":
            model = fit_ease(self.early, settings)
        else:
            peer = Sequential(self.name, settings, self.early, self.spec["seed"])
            if "epochs" not in settings:
                _, epochs = peer.train_until_best(self.train, self.validate, self.spec["patience"])
                settings, curve = settings | {"epochs": epochs}, peer.curve
                if self.spec["restart"]:
                    peer = Sequential(self.name, settings, self.early, self.spec["seed"])
            peer.train(self.early, 1 if peer.model.is_fitted else settings["epochs"])
            model = peer.model
        return {
            "settings": settings,
            "curve": curve,
            "top": top_ten(model, self.early, self.test, self.spec["keep_seen"]).tolist(),
        }


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("medium")
    job = Job(folder)
    (folder / "answer.json").write_text(json.dumps(getattr(job, job.spec["task"])()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
