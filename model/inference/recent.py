"""Each user's most recent distinct items, in a fixed shape. Candidates are found from these, and compared with them."""

from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Floats, Ints, distinct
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
        history, bounds = batch.history, batch.bounds()
        events = np.arange(len(history.rows))
        if is_long := len(events) > RECENT_ITEMS and np.diff(bounds).max() > RECENT_ITEMS:
            # An idle thread's latest item has a place however long ago it was, or that thread would have no cause.
            is_latest = (history.items[:, None] == batch.counters[:, :-1, LAST_ITEM].take(history.rows, 0)).any(1)
            events = events[is_latest | (bounds.take(history.rows + 1) - events <= _EVENTS_READ)]
        keys, which = distinct(history.rows.take(events) * (blank + 1) + history.items.take(events))
        newest = np.empty_like(keys)
        newest[which] = events  # of several, the last stays
        newest.sort()
        if is_long:
            is_latest, rows = is_latest.take(newest), history.rows.take(newest)
            room = RECENT_ITEMS - np.bincount(rows, is_latest, batch.size)
            others = newest[~is_latest]
            is_latest[~is_latest] = _places_from_end(history.rows.take(others)) < room.take(history.rows.take(others))
            newest = newest[is_latest]
        rows = history.rows.take(newest)
        places = _places_from_end(rows)
        shape = batch.size, int(places.max(initial=0)) + 1
        recent = Recent(
            np.full(shape, blank), np.zeros(shape, np.float32), np.zeros(shape, np.float32), np.full(shape, NO_SLOT)
        )
        recent.items[rows, places] = history.items.take(newest)
        recent.age_s[rows, places] = history.age_s.take(newest)
        recent.weights[rows, places] = history.weights.take(newest)
        counters = batch.counters.take(rows, 0)
        is_in = (counters[..., FIRST_STEP] ^ history.threads.take(newest)[:, None]) & THREAD_MASK == 0
        is_in &= counters[..., COUNT] > 0
        is_in[:, -1] = True  # the last slot is the user's own, and here stands for none
        slots = is_in.argmax(1)
        recent.slots[rows, places] = np.where(slots < is_in.shape[1] - 1, slots, NO_SLOT)
        return recent


def _places_from_end(rows: Ints) -> Ints:
    return rows.searchsorted(rows, "right") - 1 - np.arange(len(rows))
