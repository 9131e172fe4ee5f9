"""The one way from a request to a list. The service's routes, `evaluate` and validation all come through here.

1. Retrieve: a retriever finds candidates among the items that the rules make eligible.
2. Score: `Score` scores the candidates, and the best are kept.
3. Apply rules: the reorderings rearrange that list.
4. Explain: each item gets its id, its title and the thread that it serves.

It does no I/O, so a bulk job can use it without a server.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from splitrec.model.arrays import Floats
from splitrec.model.bundle.bundle import Bundle
from splitrec.model.bundle.graphs import Graph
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
from splitrec.model.ranking.explain import NO_THREADS, Row, Threads, explain
from splitrec.model.ranking.exploration import Exploration
from splitrec.model.ranking.goals import set_own_masses
from splitrec.model.ranking.live_catalog import LiveCatalog
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.ranking.request import RecommendRequest, ThreadedHistory
from splitrec.model.ranking.rules import OtherLists, RuleContext, TopK, reorder, search_params
from splitrec.model.ranking.trending import Trending
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.retrieval.exhaustive import ExhaustiveRetriever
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

    def own_batch(self, slot: int | None) -> QueryBatch:
        """A batch of this user alone, with all their threads or with one."""
        batch = self.batch.take([self.row])
        return batch if slot is None else batch.of_thread(slot, self.threads.events(slot))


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
    ) -> None:
        # The live items are this pipeline's alone, though others may share the model.
        self.runtime, self._settings = runtime.with_items(runtime.tables, runtime.catalog), settings
        rows = self.runtime.rows
        self.catalog = LiveCatalog(runtime.catalog, LiveItems(rows, content, settings.unit_vectors))
        self.live = LiveTerms(rows, self.catalog, live_weights)
        head = None if settings.has_bounded_products else runtime.graphs["score"]
        score = Score(rows, head, with_bias=settings.scoring != "paper", live=self.live)
        self.ranker = Ranker(score, open_retriever(score, scan, index, device))
        self._trending = Trending(rows, self.live)

    @staticmethod
    def of(bundle: Bundle, device: str = "cpu") -> "Pipeline":
        parts = bundle.scan, bundle.index, device, bundle.content, bundle.live_weights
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
            is_personal = request.strategy == "personal" and len(history.events) > 0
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
        """The items whose vectors are nearest to this one's, scored by cosine. The item itself counts as seen."""
        if (at := self.catalog.find(item)) is None:
            raise NotFoundError("the model does not know this item")
        items, ranker = np.array([at]), self._cosine_ranker()
        context = RuleContext(request, self.catalog, ThreadedHistory(History(items, items), items))
        (vector,) = ranker.score.rows.vectors(items)
        if not vector.any():
            return Row(None, None, None, [])
        (top,) = ranker.top(QueryBatch.toward(vector / (vector @ vector)), [search_params(context)], [False])
        return explain(reorder(context, top), NO_THREADS, self.catalog)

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
        # Requests for one list over all threads are the most common, and share their retrieval.
        whole = [row for row, request in enumerate(requests) if not (request.thread or request.in_rows)]
        shared = batch if len(whole) == len(users) else batch.take(whole)
        params, may_repeat = [users[row].params for row in whole], [requests[row].may_repeat for row in whole]
        tops = dict(zip(whole, self.ranker.top(shared, params, may_repeat) if whole else [], strict=True))
        return [self._list(user, tops[user.row]) if user.row in tops else self._by_thread(user) for user in users]

    def _list(self, user: _User, top: TopK) -> Ranking:
        others = OtherLists(partial(self._thread_lists, user), partial(self._to_explore, user, user.params))
        return [explain(reorder(user.context, top, others), user.threads, self.catalog)]

    def _by_thread(self, user: _User) -> Ranking:
        """The list of the one thread that the request names, or a row for each. No item is in two rows."""
        wanted, params, rows = user.context.request.thread, user.params, []
        for slot in user.slots():
            if wanted in (None, user.threads.id(slot)):
                top = self._thread_top(user, slot, params)
                top = reorder(user.context, top, OtherLists(to_explore=partial(self._to_explore, user, params, slot)))
                params = params._replace(hidden=np.concatenate([params.hidden, top.items]))
                rows.append(explain(top, user.threads, self.catalog, row_of=slot))
        return rows or _no_such_thread()

    def _thread_lists(self, user: _User) -> list[TopK]:
        slots = user.slots()
        return [self._thread_top(user, slot, user.params) for slot in slots if len(slots) > 1]

    def _thread_top(self, user: _User, slot: int, params: SearchParams) -> TopK:
        return self.ranker.top(user.own_batch(slot), [params], [user.context.request.may_repeat])[0]

    def _to_explore(self, user: _User, params: SearchParams, slot: int | None = None) -> TopK:
        request = user.context.request
        return self._exploration.top(
            request, params, lambda items: self.ranker.scored(user.own_batch(slot), items, request.may_repeat)
        )

    def _for_everyone(self, request: RecommendRequest, history: ThreadedHistory) -> Ranking:
        if request.thread:
            return _no_such_thread()
        context = RuleContext(request, self.catalog, history)
        params = search_params(context)
        others = OtherLists(to_explore=lambda: self._exploration.top(request, params, self._trending.scored))
        return [explain(reorder(context, self._trending.top(params), others), NO_THREADS, self.catalog)]

    @cached_property
    def _exploration(self) -> Exploration:
        return Exploration(self.runtime.rows, self.catalog, self.live)

    def _cosine_ranker(self) -> Ranker:
        """Where all vectors have one length, inner products already rank by cosine. Otherwise they are normalized."""
        if self._settings.has_bounded_products:
            return self.ranker
        own, normalized = self.runtime.rows, self._normalized_ranker.score.rows
        normalized.live, normalized.live_vectors[: own.live] = own.live, _unit(own.live_vectors[: own.live])
        return self._normalized_ranker

    @cached_property
    def _normalized_ranker(self) -> Ranker:
        score = Score(self.runtime.tables._replace(vectors=_unit(self.runtime.tables.vectors)))
        return Ranker(score, ExhaustiveRetriever(score))


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)


def _no_such_thread() -> NotFoundError:
    return NotFoundError("the user has no active thread with this id")
