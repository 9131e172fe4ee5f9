"""The one way from a request to a list. The service's routes, `evaluate` and validation all come through here.

1. Queries: the network turns each user's threads into query vectors.
2. Candidates: several sources nominate items, among those that the rules make eligible.
3. Ranking: each candidate gets its features, the ranker scores it, and the best get their causes.
4. Placing: caps, pins and the other rules on the list as a whole fill its places, and rank further if they need to.
5. Explaining: each item gets its id, its title, its reason and the thread that it serves.

It does no I/O, so a bulk job can use it without a server.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.attributes.values import GROUP
from splitrec.model.bundle.bundle import Bundle
from splitrec.model.catalog.content import NO_CONTENT, ContentModel
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.catalog.live_items import LiveItems
from splitrec.model.catalog.tables import Neighbors
from splitrec.model.compiling import compile_kernels
from splitrec.model.counts.live_counts import LiveCounts
from splitrec.model.errors import NotFoundError
from splitrec.model.history import History
from splitrec.model.inference.context import Knowledge
from splitrec.model.inference.graphs import Graph
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.runtime import Runtime, States
from splitrec.model.ranker.scoring import Scorer
from splitrec.model.ranker.weights import RankerWeights, built_in_weights, network_alone
from splitrec.model.ranking.explain import Reason, Row, Threads, add_fields, explained
from splitrec.model.ranking.exploration import Exploration
from splitrec.model.ranking.newest import Newest
from splitrec.model.ranking.placing import Listing, first_round, place
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.ranking.related import Related
from splitrec.model.ranking.request import NO_HISTORY, RecommendRequest, ThreadedHistory
from splitrec.model.ranking.reranking import BlendedCandidates, for_all_candidates, with_every_candidate
from splitrec.model.ranking.rotation import Rotated, penalties_of
from splitrec.model.ranking.rows import anchored, strengths, thread_headings
from splitrec.model.ranking.rules import RuleContext, search_for
from splitrec.model.ranking.strategies import ByRanker, Order
from splitrec.model.ranking.top_k import EXPLORING, PINNED, TopK
from splitrec.model.ranking.trending import Trending
from splitrec.model.ranking.why_not import Verdict, unknown_item, verdict
from splitrec.model.retrieval.factory import open_retrievers
from splitrec.model.retrieval.index import Index
from splitrec.model.retrieval.search import Search
from splitrec.model.retrieval.sources import Sources
from splitrec.model.times import LATEST_US, SECOND_US

# One row for each active thread if the request asks for rows, and otherwise a single row.
Ranking = list[Row] | NotFoundError


class _User(NamedTuple):
    """One request of a batch, on its way through the stages."""

    context: RuleContext
    search: Search
    threads: Threads
    batch: QueryBatch
    row: int

    def slots(self) -> list[int]:
        """The active threads' slots, the likeliest first."""
        return sorted(self.threads.slots(), key=lambda slot: -self.batch.gates[self.row, slot])

    def slots_asked_for(self) -> list[int]:
        return [slot for slot in self.slots() if self.context.request.thread in (None, self.threads.id(slot))]

    def own_batch(self) -> QueryBatch:
        return self.batch.take([self.row])

    def thread_batch(self, slots: Sequence[int]) -> QueryBatch:
        return self.batch.of_threads(self.row, slots, list(map(self.threads.events, slots)))


