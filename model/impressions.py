"""Lists that were shown to a user, and the rules for counting them and their clicks. Training and serving share these.

A *click* is an event on a listed item within `CLICK_WINDOW_S`. It belongs to the newest list that had the item.
A user adds at most `COUNTED_SHOWINGS` showings and one click to an item's counts, within any `KEPT_LISTS` lists.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter, itemgetter
from typing import NamedTuple

from splitrec.model.context_values import NO_CONTEXT, ContextValues, labels_of
from splitrec.model.counts.counting import CountedClick, CountedList
from splitrec.model.times import SECOND_US

MAX_LIST_ITEMS = 100
MAX_POSITION = 10_000
UNKNOWN_POSITION = 0
KEPT_LISTS = 30
COUNTED_SHOWINGS = 3
CLICK_WINDOW_S = 1800

_TIME = attrgetter("time_us")


class Impression(NamedTuple):
    id: str
    time_us: int
    items: Sequence[str]  # distinct
    given_positions: Sequence[int] = ()  # unless they are 1, 2, 3 and so on
    recommendation: str | None = None  # only for one of our own lists
    context: ContextValues = NO_CONTEXT
    is_counted: bool = True
    clicked: Sequence[str] = ()

    @property
    def positions(self) -> Sequence[int]:
        return self.given_positions or range(1, 1 + len(self.items))

    def in_order(self) -> "Impression":
        """With its items by their positions. One that comes twice keeps its first."""
        if not self.given_positions and len(set(self.items)) == len(self.items):
            return self
        firsts = dict[str, int]()
        for position, item in sorted(zip(self.positions, self.items, strict=True), key=itemgetter(0)):
            firsts.setdefault(item, position)
        positions = list(firsts.values())
        is_plain = positions == list(range(1, 1 + len(positions)))
        return self._replace(items=list(firsts), given_positions=() if is_plain else positions)


class Click(NamedTuple):
    event: int  # its place among the events that were given
    impression: int  # its list's place among the user's
    counted: CountedClick | None


def lists_of_rows(keys: Iterable[Hashable]) -> list[list[int]]:
    """The rows that share each key, in their order. A list that is too long loses its end."""
    by_key: dict[Hashable, list[int]] = {}
    for row, key in enumerate(keys):
        by_key.setdefault(key, []).append(row)
    return [rows[:MAX_LIST_ITEMS] for rows in by_key.values()]


def of_events(
    first_id: str, time_us: int, items: Sequence[str], recommendation: str | None, context: ContextValues
) -> Impression:
    """A list that came as one event for each item. A lone one says nothing of its position."""
    positions = [UNKNOWN_POSITION] if len(items) == 1 else ()
    return Impression(first_id, time_us, items, positions, recommendation, context).in_order()


def insert(lists: list[Impression], new: Impression, context: ContextValues) -> CountedList | None:
    """Puts a list among a user's, which are in time order, and gives what it adds to the counts.

    `context` is the one that its items count for. Our own lists count for none, or they would recommend themselves.
    """
    at = bisect_right(lists, new.time_us, key=_TIME)
    lists.insert(at, new)
    if not new.is_counted:
        return None
    items, positions = list(new.items), list(new.positions)
    if at >= COUNTED_SHOWINGS:
        listed = chain.from_iterable(earlier.items for earlier in _before(lists, at))
        showings = Counter(filter(set(items).__contains__, listed))
        places = [place for place, item in enumerate(items) if showings[item] < COUNTED_SHOWINGS]
        items, positions = [items[place] for place in places], [positions[place] for place in places]
    labels = labels_of(context) if context and not new.recommendation else []
    return CountedList(new.time_us // SECOND_US, items, positions, labels) if items else None


def note_clicks(lists: list[Impression], events: Iterable[tuple[int, str]]) -> Iterator[Click]:
    """Finds the clicks among events' times and items, and marks them in the lists. A marked one counts no more."""
    for number, (time_us, item) in enumerate(events):
        time_s = time_us // SECOND_US
        at = _clicked_list(lists, time_s, item)
        if at is None:
            continue
        shown, counted = lists[at], None
        if item not in shown.clicked:
            lists[at] = shown._replace(clicked=[*shown.clicked, item])
            earlier = [other for other in _before(lists, at) if item in other.items]
            is_first = not any(item in other.clicked for other in earlier)
            if shown.is_counted and is_first and len(earlier) < COUNTED_SHOWINGS:
                counted = CountedClick(time_s, item, shown.positions[shown.items.index(item)])
        yield Click(number, at, counted)


def _clicked_list(lists: Sequence[Impression], time_s: int, item: str) -> int | None:
    """Times are compared in whole seconds, as one of the two may have no finer."""
    end = bisect_right(lists, (time_s + 1) * SECOND_US - 1, key=_TIME)
    for at in range(end - 1, max(0, end - KEPT_LISTS) - 1, -1):
        if lists[at].time_us // SECOND_US < time_s - CLICK_WINDOW_S:
            break
        if item in lists[at].items:
            return at
    return None


def _before(lists: Sequence[Impression], at: int) -> Sequence[Impression]:
    return lists[max(0, at - KEPT_LISTS) : at]
