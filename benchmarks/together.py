"""Completing held-out baskets: `strategy=together`, against `/similar` and plain counts of baskets in common."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchmarks.results import Result
from splitrec.model.arrays import Ints
from splitrec.model.errors import NotFoundError
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest, Strategy
from splitrec.model.topk import best
from splitrec.training.data.splits import Case, Split
from splitrec.training.evaluation.metrics import DEPTH
from splitrec.training.evaluation.ranking import batches
from splitrec.training.features.baskets import basket_matrix, basket_numbers

CART_SIZES = (1, 3)
_GAINS = 1 / np.log2(2 + np.arange(DEPTH))


def completing_baskets(pipeline: Pipeline, split: Split) -> Result:
    """NDCG@10 for the rest of each basket that is later than the training log, given a few of its items at random."""
    matrix, rng = basket_matrix(split.early), np.random.default_rng(0)
    counts, result = (matrix.T @ matrix).toarray(), {}
    cases, baskets = _held_out(pipeline, split)
    for size in CART_SIZES:
        chosen = [at for at, basket in enumerate(baskets) if len(basket) > size]
        carts, rests = zip(*(np.split(rng.permutation(baskets[at]), [size]) for at in chosen), strict=True)
        known = [cases[at] for at in chosen]
        unknown = [replace(case, history=case.history.take(slice(0))) for case in known]
        is_in_cart = (np.isin(np.arange(len(counts)), cart) for cart in carts)
        lists = {
            "together": _lists(pipeline, known, carts, "together"),
            "together, unknown user": _lists(pipeline, unknown, carts, "together"),
            "similar": _lists(pipeline, unknown, carts, "similar"),
            "counts": (best(np.where(own, -np.inf, counts[own].sum(0)), DEPTH) for own in is_in_cart),
        }
        result[str(size)] = {"baskets": len(chosen)} | {
            name: float(np.mean(list(map(_ndcg, own, rests)))) for name, own in lists.items()
        }
    return result


def _held_out(pipeline: Pipeline, split: Split) -> tuple[list[Case], list[Ints]]:
    """For each later basket: its user as they were before it, and those of its items that the log had had."""
    whole, numbers = split.whole, basket_numbers(split.whole)
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    later = whole.time_us[starts] > split.early.time_us.max()
    items = np.array([pipeline.runtime.catalog.index.get(item, -1) for item in whole.item_ids])[whole.items]
    baskets = [own for own, is_later in zip(np.split(items, starts[1:]), later, strict=True) if is_later]
    cases = replace(split, targets=starts[later]).cases_for(pipeline.runtime.catalog.ids)
    # A user's first basket follows another user's event, which must not set its time.
    cases = [
        replace(case, at_us=int(time_us)) for case, time_us in zip(cases, whole.time_us[starts[later]], strict=True)
    ]
    return cases, [np.unique(own[(own >= 0) & (own < len(split.early.item_ids))]) for own in baskets]


def _lists(pipeline: Pipeline, cases: Sequence[Case], carts: Sequence[Ints], strategy: Strategy) -> Iterator[Ints]:
    """What a user has had before is ranked too, as it is by the other two."""
    named = ([pipeline.catalog.ids[item] for item in cart] for cart in carts)
    like = RecommendRequest(None, 0, DEPTH, include_seen=True, strategy=strategy)
    for batch in batches(pipeline.runtime, cases):
        requests = [like._replace(at_us=case.at_us, items=next(named)) for case in batch.cases]
        for rows in pipeline.recommend(requests, batch.states, batch.histories):
            assert not isinstance(rows, NotFoundError)
            yield pipeline.catalog.indexes([entry.item for entry in rows[0].items])


def _ndcg(listed: Ints, rest: Ints) -> float:
    return float(np.isin(listed, rest) @ _GAINS[: len(listed)] / _GAINS[: len(rest)].sum())
