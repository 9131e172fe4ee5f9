"""An index of items: an inverted file of k-means clusters, with vectors quantized to 8 bits.

Items are clustered by whole numbers, whose sums every processor gets alike. So workers that build one agree.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Bytes, Codes, Floats, Ints
from splitrec.model.catalog.item_rows import ITEM_LENGTH
from splitrec.model.compiling import ByteMatrix, kernel

CODE_OF_ZERO = 128
# The best item of a loose list is further above its center. Allowing for that saves a third of the depth.
_SPREAD_WEIGHT = 0.45
_ROWS_AT_ONCE = 1024


class IndexArrays(NamedTuple):
    lists: Codes  # [V] each item's cluster, which an inverted file calls a list
    codes: Bytes  # [V, D] the items' quantized vectors, list by list
    center_codes: Bytes  # [L, D] each list's centroid
    center_terms: Floats  # [L, 3] like `Tables.terms`. Only the bias is read, as `centers_of` gives it


@dataclass(frozen=True)
class Index:
    """As a large catalog's bundle stores it."""

    arrays: IndexArrays
    step: float  # what one unit of a code stands for
    depth: int  # how many items a search looks at


def coded(vectors: Floats, step: float) -> Bytes:
    return np.rint(vectors / step + CODE_OF_ZERO).astype(np.uint8)


def decoded(codes: Bytes, step: float) -> Floats:
    return (codes - np.float32(CODE_OF_ZERO)) * np.float32(step)


def points_of(codes: Bytes, biases: Floats, step: float) -> Floats:
    """What is clustered. A popular item outscores the lookalikes around it, so popularity is one more axis."""
    return np.column_stack([decoded(codes, 1), np.rint(biases / step).clip(-1000, 1000)])


def cluster_centers(sample: Floats, count: int, rounds: int) -> Floats:
    """k-means, from the first points. A center that no point is nearest to is dropped."""
    centers = sample[:count]
    for _ in range(rounds):
        clusters = nearest_centers(sample, centers)
        order = clusters.argsort()
        _, starts, sizes = np.unique(clusters[order], return_index=True, return_counts=True)
        centers = np.rint(np.add.reduceat(sample[order], starts) / sizes[:, None]).astype(np.float32)
    return centers


def nearest_centers(points: Floats, centers: Floats) -> Ints:
    halves = np.square(centers).sum(1) / 2
    starts = range(0, len(points), _ROWS_AT_ONCE)
    return np.concatenate([(points[at : at + _ROWS_AT_ONCE] @ centers.T - halves).argmax(1) for at in starts])


def centers_of(codes: Bytes, biases: Floats, starts: Ints, step: float, sharpness: float) -> tuple[Floats, Floats]:
    """Each list's centroid, and its mean bias, which is raised for a loose list. No list is empty."""
    sizes = np.diff(starts).astype(np.float32)
    centers = (_sums(codes, starts) / sizes[:, None] - CODE_OF_ZERO).astype(np.float32) * np.float32(step)
    spreads = np.sqrt(np.maximum(ITEM_LENGTH**2 - np.vecdot(centers, centers), 0)) * centers.any(1)
    means: NDArray[Any] = np.add.reduceat(biases, starts[:-1], dtype=np.float64) / sizes
    return centers, (means + _SPREAD_WEIGHT * sharpness / ITEM_LENGTH * spreads).astype(np.float32)


@kernel
def _sums(codes: ByteMatrix, starts: Ints) -> Codes:
    sums = np.zeros((len(starts) - 1, codes.shape[1]), np.int32)
    for number in range(len(sums)):
        own = sums[number]
        for code in codes[starts[number] : starts[number + 1]]:
            for axis in range(len(own)):
                own[axis] += code[axis]
    return sums
