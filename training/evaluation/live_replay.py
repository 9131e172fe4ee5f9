"""Replaying the end of a log in time order, through a pipeline that learns of items and counts as the service does.

A list is made for an event before anything has learned of that event. The counts catch up only every few events, and an
item cannot be listed until someone has had it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Bools, Ints
from splitrec.model.bundle.catalog import Catalog
from splitrec.model.history import HISTORY_LIMIT, History
from splitrec.model.inference.runtime import States
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import Filters, RecommendRequest, ThreadedHistory
from splitrec.training.data.splits import Split
from splitrec.training.features.live_counts import batch_of, counted_events

CATCH_UP_EVENTS = 5
EARLIER_EVENTS = 1_000_000  # so many of those before the replay are counted first
_EARLIER_AT_ONCE = 4000


class LiveCases(NamedTuple):
    """Some events of different users, each with what the service would have when its list is asked for."""

    events: Ints  # positions in the histories
    targets: Ints  # the pipeline's rows of their items
    requests: list[RecommendRequest]
    states: States
    histories: list[ThreadedHistory]


class _Known(NamedTuple):
    """A user's latest state, and the events that it was made from."""

    first: int
    codes: Ints  # which change when an item's vector does
    state: States
    threads: Ints


def in_time_order(split: Split) -> tuple[Ints, Ints]:
    """The positions of the events that are counted before the replay, and of those that it replays."""
    order, start = split.whole.time_us.argsort(kind="stable"), len(split.early)
    return order[max(0, start - EARLIER_EVENTS) : start], order[start:]


def send_item(pipeline: Pipeline, items: Catalog, row: int) -> None:
    """It is sent without its group and as available, since a model is judged apart from a shop's rules."""
    pipeline.catalog.put(items.ids[row], items.titles[row], items.categories[row], True, items.attributes_of(row))


class LiveReplay:
    def __init__(self, pipeline: Pipeline, split: Split, items: Catalog | None = None) -> None:
        """The split's early events are all that come before some time. `items` describes new items."""
        self._pipeline, self._split, self._items, self._whole = pipeline, split, items, split.whole
        self._counted = counted_events(split.whole)
        self._rows = np.array(
            [-1 if (at := pipeline.catalog.find(item)) is None else at for item in split.whole.item_ids]
        )
        self._known: dict[int, _Known] = {}

    def cases(self, like: RecommendRequest) -> Iterator[LiveCases]:
        """Yields the split's targets, with requests like this one. Rank each group before taking the next."""
        whole, (earlier, replayed) = self._whole, in_time_order(self._split)
        is_target: Bools = np.isin(np.arange(len(whole)), self._split.targets)
        self._announce(np.flatnonzero(whole.time_us < whole.time_us[replayed[0]]))
        for start in range(0, len(earlier), _EARLIER_AT_ONCE):
            self._count(earlier[start : start + _EARLIER_AT_ONCE])
        for start in range(0, len(replayed), CATCH_UP_EVENTS):
            events = replayed[start : start + CATCH_UP_EVENTS]
            arrivals = self._announce(events)
            waves: list[list[int]] = []  # a user's second target here waits for the second wave
            seen: dict[int, int] = {}
            for place in np.flatnonzero(is_target[events]).tolist():
                user = int(whole.users[events[place]])
                wave = seen[user] = seen.get(user, -1) + 1
                if wave == len(waves):
                    waves.append([])
                waves[wave].append(place)
            for places in waves:
                unborn = [[item for item, at in arrivals.items() if at >= place] for place in places]
                yield self._cases(events[places], unborn, like)
            self._count(events)

    def _announce(self, events: Ints) -> dict[str, int]:
        """Makes the new items of these events live, and gives the place of each one's first event."""
        catalog, items, arrivals = self._pipeline.catalog, self._whole.items[events], {}
        (places,) = np.nonzero(self._rows[items] < 0)
        for place in np.sort(places[np.unique(items[places], return_index=True)[1]]).tolist():
            item = self._whole.item_ids[items[place]]
            if self._items and (at := self._items.index.get(item)) is not None:
                send_item(self._pipeline, self._items, at)
            else:
                catalog.put(item, None, [], available=True)
            row = catalog.live_items.row_of[item]
            if len(catalog.ids) == self._pipeline.runtime.rows.blank:  # it may have taken another's row
                self._rows[self._rows == row] = -1
            self._rows[items[place]], arrivals[item] = row, place
        self._pipeline.live.catch_up()
        return arrivals

    def _count(self, events: Ints) -> None:
        if len(events := events[self._counted[events]]):
            self._pipeline.live.trends.add(batch_of(self._whole, events))
            self._pipeline.live.catch_up()

    def _cases(self, events: Ints, unborn: list[list[str]], like: RecommendRequest) -> LiveCases:
        whole, runtime, requests, pasts, befores, fresh = self._whole, self._pipeline.runtime, [], [], [], []
        for event, hidden in zip(events.tolist(), unborn, strict=True):
            user = whole.user_ids[whole.users[event]]
            requests.append(like._replace(user=user, at_us=self._split.asked_us(event), filters=Filters(hidden)))
            first, history, codes = self._history_before(event)
            known = self._known.get(int(whole.users[event]))
            if not (known and known.first == first and np.array_equal(known.codes, codes[: len(known.codes)])):
                known = _Known(first, codes[:0], runtime.start([user]), codes[:0])
            pasts.append((first, history, codes))
            befores.append(known)
            fresh.append(history.take(slice(len(known.codes), None)))
        states, allocations = runtime.advance(States.join([known.state for known in befores]), fresh)
        histories = []
        for row, ((first, history, codes), known, own) in enumerate(zip(pasts, befores, allocations, strict=True)):
            threads = np.concatenate([known.threads, own.threads])
            self._known[int(whole.users[events[row]])] = _Known(first, codes, states.take(slice(row, row + 1)), threads)
            histories.append(ThreadedHistory(history, threads))
        return LiveCases(events, self._rows[whole.items[events]], requests, states, histories)

    def _history_before(self, event: int) -> tuple[int, History, Ints]:
        """Where the history starts that the service would have kept, that history, and its items' codes."""
        length, slack, rows = int(self._whole.steps[event]), HISTORY_LIMIT // 4, self._pipeline.runtime.rows
        first = event - length + max(0, (length - HISTORY_LIMIT) // slack * slack)
        past = self._whole.events.take(slice(first, event))
        items = np.where((items := self._rows[past.items]) < 0, rows.blank, items)
        codes = self._pipeline.catalog.live_items.codes.take(items - rows.trained, mode="clip")
        return (
            first,
            History(items, past.time_us, past.types, past.values),
            np.where(items < rows.trained, items, codes),
        )
