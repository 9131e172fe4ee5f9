"""Each item's partners: the items that are in the same baskets, for `strategy=together`."""

from collections.abc import Collection

import numpy as np
from scipy import sparse

from splitrec.model.arrays import Bools, Ints
from splitrec.model.catalog.tables import Neighbors, with_typical_best_of_one
from splitrec.model.event_types import type_code
from splitrec.model.times import DAY_US, SECOND_US
from splitrec.model.topk import best
from splitrec.training.data.histories import Histories

BASKET_GAP_S = 1800  # a longer pause ends a basket
_MOST_ITEMS, _PARTNERS, _ROWS_AT_ONCE = 50_000, 64, 256
_LARGEST_BASKET = 1000  # a larger one says little of any pair, and its pairs cost much to count
_POPULARITY_POWER = 0.15  # a partner's count is divided by its popularity to this power, so that bestsellers give way
_HALF_LIFE_US = 365 * DAY_US


def basket_events(histories: Histories, goal_types: Collection[str]) -> Bools:
    """The events that make baskets: those of a goal type or, with none, of any type but the commonest.

    People look at alternatives in one visit, and buy what goes together. In a log of one type, every event counts.
    """
    if histories.types is None:
        return np.ones(len(histories), bool)
    is_goal = np.isin(histories.types, list(map(type_code, goal_types)))
    codes, counts = np.unique(histories.types, return_counts=True)
    is_rarer = histories.types != codes[counts.argmax()]
    return is_goal if is_goal.any() else is_rarer if is_rarer.mean() > 0.01 else np.ones(len(histories), bool)


def basket_numbers(histories: Histories) -> Ints:
    """Each event's basket."""
    is_after_pause = np.diff(histories.time_us, prepend=0) > BASKET_GAP_S * SECOND_US
    return np.cumsum((histories.steps == 0) | is_after_pause) - 1


def basket_matrix(histories: Histories) -> sparse.csr_array:
    """[baskets, V] whether each basket has each item."""
    baskets = basket_numbers(histories)
    shape = (baskets[-1] + 1, len(histories.item_ids))
    return sparse.csr_array((np.ones(len(baskets), np.float32), (baskets, histories.items)), shape=shape).sign()


def find_partners(histories: Histories, goal_types: Collection[str]) -> Neighbors | None:
    """Weighs a pair by the baskets that have both. Small and recent ones count for more. None if there is no pair."""
    histories = histories.where(basket_events(histories, goal_types))
    baskets, time_us = basket_matrix(histories), np.zeros(len(histories), np.int64)
    time_us[basket_numbers(histories)] = histories.time_us
    sizes = baskets.sum(axis=1)
    half_lives = (time_us.max() - time_us[: len(sizes)]) / _HALF_LIFE_US
    (kept,) = np.nonzero((sizes > 1) & (sizes <= _LARGEST_BASKET))
    if not len(kept):
        return None
    baskets, weights = baskets[kept], (np.exp2(-half_lives.clip(max=8)) / np.sqrt(sizes))[kept]
    by_item = sparse.csr_array(baskets.T.multiply(weights))
    totals = by_item.sum(axis=1) + weights.mean()
    owners = best(np.where(np.diff(by_item.indptr) > 0, totals, -np.inf), _MOST_ITEMS)

    shape = (1 + len(owners), _PARTNERS)
    found = Neighbors(np.zeros(len(totals), np.int32), np.zeros(shape, np.int32), np.zeros(shape, np.float32))
    found.rows[owners] = 1 + np.arange(len(owners))
    for start in range(0, len(owners), _ROWS_AT_ONCE):
        group = owners[start : start + _ROWS_AT_ONCE]
        pairs = by_item[group] @ baskets
        for owner, first, end in zip(group, pairs.indptr, pairs.indptr[1:], strict=False):
            items, row = pairs.indices[first:end], found.rows[owner]
            shares = pairs.data[first:end] / totals[owner] / totals[items] ** _POPULARITY_POWER
            strongest = best(np.where(items == owner, -np.inf, shares), _PARTNERS)
            found.items[row, : len(strongest)] = items[strongest]
            found.weights[row, : len(strongest)] = shares[strongest]
    return with_typical_best_of_one(found)
