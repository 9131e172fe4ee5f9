"""A log's events as the service would count them. service/history/recorder.py does the same one event at a time."""

import numpy as np

from splitrec.model.arrays import Bools, Ints
from splitrec.model.context_values import labels_of
from splitrec.model.counts.counting import DAILY_EVENTS, FOLLOWS_WITHIN, CountBatch, places_by_label
from splitrec.model.history import VISIT_GAP_S
from splitrec.model.times import DAY_US, SECOND_US
from splitrec.training.data.histories import Histories


def counted_events(histories: Histories) -> Bools:
    day_ago_us = np.roll(histories.time_us, DAILY_EVENTS) + DAY_US
    return ~histories.is_repeat & ((histories.steps < DAILY_EVENTS) | (day_ago_us < histories.time_us))


def items_before(histories: Histories, events: Ints) -> Ints:
    """[E, FOLLOWS_WITHIN] the items of each event's user just before it, the nearest first, or -1."""
    distances = 1 + np.arange(FOLLOWS_WITHIN)
    found = histories.items.take(events[:, None] - distances, mode="clip")
    return np.where(distances <= histories.steps[events, None], found, -1)


def _in_visit(histories: Histories, events: Ints) -> Ints:
    """How many of the events just before each were within a visit's gap of it."""
    distances = 1 + np.arange(FOLLOWS_WITHIN)
    passed_us = histories.time_us[events, None] - histories.time_us.take(events[:, None] - distances, mode="clip")
    return ((distances <= histories.steps[events, None]) & (passed_us <= VISIT_GAP_S * SECOND_US)).sum(1)


def batch_of(histories: Histories, events: Ints) -> CountBatch:
    items = np.c_[histories.items[events], items_before(histories, events)]
    distinct = np.unique(items[items >= 0])
    places = np.where(items >= 0, distinct.searchsorted(items), -1)
    ids = [histories.item_ids[item] for item in distinct.tolist()]
    contexts = histories.contexts.of_rows(histories.rows[events]) if histories.contexts else ()
    return CountBatch(
        ids,
        histories.time_us[events] // SECOND_US,
        places[:, 0].copy(),
        places[:, 1:].copy(),
        _in_visit(histories, events),
        contexts=places_by_label(map(labels_of, contexts)),
    )
