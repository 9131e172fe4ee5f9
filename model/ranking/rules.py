"""The rules that shape a list. To add one, write its function and put it in one of the three lists below.

Exclusions and restrictions say which items are eligible. They are handed to the retriever, so that a list is full
however few items pass. Reorderings then rearrange the scored list.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Bools, Ints
from splitrec.model.ranking.live_catalog import LiveCatalog
from splitrec.model.ranking.request import RecommendRequest, ThreadedHistory
from splitrec.model.ranking.top_k import TopK
from splitrec.model.ranking.variety import LOOKAHEAD, varied
from splitrec.model.retrieval.base import NO_ITEMS, NO_LIVE_ITEMS, SearchParams
from splitrec.model.retrieval.selection import Selection


class RuleContext(NamedTuple):
    request: RecommendRequest
    catalog: LiveCatalog
    history: ThreadedHistory


class OtherLists(NamedTuple):
    """What a reordering can have ranked, besides the list itself."""

    by_thread: Callable[[], list[TopK]] = list  # by each active thread alone, the likeliest thread first
    to_explore: Callable[[], TopK] | None = None


class Allowed(NamedTuple):
    trained: Selection | None  # None allows all of the bundle's items
    live: Bools


def hide_seen(context: RuleContext) -> Ints:
    request = context.request
    if request.hide_types and not request.include_seen:
        return context.history.items_with(request.hide_types)
    return NO_ITEMS if request.may_repeat else context.history.events.items.astype(np.int64, copy=False)


def hide_turned_down(context: RuleContext) -> Ints:
    return context.history.turned_down


def hide_excluded(context: RuleContext) -> Ints:
    excluded = context.request.filters.exclude
    return context.catalog.indexes(excluded) if excluded else NO_ITEMS


def hide_own_items(context: RuleContext) -> Ints:
    """The items on the page or in the cart."""
    return context.catalog.indexes(context.request.items)


def only_available_in_categories(context: RuleContext, _: Allowed) -> Allowed:
    catalog, categories = context.catalog, context.request.filters.categories
    trained = catalog.in_categories(categories) if categories else catalog.all_available()
    return Allowed(trained, catalog.live_in_categories(categories))


def only_candidates(context: RuleContext, allowed: Allowed) -> Allowed:
    candidates = context.request.filters.candidates
    return allowed if candidates is None else _narrowed(allowed, context.catalog.indexes(candidates), context.catalog)


def only_had_with_types(context: RuleContext, allowed: Allowed) -> Allowed:
    types = context.request.only_types
    return _narrowed(allowed, context.history.items_with(types), context.catalog) if types else allowed


def _narrowed(allowed: Allowed, items: Ints, catalog: LiveCatalog) -> Allowed:
    trained, live = np.unique(items[items < catalog.trained]), np.zeros_like(allowed.live)
    live[items[(items >= catalog.trained) & (items < len(catalog.ids))] - catalog.trained] = True
    trained = trained if allowed.trained is None else trained[allowed.trained.contains(trained)]
    return Allowed(Selection(trained), live & allowed.live)


def vary(context: RuleContext, top: TopK, _: OtherLists) -> TopK:
    request = context.request
    return (
        top.take(varied(top, request.offset + request.k, request.variety, context.catalog)) if request.variety else top
    )


def spread_over_threads(context: RuleContext, top: TopK, others: OtherLists) -> TopK:
    """A share `diversity` of the places go to the thread with the fewest items so far, and the rest follow `top`.

    Ties go to the likelier thread. No place depends on a later one, so a longer list extends a shorter.
    """
    diversity = context.request.diversity
    if not (diversity and len(top.items)):
        return top
    lists = [top, *(vary(context, each, others) for each in others.by_thread() if len(each.items))]
    entries = TopK.join(lists)
    items, slots = entries.items.tolist(), entries.slots.tolist()
    spans = list(pairwise(accumulate((len(each.items) for each in lists), initial=0)))
    chosen: dict[int, int] = {}  # each listed item's place in `entries`
    overall, *by_thread = ((at for at in range(*span) if items[at] not in chosen) for span in spans)
    queues = {slots[start]: queue for (start, _), queue in zip(spans[1:], by_thread, strict=True)}
    served = dict.fromkeys(queues, 0)  # for the threads that still have items to give
    for place in range(len(top.items)):
        at = None
        if _is_in_share(place, diversity):
            while served and (at := next(queues[slot := min(served, key=served.__getitem__)], None)) is None:
                del served[slot]
        if at is None:
            at = next(overall)
        chosen[items[at]] = at
        if slots[at] in served:
            served[slots[at]] += 1
    return entries.take(np.fromiter(chosen.values(), np.int64))


def give_places_to_explore(context: RuleContext, top: TopK, others: OtherLists) -> TopK:
    """A share `explore` of the places go to items that few users have had, and the rest follow `top`."""
    if not (context.request.explore and others.to_explore):
        return top
    entries = TopK.join([top, others.to_explore()])
    items, chosen = entries.items.tolist(), dict[int, int]()
    spans = (0, len(top.items)), (len(top.items), len(items))
    usual, little_known = ((at for at in range(*span) if items[at] not in chosen) for span in spans)
    for place in range(len(top.items)):
        at = next(little_known, None) if _is_in_share(place, context.request.explore) else None
        at = next(usual) if at is None else at
        chosen[items[at]] = at
    return entries.take(np.fromiter(chosen.values(), np.int64))


def _is_in_share(place: int, share: float) -> bool:
    return int((place + 1) * share + 1e-9) > int(place * share + 1e-9)


def skip_to_page(context: RuleContext, top: TopK, _: OtherLists) -> TopK:
    offset = context.request.offset
    return top.take(slice(offset, None)) if offset else top


# Each gives items to hide from one request.
EXCLUSIONS = [hide_seen, hide_turned_down, hide_excluded, hide_own_items]
# Each narrows the selection of the one before. The first starts from the whole catalog.
RESTRICTIONS = [only_available_in_categories, only_candidates, only_had_with_types]
REORDERINGS = [vary, spread_over_threads, give_places_to_explore, skip_to_page]

_EVERYTHING, _NO_OTHER_LISTS = Allowed(None, NO_LIVE_ITEMS), OtherLists()


def search_params(context: RuleContext) -> SearchParams:
    allowed = _EVERYTHING
    for restrict in RESTRICTIONS:
        allowed = restrict(context, allowed)
    hidden = NO_ITEMS
    for exclude in EXCLUSIONS:
        if len(items := exclude(context)):
            hidden = np.concatenate([hidden, items]) if len(hidden) else items
    request = context.request
    return SearchParams(request.offset + request.k + LOOKAHEAD * bool(request.variety), hidden, *allowed)


def reorder(context: RuleContext, top: TopK, others: OtherLists = _NO_OTHER_LISTS) -> TopK:
    for rule in REORDERINGS:
        top = rule(context, top, others)
    return top
