"""Filling a list's places from ranked items, under the rules that look at the list as a whole.

Each such rule is a stage that takes a stream of entries and gives one. A stream gives only an entry that the list has
room for at that moment, and whatever it gives is listed. No place depends on a later one, so pages agree.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from splitrec.model.attributes.filters import Filter
from splitrec.model.ranking.caps import Tally
from splitrec.model.ranking.rules import RuleContext
from splitrec.model.ranking.strategies import Order
from splitrec.model.ranking.top_k import NO_TOP, PINNED, TopK
from splitrec.model.ranking.variety import LOOKAHEAD, varied
from splitrec.model.retrieval.search import MAX_RANK, Search


class Entry(NamedTuple):
    """One item of a `TopK`."""

    item: int
    score: float
    slot: int
    cause: int


Stream = Iterator[Entry]
Rank = Callable[[Search], TopK]

# Under caps, items are ranked in rounds of these sizes. Each round has other candidates, so the sizes must
# not depend on the page.
_FIRST_ROUND, _GROWTH = 32, 4


class Listing(NamedTuple):
    """All that it takes to make one list."""

    context: RuleContext
    search: Search  # as `first_round` gives them
    order: Order
    by_thread: Sequence[tuple[int, Order]] = ()  # each active thread's slot and order, likeliest first
    to_explore: Rank | None = None
    pins: Mapping[int, int] = {}  # as `pinned_items` gives them
    pin_scores: Mapping[int, float] | None = None  # by item, without gains, if found along with other lists'


def first_round(context: RuleContext, search: Search) -> Search:
    if context.caps:
        return search._replace(length=_FIRST_ROUND)
    return search._replace(length=search.length + LOOKAHEAD) if context.request.variety else search


def place(listing: Listing) -> TopK:
    """The request's page."""
    request, order = listing.context.request, listing.order
    if listing.context.caps or request.variety or request.diversity or request.explore or request.pins:
        top = Placer(listing).fill()
    else:
        top = order.top(listing.search)
    return top.take(slice(request.offset, None)) if request.offset else top


class Placer:
    def __init__(self, listing: Listing) -> None:
        self._listing, self._request, self._catalog = listing, listing.context.request, listing.context.catalog
        self._length, self._pins = self._request.offset + self._request.k, listing.pins
        self.tally = self._new_tally()

    def fill(self) -> TopK:
        """The list, down to the end of the request's page."""
        stream, entries = self._varied(self._listing.order), []
        for stage in (self._spread_over_threads, self._with_exploration, self._with_pins):
            stream = stage(stream)
        for entry in islice(stream, self._length):
            if entry.cause != PINNED:
                self.tally.add(entry.item)
            entries.append(entry)
        return _as_top(entries)

    def _new_tally(self) -> Tally:
        """Pinned items count toward the caps from the start, wherever they are to stand."""
        tally = Tally(self._listing.context.caps, self._catalog.fields)
        for item in self._pins.values():
            tally.add(item)
        return tally

    def _ranked(self, rank: Rank, tally: Tally) -> Stream:
        """Ranks further whenever it has to, leaving out all that the list has no room for."""
        search = self._listing.search
        while True:
            top = rank(search)
            yield from (entry for entry in _entries(top) if tally.has_room(entry.item))
            if len(top.items) < search.length:
                return
            search = self._with_room(tally)._replace(length=min(_GROWTH * search.length, MAX_RANK))

    def _with_room(self, tally: Tally) -> Search:
        search = self._listing.search.hiding(tally.listed())
        if not (full := tuple(tally.full_values())):
            return search
        return search._replace(mask=search.mask & ~self._catalog.matches.once(Filter("or", parts=full)))

    def _varied(self, order: Order) -> Stream:
        """Variety reorders the list that the caps leave. That is done anew, and longer, if others take its places."""
        length, variety = self._length, self._request.variety
        while variety:
            own, entries = self._new_tally(), []
            for entry in islice(self._ranked(order.top, own), length + LOOKAHEAD):
                own.add(entry.item)
                entries.append(entry)
            penalty = variety * self._listing.context.policy.variety_penalty
            places = varied(_as_top(entries), length, penalty, self._catalog).tolist()
            yield from (entries[at] for at in places if self.tally.has_room(entries[at].item))
            if len(entries) <= length:
                break
            length *= 2
        yield from self._ranked(order.top, self.tally)

    def _spread_over_threads(self, overall: Stream) -> Stream:
        """A share `diversity` of the places go to the thread with the fewest items so far, or else the likelier."""
        if not (share := self._request.diversity):
            yield from overall
            return
        queues = {slot: self._varied(order) for slot, order in self._listing.by_thread}
        served = dict.fromkeys(queues, 0)  # for the threads that still have items to give
        for at in count():
            entry = None
            if _is_in_share(at, share):
                while served and not (entry := next(queues[slot := min(served, key=served.__getitem__)], None)):
                    del served[slot]
            if not (entry := entry or next(overall, None)):
                return
            if entry.slot in served:
                served[entry.slot] += 1
            yield entry

    def _with_exploration(self, usual: Stream) -> Stream:
        """A share `explore` of the places go to items that few users have had."""
        share, to_explore = self._request.explore, self._listing.to_explore
        if not (share and to_explore):
            yield from usual
            return
        little_known = self._ranked(to_explore, self.tally)
        for at in count():
            if not (entry := (_is_in_share(at, share) and next(little_known, None)) or next(usual, None)):
                return
            yield entry

    def _with_pins(self, others: Stream) -> Stream:
        """Where the other items run out, the pinned ones close up."""
        if not self._pins:
            yield from others
            return
        items = np.array(list(self._pins.values()))
        if known := self._listing.pin_scores:
            scores = np.array([known[item] for item in self._pins.values()], np.float32)
        else:
            scores = self._listing.order.scored(items).scores
        pinned = TopK.without_threads(items, scores, PINNED).with_gains(self._listing.search)
        waiting = dict(zip(self._pins, _entries(pinned), strict=True))
        for position in count(1):
            if not (entry := waiting.pop(position, None) or next(others, None)):
                break
            yield entry
        yield from waiting.values()


def _is_in_share(place: int, share: float) -> bool:
    return int((place + 1) * share + 1e-9) > int(place * share + 1e-9)


def _entries(top: TopK) -> Stream:
    return map(Entry, top.items.tolist(), top.scores.tolist(), top.slots.tolist(), top.causes.tolist())


def _as_top(entries: Sequence[Entry]) -> TopK:
    if not entries:
        return NO_TOP
    items, scores, slots, causes = zip(*entries, strict=True)
    return TopK(np.array(items), np.array(scores, np.float32), np.array(slots), np.array(causes))
