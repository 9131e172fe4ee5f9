"""Noting which stored events count toward trends, and sending them to the store's log.

model/counts/counting.py states the rule.
"""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from splitrec.model.catalog.live_items import KEY_BITS, KEY_MASK
from splitrec.model.context_values import labels_of, with_defaults
from splitrec.model.counts.counting import (
    BATCH_EVENTS,
    DAILY_EVENTS,
    FOLLOWS_WITHIN,
    CountBatch,
    CountedEvent,
    ImpressionBatch,
)
from splitrec.model.event_types import type_code
from splitrec.model.history import VISIT_GAP_S
from splitrec.model.times import DAY_US, SECOND_US
from splitrec.service.history.write_plan import Plan
from splitrec.service.profiles.records import unpack_attributes
from splitrec.service.state import event_index
from splitrec.service.state.event_index import UNKNOWN_ITEM
from splitrec.service.state.item_codes import ItemCodes
from splitrec.service.stores.base import Store

_MOST_WAITING = 100_000
_LOOKED_BACK = 2 * FOLLOWS_WITHIN  # records, for the events before one that the network took


class TrendRecorder:
    """It is told of an event only once that is stored, and sends a batch only once. So no retry counts twice."""

    def __init__(self, store: Store, now_us: Callable[[], int]) -> None:
        self._store, self._now_us = store, now_us
        self._waiting: list[CountedEvent] = []
        self._impressions = ImpressionBatch([], [])

    def record(
        self, index: bytes, trimmed_us: int, plan: Plan, codes: Sequence[int], items: ItemCodes, attributes: bytes = b""
    ) -> None:
        """`index` is the user's before the plan's events, and `attributes` are those of their profile."""
        events = plan.fresh
        if not events or len(self._waiting) >= _MOST_WAITING:
            return
        length, now_us, has_had = event_index.length(index), self._now_us(), event_index.key_finder(index, len(events))
        is_late = events[0].time_us < event_index.newest_us(index)
        old_times = (
            event_index.records_of(index)["time_us"].tolist() if is_late or length + len(events) > DAILY_EVENTS else []
        )
        times, keys, recent, looked_at = [event.time_us for event in events], set(), list[tuple[int, str]](), 0
        goals, defaults = set[tuple[int, str]](), unpack_attributes(attributes)
        for number, (event, code, time_us) in enumerate(zip(events, codes, times, strict=True)):
            if code >> KEY_BITS < UNKNOWN_ITEM or (code < 0 and event.is_unconfirmed):
                continue
            at, day_before_us = bisect_right(old_times, time_us) if is_late else length, time_us - DAY_US
            if at > looked_at:
                recent = sorted([*recent, *_newest_steps(index, looked_at, at, items)], key=itemgetter(0))
                looked_at = at
            key, before = code & KEY_MASK, recent[: -FOLLOWS_WITHIN - 1 : -1]
            is_repeat, by_token, goal = key in keys or has_had(key), event.id in plan.by_token, ""
            if event.type and not by_token and items.roles.is_goal(event.type):
                is_again = is_repeat and ((key, event.type) in goals or _has_had_with(index, key, event.type))
                goal = "" if is_again else event.type
                goals.add((key, event.type))
            # If the history has been trimmed within the day, neither of the two conditions can be checked.
            if (goal or not is_repeat) and trimmed_us <= day_before_us:
                # The day after counts too, or events that were sent newest first would each seem the day's first.
                stored_end = bisect_right(old_times, time_us + DAY_US) if is_late else length
                in_day = number - bisect_left(times, day_before_us) + stored_end - bisect_left(old_times, day_before_us)
                if in_day < DAILY_EVENTS:
                    time_s, earlier = min(time_us, now_us) // SECOND_US, [item for _, item in before if item]
                    in_visit = sum(time_us - then_us <= VISIT_GAP_S * SECOND_US for then_us, item in before if item)
                    context = with_defaults(event.context, defaults)
                    kinds = by_token, in_visit, goal, is_repeat, labels_of(context) if context else []
                    self._waiting.append(CountedEvent(time_s, event.item, [] if is_repeat else earlier, *kinds))
            keys.add(key)
            if code >= 0:
                recent.append((time_us, event.item))

    def record_impressions(self, counted: ImpressionBatch) -> None:
        """They have room of their own, so they never crowd out an event."""
        if len(self._impressions.shown) + len(self._impressions.clicks) < _MOST_WAITING:
            self._impressions.shown.extend(counted.shown)
            self._impressions.clicks.extend(counted.clicks)

    def batches(self) -> Iterator[CountBatch | ImpressionBatch]:
        """Takes out what is waiting."""
        waiting, self._waiting = self._waiting, []
        impressions, self._impressions = self._impressions, ImpressionBatch([], [])
        for at in range(0, len(waiting), BATCH_EVENTS):
            # In time order, one user's events do not stand together.
            yield CountBatch.of(sorted(waiting[at : at + BATCH_EVENTS]))
        yield from impressions.parts()

    async def flush(self) -> None:
        """If the store fails, what was waiting is lost. Trends do without it."""
        for batch in self.batches():
            await self._store.add_counts(batch.pack())
            await asyncio.sleep(0)


def _has_had_with(index: bytes, key: int, kind: str) -> bool:
    records = event_index.records_of(index)
    return bool(((records["item"] & KEY_MASK == key) & (records["type"] == type_code(kind))).any())


def _newest_steps(index: bytes, start: int, stop: int, items: ItemCodes) -> list[tuple[int, str]]:
    """The times and items of the last few events that the network took, among the records at these positions."""
    records = event_index.records_of(index)[max(start, stop - _LOOKED_BACK) : stop]
    steps = [step for step in zip(records["time_us"].tolist(), records["item"].tolist(), strict=True) if step[1] >= 0]
    return [(time_us, items.id_of(code)) for time_us, code in steps[-FOLLOWS_WITHIN:]]
