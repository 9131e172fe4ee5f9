"""The rival's two rankers, and their figures in a live replay. Each stops early on the newest of the fitted cases."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.results import Result
from benchmarks.rival.cases import Cases, fitted_and_judged
from splitrec.model.arrays import Floats
from splitrec.model.catalog.catalog import Catalog
from splitrec.training.data.splits import Split
from splitrec.training.evaluation import metrics

_VALIDATION_SHARE = 1 / 6
_NEGATIVES_KEPT = 0.4  # of each case's, for the trees
_TREES = {
    "objective": "lambdarank",
    "metric": "ndcg",
    "eval_at": [metrics.DEPTH],
    "lambdarank_truncation_level": 15,
    "learning_rate": 0.06,
    "min_data_in_leaf": 200,
    "feature_fraction": 0.6,
    "max_bin": 63,
    "num_threads": 1,
    "verbose": -1,
}
_MOST_TREES, _PATIENCE_TREES = 400, 40
_EPOCHS, _BATCH_CASES, _LEAST_UPDATES = 12, 64, 600


def trees(training: Cases, validation: Cases, judged: Cases) -> Floats:
    """LambdaMART, by LightGBM."""
    import lightgbm

    def dataset(cases: Cases) -> lightgbm.Dataset:
        is_drawn = np.random.default_rng(0).random(cases.candidates.shape) < _NEGATIVES_KEPT
        is_kept = cases.is_answer | (is_drawn & (cases.candidates >= 0))
        return lightgbm.Dataset(cases.features[is_kept], cases.is_answer[is_kept], group=is_kept.sum(1))

    stopping = lightgbm.early_stopping(_PATIENCE_TREES, verbose=False)
    booster = lightgbm.train(_TREES, dataset(training), _MOST_TREES, [dataset(validation)], callbacks=[stopping])
    rows = judged.features.reshape(judged.candidates.size, -1)
    return np.asarray(booster.predict(rows, num_threads=1), np.float32).reshape(judged.candidates.shape)


def network(training: Cases, validation: Cases, judged: Cases) -> Floats:
    """Two hidden layers, with a softmax over each case's candidates."""
    torch.manual_seed(0)
    prepare = _standardizer(training)
    layers = nn.Sequential(
        nn.Linear(training.features.shape[2], 64), nn.SiLU(), nn.Linear(64, 24), nn.SiLU(), nn.Linear(24, 1)
    )

    def logits(cases: Cases) -> Tensor:
        return layers(prepare(cases.features))[..., 0].masked_fill(torch.from_numpy(cases.candidates < 0), -1e9)

    def loss(cases: Cases) -> Tensor:
        return nn.functional.cross_entropy(logits(cases), torch.from_numpy(cases.is_answer.argmax(1)))

    batches = -(-len(training.answers) // _BATCH_CASES)
    epochs = max(_EPOCHS, _LEAST_UPDATES // batches)
    optimizer = torch.optim.AdamW(layers.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.008, total_steps=epochs * batches)
    checkpoints = []
    for _ in range(epochs):
        for rows in torch.randperm(len(training.answers)).split(_BATCH_CASES):
            optimizer.zero_grad()
            loss(training.take(rows.numpy())).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            checkpoints.append((loss(validation).item(), copy.deepcopy(layers.state_dict())))
    layers.load_state_dict(min(checkpoints, key=lambda checkpoint: checkpoint[0])[1])
    with torch.no_grad():
        return logits(judged).numpy()


def _standardizer(cases: Cases) -> Callable[[Floats], Tensor]:
    """Features span many orders of magnitude. asinh is like a logarithm above a typical size, and linear below it."""
    sample = cases.take(slice(None, None, 1 + len(cases.answers) // 1000))
    rows = sample.features[sample.candidates >= 0]
    sizes = [abs(column)[abs(column) > 1e-6] for column in rows.T]
    typical = torch.tensor([np.median(column) if len(column) else 1 for column in sizes], dtype=torch.float32)
    deviation, mean = torch.std_mean((torch.from_numpy(rows) / typical).asinh(), 0)
    deviation = deviation.clamp(min=0.1)
    return lambda features: ((torch.from_numpy(features) / typical).asinh() - mean) / deviation


RANKERS = {"LightGBM": trees, "Network": network}


def replay(split: Split, items: Catalog | None) -> Result:
    """Each ranker's NDCG@10 on the split's targets, and the share of them whose answer was a candidate."""
    fitted, judged = fitted_and_judged(split, items)
    answerable = np.flatnonzero(fitted.is_answer.any(1))
    training, validation = map(fitted.take, np.split(answerable, [int((1 - _VALIDATION_SHARE) * len(answerable))]))
    figures = {}
    for name, rank in RANKERS.items():
        scores = np.where(judged.candidates >= 0, rank(training, validation, judged), -np.inf)
        lists = np.take_along_axis(judged.candidates, np.argsort(-scores, 1)[:, : metrics.DEPTH], 1)
        figures[name] = metrics.means(metrics.target_ranks(list(lists), judged.answers.tolist()))[metrics.HEADLINE]
    return {"cases": len(judged.answers), "candidate_recall": float(judged.is_answer.any(1).mean()), "ndcg": figures}
