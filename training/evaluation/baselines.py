"""Simple recommenders, so that a user can see whether the model is worth having on their log."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Ints
from splitrec.model.history import History
from splitrec.model.settings import Settings
from splitrec.model.topk import best
from splitrec.training.data.histories import Histories
from splitrec.training.data.splits import Case
from splitrec.training.evaluation.metrics import DEPTH
from splitrec.training.features.cooccurrence import BASELINE_NEIGHBORS, Ease, recent_counts

Scores = NDArray[np.float64]

_OWN_HALF_LIFE_EVENTS = 50


class Baseline(NamedTuple):
    """An item's score is its prior, plus the gains that a history gives to some items. An item may gain many times."""

    prior: Scores
    gains: Callable[[History], tuple[NDArray[np.integer], NDArray[np.floating]]] | None = None


def baselines(early: Histories, ease: Ease | None = None) -> dict[str, Baseline]:
    """`ease` saves solving again, if it is of these histories and has the default ridge."""
    counts, recent = early.counts.astype(np.float64), recent_counts(early).astype(np.float64)
    tie_break = 1e-12 * counts / counts.max()
    if ease is None or ease.histories is not early or ease.ridge != Settings().neighbor_ridge:
        ease = Ease(early, Settings().neighbor_ridge)
    rows, neighbors, weights = ease.neighbors(BASELINE_NEIGHBORS)

    def own_counts(history: History) -> tuple[NDArray[np.integer], Scores]:
        return history.items, np.exp2(np.arange(-len(history), 0) / _OWN_HALF_LIFE_EVENTS)

    def item_to_item(history: History) -> tuple[NDArray[np.integer], NDArray[np.floating]]:
        seen = rows[sorted(set(history.items.tolist()))]
        return neighbors.take(seen, 0).ravel(), weights.take(seen, 0).ravel()

    return {
        "popularity": Baseline(counts),
        "recent popularity": Baseline(recent),
        "own counts": Baseline(tie_break, own_counts),
        "item-to-item": Baseline(tie_break, item_to_item),
    }


def baseline_lists(baseline: Baseline, cases: Sequence[Case], keep_seen: bool) -> list[Ints]:
    prior, gains = baseline
    by_prior, hidden, lists = np.argsort(-prior, kind="stable"), np.zeros(len(prior), bool), []
    for case in cases:
        seen = case.history.items[: 0 if keep_seen else None]
        if gains is None:
            leading, hidden[seen] = by_prior[: DEPTH + len(seen)], True
            lists.append(leading[~hidden[leading]][:DEPTH])
            hidden[seen] = False
        else:
            scores = np.bincount(*gains(case.history), len(prior)) + prior
            scores[seen] = -np.inf
            lists.append(best(scores, DEPTH))
    return lists
