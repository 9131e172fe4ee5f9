"""A log's shown lists, matched with the events that were clicks on them, as the service would match them."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from splitrec.model.arrays import Bools, Ints
from splitrec.model.counts.counting import BATCH_LISTS, CountedClick, CountedList, ImpressionBatch
from splitrec.model.impressions import KEPT_LISTS, Impression, insert, note_clicks
from splitrec.model.times import SECOND_US
from splitrec.training.data.histories import Histories


class ClickedLists:
    """A list is known by its number in time order, and an event by its position in the histories."""

    def __init__(self, histories: Histories) -> None:
        self._histories = histories
        self.lists = histories.shown_by_then()
        self.first_clicks = np.full(len(self.lists), -1)
        self.of_events = np.full(len(histories), -1)  # the list that each is a click on
        self._by_user: dict[str, list[Impression]] = {}
        self._numbers: dict[str, list[int]] = {}  # of the same lists
        self._counted: list[CountedList | None] = []
        self._clicks: list[CountedClick] = []
        for number, (name, shown, _) in enumerate(self.lists):
            self._counted.append(insert(self._by_user.setdefault(name, []), shown, shown.context))
            self._numbers.setdefault(name, []).append(number)
        for user, name in enumerate(histories.user_ids if self.lists else ()):
            if name in self._by_user:
                self._match(user, name)
        self._clicks.sort()
        # A list is counted along with its first click, so that the counts do not give that click away.
        self._shown_s = np.array([entry.impression.time_us // SECOND_US for entry in self.lists], np.int64)
        due_s = np.where(self.first_clicks < 0, self._shown_s, histories.time_us[self.first_clicks] // SECOND_US)
        self._order = due_s.argsort(kind="stable")
        self._due_s = due_s[self._order]
        self._click_s = np.array([click.time_s for click in self._clicks], np.int64)

    def are_on_our_lists(self, events: Ints) -> Bools:
        is_ours = np.array([*(bool(entry.impression.recommendation) for entry in self.lists), False])
        return is_ours[self.of_events[events]]

    def our_list_of(self, event: int) -> Impression | None:
        """The list that the event is a click on, if that is one of ours."""
        number = self.of_events.item(event)
        return shown if number >= 0 and (shown := self.lists[number].impression).recommendation else None

    def due(self, start_s: int, stop_s: int) -> Ints:
        """The lists that are counted from one second up to another."""
        return self._order[slice(*self._due_s.searchsorted([start_s, stop_s]))]

    def batches(self, start_s: int, stop_s: int) -> Iterator[ImpressionBatch]:
        """What is counted from one second up to another."""
        first, last = self._due_s.searchsorted([start_s, stop_s])
        for since_s, until_s in pairwise([start_s, *self._due_s[first:last:BATCH_LISTS][1:].tolist(), stop_s]):
            shown = [counted for number in self.due(since_s, until_s).tolist() if (counted := self._counted[number])]
            clicks = self._clicks[slice(*self._click_s.searchsorted([since_s, until_s]))]
            yield from ImpressionBatch(shown, clicks).parts()

    def before(self, event: int) -> Sequence[Impression]:
        """The lists that the event's user had been shown, short of the one that it is a click on."""
        user = self._histories.user_ids[self._histories.users.item(event)]
        if user not in self._by_user:
            return ()
        number = self.of_events.item(event)
        time_s = self._histories.time_us.item(event) // SECOND_US if number < 0 else self._shown_s.item(number)
        end = bisect_left(self._numbers[user], self._shown_s.searchsorted(time_s))
        return self._by_user[user][max(0, end - KEPT_LISTS) : end]

    def _match(self, user: int, name: str) -> None:
        histories, start = self._histories, self._histories.starts.item(user)
        own = slice(start, start + histories.lengths.item(user))
        items = map(histories.item_ids.__getitem__, histories.items[own].tolist())
        for click in note_clicks(self._by_user[name], zip(histories.time_us[own].tolist(), items, strict=True)):
            self.of_events[start + click.event] = number = self._numbers[name][click.impression]
            if self.first_clicks[number] < 0:
                self.first_clicks[number] = start + click.event
            if click.counted:
                self._clicks.append(click.counted)
