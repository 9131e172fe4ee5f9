"""Choosing each request's order, and ranking all that a batch is sure to need together, kind by kind.

What a list turns out to need beyond that, such as more items under a cap, its order ranks alone when it is asked.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.attributes.filters import AVAILABLE
from splitrec.model.attributes.values import PRICE
from splitrec.model.catalog.tables import Neighbors
from splitrec.model.errors import NotFoundError
from splitrec.model.inference.query import Focus, QueryBatch
from splitrec.model.ranking.belonging import Belonging
from splitrec.model.ranking.explain import Threads
from splitrec.model.ranking.exploration import Exploration, Explored
from splitrec.model.ranking.facets import for_values
from splitrec.model.ranking.needs import Needs
from splitrec.model.ranking.newest import Arrivals, Newest
from splitrec.model.ranking.partners import Partners
from splitrec.model.ranking.placing import Listing, first_round
from splitrec.model.ranking.ranker import Ranker, Steps
from splitrec.model.ranking.recently_had import RecentlyHad
from splitrec.model.ranking.related import Related
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.ranking.reranking import BlendedCandidates
from splitrec.model.ranking.rotation import with_penalties
from splitrec.model.ranking.rows import ThreadRow, anchored, strengths, thread_headings
from splitrec.model.ranking.rules import RuleContext, pinned_items, search_for
from splitrec.model.ranking.strategies import ByRanker, Order, Prefetched
from splitrec.model.ranking.trending import Trending
from splitrec.model.ranking.visible_links import VisibleLinks
from splitrec.model.retrieval.search import Search
from splitrec.model.times import SECOND_US


class Plan:
    """One request of a batch, on its way through the stages."""

    order: Order | NotFoundError
    threads: Threads | None = None  # only a request that takes the user's history has these two
    row: int = -1  # of the batch of queries
    by_thread: Sequence[tuple[int, Order]] = ()  # for `diversity`, as `Listing` has it
    rows: Sequence[ThreadRow] = ()  # for `in_rows` or `thread`
    explored: Explored | None = None
    pin_scores: Mapping[int, float] | None = None

    def __init__(self, context: RuleContext) -> None:
        self.context = context
        self.request = context.request
        search = first_round(context, search_for(context))
        self.search = with_penalties(search, context) if self.request.rotate else search
        self.pins = pinned_items(context)
        self.first_search = self.search  # the one that is ranked along with other plans'
        if self.request.facet:
            self.first_search = search_for(for_values(context))
        elif self.request.places_above:
            self.first_search = self.with_spare_places(self.search, self.request.places_above)
        if self.request.strategy == "similar" and self.request.by_kind and not self.request.facet:
            self.first_search = self._within_own_kind(self.first_search)

    def _within_own_kind(self, search: Search) -> Search:
        """If the kind can fill the list, the other kinds need not be looked at."""
        (others,), context = self.request.by_kind, self.context
        context = context._replace(request=self.request._replace(by_kind=()))
        within = search_for(context.narrowed(others.filter.parts[0]))
        is_enough = within.mask.count >= search.length + len(search.hidden)
        return search._replace(mask=within.mask, boosts=within.boosts) if is_enough else search

    def with_spare_places(self, search: Search, count: int) -> Search:
        """For the items that other lists may take. It takes no more candidates for those."""
        places = next(places for places, _ in self.context.policy.tiers if places >= search.length)
        return search._replace(length=min(search.length + count, places))

    def listing(self, order: Order, search: Search) -> Listing:
        request = self.request
        if request.candidate_weight and request.candidate_scores:
            order = BlendedCandidates(order, request, self.context.catalog)
        explored = self.explored.ranking_by(order) if self.explored else None
        return Listing(self.context, search, order, self.by_thread, explored, self.pins, self.pin_scores)


class Planner:
    def __init__(self, ranker: Ranker, partners: Neighbors | None, needs: Needs) -> None:
        self._ranker = ranker
        self._knowledge = ranker.knowledge
        self._runtime = ranker.knowledge.runtime
        self._catalog = ranker.knowledge.catalog
        self._partners = partners
        self._needs = needs
        self.links = VisibleLinks(self._knowledge)
        self._belonging = Belonging(ranker, self.links)
        self._arrivals = Arrivals(self._catalog)
        self._trending: dict[tuple[str, ...], Trending] = {(): Trending(self._knowledge)}  # by goals

    def steps(self, plans: Sequence[Plan], batch: QueryBatch | None) -> Steps[None]:
        """Gives each plan its order. The batch has the queries of those that have threads."""
        whole, in_rows, about_items = list[Plan](), list[Plan](), list[Plan]()
        for plan in plans:
            request = plan.request
            if request.explore:
                plan.explored = Explored(self._exploration, request, plan.search)
            if plan.threads and request.strategy == "personal":
                has_rows = request.thread or (request.in_rows and len(plan.context.history.threads))
                (in_rows if has_rows else whole).append(plan)
            elif request.thread:
                plan.order = _no_such_thread()
            elif request.is_about_items:
                about_items.append(plan)
            elif request.strategy == "newest":
                plan.order = Newest(self._arrivals, request.at_us)
            elif request.strategy == "recent":
                plan.order = RecentlyHad(plan.context.history)
            else:
                plan.order = self._for_all(request)
        if batch and whole:
            yield from self._whole(whole, _of(batch, whole))
        if batch and in_rows:
            yield from self._in_rows(in_rows, self._runtime.finished(_of(batch, in_rows)))
        if about_items:
            yield from self._about_items(about_items, batch)

    def counted_goals(self, request: RecommendRequest) -> tuple[str, ...]:
        """The request's goal or, for best sellers with none, every goal. It leaves out those with no counts."""
        types, live = self._runtime.types, self._knowledge.counts.trends.goals
        if request.goal:
            goals = [request.goal]
        elif request.strategy == "bestsellers":
            goals = sorted({*live, *filter(self._runtime.settings.roles.is_goal, types.names)})
        else:
            return ()
        in_log = range(1, 1 + self._runtime.type_popularity.shape[1])
        return tuple(goal for goal in goals if goal in live or types.goal(goal) in in_log)

    def own_items(self, request: RecommendRequest) -> Ints:
        """A trained item that has been deleted keeps its vector, so its page still gets a list."""
        found = map(self._catalog.find, request.items)
        return np.array(sorted({item for item in found if item is not None}), np.int64)

    @cached_property
    def related(self) -> Related:
        return Related(self._ranker, Partners(self._ranker, self._partners, self._needs))

    @cached_property
    def _exploration(self) -> Exploration:
        return Exploration(self._knowledge)

    def _orders(self, batch: QueryBatch, searches: Sequence[Search], with_causes: bool = True) -> Steps[list[ByRanker]]:
        tops = yield from self._ranker.steps(batch, searches, with_causes)
        return [
            ByRanker(self._ranker, batch, row, ranked) for row, ranked in enumerate(zip(searches, tops, strict=True))
        ]

    def _whole(self, plans: Sequence[Plan], batch: QueryBatch) -> Steps[None]:
        """One list over all of a user's threads."""
        if any(map(len, bought := [plan.request.just_bought for plan in plans])):
            batch = batch._replace(focus=self.related.after_purchases(bought))
        for plan, order in zip(
            plans, (yield from self._orders(batch, [plan.first_search for plan in plans])), strict=True
        ):
            plan.order = order
        if rows := [row for row, plan in enumerate(plans) if plan.request.diversity]:
            yield from self._spread([plans[row] for row in rows], self._runtime.finished(batch.take(rows)))
        if explored := {
            row: plan.explored for row, plan in enumerate(plans) if plan.explored and not plan.request.candidate_weight
        }:
            pools, searches = [own.first_pool for own in explored.values()], [plans[row].search for row in explored]
            tops = yield from self._ranker.scoring_steps(batch.take(list(explored)), pools, searches)
            for own, top in zip(explored.values(), tops, strict=True):
                own.first_scored = top
        if rows := [row for row, plan in enumerate(plans) if plan.pins and not plan.request.candidate_weight]:
            yield from self._score_pins([plans[row] for row in rows], batch.take(rows))

    def _score_pins(self, plans: Sequence[Plan], batch: QueryBatch) -> Steps[None]:
        items = [np.array(list(plan.pins.values())) for plan in plans]
        searches = [Search(1, self._catalog.matches.of(AVAILABLE))] * len(plans)
        for plan, top in zip(plans, (yield from self._ranker.scoring_steps(batch, items, searches)), strict=True):
            plan.pin_scores = dict(zip(top.items.tolist(), top.scores.tolist(), strict=True))

    def _spread(self, plans: Sequence[Plan], batch: QueryBatch) -> Steps[None]:
        pairs = [
            (row, slot) for row, slots in enumerate(_active_slots(plans, batch)) if len(slots) > 1 for slot in slots
        ]
        if pairs:
            orders = yield from self._orders(
                batch.of_threads(*zip(*pairs, strict=True)), [plans[row].search for row, _ in pairs]
            )
            for (row, slot), order in zip(pairs, orders, strict=True):
                plans[row].by_thread = [*plans[row].by_thread, (slot, order)]

    def _in_rows(self, plans: Sequence[Plan], batch: QueryBatch) -> Steps[None]:
        """All of a user's rows are ranked at once, so each but the first has some items to spare."""
        pairs, searches, by_row = [], [], []
        for row, (plan, slots) in enumerate(zip(plans, _active_slots(plans, batch), strict=True)):
            assert plan.threads
            # The plain list serves if every row is left out.
            plan.order = _no_such_thread() if plan.request.thread else ByRanker(self._ranker, batch, row)
            search = plan.first_search
            for slot, strength in zip(slots, strengths(batch.gates[row].take(slots).tolist()), strict=True):
                if plan.request.thread in (None, plan.threads.id(slot)):
                    pairs.append((row, slot))
                    searches.append(search)
                    by_row.append(strength)
                    search = plan.with_spare_places(plan.search, plan.request.k)
        if not pairs:
            return
        batch, owners = batch.of_threads(*zip(*pairs, strict=True)), [plans[row] for row, _ in pairs]
        batch = anchored(batch, self._runtime) if self._runtime.settings.has_bounded_products else batch
        headings = thread_headings(batch, self._catalog, [plan.request.public_fields for plan in owners])
        searches = self._belonging.narrowed(searches, headings, [plan.context for plan in owners], batch)
        orders = yield from self._orders(batch, searches)
        for plan, (_, slot), heading, strength, order, search in zip(
            owners, pairs, headings, by_row, orders, searches, strict=True
        ):
            plan.rows = [*plan.rows, ThreadRow(slot, heading, strength, Prefetched.of(order, search), search)]
            if plan.request.thread:
                plan.order = order

    def _about_items(self, plans: Sequence[Plan], batch: QueryBatch | None) -> Steps[None]:
        alike: dict[tuple[float, bool], list[tuple[Plan, Focus]]] = {}
        for plan in plans:
            request, has_user = plan.request, plan.threads is not None
            items = self.own_items(request)
            if not len(items) and not self._catalog.deleted.isdisjoint(request.items):
                plan.order = self._for_all(request)
            elif not len(items):
                named = "these items" if len(request.items) > 1 else "this item"
                plan.order = NotFoundError(f"the model does not know {named}")
            elif (
                focus := self.related.together(items)
                if request.strategy == "together"
                else self.related.similar(items, has_user, request.may_tell(PRICE))
            ):
                alike.setdefault((focus.weight, has_user), []).append((plan, focus))
            else:
                plan.order = self._for_all(request)
        for (_, has_user), pairs in alike.items():
            some, focus = (
                [plan for plan, _ in pairs],
                Focus.join([focus for _, focus in pairs], self._catalog.rows.blank),
            )
            if batch and has_user:
                own = _of(batch, some)._replace(focus=focus)
            else:
                own = QueryBatch.of_nobody(focus, np.array([plan.request.at_us // SECOND_US for plan in some]))
            orders = yield from self._orders(own, [plan.first_search for plan in some], with_causes=False)
            for plan, order in zip(some, orders, strict=True):
                plan.order = order

    def _for_all(self, request: RecommendRequest) -> Order:
        if (goals := self.counted_goals(request)) not in self._trending:
            self._trending[goals] = Trending(self._knowledge, goals)
        return self._trending[goals].at(request.at_us, request.context)


def _of(batch: QueryBatch, plans: Sequence[Plan]) -> QueryBatch:
    return batch if len(plans) == batch.size else batch.take([plan.row for plan in plans])


def _active_slots(plans: Sequence[Plan], batch: QueryBatch) -> list[list[int]]:
    """Those of each user's threads, the likeliest first."""
    return [
        sorted(plan.threads.slots() if plan.threads else (), key=gates.__getitem__, reverse=True)
        for plan, gates in zip(plans, batch.gates.tolist(), strict=True)
    ]


def _no_such_thread() -> NotFoundError:
    return NotFoundError("the user has no active thread with this id")
