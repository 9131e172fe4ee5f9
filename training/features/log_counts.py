"""The training log's counts of clicks and of contexts, which a service starts from until it has its own."""

from collections.abc import Collection

import numpy as np

from splitrec.model.arrays import Bools
from splitrec.model.counts.clicks import ClickCounts
from splitrec.model.counts.contexts import ContextCounts
from splitrec.model.counts.live_counts import NO_LOG_COUNTS, LogCounts
from splitrec.model.times import SECOND_US
from splitrec.training.data.histories import Histories
from splitrec.training.features.clicks import ClickedLists
from splitrec.training.features.live_counts import batch_of, counted_events

_MOST_EVENTS, _EVENTS_AT_ONCE = 1_000_000, 4000


def count_log(histories: Histories, goal_codes: Collection[int], start: LogCounts = NO_LOG_COUNTS) -> LogCounts:
    """It adds what comes after the counts that it starts from."""
    if not (histories.contexts or histories.shown):
        return start
    clicks, contexts = ClickCounts.unpack(start.clicks), ContextCounts.unpack(start.contexts)
    is_counted, is_goal = counted_events(histories), _are_first_goals(histories, goal_codes)
    events = np.flatnonzero(histories.has_context & (is_counted | is_goal))
    events = events[histories.time_us[events].argsort(kind="stable")][-_MOST_EVENTS:]
    for at in range(0, len(events), _EVENTS_AT_ONCE):
        some = events[at : at + _EVENTS_AT_ONCE]
        goals = {"any": np.flatnonzero(is_goal[some]).tolist()}
        contexts.add_events(batch_of(histories, some)._replace(goals=goals), is_counted[some])
    end_s = int(histories.time_us.max()) // SECOND_US
    for batch in ClickedLists(histories).batches(0, end_s + 1):
        clicks.add(batch)
        contexts.add_shown(batch.shown)
    clicks.trained_until_s = contexts.trained_until_s = end_s
    return LogCounts(*(table.pack() if table else b"" for table in (clicks, contexts)))


def _are_first_goals(histories: Histories, goal_codes: Collection[int]) -> Bools:
    is_first = np.zeros(len(histories), bool)
    if histories.types is not None:
        (goals,) = np.isin(histories.types, list(goal_codes)).nonzero()
        is_first[goals] = ~histories.where(goals).is_repeat
    return is_first
