"""Query vectors and histories for a batch of users: what the network computes before any candidate is known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Bools, Floats, Ints, ranges
from splitrec.model.entries import NO_ENTRIES, Entries
from splitrec.model.state_layout import FIELDS

# The logit of what cannot be chosen. It is finite, so that a product with a zero probability stays zero.
NEVER = -1e4
NO_SLOT = -1


class HistoryBatch(NamedTuple):
    """Several users' histories, end to end and each oldest first. Every field has one entry for each event."""

    rows: Ints  # which user of the batch the event belongs to
    items: Ints
    age_s: Floats  # at the time of that user's request
    types: Ints  # as `KnownTypes.encode` gives them
    threads: Ints  # the low bits of its thread's first step
    weights: Floats  # how much it speaks for its item: by its type and its fading, and 0 if the item was turned down
    masses: Floats  # how likely the network takes a repeat of its item to be

    def take(self, events: Ints, rows: Ints) -> "HistoryBatch":
        """These events, given to these users."""
        return HistoryBatch._make([rows, *(column[events] for column in self[1:])])


class Focus(NamedTuple):
    """What a list is about besides its user: a thread's latest item, or the items on a page.

    An item's score is then `weight` times the ranker's, plus its direction's product with `toward`, plus its gain.
    """

    weight: float
    toward: Floats  # [B, D]
    gains: Entries = NO_ENTRIES  # each cell at most once


class QueryBatch(NamedTuple):
    queries: Floats  # [B, K + 1, D]
    gates: Floats  # [B, K + 1] each slot's logit; NEVER for one that is not in use
    counters: Ints  # [B, K + 1, FIELDS] of the users' states
    at_s: Ints  # [B]
    goals: Ints  # [B] as `KnownTypes.goal` gives them
    may_repeat: Bools  # [B] whether an item of the history may be listed
    history: HistoryBatch
    focus: Focus | None = None

    @staticmethod
    def of_nobody(width: int, at_s: int) -> "QueryBatch":
        """A batch of one user who has no history."""
        no_floats = np.empty(0, np.float32)
        return QueryBatch(
            queries=np.zeros((1, 1, width), np.float32),
            gates=np.zeros((1, 1), np.float32),
            counters=np.zeros((1, 1, FIELDS), np.int64),
            at_s=np.array([at_s]),
            goals=np.zeros(1, np.int64),
            may_repeat=np.zeros(1, bool),
            history=HistoryBatch(NO_ITEMS, NO_ITEMS, no_floats, NO_ITEMS, NO_ITEMS, no_floats, no_floats),
        )

    @property
    def size(self) -> int:
        return len(self.gates)

    def bounds(self) -> Ints:
        """[B + 1] where each user's events start, and then where the last one's end."""
        return self.history.rows.searchsorted(np.arange(self.size + 1))

    def take(self, rows: Sequence[int] | Ints) -> "QueryBatch":
        """The batch of only these users, each at most once."""
        chosen, bounds = np.array(rows, np.int64), self.bounds()
        lengths = np.diff(bounds)[chosen]
        history = self.history.take(ranges(bounds[chosen], lengths), np.arange(len(chosen)).repeat(lengths))
        focus = self.focus
        if focus:
            new_rows = np.full(self.size, -1)
            new_rows[chosen] = np.arange(len(chosen))
            gains = focus.gains._replace(rows=new_rows[focus.gains.rows])
            focus = Focus(focus.weight, focus.toward[chosen], gains.take(gains.rows >= 0))
        return self._of_users(chosen, history, focus)

    def of_threads(self, row: int, slots: Sequence[int], own_events: Sequence[Bools]) -> "QueryBatch":
        """A batch that has one user several times: each time with only one of these slots, and its own events."""
        threads, events = np.nonzero(own_events)
        history = self.history.take(events + self.history.rows.searchsorted(row), threads)
        batch = self._of_users(np.full(len(slots), row), history, None)
        is_own = np.arange(self.gates.shape[1]) == np.array(slots)[:, None]
        return batch._replace(gates=np.where(is_own, batch.gates, NEVER))

    def _of_users(self, users: Ints, history: HistoryBatch, focus: Focus | None) -> "QueryBatch":
        by_user = (self.queries, self.gates, self.counters, self.at_s, self.goals, self.may_repeat)
        return QueryBatch._make([*(column[users] for column in by_user), history, focus])
