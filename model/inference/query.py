"""Query vectors and history weights for a batch of users: what the model computes before it looks at any item."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Bools, Floats, Ints, ranges
from splitrec.model.history import History

# Only a history's newest events raise their neighbors' scores, which bounds the cost of a request.
PULLING_EVENTS = 32
# The logit of what cannot be chosen. It is finite, so that a product with a zero probability stays zero.
NEVER = -1e4


class HistoryBatch(NamedTuple):
    """Several users' histories, concatenated. Every field has one entry for each event."""

    rows: Ints  # which user of the batch the event belongs to
    items: Ints
    age_us: Ints  # at the time of that user's request
    events_ago: Ints  # 1 for the newest
    length: Ints  # of the whole history

    @staticmethod
    def of(events: History, lengths: Ints, at_us: Ints) -> "HistoryBatch":
        """`events` are the histories end to end."""
        rows = np.arange(len(lengths)).repeat(lengths)
        items = events.items.astype(np.int64, copy=False)
        return HistoryBatch(rows, items, at_us[rows] - events.time_us, -ranges(-lengths, lengths), lengths[rows])


class UserQuery(NamedTuple):
    """One user's part of a `QueryBatch`, with only the S slots that are in use."""

    slots: Ints  # [S]
    queries: Floats  # [S, D]
    gates: Floats  # [S]
    seen: Ints  # [H] the history's items
    masses: Floats  # [H]
    pulls: Floats  # [H]
    batch: "QueryBatch"
    row: int


class QueryBatch(NamedTuple):
    queries: Floats  # [B, K + 1, D]
    gates: Floats  # [B, K + 1] each slot's logit; NEVER for one that is not in use
    term_weights: Floats  # [B, 3] the weight of each column of `Tables.terms`
    history: HistoryBatch
    masses: Floats  # for each past event: how likely it makes a repeat of its item
    pulls: Floats  # for each past event: how strongly it raises its item's neighbors
    is_liked: Bools | None = None  # for each past event: whether its item is not one that the user has turned down
    with_shifts: bool = True  # whether live counts shift the model's scores
    with_crowd: bool = True  # whether the crowd's score competes with the model's
    goals: Ints | None = None  # [B] as `KnownTypes.goal` gives them
    gains: tuple[Ints, Floats] | None = None  # in a batch of one: distinct items, and what each gains

    @staticmethod
    def toward(query: Floats) -> "QueryBatch":
        """A batch of one, which scores an item by its inner product with this vector and by nothing else."""
        no_events, no_weights = np.empty(0, np.int64), np.empty(0, np.float32)
        gates, term_weights = np.zeros((1, 1), np.float32), np.zeros((1, 3), np.float32)
        history = HistoryBatch(*[no_events] * 5)
        return QueryBatch(query[None, None], gates, term_weights, history, no_weights, no_weights, None, False, False)

    def leaning(self, query: Floats, own_weight: float) -> "QueryBatch":
        """Scores an item by its inner product with this query, plus about `own_weight` times the model's score."""
        return self._replace(
            queries=query + own_weight * self.queries,
            gates=np.where(self.gates > NEVER, own_weight * self.gates, NEVER),
            term_weights=own_weight * self.term_weights,
            pulls=own_weight * self.pulls,
            with_crowd=False,
        )

    def of_threads(self, row: int, slots: Sequence[int], own_events: Sequence[Bools]) -> "QueryBatch":
        """A batch that has one user several times: each time with only one of these slots, and its own events."""
        threads, events = np.nonzero(own_events)
        batch = self._part(np.full(len(slots), row), threads, events + self.history.rows.searchsorted(row))
        is_own = np.arange(self.gates.shape[1]) == np.array(slots)[:, None]
        return batch._replace(gates=np.where(is_own, batch.gates, NEVER), with_crowd=False)

    def take(self, rows: Sequence[int]) -> "QueryBatch":
        """The batch of only these users."""
        chosen = np.array(rows, np.int64)
        starts = self.history.rows.searchsorted(chosen)
        lengths = self.history.rows.searchsorted(chosen, "right") - starts
        return self._part(chosen, np.arange(len(chosen)).repeat(lengths), ranges(starts, lengths))

    def _part(self, users: Ints, rows: Ints, events: Ints) -> "QueryBatch":
        """These users and events. `rows` says which of the users each event is given to."""
        history = HistoryBatch(rows, *(column[events] for column in self.history[1:]))
        by_user = (self.queries[users], self.gates[users], self.term_weights[users])
        by_event = self.masses[events], self.pulls[events], None if self.is_liked is None else self.is_liked[events]
        goals = None if self.goals is None else self.goals[users]
        return QueryBatch(*by_user, history, *by_event, self.with_shifts, self.with_crowd, goals, self.gains)

    def users(self) -> Iterator[UserQuery]:
        rows, slots = (self.gates > NEVER).nonzero()
        queries, gates, items = self.queries[rows, slots], self.gates[rows, slots], self.history.items
        bounds = np.arange(len(self.gates) + 1)
        slot_at, event_at = rows.searchsorted(bounds).tolist(), self.history.rows.searchsorted(bounds).tolist()
        for row in range(len(self.gates)):
            own, events = slice(slot_at[row], slot_at[row + 1]), slice(event_at[row], event_at[row + 1])
            yield UserQuery(
                slots[own], queries[own], gates[own], items[events], self.masses[events], self.pulls[events], self, row
            )