class Pipeline:
    def __init__(
        self,
        runtime: Runtime,
        weights: RankerWeights | None = None,
        content: ContentModel = NO_CONTENT,
        partners: Neighbors | None = None,
        scan: Graph | None = None,
        index: Index | None = None,
        device: str = "cpu",
    ) -> None:
        """Without the ranker's `weights`, the built-in ones serve."""
        settings = runtime.settings
        # The live items are this pipeline's alone, though others may share the model.
        self.runtime = runtime.with_items(runtime.tables, runtime.catalog)
        self.catalog = LiveCatalog(runtime.catalog, LiveItems(self.runtime.rows, content, settings.unit_vectors))
        self.live = LiveCounts(self.catalog)
        self.knowledge = Knowledge(self.runtime, self.catalog, self.live)
        if not settings.has_ranker:
            weights = network_alone(with_bias=runtime.has_logit_gates)
        sources = Sources(self.knowledge, open_retrievers(self.runtime, scan, index, device))
        self.ranker = Ranker(Scorer(self.knowledge, weights or built_in_weights()), sources)
        self._trending: dict[str | None, Trending] = {None: Trending(self.knowledge)}  # by goal
        self._partners = partners

    @staticmethod
    def of(bundle: Bundle, device: str = "cpu") -> "Pipeline":
        parts = bundle.ranker, bundle.content, bundle.partners, bundle.scan, bundle.index
        return Pipeline(bundle.runtime, *parts, device).warmed_up()

    @property
    def device(self) -> str:
        return self.ranker.sources.retrievers[0].device

    def has_best_sellers(self, goal: str | None) -> bool:
        """Whether events of this type have been counted, in the training log or since."""
        return (
            0 < self.runtime.types.goal(goal) <= self.runtime.type_popularity.shape[1] or goal in self.live.trends.goals
        )

    def warmed_up(self) -> Self:
        """Runs it once. The first run of a graph or a kernel is slow, and a broken one fails here."""
        compile_kernels()
        if self.catalog.trained:
            events = [History(np.zeros(length, np.int64), np.arange(length)) for length in (1, 16)]
            states, allocations = self.runtime.advance(self.runtime.start(["", ""]), events)
            histories = [ThreadedHistory(*pair) for pair in zip(events, (a.threads for a in allocations), strict=True)]
            self.recommend([RecommendRequest(None, LATEST_US, include_seen=True)] * 2, states, histories)
        return self

    def recommend(
        self, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
    ) -> list[Ranking]:
        """Each user's ranking. One with an empty history gets the trending items."""
        ranked = [for_all_candidates(request) if request.keep_candidates else request for request in requests]
        contexts = list(map(self._context, ranked, histories))
        rows = [row for row, context in enumerate(contexts) if _is_personal(context)]
        if len(rows) < len(contexts):
            states = states.take(np.array(rows, np.int64))
        personal = dict(zip(rows, self._personal([contexts[row] for row in rows], states), strict=True))
        return [
            self._finished(personal.get(row) or self._without_threads(context), request)
            for row, (context, request) in enumerate(zip(contexts, requests, strict=True))
        ]

    def similar(self, item: str, request: RecommendRequest) -> Row:
        """The items whose vectors are nearest to this one's, scored by cosine."""
        request = request._replace(strategy="similar", items=[item])
        rows = self._finished(self._without_threads(self._context(request, NO_HISTORY)), request)
        if isinstance(rows, NotFoundError):
            raise rows
        for entry in rows[0].items:
            entry.score = round(entry.score / self.runtime.policy.similar_sharpness, 5)
        return rows[0]

    def why_not(self, item: str, request: RecommendRequest, states: States, history: ThreadedHistory) -> Verdict:
        """Where an item stands in one user's list. It comes from the order that the list itself comes from."""
        if (at := self.catalog.find_current(item)) is None:
            return unknown_item(item)
        context = self._context(request, history)
        user = self._users([context], states)[0] if _is_personal(context) else None
        if user is None or request.is_about_items:
            order = self._order_without_threads(context, user)
            if isinstance(order, NotFoundError):
                raise order
        elif request.thread:
            if not (slots := user.slots_asked_for()):
                raise _no_such_thread()
            order = ByRanker(self.ranker, partial(self._row_batch, user, slots))
        else:
            order = ByRanker(self.ranker, user.own_batch)
        by_thread = partial(self._thread_orders, user) if user and _is_one_list(request) else list
        return verdict(at, self._listing(context, _search(context), order, by_thread))

    def queries(
        self, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
    ) -> QueryBatch:
        batch = self.runtime.query(
            states,
            [history.events for history in histories],
            [history.threads for history in histories],
            np.array([request.at_us for request in requests]),
            np.array([request.may_repeat for request in requests]),
            np.array([self.runtime.types.goal(request.goal) for request in requests]),
        )
        if any(history.others and history.others.is_negative.any() for history in histories):
            is_liked = np.concatenate([~np.isin(history.events.items, history.turned_down()) for history in histories])
            batch = batch._replace(history=batch.history._replace(weights=batch.history.weights * is_liked))
        return batch

    def search(self, request: RecommendRequest, history: ThreadedHistory) -> Search:
        """What the request's rules make eligible."""
        return search_for(self._context(request, history))

    def _context(self, request: RecommendRequest, history: ThreadedHistory) -> RuleContext:
        return RuleContext(request, self.catalog, history, self.runtime.policy)

    def _users(self, contexts: Sequence[RuleContext], states: States) -> list[_User]:
        batch = self.queries(
            [context.request for context in contexts], states, [context.history for context in contexts]
        )
        return [
            _User(context, _search(context), Threads(counters, context.history), batch, row)
            for row, (context, counters) in enumerate(zip(contexts, states.counters.tolist(), strict=True))
        ]

    def _personal(self, contexts: Sequence[RuleContext], states: States) -> list[Ranking]:
        users = self._users(contexts, states) if contexts else []
        # Requests for one list over all threads are the most common, and are ranked together.
        whole = [user for user in users if _is_one_list(user.context.request)]
        rankings = dict(zip([user.row for user in whole], self._lists(whole), strict=True))
        return [rankings.get(user.row) or self._alone(user) for user in users]

    def _lists(self, users: Sequence[_User]) -> Iterator[Ranking]:
        if not users:
            return
        batch = users[0].batch
        if len(users) < batch.size:
            batch = batch.take([user.row for user in users])
        for user, top in zip(users, self.ranker.top(batch, [user.search for user in users]), strict=True):
            order = ByRanker(self.ranker, user.own_batch, (user.search, top))
            top = place(self._listing(user.context, user.search, order, partial(self._thread_orders, user)))
            yield [Row(None, None, None, explained(top, self.catalog, user.threads))]

    def _alone(self, user: _User) -> Ranking:
        is_about_items = user.context.request.is_about_items
        return self._without_threads(user.context, user) if is_about_items else self._by_thread(user)

    def _by_thread(self, user: _User) -> Ranking:
        """The list of the one thread that the request names, or a row for each. No item is in two rows."""
        request, threads, active = user.context.request, user.threads, user.slots()
        if not (slots := user.slots_asked_for()):
            return _no_such_thread()
        batch = self._row_batch(user, slots)
        strength = dict(zip(active, strengths(user.batch.gates[user.row, active].tolist()), strict=True))
        headings = thread_headings(batch, self.catalog, request.public_fields)
        return [
            Row(threads.id(slot), because, title, explained(top, self.catalog, threads), name, strength[slot])
            for slot, (because, title, name), top in zip(slots, headings, self._disjoint_tops(user, batch), strict=True)
        ]

    def _row_batch(self, user: _User, slots: Sequence[int]) -> QueryBatch:
        batch = user.thread_batch(slots)
        return anchored(batch, self.runtime) if self.runtime.settings.has_bounded_products else batch

    def _disjoint_tops(self, user: _User, batch: QueryBatch) -> Iterator[TopK]:
        """A list for each of a batch's threads, without the items of those before it, or their variants."""
        context, search, taken = user.context, user.search, set[int]()
        # All are ranked at once, with some items to spare. One that then runs short is ranked again.
        spare = search._replace(length=search.length + context.request.k)
        for at, found in enumerate(self.ranker.top(batch, [search, *[spare] * (batch.size - 1)])):
            top = found.take(np.flatnonzero([item not in taken for item in found.items.tolist()])[: search.length])
            is_short = len(top.items) < search.length and len(found.items) == spare.length
            order = ByRanker(self.ranker, partial(batch.take, [at]), None if is_short else (search, top))
            top = place(self._listing(context, search, order))
            listed = context.with_variants(top.items) if context.caps.get(GROUP) == 1 else top.items
            taken.update(listed.tolist())
            search = search.hiding(listed)
            yield top

    def _thread_orders(self, user: _User) -> list[tuple[int, Order]]:
        if len(slots := user.slots()) < 2:
            return []
        batch = user.thread_batch(slots)
        tops = self.ranker.top(batch, [user.search] * len(slots))
        return [
            (slot, ByRanker(self.ranker, partial(batch.take, [at]), (user.search, tops[at])))
            for at, slot in enumerate(slots)
        ]

    def _without_threads(self, context: RuleContext, user: _User | None = None) -> Ranking:
        """A list that is the same for everyone, or is about the request's items."""
        request = context.request
        if isinstance(order := self._order_without_threads(context, user), NotFoundError):
            return order
        top = place(self._listing(context, user.search if user else _search(context), order))
        reason: Reason = "together" if request.strategy == "together" else "similar"
        if isinstance(order, ByRanker):
            causes = self._related.causes(top.items, self._own_items(request), reason == "together")
            is_placed = (top.causes == PINNED) | (top.slots == EXPLORING)
            top = TopK.without_threads(top.items, top.scores, np.where(is_placed, top.causes, causes))
        return [Row(None, None, None, explained(top, self.catalog, with_cause=reason))]

    def _order_without_threads(self, context: RuleContext, user: _User | None) -> Order | NotFoundError:
        request = context.request
        if request.thread:
            return _no_such_thread()
        if request.strategy == "newest":
            return Newest(self.catalog, request.at_us)
        if not request.is_about_items:
            return self._for_everyone(request)
        if not len(items := self._own_items(request)):
            return NotFoundError(f"the model does not know {'these items' if len(request.items) > 1 else 'this item'}")
        is_together = request.strategy == "together"
        focus = self._related.together(items) if is_together else self._related.similar(items, user is not None)
        if focus is None:
            return self._for_everyone(request)
        batch = user.own_batch() if user else QueryBatch.of_nobody(focus.toward.shape[1], request.at_us // SECOND_US)
        return ByRanker(self.ranker, lambda: batch._replace(focus=focus))

    def _for_everyone(self, request: RecommendRequest) -> Order:
        goal = request.goal if self.has_best_sellers(request.goal) else None
        if goal not in self._trending:
            self._trending[goal] = Trending(self.knowledge, goal)
        return self._trending[goal].at(request.at_us)

    def _own_items(self, request: RecommendRequest) -> Ints:
        return np.unique(self.catalog.indexes([item for item in request.items if item not in self.catalog.deleted]))

    def _listing(
        self,
        context: RuleContext,
        search: Search,
        order: Order,
        by_thread: Callable[[], list[tuple[int, Order]]] = list,
    ) -> Listing:
        request = context.request
        if request.candidate_weight and request.candidate_scores:
            order = BlendedCandidates(order, request, self.catalog)
        if request.shown and (penalties := penalties_of(context)):
            order, by_thread = Rotated(order, penalties), partial(_rotated_threads, by_thread, penalties)
        if not request.explore:
            return Listing(context, search, order, by_thread)
        to_explore = partial(self._exploration.top, request, scored=order.scored)
        return Listing(context, search, order, by_thread, to_explore)

    def _finished(self, ranking: Ranking, request: RecommendRequest) -> Ranking:
        if (request.keep_candidates or request.fields) and not isinstance(ranking, NotFoundError):
            for row in ranking:
                if request.keep_candidates:
                    row.items = with_every_candidate(row.items, request, self.catalog)
                if request.fields:
                    add_fields(row.items, request, self.catalog)
        return ranking

    @cached_property
    def _exploration(self) -> Exploration:
        return Exploration(self.knowledge)

    @cached_property
    def _related(self) -> Related:
        return Related(self.ranker, self._partners)


def _search(context: RuleContext) -> Search:
    return first_round(context, search_for(context))


def _rotated_threads(
    by_thread: Callable[[], list[tuple[int, Order]]], penalties: dict[int, float]
) -> list[tuple[int, Order]]:
    return [(slot, Rotated(order, penalties)) for slot, order in by_thread()]


def _is_personal(context: RuleContext) -> bool:
    return context.request.strategy not in ("trending", "newest") and len(context.history.events) > 0


def _is_one_list(request: RecommendRequest) -> bool:
    return request.strategy == "personal" and not (request.thread or request.in_rows)


def _no_such_thread() -> NotFoundError:
    return NotFoundError("the user has no active thread with this id")
