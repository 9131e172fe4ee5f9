"""Each user's most recent distinct items, in a fixed shape. Candidates are found from these, and compared with them."""

from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.compiling import FloatMatrix, IntMatrix, inlined, kernel
from splitrec.model.history import VISIT_GAP_S
from splitrec.model.inference.query import NO_SLOT, THREAD_MASK, HistoryBatch, QueryBatch
from splitrec.model.state_layout import COUNT, FIRST_STEP, LAST_ITEM

RECENT_ITEMS = 32
_EVENTS_READ = 3 * RECENT_ITEMS
_BY_ORDER = (np.arange(1, 2 * RECENT_ITEMS + 1) ** -0.7).astype(np.float32)


class Recent(NamedTuple):
    """Each field is [B, E] unless it says otherwise, the newest first. Padding is the blank item, with no weight."""

    items: Ints
    age_s: Floats  # of the user's newest event on the item, as are the next two
    weights: Floats
    slots: Ints  # NO_SLOT if its thread has been retired
    in_last_visit: Floats  # 1 for the items since the user's last long pause, and otherwise 0
    recency: Floats  # its weight, which falls with its place, and by half before the last visit
    presence: Floats  # [B, E, 1] it is 1, or less for an item that has faded or counts for little
    by_slot: Floats  # [B, K + 1, E] its presence in the slot of its thread, and 0 in the others
    views: Floats  # [B, 4, E] ways to weigh the items: the last alone, by recency, the last visit's, and all alike

    @staticmethod
    def of(batch: QueryBatch, blank: int) -> "Recent":
        history, slots = batch.history, batch.counters[:, :-1]
        events = _newest_events(history.items, batch.bounds(), slots[..., LAST_ITEM])
        threads = np.where(slots[..., COUNT], slots[..., FIRST_STEP], -1)
        items, age_s, weights, own_slots = _gathered(events, history, threads, THREAD_MASK, blank, NO_SLOT)
        weighings = _weighings(events, age_s, weights, own_slots, batch.gates.shape[1], VISIT_GAP_S)
        return Recent(items, age_s, weights, own_slots, *weighings)


@inlined
def _has(items: Ints, item: int) -> bool:
    count = 0
    for other in items:
        count += other == item
    return count > 0


@kernel
def _newest_events(items: Ints, bounds: Ints, latest_items: IntMatrix) -> Ints:
    """[B, E] the newest event on each recent item, padded with -1.

    An idle thread's latest item has a place however long ago it was, or that thread would have no cause.
    """
    events = np.full((len(latest_items), RECENT_ITEMS + latest_items.shape[1]), -1, np.int64)
    seen = np.empty(_EVENTS_READ + latest_items.shape[1], np.int64)
    found = np.empty(len(seen), np.int64)
    width = 1
    for row in range(len(latest_items)):
        count, room, end = 0, RECENT_ITEMS, bounds[row + 1]
        for event in range(end - 1, bounds[row] - 1, -1):
            is_latest = _has(latest_items[row], items[event])
            if (is_latest or end - event <= _EVENTS_READ) and not _has(seen[:count], items[event]):
                seen[count], found[count] = items[event], event
                count += 1
                room -= is_latest
        place = 0
        for at in range(count):
            is_latest = _has(latest_items[row], seen[at])
            if is_latest or room > 0:
                events[row, place] = found[at]
                place += 1
                room -= not is_latest
        width = max(width, place)
    return events[:, :width]


@kernel
def _gathered(
    events: IntMatrix, history: HistoryBatch, threads: IntMatrix, thread_mask: int, blank: int, no_slot: int
) -> tuple[Ints, Floats, Floats, Ints]:
    """`threads` has each slot's, or -1 if it is free."""
    items = np.full(events.shape, blank, np.int64)
    age_s = np.zeros(events.shape, np.float32)
    weights = np.zeros(events.shape, np.float32)
    slots = np.full(events.shape, no_slot, np.int64)
    for row, place in np.ndindex(events.shape):
        event = events[row, place]
        if event >= 0:
            items[row, place] = history.items[event]
            age_s[row, place] = history.age_s[event]
            weights[row, place] = history.weights[event]
            for slot in range(threads.shape[1] - 1, -1, -1):
                if threads[row, slot] >= 0 and (threads[row, slot] ^ history.threads[event]) & thread_mask == 0:
                    slots[row, place] = slot
    return items, age_s, weights, slots


@kernel
def _weighings(
    events: IntMatrix, age_s: FloatMatrix, weights: FloatMatrix, slots: IntMatrix, slot_count: int, visit_gap_s: int
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    users, width = events.shape
    in_last_visit = np.zeros((users, width), np.float32)
    recency = np.zeros((users, width), np.float32)
    presence = np.zeros((users, width, 1), np.float32)
    by_slot = np.zeros((users, slot_count, width), np.float32)
    views = np.zeros((users, 4, width), np.float32)
    for row in range(users):
        is_in = True
        for at in range(width):
            weight, pause_s = weights[row, at], age_s[row, at] - age_s[row, max(at - 1, 0)]
            is_in = is_in and events[row, at] >= 0 and pause_s <= visit_gap_s
            in_last_visit[row, at] = is_in
            recency[row, at] = weight * _BY_ORDER[at] * (1 if is_in else 0.5)
            presence[row, at, 0] = min(2 * weight, 1)
            if slots[row, at] >= 0:
                by_slot[row, slots[row, at], at] = presence[row, at, 0]
            views[row, 0, at], views[row, 1, at] = weight * (at == 0), recency[row, at]
            views[row, 2, at], views[row, 3, at] = weight * is_in, weight
        for view in views[row]:
            total = max(view.sum(), 1)
            for at in range(width):
                view[at] /= total
    return in_last_visit, recency, presence, by_slot, views
