"""Array types, and the legend for shapes in comments.

B users in a batch, K thread slots, D width, V items in the catalog, N candidates, H history events,
T steps of a training window. `K + 1` adds a last slot: "open a thread" among the allocator's actions,
and the user's general taste among queries.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def unit(vectors: Floats) -> Floats:
    """The vectors along the last axis, at a length of 1. One of zeros stays so."""
    return vectors / np.sqrt(np.vecdot(vectors, vectors)[..., None]).clip(min=1e-9)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `start .. start + length`, one after another."""
    return np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)
