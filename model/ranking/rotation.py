"""Lowering the items that a user was shown and passed over."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.ranking.rules import RuleContext
from splitrec.model.ranking.strategies import Order
from splitrec.model.ranking.top_k import TopK
from splitrec.model.retrieval.search import MAX_RANK, Search
from splitrec.model.times import DAY_US, HOUR_US

Shown = tuple[int, Sequence[str]]  # a list's time and its items

_COUNTED_ITEMS, _COUNTED_FOR_US = 300, 7 * DAY_US
# A further page is asked for with the first one's time. The lists since then must not push out what counted for it.
_PAGING_US = HOUR_US
MOST_REMEMBERED, REMEMBERED_US = _COUNTED_ITEMS + MAX_RANK, _COUNTED_FOR_US + _PAGING_US
_HALF_LIFE_US = DAY_US  # of a showing's penalty


def worth_remembering(shown: Sequence[Shown], now_us: int) -> list[Shown]:
    """What could count for a request whose time is within the last hour. The oldest list comes first."""
    being_paged = sum(len(items) for time_us, items in shown if time_us >= now_us - _PAGING_US)
    room = min(_COUNTED_ITEMS + being_paged, MOST_REMEMBERED)
    return list(_newest(shown, room, now_us - REMEMBERED_US))[::-1]


def _newest(shown: Iterable[Shown], room: int, after_us: int) -> Iterator[Shown]:
    """The newest lists, cut to so many items in all."""
    for time_us, items in sorted(shown, key=lambda entry: -entry[0]):
        if room > 0 and time_us > after_us:
            yield time_us, items[:room]
            room -= len(items)


def penalties_of(context: RuleContext) -> dict[int, float]:
    """Only lists from before the request's time count, so pages with one `at` agree.

    An event on an item clears the showings before it.
    """
    request, events = context.request, context.history.events
    had_us, found = dict(zip(events.items.tolist(), events.time_us.tolist(), strict=True)), dict[int, float]()
    earlier = [(time_us, items) for time_us, items in request.shown if time_us < request.at_us]
    for time_us, items in _newest(earlier, _COUNTED_ITEMS, request.at_us - _COUNTED_FOR_US):
        penalty = context.policy.rotation_penalty * request.rotate * 0.5 ** ((request.at_us - time_us) / _HALF_LIFE_US)
        for item in context.catalog.indexes(items).tolist():
            if had_us.get(item, 0) < time_us:
                found[item] = found.get(item, 0) + penalty
    return found


class Rotated:
    def __init__(self, order: Order, penalties: dict[int, float]) -> None:
        self._order, self._penalties = order, penalties

    def top(self, search: Search) -> TopK:
        """The lowered items are scored apart, so that the others need not be ranked any further down."""
        lowered = np.array(list(self._penalties))
        found = self.scored(lowered[search.is_eligible(lowered)]).boosted(search.boosts)
        return TopK.join([self._order.top(search.hiding(lowered)), found]).first(search.length)

    def scored(self, items: Ints) -> TopK:
        return self._lowered(self._order.scored(items))

    def parts(self, item: int) -> dict[str, float]:
        return self._order.parts(item) | {"rotation": -self._penalties.get(item, 0.0)}

    def _lowered(self, top: TopK) -> TopK:
        penalties: Floats = np.array([self._penalties.get(item, 0) for item in top.items.tolist()], np.float32)
        return top._replace(scores=top.scores - penalties)
