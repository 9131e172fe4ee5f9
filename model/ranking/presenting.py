"""From plans to rows of items: one list, a row for each thread or each value of a field, or a page's lists."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.attributes.filters import among
from splitrec.model.attributes.values import GROUP
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.errors import NotFoundError
from splitrec.model.ranking.explain import Reason, Recommendation, Row, add_fields, explained
from splitrec.model.ranking.facets import ValueRow, best_values, for_values
from splitrec.model.ranking.placing import place
from splitrec.model.ranking.planning import Plan, Planner
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.ranking.reranking import with_every_candidate
from splitrec.model.ranking.rules import eligible_count, search_for
from splitrec.model.ranking.strategies import ByRanker, Order, Prefetched, for_each
from splitrec.model.ranking.top_k import EXPLORING, PINNED, RELATED, TopK

# One row for each active thread or each value if the request asks for those, and otherwise a single row.
Ranking = list[Row] | NotFoundError


class Found(list[Row]):
    """The rows of a search."""

    total: int  # how many items match, and pass the rules
    is_partial: bool


class Presenter:
    def __init__(self, planner: Planner, catalog: LiveCatalog) -> None:
        self._planner = planner
        self._catalog = catalog

    def rankings(self, plans: Sequence[Plan], requests: Sequence[RecommendRequest]) -> Iterator[Ranking]:
        """The requests are as they were asked. Those of one page come together."""
        page: list[Row] = []
        for plan, request in zip(plans, requests, strict=True):
            page = page if request.places_above else []
            if isinstance(plan.order, NotFoundError):
                yield plan.order
                continue
            above = [entry.item for row in page for entry in row.items]
            if request.facet:
                rows: list[Row] = list(islice(self._by_value(plan, plan.order), request.facet.values))
            else:
                rows = list(self._by_thread(plan, above)) if plan.rows else []
                rows = rows or [self._row(plan, plan.order, above)]
            for row in rows if request.keep_candidates or request.fields or request.weighing else ():
                self._complete(row, request, above)
            page += rows
            yield _as_found(rows, plan) if request.query else rows

    def _complete(self, row: Row, request: RecommendRequest, above: list[str]) -> None:
        if request.weighs_in_secret:  # beside an unweighed list's, the scores would give the field away
            for place_in_list, entry in enumerate(row.items, request.offset):
                entry.score = float(-place_in_list)
        if request.keep_candidates:
            row.items = with_every_candidate(row.items, request, self._catalog, above)
        if request.fields:
            add_fields(row.items, request, self._catalog)

    def _row(self, plan: Plan, order: Order, above: list[str]) -> Row:
        is_first = plan.first_search is plan.search
        listing = plan.listing(order if is_first else Prefetched.of(order, plan.first_search), plan.search)
        if above:
            taken = plan.context.with_variants(self._catalog.indexes(above))
            pins = {position: item for position, item in plan.pins.items() if item not in taken}
            listing = listing._replace(search=plan.search.hiding(taken), pins=pins)
        top = place(listing)
        if not plan.request.is_about_items:
            return Row(None, None, None, self._explained(top, plan))
        reason: Reason = "together" if plan.request.strategy == "together" else "similar"
        top = top._replace(causes=self._causes_among_items(plan, top))
        return Row(None, None, None, explained(top, self._catalog, with_cause=reason))

    def _explained(self, top: TopK, plan: Plan) -> list[Recommendation]:
        return explained(self._planner.links.checked(top), self._catalog, plan.threads)

    def _causes_among_items(self, plan: Plan, top: TopK) -> Ints:
        """What only fills up such a list has none."""
        related, items = self._planner.related, self._planner.own_items(plan.request)
        if not len(items):
            return top.causes
        causes = (related.completed if plan.request.strategy == "together" else related.replaced)(top.items, items)
        if not (plan.pins or plan.explored) and causes.min(initial=0) >= 0:
            return causes
        fillers = RELATED if isinstance(plan.order, ByRanker) else top.causes
        is_placed = (top.causes == PINNED) | (top.slots == EXPLORING)
        return np.where(is_placed, top.causes, np.where(causes < 0, fillers, causes))

    def _by_thread(self, plan: Plan, above: list[str]) -> Iterator[Row]:
        """A list for each thread, without the items of those before it, or their variants."""
        context, request = plan.context, plan.request
        taken = context.with_variants(self._catalog.indexes(above))
        assert plan.threads
        for slot, (because, title, name), strength, order, search in plan.rows:
            top = place(plan.listing(order, search._replace(length=plan.search.length).hiding(taken)))
            if (name or title) and request.in_rows and len(top.items) < min(request.k, context.policy.fewest_in_row):
                continue
            items = self._explained(top, plan)
            yield Row(plan.threads.id(slot), because, title, items, name.text if name else None, strength)
            taken = np.append(taken, context.with_variants(top.items) if context.caps.get(GROUP) == 1 else top.items)

    def _by_value(self, plan: Plan, order: Order) -> Iterator[ValueRow]:
        """A value is left out if none of its items may be listed."""
        facet, context = plan.request.facet, plan.context
        assert facet
        values = enumerate(best_values(for_values(context), order, plan.first_search))
        while some := list(islice(values, facet.values)):
            masks = (search_for(context.narrowed(among(facet.field, [value]))).mask for _, (value, _) in some)
            searches = [plan.search._replace(mask=mask) for mask in masks]
            for (number, (value, score)), search, own in zip(some, searches, for_each(order, searches), strict=True):
                if len((top := place(plan.listing(own, search))).items):
                    strength = float(-number) if plan.request.weighs_in_secret else round(score, 6)
                    yield ValueRow(None, None, None, self._explained(top, plan), None, strength, value)


def _as_found(rows: list[Row], plan: Plan) -> Found:
    assert plan.request.matches
    for entry in (entry for row in rows for entry in row.items if entry.reason not in ("pinned", "candidate")):
        entry.reason, entry.because = "search", None
    found = Found(rows)
    found.total, found.is_partial = eligible_count(plan.context, plan.search), plan.request.matches.is_partial
    return found
