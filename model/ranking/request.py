"""What the pipeline is given: a request, and the history of the user whom it is for."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import NO_ITEMS, Bools, Ints
from splitrec.model.attributes.filters import OF_ITEM, Filter
from splitrec.model.attributes.matching import Boost
from splitrec.model.attributes.weighing import Weighing
from splitrec.model.context_values import NO_CONTEXT, ContextValues
from splitrec.model.event_types import type_code
from splitrec.model.history import History
from splitrec.model.impressions import Impression
from splitrec.model.text.index import Matches

MAX_EXCLUDED = 1000
MAX_CANDIDATES = 1000
MAX_CATEGORIES = 100
MAX_TYPES = 20
MAX_ITEMS = 100
MAX_BOOSTS = 10
MAX_PINS = 50
MAX_CAPS = 10
ALL_FIELDS = "*"

Strategy = Literal["personal", "trending", "bestsellers", "newest", "recent", "similar", "together"]
ITEM_STRATEGIES = ("similar", "together")
RANKED_STRATEGIES = ("personal", *ITEM_STRATEGIES)  # the others do without the ranker


class Filters(NamedTuple):
    exclude: Sequence[str] = ()
    categories: Sequence[str] = ()  # any of them matches
    candidates: Sequence[str] | None = None
    where: Filter | None = None


class Pin(NamedTuple):
    item: str
    position: int  # from 1


class Facet(NamedTuple):
    field: str
    values: int  # how many are wanted. The request's `k` is how many items each gets


NO_FILTERS = Filters()


class RecommendRequest(NamedTuple):
    user: str | None  # None for an anonymous visitor
    at_us: int
    k: int = 10
    offset: int = 0
    include_seen: bool = False
    filters: Filters = NO_FILTERS
    thread: str | None = None  # rank by this thread alone
    diversity: float = 0.0
    in_rows: bool = False  # a list for each active thread, in place of one for all
    strategy: Strategy = "personal"
    goal: str | None = None  # rank by the chance of an event of this type
    hide_types: Sequence[str] = ()  # if there are any, only items that were had with these count as seen
    only_types: Sequence[str] = ()  # if there are any, only items that were had with these are ranked
    explore: float = 0.0
    items: Sequence[str] = ()  # those on the page or in the cart
    variety: float = 0.0
    boosts: Sequence[Boost] = ()
    pins: Sequence[Pin] = ()
    caps: Mapping[str, int] = MappingProxyType({})  # by field: at most so many items with one value
    keep_candidates: bool = False
    candidate_scores: Mapping[str, float] = MappingProxyType({})
    candidate_weight: float = 0.0
    fields: Sequence[str] = ()  # to return with each item
    rotate: float = 0.0
    shown: Sequence[tuple[int, Sequence[str]]] = ()  # for `rotate`: the times and items of the user's earlier lists
    public_fields: frozenset[str] | None = None  # for a user's token: the fields that it may learn of
    context: ContextValues = NO_CONTEXT
    impressions: Sequence[Impression] = ()  # the user's, in time order
    weighing: Weighing | None = None
    stored_keys: Sequence[str] = ()  # of the context: those for which the user's attributes win over the request
    facet: Facet | None = None  # a list for each of a field's best values, in place of one for all
    places_above: int = 0  # on its page. If there are any, it leaves out the products of the requests before it
    query: str = ""  # if there is one, only items that match it are listed
    searched_fields: frozenset[str] | None = None  # for a user's token: those that the query may match
    matches: Matches | None = None  # the pipeline looks them up
    # `Needs` fills in these three.
    by_kind: Sequence[Boost] = ()
    due: Ints = NO_ITEMS  # bought items that may be listed again
    just_bought: Ints = NO_ITEMS  # the list leans to what goes with them

    @property
    def is_about_items(self) -> bool:
        return self.strategy in ITEM_STRATEGIES

    @property
    def is_by_token(self) -> bool:
        return self.public_fields is not None

    @property
    def weighs_in_secret(self) -> bool:
        """Whether a token's list is weighed by a field that the token may not read."""
        return bool(self.weighing and not self.may_tell(self.weighing.field))

    def may_tell(self, field: str) -> bool:
        return self.public_fields is None or not self.public_fields.isdisjoint((field, ALL_FIELDS))

    @property
    def may_repeat(self) -> bool:
        """Whether an item of the user's history may be listed."""
        is_asked_for = bool(self.only_types or self.query) or self.strategy == "recent"
        return self.include_seen or self.keep_candidates or bool(self.hide_types) or is_asked_for

    @property
    def scores_repeats(self) -> bool:
        return self.may_repeat or len(self.due) > 0 or self.facet is not None

    @property
    def cost(self) -> float:
        """Roughly how many plain requests could be ranked in the time that this one takes.

        Among 10,000 items, a list for each thread takes 6 times as long, 500 items 3 times, and 1,000 ids add half.
        Joining categories takes time in proportion to the catalog, so their cost is set for a large one.
        """
        is_by_thread = self.in_rows or self.diversity or self.facet
        lists = 6 if is_by_thread else 3 if self.explore or self.goal else 2 if self.query else 1
        cost = lists * (1 + (self.k + self.offset) // 50 / 5) * (3 if self.variety else 1) + len(self.items) / 10
        exclude, categories, candidates, where = self.filters
        if where or self.boosts:
            cost += sum(rule.size for rule in self._rules()) / 20
        if exclude or categories or candidates:
            cost += (len(exclude) + len(candidates or ())) / 2000 + max(0, len(categories) - 1) / 2
        return cost

    def conditions(self) -> list[Filter]:
        """Those of the request's filter, then those of its boosts."""
        return [condition for rule in self._rules() for condition in rule.conditions()]

    def field_names(self) -> list[str]:
        """The fields that the request filters, boosts, weighs or caps by, or returns. Each is named once."""
        returned = (name for name in self.fields if name != ALL_FIELDS)
        conditions = self.conditions()
        of_item = (ref.name for part in conditions if (ref := part.reference) and ref.source == OF_ITEM)
        weighed = [use.field for use in (self.weighing, self.facet) if use]
        return list(dict.fromkeys([*(part.field for part in conditions), *of_item, *weighed, *self.caps, *returned]))

    def _rules(self) -> list[Filter]:
        return [rule for rule in (self.filters.where, *(boost.filter for boost in self.boosts)) if rule]


def on_one_page(requests: Sequence[RecommendRequest]) -> list[RecommendRequest]:
    """Give these to the pipeline together, and no product is in two of their lists."""
    places = accumulate((max(1, request.k) for request in requests), initial=0)
    return [request._replace(places_above=count) for request, count in zip(requests, places, strict=False)]


def batch_cost(requests: Sequence[RecommendRequest]) -> float:
    """The room that a page takes in a batch. Each strategy's lists are ranked together, so the costliest counts."""
    if len(requests) == 1:
        return requests[0].cost
    costs = defaultdict[str, float](float)
    for request in requests:
        costs[request.strategy] += request.cost
    return max(costs.values())


class OtherEvents(NamedTuple):
    """Those of a user's events that the network does not take: negative, ignored and archived ones, in time order."""

    items: Ints
    types: NDArray[np.uint32]
    is_negative: Bools
    is_seen: Bools  # true for an archived event that the network would have taken
    steps_before: Ints  # how many of the events that the network does take come before it


class ThreadedHistory(NamedTuple):
    """A history whose events have been allocated. Inside the model, a thread is known by its first event's step."""

    events: History
    threads: NDArray[np.integer[Any]]  # [H] each event's thread; a narrow type holds only its low bits
    thread_id: Callable[[int], str] = str  # the id that callers know a thread by
    others: OtherEvents | None = None

    def items_with(self, types: Sequence[str]) -> Ints:
        """The items of the events that have any of these types."""
        codes = list(map(type_code, types))
        items = self.events.items[np.isin(self.events.types_and_values()[0], codes)].astype(np.int64)
        return np.concatenate([items, self.others.items[np.isin(self.others.types, codes)]]) if self.others else items

    @property
    def seen(self) -> Ints:
        items = self.events.items.astype(np.int64, copy=False)
        return np.concatenate([items, self.others.items[self.others.is_seen]]) if self.others else items

    def turned_down(self, key_of: Callable[[Ints], NDArray[Any]] = lambda items: items) -> Ints:
        """The items of the negative events that no later event has lifted. One on an item with the same key does."""
        others = self.others
        if not (others and others.is_negative.any()):
            return NO_ITEMS
        matters = others.is_negative | others.is_seen
        places = others.steps_before[matters]
        newest_first = np.insert(self.events.items.astype(np.int64), places, others.items[matters])[::-1]
        is_negative = np.insert(np.zeros(len(self.events), bool), places, others.is_negative[matters])[::-1]
        _, newest = np.unique(key_of(newest_first), return_index=True)
        return newest_first[newest[is_negative[newest]]]


NO_HISTORY = ThreadedHistory(History(NO_ITEMS, NO_ITEMS), NO_ITEMS)
