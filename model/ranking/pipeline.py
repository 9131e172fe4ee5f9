"""The one way from a request to a list. The service's routes, `evaluate` and validation all come through here.

1. Retrieve: a retriever finds candidates among the items that the rules make eligible.
2. Score: `Score` scores the candidates, and the best are kept.
3. Apply rules: the reorderings rearrange that list.
4. Explain: each item gets its id, its title, its reason and the thread that it serves.

It does no I/O, so a bulk job can use it without a server.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from splitrec.model.bundle.bundle import Bundle
from splitrec.model.bundle.graphs import Graph
from splitrec.model.bundle.tables import Neighbors
from splitrec.model.errors import NotFoundError
from splitrec.model.history import History
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.runtime import Runtime, States
from splitrec.model.inference.score import Score
from splitrec.model.live.content import NO_CONTENT, ContentModel
from splitrec.model.live.items import LiveItems
from splitrec.model.live.terms import LiveTerms
from splitrec.model.live.weights import LiveWeights
from splitrec.model.ranking.calibration import crowd_offsets, trial_users
from splitrec.model.ranking.explain import Explainer, Listed, Row, Threads
from splitrec.model.ranking.exploration import Exploration
from splitrec.model.ranking.goals import set_own_masses
from splitrec.model.ranking.live_catalog import LiveCatalog
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.ranking.related import SIMILAR_SHARPNESS, Related
from splitrec.model.ranking.request import NO_HISTORY, RecommendRequest, ThreadedHistory
from splitrec.model.ranking.rows import anchored, strengths, thread_headings
from splitrec.model.ranking.rules import OtherLists, RuleContext, reorder, search_params
from splitrec.model.ranking.top_k import TopK
from splitrec.model.ranking.trending import Trending
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.retrieval.factory import open_retriever
from splitrec.model.retrieval.index import Index
from splitrec.model.settings import Settings
from splitrec.model.times import LATEST_US

# One row for each active thread if the request asks for rows, and otherwise a single row.
Ranking = list[Row] | NotFoundError


class _User(NamedTuple):
    """One request of a batch, on its way through the stages."""

    context: RuleContext
    params: SearchParams
    threads: Threads
    batch: QueryBatch
    row: int

    def slots(self) -> list[int]:
        """The active threads' slots, the likeliest first."""
        return sorted(self.threads.slots(), key=lambda slot: -self.batch.gates[self.row, slot])

    def own_batch(self) -> QueryBatch:
        return self.batch.take([self.row])

    def thread_batch(self, slots: Sequence[int]) -> QueryBatch:
        return self.batch.of_threads(self.row, slots, list(map(self.threads.events, slots)))


