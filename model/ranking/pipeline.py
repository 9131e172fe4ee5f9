"""The one way from a request to a list. The service's routes, `evaluate` and validation all come through here.

1. Queries: the network turns each user's threads into query vectors.
2. Candidates: several sources nominate items, among those that the rules make eligible.
3. Ranking: each candidate gets its features, the ranker scores it, and the best get their causes.
4. Placing: caps, pins and the other rules on the list as a whole fill its places, and rank further if they need to.
5. Explaining: each item gets its id, its title, its reason and the thread that it serves.

It does no I/O, so a bulk job can use it without a server.
"""

from collections.abc import Container, Sequence
from typing import Self

import numpy as np

from splitrec.model.bundle.bundle import Bundle
from splitrec.model.catalog.content import NO_CONTENT, ContentModel
from splitrec.model.catalog.habits import NO_HABITS, Habits
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.catalog.live_items import LiveItems
from splitrec.model.catalog.tables import Neighbors
from splitrec.model.compiling import compile_kernels
from splitrec.model.context_values import labels_of
from splitrec.model.counts.live_counts import NO_LOG_COUNTS, LiveCounts, LogCounts
from splitrec.model.errors import NotFoundError
from splitrec.model.history import History
from splitrec.model.inference.knowledge import Knowledge
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.request_inputs import Given, Shown, Values
from splitrec.model.inference.runtime import Runtime, States
from splitrec.model.ranker.weights import RankerWeights, built_in_weights, network_alone
from splitrec.model.ranking.explain import Threads
from splitrec.model.ranking.needs import Needs
from splitrec.model.ranking.planning import Plan, Planner
from splitrec.model.ranking.presenting import Presenter, Ranking
from splitrec.model.ranking.ranker import Ranker, Steps
from splitrec.model.ranking.references import with_values
from splitrec.model.ranking.request import RANKED_STRATEGIES, RecommendRequest, ThreadedHistory
from splitrec.model.ranking.reranking import for_all_candidates
from splitrec.model.ranking.rules import RuleContext, search_for
from splitrec.model.ranking.why_not import Verdict, unknown_item, verdict
from splitrec.model.retrieval.index import Index
from splitrec.model.retrieval.search import Search
from splitrec.model.text.index import TextIndexes
from splitrec.model.times import LATEST_US


