"""Finding the past event that did most for each listed item.

Replaying a history without each of its events would be exact, and far too slow. An event's part is estimated from the
three ways in which it can raise an item: it turns the queries toward items like its own, it pulls up its item's
neighbors, and it raises the items that the crowd has had next. `evaluate` checks the estimate by removing the event.
"""

import math
from collections.abc import Sequence

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.inference.query import PULLING_EVENTS, QueryBatch
from splitrec.model.inference.score import Score
from splitrec.model.ranking.top_k import FOLLOWER, TopK
from splitrec.model.state_layout import COUNT, LAST_STEP

NO_CAUSE = -1

# An event's part is the cosine of the two items, plus these. They were chosen on validation events.
_PER_NEIGHBOR_WEIGHT, _PER_PULL = 10, 0.1
_EVENTS_AGO = np.arange(1, PULLING_EVENTS + 1)
_BY_AGE = (-0.02 * np.log(_EVENTS_AGO)).astype(np.float32)
_UNTRAINED_WEAKEST = 0.3  # with no model, items are alike only by their text, and sharing a category gives about 0.5


def candidate_events(batch: QueryBatch, counters: Ints | None = None) -> Ints:
    """[B, E] the events that may be causes, as places in the batch's history: each user's newest, the newest first.

    A short history repeats its oldest, which then loses to itself by age. Given the users' counters, the latest events
    of threads that have been idle for longer take the last places.
    """
    bounds = batch.history.rows.searchsorted(np.arange(len(batch.gates) + 1))[:, None]
    starts, ends = bounds[:-1], bounds[1:]
    longest = int((ends - starts).max())
    events = np.maximum(ends - _EVENTS_AGO[:longest], starts)
    if counters is not None and longest > PULLING_EVENTS:
        latest = (starts + counters[:, :-1, LAST_STEP])[:, : PULLING_EVENTS // 2]
        is_idle = (latest < ends - PULLING_EVENTS) & (counters[:, : latest.shape[1], COUNT] > 0)
        np.copyto(events[:, -latest.shape[1] :], latest, where=is_idle)
    return events


def _weakest_cause(sharpness: float, items: int) -> float:
    """An item to which no event gives this much has no one cause.

    A sharper model makes more of the same cosine, and in a larger catalog more items reach it by chance.
    """
    if not items:
        return _UNTRAINED_WEAKEST
    return 0.58 * (8 / sharpness) ** 0.3 + 0.05 * math.log(min(max(items / 1000, 1), 20))


class Causes:
    def __init__(self, score: Score, sharpness: float) -> None:
        self._score = score
        self._weakest = _weakest_cause(sharpness, score.rows.trained)
        self._places = np.zeros(len(score.rows), np.int16)  # in one list, from 1; all zeros between calls

    def of(
        self, batch: QueryBatch, tops: Sequence[TopK], events: Ints, event_slots: Ints, by_thread: Sequence[bool]
    ) -> Ints:
        """[B, N] each item's cause, as a column of `events`, or NO_CAUSE. Shorter lists are padded.

        `events` is as `candidate_events` gives it, and `event_slots` has the slot of each. In a list that is
        `by_thread`, an item's cause is in the thread that it was listed for.
        """
        items, slots = np.zeros((2, len(tops), max(len(top.items) for top in tops)), np.int64)
        for row, top in enumerate(tops):
            items[row, : len(top.items)], slots[row, : len(top.items)] = top.items, top.slots
        past, rows = batch.history.items.take(events), self._score.rows

        parts = rows.cosines(items, past) + _BY_AGE[: events.shape[1]]  # [B, N, E]
        self._add_pulls(parts, tops, past, batch.pulls.take(events))
        if any(by_thread):
            is_for_thread = np.array(by_thread)[:, None] & (slots >= 0) & (slots < batch.gates.shape[1] - 1)
            parts[is_for_thread[..., None] & (slots[..., None] != event_slots[:, None])] = -np.inf
        if batch.is_liked is not None:
            parts += np.where(batch.is_liked.take(events), 0, -np.inf)[:, None]
        causes = np.where((parts.max(2) >= self._weakest) & (slots >= 0), parts.argmax(2), NO_CAUSE)
        if (is_follower := slots == FOLLOWER).any():
            causes[is_follower] = self._score.live.followed(batch, is_follower.nonzero()[0], items[is_follower]) - 1
        return causes

    def _add_pulls(self, parts: Floats, tops: Sequence[TopK], past: Ints, pulls: Floats) -> None:
        tables, rows = self._score.tables, self._score.neighbor_rows.take(past)
        neighbors = tables.neighbors.take(rows, 0)  # [B, E, M]
        places, numbers = np.empty(neighbors.shape, np.int16), np.arange(1, parts.shape[1] + 1, dtype=np.int16)
        for top, own, found in zip(tops, neighbors, places, strict=True):
            self._places[top.items] = numbers[: len(top.items)]
            self._places.take(own, out=found, mode="clip")
            self._places[top.items] = 0
        if len(listed := np.flatnonzero(places > 0)):
            user, event, neighbor = np.unravel_index(listed, places.shape)
            scales = _PER_NEIGHBOR_WEIGHT + _PER_PULL * pulls[user, event]
            parts[user, places.take(listed) - 1, event] += scales * tables.neighbor_weights[rows[user, event], neighbor]
