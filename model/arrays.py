"""Array types, and the legend for shapes in comments.

B users in a batch, K thread slots, D width, V items in the catalog, C or N candidates, F features, H history events,
E recent items, T steps of a training window. `K + 1` adds a last slot: "open a thread" among the allocator's actions,
and the user's general taste among queries.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Codes = NDArray[np.int32]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
TieBreaks = NDArray[np.uint32]

NO_ITEMS: Ints = np.empty(0, np.int64)
NO_FLOATS: Floats = np.empty(0, np.float32)


def unit(vectors: Floats) -> Floats:
    """The vectors along the last axis, at a length of 1. One of zeros stays so."""
    return vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors)[..., None]), 1e-9)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `start .. start + length`, one after another."""
    return np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)
