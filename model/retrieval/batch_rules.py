"""A batch's searches as a few arrays, and the kernels that hold items to them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Bytes, Floats, Ints, TieBreaks
from splitrec.model.attributes.masks import Mask, has
from splitrec.model.compiling import ByteMatrix, FloatMatrix, IntMatrix, helper, kernel
from splitrec.model.entries import Marks
from splitrec.model.retrieval.search import Search, by_rules
from splitrec.model.topk import best_places

MOST_GAIN = 40  # for a nomination's score, which must stay within the range of a float


class BatchRules(NamedTuple):
    """An item's *gain* is what they add to its score. It is minus infinity for one that is not eligible."""

    bits: ByteMatrix  # a row for each distinct mask, as `Mask.bits` has it
    masks: IntMatrix  # [B, 1 + boosts] rows of the bits: the user's eligible items, and then each boost's
    boost_gains: FloatMatrix  # [B, boosts]
    # The users' hidden and lowered items, end to end. The gains of one that comes twice add up.
    own_bounds: Ints  # [B + 1]
    own_items: Ints
    own_gains: Floats

    @staticmethod
    def of(searches: Sequence[Search]) -> "BatchRules":
        groups = by_rules(searches)
        most = max(len(boosts.masks) if boosts else 0 for _, boosts in groups)
        masks, gains = np.zeros((len(searches), 1 + most), np.int64), np.zeros((len(searches), most), np.float32)
        numbers: dict[Mask, int] = {}
        for (mask, boosts), rows in groups.items():
            if boosts or len(groups) > 1:
                used = [mask, *boosts.masks] if boosts else [mask]
                masks[rows, : len(used)] = [numbers.setdefault(each, len(numbers)) for each in used]
                gains[rows, : len(used) - 1] = boosts.gains if boosts else 0
        return BatchRules(_stacked(list(numbers) or [searches[0].mask]), masks, gains, *_own_gains(searches))


def _stacked(masks: Sequence[Mask]) -> Bytes:
    if len(masks) == 1:
        return masks[0].bits[None]
    bits = np.empty((len(masks), max(len(mask.bits) for mask in masks)), np.uint8)
    for row, mask in zip(bits, masks, strict=True):
        row[: len(mask.bits)], row[len(mask.bits) :] = mask.bits, 0
    return bits


def _own_gains(searches: Sequence[Search]) -> tuple[Ints, Ints, Floats]:
    bounds = [0, *accumulate(len(search.hidden) + len(search.lowered) for search in searches)]
    items = np.concatenate([part for search in searches for part in (search.lowered, search.hidden)], dtype=np.int64)
    gains = np.full(len(items), -np.inf, np.float32)
    for start, search in zip(bounds, searches, strict=False):
        if count := len(search.lowered):
            gains[start : start + count] = -search.penalties
    return np.array(bounds), items, gains


@helper
def gains_for(rules: BatchRules, user: int, items: Ints, marks: Floats) -> Floats:
    gains, eligible = np.empty(len(items), np.float32), rules.bits[rules.masks[user, 0]]
    for at in range(rules.own_bounds[user], rules.own_bounds[user + 1]):
        marks[rules.own_items[at]] += rules.own_gains[at]
    for at in range(len(items)):
        own = marks[np.uint64(items[at])]
        gains[at] = own if has(eligible, items[at]) else np.float32(-np.inf)
    for at in range(rules.own_bounds[user], rules.own_bounds[user + 1]):
        marks[rules.own_items[at]] = 0
    for boost in range(rules.boost_gains.shape[1]):
        boosted, gain = rules.bits[rules.masks[user, 1 + boost]], rules.boost_gains[user, boost]
        for at in range(len(items)):
            gains[at] += gain * np.float32(has(boosted, items[at]))
    return gains


@kernel
def gains_of(items: IntMatrix, rules: BatchRules, marks: Marks) -> Floats:
    """[B, N] for each user's own items, or for one row that they share."""
    gains = np.empty((len(rules.masks), items.shape[1]), np.float32)
    for user in range(len(gains)):
        for at, gain in enumerate(gains_for(rules, user, items[user % len(items)], marks)):
            gains[user, at] = gain
    return gains


@kernel
def leaders(
    items: IntMatrix,
    scores: FloatMatrix,
    rules: BatchRules,
    boosts: int,
    count: int,
    ties: TieBreaks,
    blank: int,
    marks: Marks,
) -> Ints:
    """[B, count] the eligible items whose entries add up to most, the best first, and then blanks.

    With `boosts`, each sum is multiplied by the exponential of the item's gain.
    """
    chosen = np.full((len(items), count), blank, np.int64)
    distinct = np.empty(items.shape[1] + 1, np.int64)
    for user in range(len(items)):
        size, own_items, own_scores = np.uint64(0), items[user], scores[user]
        for at in range(len(own_items)):
            if own_scores[at] > 0:
                item = np.uint64(own_items[at])
                distinct[size] = item
                size += np.uint64(marks[item] == 0)
                marks[item] += own_scores[at]
        found, sums = distinct[:size], np.empty(size, np.float32)
        for at in range(len(found)):
            sums[at], marks[np.uint64(found[at])] = marks[np.uint64(found[at])], 0
        for at, gain in enumerate(gains_for(rules, user, found, marks)):
            sums[at] = sums[at] if gain > -np.inf else gain
            if boosts & (gain != 0) & (gain > -np.inf):
                sums[at] *= np.exp(np.float32(min(max(gain, -MOST_GAIN), MOST_GAIN)))
        for rank, at in enumerate(best_places(sums, found, ties, count)):
            chosen[user, rank] = found[at]
    return chosen
