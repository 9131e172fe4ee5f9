"""A log in time order, with indexes that give only what had happened by some moment.

An *event* is a position in the histories. Its *turn* is its position in time order.
"""

import numpy as np

from splitrec.model.arrays import Ints, ranges
from splitrec.model.times import SECOND_US
from splitrec.training.data.histories import Histories

VISIT_GAP_S = 1800  # a longer pause ends a visit


class Timeline:
    def __init__(self, histories: Histories) -> None:
        self.histories = histories
        self.size = len(histories.item_ids)
        self.time_s = (histories.time_us - histories.time_us.min()) / SECOND_US
        self.in_order = histories.time_us.argsort(kind="stable")
        self.turns = self.in_order.argsort()
        self.types = np.unique(histories.events.types_and_values()[0], return_inverse=True)[1]
        opens_visit = (histories.steps == 0) | (np.diff(self.time_s, prepend=0) > VISIT_GAP_S)
        self.visits = opens_visit.cumsum() - 1
        self.first_turns = np.full(self.size, len(histories))  # by item
        np.minimum.at(self.first_turns, histories.items, self.turns)

    def pairs(self, events: Ints, reach: int) -> tuple[Ints, Ints]:
        """Pairs each of these events with up to `reach` before it of the same user. Gives the earlier and the later."""
        counts = np.minimum(self.histories.steps[events], reach)
        return ranges(events - counts, counts), events.repeat(counts)


class Postings:
    """An inverted index, whose entries under each key are in time order."""

    def __init__(self, keys: Ints, turns: Ints) -> None:
        self._stride = int(turns.max(initial=0)) + 1
        self._entries = np.lexsort((turns, keys))
        self._places = (keys * self._stride + turns)[self._entries]

    def newest(self, keys: Ints, before_turn: int, most: int) -> tuple[Ints, Ints]:
        """Up to `most` entries for each key, and for each entry the position of its key in `keys`."""
        starts = self._places.searchsorted(keys * self._stride)
        ends = self._places.searchsorted(keys * self._stride + min(before_turn, self._stride))
        counts = np.minimum(ends - starts, most)
        return self._entries[ranges(ends - counts, counts)], np.arange(len(keys)).repeat(counts)
