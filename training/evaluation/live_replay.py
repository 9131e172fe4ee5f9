"""Replaying the end of a log in time order, through a pipeline that learns of items and counts as the service does.

A list is made for an event before anything has learned of that event. The counts catch up only every few events, and an
item cannot be listed until someone has had it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Bools, Ints
from splitrec.model.attributes.values import ADDED_AT
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.live_catalog import Listed
from splitrec.model.history import HISTORY_LIMIT, History
from splitrec.model.inference.runtime import States
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import Filters, RecommendRequest, ThreadedHistory
from splitrec.model.state_layout import COUNT, LAST_TIME_US
from splitrec.training.data.splits import Split
from splitrec.training.features.live_counts import batch_of, counted_events

CATCH_UP_EVENTS = 5
EARLIER_EVENTS = 1_000_000  # so many of those before the replay are counted first
_EARLIER_AT_ONCE = 4000
_UNDESCRIBED: Listed = (None, [], True, {})


class LiveCases(NamedTuple):
    """Some events, each with what the service would have when its list is asked for."""

    events: Ints  # positions in the histories
    targets: Ints  # the pipeline's rows of their items
    requests: list[RecommendRequest]
    states: States
    histories: list[ThreadedHistory]


class _Past(NamedTuple):
    """The history that the service would have kept."""

    first: int  # where it starts
    history: History
    codes: Ints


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


def as_listed(items: Catalog, row: int) -> Listed:
    """It is sent without its group and as available, since a model is judged apart from a shop's rules."""
    added = {ADDED_AT: times[row]} if (times := items.fields.get(ADDED_AT)) else {}
    return items.titles[row], items.categories[row], True, items.attributes_of(row) | added


class LiveReplay:
    def __init__(
        self, pipeline: Pipeline, split: Split, items: Catalog | None = None, catch_up_events: int = CATCH_UP_EVENTS
    ) -> None:
        """The split's early events are all that come before some time. `items` describes new items."""
        self._pipeline, self._split, self._items, self._whole = pipeline, split, items, split.whole
        self._catch_up_events = catch_up_events
        self._counted = counted_events(split.whole)
        self._rows = np.array(
            [-1 if (at := pipeline.catalog.find_current(item)) is None else at for item in split.whole.item_ids]
        )
        self._known: dict[int, _Known] = {}

    def cases(self, like: RecommendRequest) -> Iterator[LiveCases]:
        """Yields the split's targets, with requests like this one. Rank each group before taking the next."""
        whole, (earlier, replayed) = self._whole, in_time_order(self._split)
        is_target: Bools = np.isin(np.arange(len(whole)), self._split.targets)
        self._announce(np.flatnonzero(whole.time_us < whole.time_us[replayed[0]]))
        for start in range(0, len(earlier), _EARLIER_AT_ONCE):
            self._count(earlier[start : start + _EARLIER_AT_ONCE])
        for start in range(0, len(replayed), self._catch_up_events):
            events = replayed[start : start + self._catch_up_events]
            arrivals = self._announce(events)
            if len(places := np.flatnonzero(is_target[events])):
                unborn = [[item for item, at in arrivals.items() if at >= place] for place in places.tolist()]
                yield self._cases(events[places], unborn, like)
            self._count(events)

    def _announce(self, events: Ints) -> dict[str, int]:
        """Makes the new items of these events live, and gives the place of each one's first event."""
        catalog, items, described = self._pipeline.catalog, self._whole.items[events], self._items
        (places,) = np.nonzero(self._rows[items] < 0)
        if not len(places):
            return {}
        places = np.sort(places[np.unique(items[places], return_index=True)[1]])
        arrivals = {self._whole.item_ids[items[place]]: place for place in places.tolist()}
        catalog.put_all(
            {
                item: as_listed(described, described.index[item])
                if described and item in described.index
                else _UNDESCRIBED
                for item in arrivals
            }
        )
        self._rows[items[places]] = [-1 if (at := catalog.find(item)) is None else at for item in arrivals]
        self._pipeline.live.catch_up()
        return arrivals

    def _count(self, events: Ints) -> None:
        if len(events := events[self._counted[events]]):
            self._pipeline.live.trends.add(batch_of(self._whole, events))
            self._pipeline.live.catch_up()

    def _cases(self, events: Ints, unborn: list[list[str]], like: RecommendRequest) -> LiveCases:
        whole = self._whole
        users = whole.users[events].tolist()
        requests = [
            like._replace(user=whole.user_ids[user], at_us=self._split.asked_us(event), filters=Filters(hidden))
            for user, event, hidden in zip(users, events.tolist(), unborn, strict=True)
        ]
        pasts = list(map(self._history_before, events.tolist()))
        known = (
            self._advanced(users, pasts)
            if "step" in self._pipeline.runtime.graphs
            else list(map(self._counting, pasts))
        )
        histories = [ThreadedHistory(past.history, latest.threads) for past, latest in zip(pasts, known, strict=True)]
        states = States.join([latest.state for latest in known])
        return LiveCases(events, self._rows[whole.items[events]], requests, states, histories)

    def _advanced(self, users: list[int], pasts: list[_Past]) -> list[_Known]:
        """Brings the users' states up to these histories. A user's second history here waits for a second round."""
        runtime, found, waiting = self._pipeline.runtime, dict[int, _Known](), list(range(len(users)))
        while waiting:
            rows = list({users[row]: row for row in reversed(waiting)}.values())
            befores = [self._usable_state(users[row], pasts[row]) for row in rows]
            fresh = [
                pasts[row].history.take(slice(len(known.codes), None)) for row, known in zip(rows, befores, strict=True)
            ]
            states, allocations = runtime.advance(States.join([known.state for known in befores]), fresh)
            for at, (row, known, allocated) in enumerate(zip(rows, befores, allocations, strict=True)):
                threads = np.concatenate([known.threads, allocated.threads])
                found[row] = _Known(pasts[row].first, pasts[row].codes, states.take(slice(at, at + 1)), threads)
                self._known[users[row]] = found[row]
            waiting = [row for row in waiting if row not in found]
        return [found[row] for row in range(len(users))]

    def _usable_state(self, user: int, past: _Past) -> _Known:
        known, runtime = self._known.get(user), self._pipeline.runtime
        if known and known.first == past.first and np.array_equal(known.codes, past.codes[: len(known.codes)]):
            return known
        start = runtime.start([self._whole.user_ids[user]]) if runtime.settings.user_vector == "id" else runtime.blank
        return _Known(past.first, NO_ITEMS, start, NO_ITEMS)

    def _counting(self, past: _Past) -> _Known:
        """The state in a runtime that has no network."""
        blank = self._pipeline.runtime.blank
        counters = blank.counters.copy()
        counters[..., COUNT], counters[..., LAST_TIME_US] = len(past.history), past.history.time_us[-1]
        return _Known(past.first, past.codes, blank._replace(counters=counters), np.zeros(len(past.history), np.int64))

    def _history_before(self, event: int) -> _Past:
        length, slack, rows = int(self._whole.steps[event]), HISTORY_LIMIT // 4, self._pipeline.runtime.rows
        first = event - length + max(0, (length - HISTORY_LIMIT) // slack * slack)
        past = self._whole.events.take(slice(first, event))
        items = np.where((items := self._rows[past.items]) < 0, rows.blank, items)
        codes = self._pipeline.catalog.live_items.codes.take(items - rows.trained, mode="clip")
        return _Past(
            first,
            History(items, past.time_us, past.types, past.values),
            np.where(items < rows.trained, items, codes),
        )
