"""Keeping each item's strongest followers, in lists of a fixed length."""

from typing import Annotated

import numpy as np

from splitrec.model.arrays import Codes, Floats, Ints
from splitrec.model.compiling import WRITTEN, FloatMatrix, inlined, kernel

# A pair's claim to its place, by kind. One of today's visits outweighs several of last week's.
_CLAIMS = np.array([8, 1, 0.3], np.float32)
_KINDS = len(_CLAIMS)
_NEWCOMERS = 4  # so many new pairs of a batch get a place however weak they are, or none could ever grow

Followers = Annotated[Codes, 2, WRITTEN]  # [lists, places]
Counts = Annotated[Floats, 3, WRITTEN]  # [lists, places, kinds]


@kernel
def scale_counts(counts: Counts, lists: Ints, factors: FloatMatrix) -> None:
    for at in range(len(lists)):
        own = counts[lists[at]]
        for place in range(len(own)):
            for kind in range(_KINDS):
                own[place, kind] *= factors[at, kind]


@kernel
def add_followers(followers: Followers, counts: Counts, lists: Ints, others: Ints, weights: FloatMatrix) -> None:
    """Adds distinct pairs of a list and another item, which come list by list.

    A list's strongest new pair challenges its weakest old one, its second the second, and so on.
    """
    new_claims = np.empty(len(lists), np.float32)
    old_claims = np.empty(followers.shape[1], np.float32)
    start = 0
    while start < len(lists):
        members, own = followers[lists[start]], counts[lists[start]]
        stop, new = start, 0
        while stop < len(lists) and lists[stop] == lists[start]:
            new_claims[stop] = _claim(weights, stop)
            for place in range(len(members)):
                if members[place] == others[stop]:
                    new_claims[stop] = -1
                    for kind in range(_KINDS):
                        own[place, kind] += weights[stop, kind]
            new += new_claims[stop] >= 0
            stop += 1

        for place in range(len(members) if new else 0):
            old_claims[place] = _claim(own, place)
        for rank in range(min(new, len(members))):
            strongest = start + new_claims[start:stop].argmax()
            weakest = old_claims.argmin()
            if rank >= _NEWCOMERS and new_claims[strongest] < old_claims[weakest]:
                break
            members[weakest] = others[strongest]
            for kind in range(_KINDS):
                own[weakest, kind] = weights[strongest, kind]
            new_claims[strongest], old_claims[weakest] = -1, np.inf
        start = stop


@inlined
def _claim(counts: Floats, at: int) -> np.float32:
    claim = np.float32(0)
    for kind in range(_KINDS):
        claim += counts[at, kind] * _CLAIMS[kind]
    return claim
