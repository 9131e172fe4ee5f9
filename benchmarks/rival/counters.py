"""Live counters over a timeline. Each answer is a score for every item, from the events counted so far."""

import numpy as np
from numpy.typing import NDArray

from benchmarks.rival.timeline import Postings, Timeline
from splitrec.model.arrays import Floats, Ints

Scores = NDArray[np.float64]

COUNT_HALF_LIVES_S = {"5m": 300, "30m": 1800, "2h": 7200, "12h": 43_200, "7d": 604_800, "60d": 5_184_000}
PAIR_HALF_LIVES = ("2h", "12h", "60d")
_TRANSITION_REACH, _COOCCURRENCE_REACH = 3, 30  # events
_TRANSITIONS_READ, _VISITS_READ, _VISIT_EVENTS_READ = 1500, 128, 40  # for each item, or each visit


class Counters:
    """A user counts once for an item. The table of co-occurrences is dense, which suits up to about 30,000 items."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._items = items = timeline.histories.items
        self._turn = 0  # the events before it have been counted
        self._now_s = 0.0
        self.counts = {name: np.zeros(timeline.size) for name in COUNT_HALF_LIVES_S}
        self.users = np.zeros(timeline.size)
        self.events = np.zeros(timeline.size)
        self.last_seen_s = np.zeros(timeline.size)
        self._cooccurrences = np.zeros((timeline.size, timeline.size), np.float32)

        earlier, later = timeline.pairs(np.flatnonzero(~timeline.histories.is_repeat), _TRANSITION_REACH)
        self._nearness = 1 / (later - earlier)
        self._transition_s = timeline.time_s[later]
        self._transitions = {
            "after": (Postings(items[earlier], timeline.turns[later]), items[later]),
            "before": (Postings(items[later], timeline.turns[later]), items[earlier]),
        }
        self._firsts_in_visit = np.unique(timeline.visits * timeline.size + items, return_index=True)[1]
        self._by_item = Postings(items[self._firsts_in_visit], timeline.turns[self._firsts_in_visit])
        self._by_visit = Postings(timeline.visits, timeline.turns)

    def count_up_to(self, turn: int) -> None:
        timeline = self._timeline
        events = timeline.in_order[self._turn : turn]
        if not len(events):
            return
        now_s = timeline.time_s[events[-1]]
        np.add.at(self.events, self._items[events], 1)
        self.last_seen_s[self._items[events]] = timeline.time_s[events]

        firsts = events[~timeline.histories.is_repeat[events]]
        np.add.at(self.users, self._items[firsts], 1)
        for name, half_life_s in COUNT_HALF_LIVES_S.items():
            counts = self.counts[name]
            counts *= _decay(now_s - self._now_s, half_life_s)
            counts *= counts > 1e-30  # smaller numbers slow a processor down
            np.add.at(counts, self._items[firsts], _decay(now_s - timeline.time_s[firsts], half_life_s))
        earlier, later = (self._items[side] for side in timeline.pairs(firsts, _COOCCURRENCE_REACH))
        np.add.at(self._cooccurrences, (np.r_[earlier, later], np.r_[later, earlier]), 1)
        self._turn = turn
        self._now_s = now_s

    def transitions(self, recent: Ints, weights: Scores) -> dict[str, Scores]:
        """The shares of what came just after and just before the recent items, and the newest of them alone."""
        found = {}
        for direction, (postings, others) in self._transitions.items():
            entries, sources = postings.newest(recent, self._turn, _TRANSITIONS_READ)
            items = others[entries]
            age_s = self._now_s - self._transition_s[entries]
            of_last = slice(sources.searchsorted(1))
            for name in PAIR_HALF_LIVES:
                amounts = self._nearness[entries] * _decay(age_s, COUNT_HALF_LIVES_S[name])
                amounts *= (weights / (2 + np.bincount(sources, amounts, len(recent)) / 2))[sources]
                found[f"{direction} recent {name}"] = self._totals(items, amounts)
                found[f"{direction} last {name}"] = self._totals(items[of_last], amounts[of_last])
        return found

    def cosines(self, recent: Ints) -> Floats:
        """[recent, V] how alike the items are by the users who interacted with both."""
        scales = ((self.users + 3) ** -0.5).astype(np.float32)
        return self._cooccurrences[recent] * scales * scales[recent, None]

    def session_votes(self, recent: Ints, weights: Scores, user: int) -> Scores:
        """Session kNN: other users' visits vote for their items, by how many of the recent items they share."""
        timeline = self._timeline
        entries, sources = self._by_item.newest(recent, self._turn, _VISITS_READ)
        events = self._firsts_in_visit[entries]
        rarity = np.log(2 + self._turn / (10 * np.maximum(self.users[recent], 1)))
        shared = (weights * rarity)[sources] * (timeline.histories.users[events] != user)
        visits, which = np.unique(timeline.visits[events], return_inverse=True)
        similarity = np.bincount(which, shared)

        voting, voters = self._by_visit.newest(visits, self._turn, _VISIT_EVENTS_READ)
        freshness = 0.3 + _decay(self._now_s - timeline.time_s[voting], COUNT_HALF_LIVES_S["7d"])
        return self._totals(self._items[voting], (similarity**2 / np.bincount(voters))[voters] * freshness)

    def _totals(self, items: Ints, amounts: Scores) -> Scores:
        return np.bincount(items, amounts, self._timeline.size).astype(np.float64, copy=False)


def _decay(passed_s: Scores | float, half_life_s: float) -> Scores:
    return np.exp2(np.maximum(-passed_s / half_life_s, -100))