class Pipeline:
    def __init__(
        self,
        runtime: Runtime,
        weights: RankerWeights | None = None,
        content: ContentModel = NO_CONTENT,
        partners: Neighbors | None = None,
        index: Index | None = None,
        log_counts: LogCounts = NO_LOG_COUNTS,
        habits: Habits = NO_HABITS,
    ) -> None:
        """Without the ranker's `weights`, the built-in ones serve."""
        settings = runtime.settings
        # The live items are this pipeline's alone, though others may share the model.
        self.runtime = runtime.with_items(runtime.tables, runtime.catalog)
        self.catalog = LiveCatalog(runtime.catalog, LiveItems(self.runtime.rows, content, settings.unit_vectors))
        self.live = LiveCounts(self.catalog, log_counts)
        self.live.catch_up()
        self.knowledge = Knowledge(self.runtime, self.catalog, self.live)
        if not settings.has_ranker:
            weights = network_alone(with_bias=runtime.has_logit_gates)
        self.ranker = Ranker(self.knowledge, weights or built_in_weights(), index)
        self.needs = Needs(habits, self.catalog, runtime.policy)
        self.planner = Planner(self.ranker, partners, self.needs)
        self.texts = TextIndexes(self.catalog)
        self._presenter = Presenter(self.planner, self.catalog)

    @staticmethod
    def of(bundle: Bundle) -> "Pipeline":
        parts = bundle.ranker, bundle.content, bundle.partners, bundle.index, bundle.log_counts, bundle.habits
        return Pipeline(bundle.runtime, *parts).warmed_up()

    def warmed_up(self) -> Self:
        """Runs it once. The first run of a graph or a kernel is slow, and a broken one fails here."""
        compile_kernels()
        self.catalog.lexicon()
        if self.catalog.trained:
            events = [History(np.zeros(length, np.int64), np.arange(length)) for length in (1, 16)]
            states, allocations = self.runtime.advance(self.runtime.start(["", ""]), events)
            histories = [ThreadedHistory(*pair) for pair in zip(events, (a.threads for a in allocations), strict=True)]
            self.recommend([RecommendRequest(None, LATEST_US, include_seen=True)] * 2, states, histories)
        return self

    def recommend(
        self, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
    ) -> list[Ranking]:
        """Each user's ranking. One of whom the ranker knows nothing gets the trending items."""
        return self.ranker.finish(self.steps(requests, states, histories))

    def steps(
        self, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
    ) -> Steps[list[Ranking]]:
        """Those of `recommend`. The catalog must not change until the last is done."""
        ranked = [for_all_candidates(request) if request.keep_candidates else request for request in requests]
        plans = yield from self._planned(ranked, states, histories)
        return list(self._presenter.rankings(plans, requests))

    def why_not(self, item: str, request: RecommendRequest, states: States, history: ThreadedHistory) -> Verdict:
        """Where an item stands in one user's list. It comes from the order that the list itself comes from."""
        if (at := self.catalog.find_current(item)) is None:
            return unknown_item(item)
        (plan,) = self.ranker.finish(self._planned([request], states, [history]))
        if isinstance(plan.order, NotFoundError):
            raise plan.order
        return verdict(at, plan.listing(plan.order, plan.search))

    def queries(
        self,
        requests: Sequence[RecommendRequest],
        states: States,
        histories: Sequence[ThreadedHistory],
        groups: Container[str] | None = None,
    ) -> QueryBatch:
        """They are pending. They have what these groups of features need, which by default are the ranker's."""
        goal_of = self.runtime.types.goal
        batch = self.runtime.query(
            states,
            [history.events for history in histories],
            [history.threads for history in histories],
            np.array([request.at_us for request in requests]),
            np.array([request.scores_repeats for request in requests]),
            np.array([goal_of(request.goal) if request.goal else 0 for request in requests]),
        )
        if any(history.others and history.others.is_negative.any() for history in histories):
            is_liked = np.concatenate([~np.isin(history.events.items, history.turned_down()) for history in histories])
            batch = batch._replace(history=batch.history._replace(weights=batch.history.weights * is_liked))
        groups = self.ranker.scorer.groups if groups is None else groups
        find, blank = self.catalog.find, self.catalog.rows.blank
        if "context" in groups:
            batch = batch._replace(values=Values.of(list(map(self._telling, requests)), self.live.trends.contexts))
        if "shown" in groups:
            lists, times_us = [request.impressions for request in requests], [request.at_us for request in requests]
            batch = batch._replace(shown=Shown.of(lists, times_us, find, blank))
        if "order" in groups:
            orders = [(request.filters.candidates or ()) if request.keep_candidates else () for request in requests]
            batch = batch._replace(given=Given.of(orders, find, blank))
        return batch

    def search(self, request: RecommendRequest, history: ThreadedHistory) -> Search:
        """What the request's rules make eligible."""
        return search_for(RuleContext(self._completed(request), self.catalog, history, self.runtime.policy))

    def _planned(
        self, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
    ) -> Steps[list[Plan]]:
        catalog, policy = self.catalog, self.runtime.policy
        requests = list(map(self.needs.added_to, map(self._completed, requests), histories))
        plans = [Plan(RuleContext(own, catalog, past, policy)) for own, past in zip(requests, histories, strict=True)]
        rows = [row for row, plan in enumerate(plans) if self._is_personal(plan.context)]
        batch = None
        if rows:
            states = states if len(rows) == len(plans) else states.take(np.array(rows))
            batch = self.queries([requests[row] for row in rows], states, [histories[row] for row in rows])
            for place_in_batch, (row, threads) in enumerate(zip(rows, Threads.first_steps(states), strict=True)):
                plans[row].row, plans[row].threads = place_in_batch, Threads(threads, histories[row])
        yield from self.planner.steps(plans, batch)
        return plans

    def _completed(self, request: RecommendRequest) -> RecommendRequest:
        """With the values that its rules refer to, and the items that match its query."""
        request = with_values(request, self.catalog)
        if not request.query:
            return request
        return request._replace(matches=self.texts.of(request.searched_fields).find(request.query))

    def _is_personal(self, context: RuleContext) -> bool:
        """Whether the ranker orders it. For someone with no history, that takes a telling context or a given order."""
        request, groups = context.request, self.ranker.scorer.groups
        if len(context.history.threads):
            return request.strategy in RANKED_STRATEGIES
        if request.strategy != "personal" or request.thread:
            return False
        if request.keep_candidates and request.filters.candidates and "order" in groups:
            return True
        return "context" in groups and not request.goal and bool(self._telling(request))

    def _telling(self, request: RecommendRequest) -> list[tuple[int, float]]:
        return self.live.trends.contexts.telling(labels_of(request.context)) if request.context else []
