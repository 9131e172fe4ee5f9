"""Ranking metrics for cases with one target each."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Ints

DEPTH = 10
HEADLINE = "ndcg@10"
FEWEST_USERS = 30  # for a mean to be about normal

PerCase = NDArray[np.float64]


def target_ranks(lists: Sequence[Ints], targets: Sequence[int]) -> PerCase:
    """Return each target's rank in its list, from 1, or infinity if it is absent."""
    places = ((items.tolist(), target) for items, target in zip(lists, targets, strict=True))
    return np.array(
        [items.index(target) + 1.0 if target in items and target >= 0 else np.inf for items, target in places]
    )


def ndcgs(ranks: PerCase, k: int) -> PerCase:
    return (ranks <= k) / np.log2(ranks + 1)


def per_case(ranks: PerCase) -> dict[str, PerCase]:
    figures = {}
    for k in (5, DEPTH):
        hit = (ranks <= k).astype(np.float64)
        figures[f"precision@{k}"] = hit / k
        figures[f"recall@{k}"] = hit
        figures[f"ndcg@{k}"] = ndcgs(ranks, k)
        figures[f"mrr@{k}"] = hit / ranks
    return figures


def means(ranks: PerCase) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in per_case(ranks).items()}


def margin(values: PerCase) -> float:
    """Return half the width of a 95% confidence interval for the mean over users."""
    return float(1.96 * values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 1.0


def margin_by_user(values: PerCase, users: Ints) -> float:
    """The same where a user may have several cases, which are not independent. Users are numbered from 0."""
    deviations = np.bincount(users, values - values.mean()).astype(np.float64)
    return margin(deviations) * len(deviations) / len(values) if len(deviations) >= FEWEST_USERS else 1.0
