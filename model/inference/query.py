"""Query vectors and histories for a batch of users: what the network computes before any candidate is known."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from splitrec.model.arrays import NO_FLOATS, NO_ITEMS, Bools, Floats, Ints, ranges
from splitrec.model.entries import Entries
from splitrec.model.inference.graphs import Graph
from splitrec.model.inference.request_inputs import Given, Shown, Values
from splitrec.model.state_layout import FIELDS, FIRST_STEP

# The logit of what cannot be chosen. It is finite, so that a product with a zero probability stays zero.
NEVER = -1e4
NO_SLOT = -1
THREAD_MASK = 0xFFFF  # a stored history keeps only these bits of an event's thread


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

    An item's score is then `weight` times the ranker's, plus its direction's product with `toward`, plus its gain,
    less a penalty for being far from `prices`.
    """

    weight: float
    toward: Floats  # [B, D]
    gains: Entries | None = None  # each of a user's items at most once
    prices: Floats | None = None  # [B, 1] as `log_prices` gives them

    @staticmethod
    def join(parts: Sequence["Focus"], blank: int) -> "Focus":
        """Each part is of one user, and all have one weight."""
        toward = np.concatenate([part.toward for part in parts])
        prices = None
        if any(part.prices is not None for part in parts):
            prices = np.array([[0 if part.prices is None else part.prices.item()] for part in parts], np.float32)
        if not (size := max(part.gains.items.size if part.gains else 0 for part in parts)):
            return Focus(parts[0].weight, toward, None, prices)
        gains = Entries(np.full((len(parts), size), blank), np.zeros((len(parts), size), np.float32))
        for row, part in enumerate(parts):
            if own := part.gains:
                gains.items[row, : own.items.size], gains.scores[row, : own.items.size] = own
        return Focus(parts[0].weight, toward, gains, prices)

    def take(self, rows: Ints) -> "Focus":
        gains = self.gains and Entries._make(part[rows] for part in self.gains)
        return Focus(self.weight, self.toward[rows], gains, None if self.prices is None else self.prices[rows])


class QueryInputs(NamedTuple):
    """What the `query` graph takes, besides a batch's counters and goals."""

    user: Floats
    threads: Floats
    last_items: Floats
    at_us: Ints


class QueryBatch(NamedTuple):
    queries: Floats  # [B, K + 1, D]
    gates: Floats  # [B, K + 1] each slot's logit; NEVER for one that is not in use
    counters: Ints  # [B, K + 1, FIELDS] of the users' states
    at_s: Ints  # [B]
    goals: Ints  # [B] as `KnownTypes.goal` gives them
    may_repeat: Bools  # [B] whether an item of the history may be listed
    history: HistoryBatch
    focus: Focus | None = None
    # With these, the network has yet to be run. Until then there are no queries, and the gates are added to its own.
    pending: QueryInputs | None = None
    values: Values | None = None
    shown: Shown | None = None
    given: Given | None = None

    @staticmethod
    def of_nobody(focus: Focus, at_s: Ints) -> "QueryBatch":
        """A batch of users who have no history."""
        users, width = focus.toward.shape
        return QueryBatch(
            queries=np.zeros((users, 1, width), np.float32),
            gates=np.zeros((users, 1), np.float32),
            counters=np.zeros((users, 1, FIELDS), np.int64),
            at_s=at_s,
            goals=np.zeros(users, np.int64),
            may_repeat=np.zeros(users, bool),
            history=HistoryBatch(NO_ITEMS, NO_ITEMS, NO_FLOATS, NO_ITEMS, NO_ITEMS, NO_FLOATS, NO_FLOATS),
            focus=focus,
        )

    @property
    def size(self) -> int:
        return len(self.gates)

    def bounds(self) -> Ints:
        """[B + 1] where each user's events start, and then where the last one's end."""
        return self.history.rows.searchsorted(np.arange(self.size + 1))

    def finished(self, query: Graph) -> "QueryBatch":
        if self.pending is None:
            return self
        user, threads, last_items, at_us = self.pending
        queries, gates, *_ = query(user, threads, self.counters, last_items, at_us, self.goals)
        return self._replace(queries=queries, gates=np.maximum(gates + self.gates, NEVER), pending=None)

    def take(self, rows: Sequence[int] | Ints) -> "QueryBatch":
        """The batch of these users."""
        chosen, bounds = np.array(rows, np.int64), self.bounds()
        starts = bounds[chosen]
        lengths = bounds[chosen + 1] - starts
        history = self.history.take(ranges(starts, lengths), np.arange(len(chosen)).repeat(lengths))
        by_user = (self.queries, self.gates, self.counters, self.at_s, self.goals, self.may_repeat)
        optional: tuple[Any, ...] = (self.pending, self.values, self.shown, self.given)
        further = (parts and parts._make(part[chosen] for part in parts) for parts in optional)
        focus = self.focus and self.focus.take(chosen)
        return QueryBatch._make([*(column[chosen] for column in by_user), history, focus, *further])

    def of_threads(self, rows: Sequence[int], slots: Sequence[int]) -> "QueryBatch":
        """A batch of these users, each with only this one of their slots, and with only that thread's events."""
        batch, own = self.take(rows), np.array(slots)
        history, threads = batch.history, batch.counters[np.arange(len(own)), own, FIRST_STEP]
        (events,) = ((history.threads ^ threads.take(history.rows)) & THREAD_MASK == 0).nonzero()
        gates = np.where(np.arange(self.gates.shape[1]) == own[:, None], batch.gates, NEVER)
        return batch._replace(gates=gates, history=history.take(events, history.rows.take(events)))
