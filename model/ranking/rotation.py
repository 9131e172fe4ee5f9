"""Lowering the items that a user was shown and passed over."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from splitrec.model.ranking.rules import RuleContext
from splitrec.model.retrieval.search import MAX_RANK, Search
from splitrec.model.times import DAY_US, HOUR_US

Shown = tuple[int, Sequence[str]]  # a list's time and its items

COUNTED_ITEMS, _COUNTED_FOR_US = 300, 7 * DAY_US
# A further page is asked for with the first one's time. The lists since then must not push out what counted for it.
_PAGING_US = HOUR_US
MOST_REMEMBERED, REMEMBERED_US = COUNTED_ITEMS + MAX_RANK, _COUNTED_FOR_US + _PAGING_US
_HALF_LIFE_US = DAY_US  # of a showing's penalty


def worth_remembering(shown: Sequence[Shown], now_us: int) -> list[Shown]:
    """What could count for a request whose time is within the last hour. The oldest list comes first."""
    being_paged = sum(len(items) for time_us, items in shown if time_us >= now_us - _PAGING_US)
    room = min(COUNTED_ITEMS + being_paged, MOST_REMEMBERED)
    return list(_newest(shown, room, now_us - REMEMBERED_US))[::-1]


def _newest(shown: Iterable[Shown], room: int, after_us: int) -> Iterator[Shown]:
    """The newest lists, cut to so many items in all."""
    for time_us, items in sorted(shown, key=lambda entry: -entry[0]):
        if room > 0 and time_us > after_us:
            yield time_us, items[:room]
            room -= len(items)


def with_penalties(search: Search, context: RuleContext) -> Search:
    """Only lists from before the request's time count, so pages with one `at` agree.

    An event on an item clears the showings before it. Reported lists stand in for the served ones, if there are any.
    """
    request, events, ids = context.request, context.history.events, context.catalog.ids
    since_us = request.at_us - _COUNTED_FOR_US
    reported = [
        (shown.time_us, shown.items) for shown in request.impressions if since_us < shown.time_us < request.at_us
    ]
    earlier = reported or [(time_us, items) for time_us, items in request.shown if time_us < request.at_us]
    by_id: dict[str, float] = {}
    for time_us, items in _newest(earlier, COUNTED_ITEMS, since_us):
        penalty = context.policy.rotation_penalty * request.rotate * 0.5 ** ((request.at_us - time_us) / _HALF_LIFE_US)
        if len(events) and events.time_us.item(-1) >= time_us:
            had = {ids[item] for item in events.items[events.time_us >= time_us].tolist() if item < len(ids)}
            items = [item for item in items if item not in had]
        for item in items:
            by_id[item] = by_id.get(item, 0) + penalty
    found = dict(zip(map(context.catalog.find, by_id), by_id.values(), strict=True))
    lowered = sorted(item for item in found if item is not None)
    penalties = np.array([found[item] for item in lowered], np.float32)
    rows = np.array(lowered, np.int64)
    if len(search.lowered):
        return search.lowering(rows, penalties)
    return search._replace(lowered=rows, penalties=penalties)
