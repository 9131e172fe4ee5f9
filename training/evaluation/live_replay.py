"""Replaying the end of a log in time order, through a pipeline that learns of items and counts as the service does.

A list is made for an event before anything has learned of that event. The counts catch up only every few events, and an
item cannot be listed until someone has had it, or has been shown it.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Bools, Ints
from splitrec.model.attributes.values import ADDED_AT
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.live_catalog import Listed
from splitrec.model.history import HISTORY_LIMIT, History
from splitrec.model.impressions import Impression
from splitrec.model.inference.runtime import States
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import Filters, RecommendRequest, ThreadedHistory
from splitrec.model.state_layout import COUNT, LAST_TIME_US
from splitrec.model.times import SECOND_US
from splitrec.training.data.splits import Split
from splitrec.training.features.clicks import ClickedLists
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
    # With these, each event is the first click on a list, and its request is to re-rank that list when it was shown.
    lists: Sequence[Impression] = ()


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
        self,
        pipeline: Pipeline,
        split: Split,
        items: Catalog | None = None,
        catch_up_events: int = CATCH_UP_EVENTS,
        clicked: ClickedLists | None = None,
    ) -> None:
        """The split's early events are all that come before some time. `items` describes new items."""
        self._pipeline, self._split, self._items, self._whole = pipeline, split, items, split.whole
        self._catch_up_events = catch_up_events
        self._counted = counted_events(split.whole)
        self._rows = np.array(
            [-1 if (at := pipeline.catalog.find_current(item)) is None else at for item in split.whole.item_ids]
        )
        self._known: dict[int, _Known] = {}
        self._clicked = clicked or ClickedLists(split.whole)
        self._index = {item: at for at, item in enumerate(split.whole.item_ids)} if self._clicked.lists else {}

    def cases(self, like: RecommendRequest, lists: Ints = NO_ITEMS) -> Iterator[LiveCases]:
        """Yields the split's targets, with requests like this one. Rank each group before taking the next.

        It also yields these of the shown lists, by their numbers in `ClickedLists`. Each must have a click.
        """
        whole, (earlier, replayed) = self._whole, in_time_order(self._split)
        is_target: Bools = np.isin(np.arange(len(whole)), self._split.targets)
        self._announce(np.flatnonzero(whole.time_us < whole.time_us[replayed[0]]))
        for start in range(0, len(earlier), _EARLIER_AT_ONCE):
            self._count(earlier[start : start + _EARLIER_AT_ONCE])
        times_s = np.append(whole.time_us[replayed], whole.time_us.max() + SECOND_US) // SECOND_US
        starts, wanted = np.arange(0, len(replayed), self._catch_up_events), set(lists.tolist())
        if self._clicked.lists:
            starts = np.unique(times_s.searchsorted(times_s[starts]))  # so that a list and its click are in one group
            self._announce_shown(self._clicked.due(0, times_s[0]))
            self._count_shown(0, times_s[0])
        for start, stop in pairwise([*starts.tolist(), len(replayed)]):
            events = replayed[start:stop]
            arrivals = self._announce(events)
            if len(places := np.flatnonzero(is_target[events])):
                unborn = [[item for item, at in arrivals.items() if at >= place] for place in places.tolist()]
                yield self._cases(events[places], unborn, like)
            if self._clicked.lists:
                self._announce_shown(due := self._clicked.due(times_s[start], times_s[stop]))
                if numbers := [number for number in due.tolist() if number in wanted]:
                    yield self._list_cases(numbers, like)
                self._count_shown(times_s[start], times_s[stop])
            self._count(events)

    def _announce(self, events: Ints) -> dict[str, int]:
        """Makes the new items of these events live, and gives the place of each one's first event."""
        items = self._whole.items[events]
        (places,) = np.nonzero(self._rows[items] < 0)
        if not len(places):
            return {}
        places = np.sort(places[np.unique(items[places], return_index=True)[1]])
        arrivals = {self._whole.item_ids[items[place]]: place for place in places.tolist()}
        self._rows[items[places]] = self._made_live(arrivals)
        return arrivals

    def _announce_shown(self, numbers: Ints) -> None:
        """Where items are described, one that is not has left the catalog."""
        find, described = self._pipeline.catalog.find_current, self._items
        listed = dict.fromkeys(item for number in numbers for item in self._clicked.lists[number].impression.items)
        if new := [item for item in listed if find(item) is None and (not described or item in described.index)]:
            for item, row in zip(new, self._made_live(new), strict=True):
                if item in self._index:
                    self._rows[self._index[item]] = row

    def _made_live(self, ids: Collection[str]) -> list[int]:
        """Their rows, with -1 for any that there is no room for."""
        catalog, items = self._pipeline.catalog, self._items
        catalog.put_all(
            {
                item: as_listed(items, items.index[item]) if items and item in items.index else _UNDESCRIBED
                for item in ids
            }
        )
        self._pipeline.live.catch_up()
        return [-1 if (at := catalog.find(item)) is None else at for item in ids]

    def _count_shown(self, start_s: int, stop_s: int) -> None:
        for batch in self._clicked.batches(start_s, stop_s):
            self._pipeline.live.trends.add(batch)
        self._pipeline.live.catch_up()

    def _count(self, events: Ints) -> None:
        if len(events := events[self._counted[events]]):
            self._pipeline.live.trends.add(batch_of(self._whole, events))
            self._pipeline.live.catch_up()

    def _cases(self, events: Ints, unborn: list[list[str]], like: RecommendRequest) -> LiveCases:
        requests = [
            self._request(like, event)._replace(at_us=self._split.asked_us(event), filters=Filters(hidden))
            for event, hidden in zip(events.tolist(), unborn, strict=True)
        ]
        return self._with_pasts(events, requests, events.tolist())

    def _list_cases(self, numbers: list[int], like: RecommendRequest) -> LiveCases:
        """A history has only the events of earlier seconds."""
        whole, events = self._whole, self._clicked.first_clicks[numbers]
        lists, requests, ends = [self._clicked.lists[number].impression for number in numbers], [], []
        for event, shown in zip(events.tolist(), lists, strict=True):
            request = self._request(like, event)
            context, filters = shown.context or request.context, Filters(candidates=shown.items)
            requests.append(
                request._replace(
                    at_us=shown.time_us, k=len(shown.items), filters=filters, keep_candidates=True, context=context
                )
            )
            start = event - whole.steps.item(event)
            ends.append(start + int(whole.time_us[start:event].searchsorted(shown.time_us // SECOND_US * SECOND_US)))
        return self._with_pasts(events, requests, ends)._replace(lists=lists)

    def _request(self, like: RecommendRequest, event: int) -> RecommendRequest:
        user, context = self._whole.user_ids[self._whole.users.item(event)], self._whole.context_of(event)
        return like._replace(user=user, context=context, impressions=self._clicked.before(event))

    def _with_pasts(self, events: Ints, requests: list[RecommendRequest], ends: list[int]) -> LiveCases:
        """Each history stops short of its end, which is an event of the same user."""
        whole, users = self._whole, self._whole.users[events].tolist()
        pasts = list(map(self._history_before, ends))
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
        counters[..., COUNT], counters[..., LAST_TIME_US] = len(past.history), past.history.time_us.max(initial=0)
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
