"""The rivals in a live replay: plain counters, which keep every item and every pair.

Each is tried at five half-lives, with and without users' repeats. Whichever does best on the judged events is shown,
which favors the counters.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Ints
from splitrec.model.counts.counting import FOLLOWS_WITHIN
from splitrec.model.times import SECOND_US
from splitrec.model.topk import best
from splitrec.training.data.splits import Split
from splitrec.training.evaluation.live_replay import CATCH_UP_EVENTS, in_time_order
from splitrec.training.evaluation.metrics import DEPTH
from splitrec.training.features.live_counts import items_before

HALF_LIVES_S = {"30 minutes": 1800, "2 hours": 7200, "12 hours": 43_200, "a week": 604_800, "two months": 5_184_000}
VARIANTS = [f"{name}{repeats}" for repeats in ("", ", without repeats") for name in HALF_LIVES_S]
_HALF_LIVES_US = SECOND_US * np.tile(list(HALF_LIVES_S.values()), 2)[:, None].astype(np.float64)
_NEARNESS = 1 / (1 + np.arange(FOLLOWS_WITHIN))
_TIE_BREAK = 1e-9

Counts = NDArray[np.float64]


class RivalLists(NamedTuple):
    """One event's top ten from each rival, as indexes of the histories' items. A counter has one for each variant."""

    event: int
    trending: list[Ints]
    followers: list[Ints]
    own_recent: Ints


class _Counter:
    def __init__(self, size: int) -> None:
        self._counts, self._time_us = np.zeros((len(VARIANTS), size)), np.zeros(size, np.int64)

    def at(self, keys: Ints | slice, time_us: int) -> Counts:
        return self._counts[:, keys] * _left(time_us - self._time_us[keys])

    def add(self, keys: Ints, weights: Counts, time_us: Ints, is_repeat: NDArray[np.bool_]) -> None:
        now_us, (distinct, which) = int(time_us.max(initial=0)), np.unique(keys, return_inverse=True)
        weights = weights * _left(now_us - time_us)
        weights[len(HALF_LIVES_S) :, is_repeat] = 0
        self._counts[:, distinct] = self.at(distinct, now_us) + [np.bincount(which, own) for own in weights]
        self._time_us[distinct] = now_us


def rival_lists(split: Split, keep_seen: bool) -> Iterator[RivalLists]:
    """The lists for the split's targets, in time order."""
    whole, size, (earlier, replayed) = split.whole, len(split.whole.item_ids), in_time_order(split)

    def pairs_of(events: Ints) -> tuple[Ints, Ints, Ints]:
        before = items_before(whole, events)
        event, place = np.nonzero(before >= 0)
        return before[event, place] * size + whole.items[events[event]], events[event], place

    # Every pair of the log has its place from the start. Its count is zero until it occurs.
    pairs = np.unique(pairs_of(np.r_[earlier, replayed])[0])
    starts, items, followers = pairs.searchsorted(size * np.arange(size + 1)), _Counter(size), _Counter(len(pairs))

    def count(events: Ints) -> None:
        items.add(whole.items[events], np.ones(len(events)), whole.time_us[events], whole.is_repeat[events])
        keys, later, place = pairs_of(events)
        followers.add(pairs.searchsorted(keys), _NEARNESS[place], whole.time_us[later], whole.is_repeat[later])

    count(earlier)
    is_target = np.isin(np.arange(len(whole)), split.targets)
    for start in range(0, len(replayed), CATCH_UP_EVENTS):
        events = replayed[start : start + CATCH_UP_EVENTS]
        now_us = int(whole.time_us[events[0]])
        trending = items.at(slice(None), now_us)
        trending[trending == 0] = -np.inf
        for event in events[is_target[events]].tolist():
            past, scores = whole.items[event - whole.steps[event] : event], trending.copy()
            scores[:, past[: 0 if keep_seen else None]] = -np.inf
            by_trend = [best(own, DEPTH) for own in scores]
            scores *= _TIE_BREAK
            for nearness, item in zip(_NEARNESS, past[::-1], strict=False):
                own = slice(starts[item], starts[item + 1])
                scores[:, pairs[own] % size] += nearness * followers.at(own, now_us)
            recent = np.array(list(dict.fromkeys(past[::-1].tolist()))[:DEPTH])
            yield RivalLists(event, by_trend, [best(own, DEPTH) for own in scores], recent)
        count(events)


def _left(passed_us: Ints) -> Counts:
    """[variants, N] It stops short of zero, so that an item had long ago still ranks above one never had."""
    return np.exp2(np.maximum(-passed_us / _HALF_LIVES_US, -500))
