"""What a batch's requests bring besides their users' histories: a context, earlier lists, and the caller's own order.

Each is padded with blanks or zeros, and a batch in which no request has one goes without it.
"""

from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.counts.clicks import usual_views
from splitrec.model.counts.contexts import ContextCounts
from splitrec.model.impressions import Impression
from splitrec.model.times import SECOND_US

SHOWN_ITEMS = 100  # a user's newest lists are read until they have so many

Find = Callable[[str], int | None]


class Values(NamedTuple):
    """The telling values of each user's context."""

    rows: Ints  # [B, keys] of `ValueCounts`
    scales: Floats  # [B, keys, kinds] what turns a count for the value into a share
    trust: Floats  # [B, kinds] the sum of those shares over all items
    whole: Floats  # [B, kinds] the sum of the counts for any value

    @staticmethod
    def of(telling: Sequence[Sequence[tuple[int, float]]], counts: ContextCounts) -> "Values | None":
        """Given what `ContextCounts.telling` gives for each user."""
        if not (width := max(map(len, telling))):
            return None
        pairs = np.array([[*some, *repeat((0, np.inf), width - len(some))] for some in telling])
        rows, columns = pairs[..., 0].astype(np.int64), counts.columns
        scales = 1 / (columns.totals[rows] + pairs[..., 1:])
        trust = (columns.kept[rows] * scales).sum(1)
        whole = columns.whole[None].repeat(len(rows), 0)
        return Values(rows, *(array.astype(np.float32) for array in (scales, trust, whole)))


class Shown(NamedTuple):
    """Each is [B, N], with an entry for each showing."""

    items: Ints
    views: Floats  # by its position
    age_s: Floats
    is_latest: Floats  # 1 if it was in the user's newest list

    @staticmethod
    def of(lists: Sequence[Sequence[Impression]], at_us: Sequence[int], find: Find, blank: int) -> "Shown | None":
        """Each user's lists are in time order. Only those from before the request's time count."""
        newest = list(map(_newest, lists, at_us))
        sizes = [sum(len(shown.items) for shown in some) for some in newest]
        if not any(sizes):
            return None
        joined = list(chain.from_iterable(newest))
        lengths = [len(shown.items) for shown in joined]
        found = map(find, chain.from_iterable(shown.items for shown in joined))
        is_filled = np.arange(max(sizes)) < np.array(sizes)[:, None]
        result = Shown(np.full(is_filled.shape, blank), *np.zeros((3, *is_filled.shape), np.float32))
        result.items[is_filled] = [blank if item is None else item for item in found]
        result.views[is_filled] = usual_views(np.fromiter(chain.from_iterable(s.positions for s in joined), np.int64))
        ages_us = [now_us - shown.time_us for some, now_us in zip(newest, at_us, strict=True) for shown in some]
        result.age_s[is_filled] = np.repeat(ages_us, lengths) / SECOND_US
        result.is_latest[is_filled] = np.repeat([at == 0 for some in newest for at in range(len(some))], lengths)
        return result


class Given(NamedTuple):
    """The caller's candidates in its own order."""

    items: Ints  # [B, N] blank for one that is unknown
    lengths: Floats  # [B, 1]

    @staticmethod
    def of(candidates: Sequence[Sequence[str]], find: Find, blank: int) -> "Given | None":
        if not any(candidates):
            return None
        distinct = list(map(dict.fromkeys, candidates))
        items = np.full((len(distinct), max(map(len, distinct))), blank)
        for row, ids in zip(items, distinct, strict=True):
            row[: len(ids)] = [blank if item is None else item for item in map(find, ids)]
        return Given(items, np.array([[len(ids)] for ids in distinct], np.float32))


def _newest(lists: Sequence[Impression], at_us: int) -> list[Impression]:
    found, room = [], SHOWN_ITEMS
    for shown in reversed(lists):
        if room <= 0:
            break
        if shown.time_us < at_us:
            found.append(shown)
            room -= len(shown.items)
    return found
