"""The rules that say which items may be listed. To add one, write its function and put it in one of the lists below.

Candidates are drawn under them, so that a list is full however few items pass. The rules that look at the list as a
whole are in placing.py.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Ints
from splitrec.model.attributes.filters import AVAILABLE, Filter, all_of, among
from splitrec.model.attributes.masks import Mask
from splitrec.model.attributes.values import CATEGORY, GROUP
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.policy import Policy
from splitrec.model.ranking.caps import caps_in_force
from splitrec.model.ranking.request import RecommendRequest, ThreadedHistory
from splitrec.model.retrieval.search import Search


class RuleContext(NamedTuple):
    request: RecommendRequest
    catalog: LiveCatalog
    history: ThreadedHistory
    policy: Policy

    @property
    def caps(self) -> Mapping[str, int]:
        return caps_in_force(self.request.caps, self.catalog.fields)

    def with_variants(self, items: Ints) -> Ints:
        return self.catalog.fields.groups.with_variants(items)

    def narrowed(self, rule: Filter) -> "RuleContext":
        """With one more condition in the request's filter."""
        filters = self.request.filters
        filters = filters._replace(where=all_of(filters.where, rule) if filters.where else rule)
        return self._replace(request=self.request._replace(filters=filters))


def hide_seen(context: RuleContext) -> Ints:
    request = context.request
    if request.hide_types and not request.include_seen:
        return context.with_variants(context.history.items_with(request.hide_types))
    if request.may_repeat:
        return NO_ITEMS
    seen = context.with_variants(context.history.seen)
    return seen[(seen[:, None] != request.due).all(1)] if len(request.due) else seen


def hide_turned_down(context: RuleContext) -> Ints:
    """Someone who returns one size and buys another has turned down that size, and not the product."""
    history = context.history
    if not (len(items := history.turned_down()) and (groups := context.catalog.fields.groups)):
        return items
    return np.concatenate([items, groups.with_variants(history.turned_down(groups.product_keys))])


def hide_excluded(context: RuleContext) -> Ints:
    excluded = context.request.filters.exclude
    return context.catalog.indexes(excluded) if excluded else NO_ITEMS


def hide_own_items(context: RuleContext) -> Ints:
    """The items on the page or in the cart."""
    items = context.request.items
    return context.with_variants(context.catalog.indexes(items)) if items else NO_ITEMS


def only_available_in_categories(context: RuleContext, mask: Mask) -> Mask:
    categories = context.request.filters.categories
    return context.catalog.matches.of(all_of(AVAILABLE, among(CATEGORY, categories))) if categories else mask


def only_matching(context: RuleContext, mask: Mask) -> Mask:
    """It repeats the rule before it, so that requests with one filter share one mask."""
    categories, where = context.request.filters.categories, context.request.filters.where
    if not where:
        return mask
    return context.catalog.matches.of(all_of(AVAILABLE, where, *([among(CATEGORY, categories)] if categories else [])))


def only_candidates(context: RuleContext, mask: Mask) -> Mask:
    candidates = context.request.filters.candidates
    return mask if candidates is None else mask.among(context.catalog.indexes(candidates))


def only_had_with_types(context: RuleContext, mask: Mask) -> Mask:
    types = context.request.only_types
    return mask.among(context.history.items_with(types)) if types else mask


def only_own_for_recent(context: RuleContext, mask: Mask) -> Mask:
    return mask.among(context.history.events.items.astype(np.int64)) if context.request.strategy == "recent" else mask


def only_matching_query(context: RuleContext, mask: Mask) -> Mask:
    matches = context.request.matches
    return mask.among(matches.items, are_ascending=True) if matches else mask


# Each gives items to hide from one request.
EXCLUSIONS = [hide_seen, hide_turned_down, hide_excluded, hide_own_items]
# Each narrows the mask of the one before. The first starts from the available items.
RESTRICTIONS = [
    only_available_in_categories,
    only_matching,
    only_candidates,
    only_had_with_types,
    only_own_for_recent,
    only_matching_query,
]

# What "why not" calls each rule, and what it says of an item that the rule removes.
_DESCRIPTIONS: dict[Callable[..., object], tuple[str, str]] = {
    hide_seen: ("seen", "The user has had it, or a variant of it"),
    hide_turned_down: ("negative", "The user has turned it down, or a variant of it"),
    hide_excluded: ("exclude", "The request excludes it"),
    hide_own_items: ("item", "It is the request's own `item`, or a variant of that"),
    only_available_in_categories: ("category", "It has none of the request's categories"),
    only_matching: ("filter", "It does not match the filter"),
    only_candidates: ("candidates", "It is not among the candidates"),
    only_had_with_types: ("only_type", "The user has not had it with any of the request's types"),
    only_own_for_recent: ("recent", "It is not in the user's history"),
    only_matching_query: ("query", "It does not match the query"),
}


def search_for(context: RuleContext) -> Search:
    mask = context.catalog.matches.of(AVAILABLE)
    for restrict in RESTRICTIONS:
        mask = restrict(context, mask)
    hidden = NO_ITEMS
    for exclude in EXCLUSIONS:
        if len(items := exclude(context)):
            hidden = np.concatenate([hidden, items]) if len(hidden) else items
    request, boosts = context.request, None
    if request.boosts or request.by_kind or request.weighing:
        boosts = context.catalog.matches.boosts([*request.boosts, *request.by_kind], request.weighing)
    is_reranking = request.filters.candidates is not None or bool(request.only_types)
    search = Search(request.offset + request.k, mask, hidden, boosts, is_reranking)
    if (matches := request.matches) and request.strategy not in ("newest", "recent"):  # those two are orders by time
        return search._replace(lowered=matches.items, penalties=matches.penalties, by_match=matches.best_first)
    return search


def eligible_count(context: RuleContext, search: Search) -> int:
    """How many places a list could fill. Unless the request lifts their cap, a product's variants count as one."""
    items = search.mask.items
    items = items[search.is_eligible(items)] if len(search.hidden) else items
    return len(np.unique(context.catalog.fields.groups.product_keys(items)) if context.caps.get(GROUP) == 1 else items)


def rule_against(item: int, context: RuleContext) -> tuple[str, str] | None:
    """The name and the description of the first rule that removes the item."""
    if not context.catalog.available[item]:
        return "unavailable", "It is not available"
    mask = context.catalog.matches.of(AVAILABLE)
    for restrict in RESTRICTIONS:
        mask = restrict(context, mask)
        if not mask.has(np.array([item])).item():
            return _DESCRIPTIONS[restrict]
    return next((_DESCRIPTIONS[exclude] for exclude in EXCLUSIONS if item in exclude(context)), None)


def pinned_items(context: RuleContext) -> dict[int, int]:
    """The item at each pinned position, in their order. It may be a seen one, and need not be a candidate."""
    request, catalog = context.request, context.catalog
    if not request.pins:
        return {}
    lenient = request._replace(
        include_seen=True, only_types=(), strategy="personal", filters=request.filters._replace(candidates=None)
    )
    found = ((pin.position, catalog.find(pin.item)) for pin in request.pins)
    known = sorted((position, item) for position, item in found if item is not None)
    items = np.array([item for _, item in known], np.int64)
    is_eligible = search_for(context._replace(request=lenient)).is_eligible(items)
    return dict(pin for pin, is_kept in zip(known, is_eligible.tolist(), strict=True) if is_kept)
