"""What a model knows of each item. These stand outside the graphs, so that workers share them in memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats

# The columns of `Tables.terms`.
BIAS, LOG_COUNT, TREND = range(3)


class Tables(NamedTuple):
    vectors: Floats  # [V, D]
    terms: Floats  # [V, 3]
    popularity: Floats  # [V] counts in which recent events weigh more, for users with no history
    neighbor_rows: NDArray[np.int32]  # [V] each item's row in the next two. Row 0 is blank, for items with none
    neighbors: NDArray[np.int32]  # [rows, M] the items most often had close to this one
    neighbor_weights: Floats  # [rows, M]


class Neighbors(NamedTuple):
    """A weighted list of other items for each item, in the form of the last three of `Tables`."""

    rows: NDArray[np.int32]
    items: NDArray[np.int32]
    weights: Floats


def typical_best(weights: Floats) -> float:
    """The median of the lists' highest weights."""
    highest = weights.max(1, initial=0)
    return float(np.median(highest[highest > 0])) if highest.any() else 1


def with_typical_best_of_one(lists: Neighbors) -> Neighbors:
    return lists._replace(weights=lists.weights / typical_best(lists.weights))


class LogEnd(NamedTuple):
    """When the training log ends, and the half-life of the recent counts that its trends come from."""

    time_us: int = 0
    half_life_s: float = 1


NO_LOG = LogEnd()
NO_TYPE_POPULARITY = np.zeros((0, 0), np.float32)


def blank_tables(items: int = 0, width: int = 0) -> Tables:
    return Tables(
        vectors=np.zeros((items, width), np.float32),
        terms=np.zeros((items, 3), np.float32),
        popularity=np.zeros(items, np.float32),
        neighbor_rows=np.zeros(items, np.int32),
        neighbors=np.zeros((1, 0), np.int32),
        neighbor_weights=np.zeros((1, 0), np.float32),
    )