class Pipeline:
    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        scan: Graph | None,
        index: Index | None = None,
        device: str = "cpu",
        content: ContentModel = NO_CONTENT,
        live_weights: LiveWeights | None = None,
        partners: Neighbors | None = None,
    ) -> None:
        # The live items are this pipeline's alone, though others may share the model.
        self.runtime, self._settings = runtime.with_items(runtime.tables, runtime.catalog), settings
        rows = self.runtime.rows
        self.catalog = LiveCatalog(runtime.catalog, LiveItems(rows, content, settings.unit_vectors))
        self.live = LiveTerms(rows, self.catalog, live_weights)
        head = None if settings.has_bounded_products else runtime.graphs["score"]
        score = Score(rows, head, with_bias=settings.scoring != "paper", live=self.live)
        self.ranker = Ranker(score, open_retriever(score, scan, index, device))
        self._trending, self._partners = Trending(rows, self.live), partners
        self._explainer = Explainer(score, self.catalog, float(settings.sharpness))

    @staticmethod
    def of(bundle: Bundle, device: str = "cpu") -> "Pipeline":
        parts = bundle.scan, bundle.index, device, bundle.content, bundle.live_weights, bundle.partners
        return Pipeline(bundle.runtime, bundle.manifest.settings, *parts).warmed_up()

    def warmed_up(self) -> Self:
        """Runs it once. The first run of a graph or a kernel is slow, and a broken one fails here."""
        if self.catalog.trained:
            states, histories = trial_users(self.runtime)
            for users in (1, len(histories)):
                self.recommend(
                    [RecommendRequest(None, LATEST_US)] * users, states.take(slice(users)), histories[:users]
                )
            self.runtime.advance(self.runtime.start([""]), [History(np.zeros(16, np.int64), np.arange(16))])
            self.ranker.score.crowd_offsets = crowd_offsets(self.runtime, self.ranker, states, histories)
        return self

    def recommend(
        self, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
    ) -> list[Ranking]:
        """Each user's ranking. One with an empty history gets the trending items."""
        groups: dict[tuple[int, bool], list[int]] = {}
        for row, (request, history) in enumerate(zip(requests, histories, strict=True)):
            is_personal = request.strategy != "trending" and len(history.events) > 0
            groups.setdefault((self.live.clock_at(request.at_us), is_personal), []).append(row)
        rankings: dict[int, Ranking] = {}
        for (_, is_personal), rows in groups.items():
            self.live.set_clock(requests[rows[0]].at_us)
            own, own_histories = [requests[row] for row in rows], [histories[row] for row in rows]
            if is_personal:
                own_states = states if len(groups) == 1 else states.take(np.array(rows))
                rankings.update(zip(rows, self._personal(own, own_states, own_histories), strict=True))
            else:
                rankings.update(zip(rows, map(self._for_everyone, own, own_histories), strict=True))
        return [rankings[row] for row in range(len(requests))]

    def similar(self, item: str, request: RecommendRequest) -> Row:
        """The items whose vectors are nearest to this one's, scored by cosine."""
        request = request._replace(strategy="similar", items=[item])
        rows = self._about_items(RuleContext(request, self.catalog, NO_HISTORY), None)
        if isinstance(rows, NotFoundError):
            raise rows
        for entry in rows[0].items:
            entry.score = round(entry.score / SIMILAR_SHARPNESS, 5)
        return rows[0]

    def queries(
        self, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
    ) -> QueryBatch:
        at_us, events = np.array([request.at_us for request in requests]), [history.events for history in histories]
        goals = np.array([self.runtime.types.goal(request.goal) for request in requests])
        batch = self.runtime.query(states, events, at_us, any(request.may_repeat for request in requests), goals)
        if any(history.others for history in histories):
            is_liked = np.concatenate([~np.isin(history.events.items, history.turned_down) for history in histories])
            batch = batch._replace(pulls=batch.pulls * is_liked, is_liked=is_liked)
        for row in np.flatnonzero(goals).tolist():
            if requests[row].may_repeat:
                set_own_masses(batch, row, goals[row], histories[row], self.runtime, self.ranker)
        return batch

    def _personal(
        self, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
    ) -> list[Ranking]:
        batch, users = self.queries(requests, states, histories), []
        for row, counters in enumerate(states.counters.tolist()):
            context = RuleContext(requests[row], self.catalog, histories[row])
            users.append(_User(context, search_params(context), Threads(counters, histories[row]), batch, row))
        # Requests for one list over all threads are the most common, and share their stages.
        whole = [user for user in users if _is_one_list(user.context.request)]
        rankings = dict(zip([user.row for user in whole], self._lists(whole, batch, states), strict=True))
        return [rankings.get(user.row) or self._alone(user) for user in users]

    def _lists(self, users: Sequence[_User], batch: QueryBatch, states: States) -> list[Ranking]:
        if not users:
            return []
        counters, lists = states.counters, []
        if len(rows := [user.row for user in users]) < len(counters):
            batch, counters = batch.take(rows), counters[rows]
        may_repeat = [user.context.request.may_repeat for user in users]
        for user, top in zip(users, self.ranker.top(batch, [user.params for user in users], may_repeat), strict=True):
            to_explore = partial(self._to_explore, user.context.request, user.params, user.own_batch)
            top = reorder(user.context, top, OtherLists(partial(self._thread_lists, user), to_explore))
            lists.append(Listed(top, user.context.request, user.threads))
        return [[Row(None, None, None, items)] for items in self._explainer.of_lists(lists, batch, counters)]

    def _alone(self, user: _User) -> Ranking:
        if not user.context.request.is_about_items:
            return self._by_thread(user)
        return self._about_items(user.context, user.own_batch() if self._settings.has_bounded_products else None)

    def _by_thread(self, user: _User) -> Ranking:
        """The list of the one thread that the request names, or a row for each. No item is in two rows."""
        request, threads, active = user.context.request, user.threads, user.slots()
        if not (slots := [slot for slot in active if request.thread in (None, threads.id(slot))]):
            return _no_such_thread()
        batch = user.thread_batch(slots)
        if self._settings.has_bounded_products:
            batch = anchored(batch, self.ranker.score, float(self._settings.sharpness))
        lists = [Listed(top, request, threads) for top in self._disjoint_tops(user, batch)]
        explained = self._explainer.of_rows(lists, batch, slots)
        strength = dict(zip(active, strengths(user.batch.gates[user.row, active].tolist()), strict=True))
        headings = thread_headings(batch, self.catalog)
        return [
            Row(threads.id(slot), because, title, items, name, strength[slot])
            for slot, (because, title, name), items in zip(slots, headings, explained, strict=True)
        ]

    def _disjoint_tops(self, user: _User, batch: QueryBatch) -> Iterator[TopK]:
        """A list for each of a batch's threads, without the items of those before it."""
        request, params, taken = user.context.request, user.params, set[int]()
        # All are ranked at once, with some items to spare. One that then runs short is ranked again.
        spare, count = params._replace(length=params.length + request.k), len(batch.gates)
        for at, found in enumerate(
            self.ranker.top(batch, [params, *[spare] * (count - 1)], [request.may_repeat] * count)
        ):
            own_batch = partial(batch.take, [at])
            top = found.take(np.flatnonzero([item not in taken for item in found.items.tolist()])[: params.length])
            if len(top.items) < params.length and len(found.items) == spare.length:
                (top,) = self.ranker.top(own_batch(), [params], [request.may_repeat])
            top = reorder(
                user.context, top, OtherLists(to_explore=partial(self._to_explore, request, params, own_batch))
            )
            taken.update(top.items.tolist())
            params = params._replace(hidden=np.concatenate([params.hidden, top.items]))
            yield top

    def _thread_lists(self, user: _User) -> list[TopK]:
        slots, may_repeat = user.slots(), user.context.request.may_repeat
        if len(slots) < 2:
            return []
        return self.ranker.top(user.thread_batch(slots), [user.params] * len(slots), [may_repeat] * len(slots))

    def _to_explore(self, request: RecommendRequest, params: SearchParams, batch: Callable[[], QueryBatch]) -> TopK:
        scored = partial(self.ranker.scored, batch(), include_seen=request.may_repeat)
        return self._exploration.top(request, params, scored)

    def _about_items(self, context: RuleContext, taste: QueryBatch | None) -> Ranking:
        """The alternatives to the request's items, or what is had with them."""
        request, related, params = context.request, self._related.up_to_date(), search_params(context)
        if not len(items := np.unique(self.catalog.indexes(request.items))):
            return NotFoundError(f"the model does not know {'these items' if len(request.items) > 1 else 'this item'}")
        is_together = request.strategy == "together"
        if (batch := related.together(items, taste) if is_together else related.similar(items, taste)) is None:
            return [Row(None, None, None, [])]
        (top,) = related.ranker.top(batch, [params], [request.may_repeat])
        scored = partial(related.ranker.scored, batch, include_seen=request.may_repeat)
        top = reorder(context, top, OtherLists(to_explore=lambda: self._exploration.top(request, params, scored)))
        causes = related.causes(top.items, items, is_together)
        return [Row(None, None, None, self._explainer.without_threads(top, request, causes))]

    def _for_everyone(self, request: RecommendRequest, history: ThreadedHistory) -> Ranking:
        if request.thread:
            return _no_such_thread()
        context = RuleContext(request, self.catalog, history)
        if request.is_about_items:
            return self._about_items(context, None)
        params = search_params(context)
        others = OtherLists(to_explore=lambda: self._exploration.top(request, params, self._trending.scored))
        top = reorder(context, self._trending.top(params), others)
        return [Row(None, None, None, self._explainer.without_threads(top, request))]

    @cached_property
    def _exploration(self) -> Exploration:
        return Exploration(self.runtime.rows, self.catalog, self.live)

    @cached_property
    def _related(self) -> Related:
        return Related(self.ranker, self._partners)


def _is_one_list(request: RecommendRequest) -> bool:
    return request.strategy == "personal" and not (request.thread or request.in_rows)


def _no_such_thread() -> NotFoundError:
    return NotFoundError("the user has no active thread with this id")
