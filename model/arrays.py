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

NO_ITEMS: Ints = np.empty(0, np.int64)


def unit(vectors: Floats) -> Floats:
    """The vectors along the last axis, at a length of 1. One of zeros stays so."""
    return vectors / np.sqrt(np.vecdot(vectors, vectors)[..., None]).clip(min=1e-9)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `start .. start + length`, one after another."""
    return np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)


def distinct(keys: Ints) -> tuple[Ints, Ints]:
    """What `np.unique` gives with `return_inverse`, for keys of 0 or more.

    Sorting numbers is several times as quick as sorting their positions, so each key carries its position in its low
    bits, if there is room.
    """
    bits = len(keys).bit_length()
    if not len(keys) or int(keys.max()).bit_length() + bits > 63:
        return np.unique(keys, return_inverse=True)
    tagged = np.sort(keys << bits | np.arange(len(keys)))
    ordered, inverse = tagged >> bits, np.empty_like(keys)
    is_first = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    inverse[tagged & (1 << bits) - 1] = is_first.cumsum() - 1
    return ordered[is_first], inverse
