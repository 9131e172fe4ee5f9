"""The one way from a request to a list. The service's routes, `evaluate` and validation all come through here.

1. Retrieve: a retriever finds candidates among the items that the rules make eligible.
2. Score: `Score` scores the candidates, and the best are kept.
3. Place: caps, pins and the other rules on the list as a whole fill its places, and rank further if they need to.
4. Explain: each item gets its id, its title, its reason and the thread that it serves.

It does no I/O, so a bulk job can use it without a server.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.attributes.values import GROUP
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
from splitrec.model.ranking.candidates import BlendedCandidates, for_all_candidates, with_every_candidate
from splitrec.model.ranking.explain import Explainer, Listed, Row, Threads
from splitrec.model.ranking.exploration import Exploration
from splitrec.model.ranking.goals import set_own_masses
from splitrec.model.ranking.live_catalog import LiveCatalog
from splitrec.model.ranking.newest import Newest
from splitrec.model.ranking.placing import Listing, first_round, place
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.ranking.related import SIMILAR_SHARPNESS, Related
from splitrec.model.ranking.request import NO_HISTORY, RecommendRequest, ThreadedHistory
from splitrec.model.ranking.rotation import Rotated, penalties_of
from splitrec.model.ranking.rows import anchored, strengths, thread_headings
from splitrec.model.ranking.rules import RuleContext, search_params
from splitrec.model.ranking.sources import NO_SOURCE, ModelSource, Source
from splitrec.model.ranking.top_k import TopK
from splitrec.model.ranking.trending import Trending
from splitrec.model.ranking.why_not import Verdict, unknown_item, verdict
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
        asked, requests = requests, [for_all_candidates(own) if own.keep_candidates else own for own in requests]
        groups: dict[tuple[int, bool], list[int]] = {}
        for row, (request, history) in enumerate(zip(requests, histories, strict=True)):
            groups.setdefault((self.live.clock_at(request.at_us), _is_personal(request, history)), []).append(row)
        rankings: dict[int, Ranking] = {}
        for (_, is_personal), rows in groups.items():
            self.live.set_clock(requests[rows[0]].at_us)
            own, own_histories = [requests[row] for row in rows], [histories[row] for row in rows]
            if is_personal:
                own_states = states if len(groups) == 1 else states.take(np.array(rows))
                rankings.update(zip(rows, self._personal(own, own_states, own_histories), strict=True))
            else:
                contexts = map(RuleContext, own, repeat(self.catalog), own_histories)
                rankings.update(zip(rows, map(self._without_threads, contexts), strict=True))
        return [self._finished(rankings[row], request) for row, request in enumerate(asked)]

    def similar(self, item: str, request: RecommendRequest) -> Row:
        """The items whose vectors are nearest to this one's, scored by cosine."""
        request = request._replace(strategy="similar", items=[item])
        rows = self._finished(self._without_threads(RuleContext(request, self.catalog, NO_HISTORY)), request)
        if isinstance(rows, NotFoundError):
            raise rows
        for entry in rows[0].items:
            entry.score = round(entry.score / SIMILAR_SHARPNESS, 5)
        return rows[0]

    def why_not(self, item: str, request: RecommendRequest, states: States, history: ThreadedHistory) -> Verdict:
        """Where an item stands in one user's list. It comes from the sources that the list itself comes from."""
        if (at := self.catalog.find_current(item)) is None:
            return unknown_item(item)
        self.live.set_clock(request.at_us)
        context = RuleContext(request, self.catalog, history)
        user = self._users([request], states, [history])[0] if _is_personal(request, history) else None
        if user is None or request.is_about_items:
            source = self._source_without_threads(context, user)
            if isinstance(source, NotFoundError):
                raise source
        elif request.thread:
            if not (slots := user.slots_asked_for()):
                raise _no_such_thread()
            source = ModelSource(self.ranker, partial(self._row_batch, user, slots), request)
        else:
            source = ModelSource(self.ranker, user.own_batch, request)
        by_thread = partial(self._thread_sources, user) if user and _is_one_list(request) else list
        return verdict(at, self._listing(context, _params(context), source, by_thread))

    def queries(
        self, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
    ) -> QueryBatch:
        at_us, events = np.array([request.at_us for request in requests]), [history.events for history in histories]
        goals = np.array([self.runtime.types.goal(request.goal) for request in requests])
        batch = self.runtime.query(states, events, at_us, any(request.may_repeat for request in requests), goals)
        if any(history.others and history.others.is_negative.any() for history in histories):
            is_liked = np.concatenate([~np.isin(history.events.items, history.turned_down()) for history in histories])
            batch = batch._replace(pulls=batch.pulls * is_liked, is_liked=is_liked)
        for row in np.flatnonzero(goals).tolist():
            if requests[row].may_repeat:
                set_own_masses(batch, row, goals[row], histories[row], self.runtime, self.ranker)
        return batch

    def _users(
        self, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
    ) -> list[_User]:
        batch, users = self.queries(requests, states, histories), []
        for row, counters in enumerate(states.counters.tolist()):
            context = RuleContext(requests[row], self.catalog, histories[row])
            users.append(_User(context, _params(context), Threads(counters, histories[row]), batch, row))
        return users

    def _personal(
        self, requests: Sequence[RecommendRequest], states: States, histories: Sequence[ThreadedHistory]
    ) -> list[Ranking]:
        users = self._users(requests, states, histories)
        # Requests for one list over all threads are the most common, and share their stages.
        whole = [user for user in users if _is_one_list(user.context.request)]
        rankings = dict(zip([user.row for user in whole], self._lists(whole, states), strict=True))
        return [rankings.get(user.row) or self._alone(user) for user in users]

    def _lists(self, users: Sequence[_User], states: States) -> list[Ranking]:
        if not users:
            return []
        batch, counters, lists = users[0].batch, states.counters, []
        if len(rows := [user.row for user in users]) < len(counters):
            batch, counters = batch.take(rows), counters[rows]
        may_repeat = [user.context.request.may_repeat for user in users]
        for user, top in zip(users, self.ranker.top(batch, [user.params for user in users], may_repeat), strict=True):
            source = ModelSource(self.ranker, user.own_batch, user.context.request, (user.params, top))
            top = place(self._listing(user.context, user.params, source, partial(self._thread_sources, user)))
            lists.append(Listed(top, user.context.request, user.threads))
        return [[Row(None, None, None, items)] for items in self._explainer.of_lists(lists, batch, counters)]

    def _alone(self, user: _User) -> Ranking:
        return (
            self._without_threads(user.context, user) if user.context.request.is_about_items else self._by_thread(user)
        )

    def _by_thread(self, user: _User) -> Ranking:
        """The list of the one thread that the request names, or a row for each. No item is in two rows."""
        request, threads, active = user.context.request, user.threads, user.slots()
        if not (slots := user.slots_asked_for()):
            return _no_such_thread()
        batch = self._row_batch(user, slots)
        lists = [Listed(top, request, threads) for top in self._disjoint_tops(user, batch)]
        explained = self._explainer.of_rows(lists, batch, slots)
        strength = dict(zip(active, strengths(user.batch.gates[user.row, active].tolist()), strict=True))
        headings = thread_headings(batch, self.catalog, request.public_fields)
        return [
            Row(threads.id(slot), because, title, items, name, strength[slot])
            for slot, (because, title, name), items in zip(slots, headings, explained, strict=True)
        ]

    def _row_batch(self, user: _User, slots: Sequence[int]) -> QueryBatch:
        batch, settings = user.thread_batch(slots), self._settings
        return anchored(batch, self.ranker.score, float(settings.sharpness)) if settings.has_bounded_products else batch

    def _disjoint_tops(self, user: _User, batch: QueryBatch) -> Iterator[TopK]:
        """A list for each of a batch's threads, without the items of those before it, or their variants."""
        (context, params), request, taken = user[:2], user.context.request, set[int]()
        # All are ranked at once, with some items to spare. One that then runs short is ranked again.
        spare, count = params._replace(length=params.length + request.k), len(batch.gates)
        for at, found in enumerate(
            self.ranker.top(batch, [params, *[spare] * (count - 1)], [request.may_repeat] * count)
        ):
            top = found.take(np.flatnonzero([item not in taken for item in found.items.tolist()])[: params.length])
            is_short = len(top.items) < params.length and len(found.items) == spare.length
            source = ModelSource(self.ranker, partial(batch.take, [at]), request, None if is_short else (params, top))
            top = place(self._listing(context, params, source))
            listed = context.with_variants(top.items) if context.caps.get(GROUP) == 1 else top.items
            taken.update(listed.tolist())
            params = params._replace(hidden=np.concatenate([params.hidden, listed]))
            yield top

    def _thread_sources(self, user: _User) -> list[tuple[int, Source]]:
        slots, request = user.slots(), user.context.request
        if len(slots) < 2:
            return []
        batch = user.thread_batch(slots)
        tops = self.ranker.top(batch, [user.params] * len(slots), [request.may_repeat] * len(slots))
        return [
            (slot, ModelSource(self.ranker, partial(batch.take, [at]), request, (user.params, tops[at])))
            for at, slot in enumerate(slots)
        ]

    def _without_threads(self, context: RuleContext, user: _User | None = None) -> Ranking:
        """A list that is the same for everyone, or is about the request's items."""
        request, causes = context.request, None
        if isinstance(source := self._source_without_threads(context, user), NotFoundError):
            return source
        top = place(self._listing(context, user.params if user else _params(context), source))
        if request.is_about_items:
            causes = self._related.causes(top.items, self._own_items(request), request.strategy == "together")
        return [Row(None, None, None, self._explainer.without_threads(top, request, causes))]

    def _source_without_threads(self, context: RuleContext, user: _User | None) -> Source | NotFoundError:
        request = context.request
        if request.thread:
            return _no_such_thread()
        if not request.is_about_items:
            return Newest(self.catalog, request.at_us) if request.strategy == "newest" else self._trending
        if not len(items := self._own_items(request)):
            return NotFoundError(f"the model does not know {'these items' if len(request.items) > 1 else 'this item'}")
        related = self._related.up_to_date()
        taste = user.own_batch() if user and self._settings.has_bounded_products else None
        batch = (related.together if request.strategy == "together" else related.similar)(items, taste)
        return NO_SOURCE if batch is None else ModelSource(related.ranker, lambda: batch, request)

    def _own_items(self, request: RecommendRequest) -> Ints:
        return np.unique(self.catalog.indexes([item for item in request.items if item not in self.catalog.deleted]))

    def _listing(
        self,
        context: RuleContext,
        params: SearchParams,
        source: Source,
        by_thread: Callable[[], list[tuple[int, Source]]] = list,
    ) -> Listing:
        request = context.request
        if request.candidate_weight and request.candidate_scores:
            source = BlendedCandidates(source, request, self.catalog)
        is_empty = source is NO_SOURCE
        if request.shown and (penalties := penalties_of(context)):
            source, by_thread = Rotated(source, penalties), partial(_rotated_threads, by_thread, penalties)
        if not request.explore or is_empty:
            return Listing(context, params, source, by_thread)
        to_explore = partial(self._exploration.top, request, scored=source.scored)
        return Listing(context, params, source, by_thread, to_explore)

    def _finished(self, ranking: Ranking, request: RecommendRequest) -> Ranking:
        if (request.keep_candidates or request.fields) and not isinstance(ranking, NotFoundError):
            for row in ranking:
                if request.keep_candidates:
                    row.items = with_every_candidate(row.items, request, self.catalog)
                if request.fields:
                    self._explainer.add_fields(row.items, request)
        return ranking

    @cached_property
    def _exploration(self) -> Exploration:
        return Exploration(self.runtime.rows, self.catalog, self.live)

    @cached_property
    def _related(self) -> Related:
        return Related(self.ranker, self._partners)


def _params(context: RuleContext) -> SearchParams:
    return first_round(context, search_params(context))


def _rotated_threads(
    by_thread: Callable[[], list[tuple[int, Source]]], penalties: dict[int, float]
) -> list[tuple[int, Source]]:
    return [(slot, Rotated(source, penalties)) for slot, source in by_thread()]


def _is_personal(request: RecommendRequest, history: ThreadedHistory) -> bool:
    return request.strategy not in ("trending", "newest") and len(history.events) > 0


def _is_one_list(request: RecommendRequest) -> bool:
    return request.strategy == "personal" and not (request.thread or request.in_rows)


def _no_such_thread() -> NotFoundError:
    return NotFoundError("the user has no active thread with this id")
