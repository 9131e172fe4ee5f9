"""Each user's most recent distinct items, in a fixed shape. Candidates are found from these, and compared with them."""

from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.compiling import IntMatrix, inlined, kernel
from splitrec.model.inference.query import NO_SLOT, QueryBatch
from splitrec.model.state_layout import COUNT, FIRST_STEP, LAST_ITEM

RECENT_ITEMS = 32
_EVENTS_READ = 3 * RECENT_ITEMS
THREAD_MASK = 0xFFFF  # a stored history keeps only these bits of an event's thread


class Recent(NamedTuple):
    """Each field is [B, E], the newest first. Padding has the blank item and a weight of zero."""

    items: Ints
    age_s: Floats  # of the user's newest event on the item, as are the others
    weights: Floats
    slots: Ints  # NO_SLOT if its thread has been retired

    @staticmethod
    def of(batch: QueryBatch, blank: int) -> "Recent":
        history, slots = batch.history, batch.counters[:, :-1]
        events = _newest_events(history.items, batch.bounds(), slots[..., LAST_ITEM])
        threads = np.where(slots[..., COUNT] > 0, slots[..., FIRST_STEP] & THREAD_MASK, -1)
        columns = history.items, history.age_s, history.weights, history.threads
        return Recent(*_gathered(events, *columns, threads, blank, NO_SLOT))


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
    events: IntMatrix,
    items: Ints,
    age_s: Floats,
    weights: Floats,
    threads: Ints,
    slot_threads: IntMatrix,
    blank: int,
    no_slot: int,
) -> tuple[Ints, Floats, Floats, Ints]:
    own_items = np.full(events.shape, blank, np.int64)
    own_age_s = np.zeros(events.shape, np.float32)
    own_weights = np.zeros(events.shape, np.float32)
    slots = np.full(events.shape, no_slot, np.int64)
    for row, place in np.ndindex(events.shape):
        event = events[row, place]
        if event >= 0:
            own_items[row, place] = items[event]
            own_age_s[row, place] = age_s[event]
            own_weights[row, place] = weights[event]
            for slot in range(slot_threads.shape[1] - 1, -1, -1):
                if slot_threads[row, slot] == threads[event] & THREAD_MASK:
                    slots[row, place] = slot
    return own_items, own_age_s, own_weights, slots
