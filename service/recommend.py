"""Answering requests for recommendations. Concurrent ones share one read of the store and one run of the pipeline."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from splitrec.model.attributes.filters import OF_CONTEXT
from splitrec.model.context_values import with_defaults
from splitrec.model.errors import NotFoundError
from splitrec.model.gpu.link import USERS_AT_ONCE, CardLink
from splitrec.model.inference.request_inputs import SHOWN_ITEMS
from splitrec.model.ranking.explain import Recommendation
from splitrec.model.ranking.facets import ValueRow
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.presenting import Found, Ranking
from splitrec.model.ranking.request import NO_HISTORY, RecommendRequest, ThreadedHistory, batch_cost
from splitrec.model.ranking.rotation import COUNTED_ITEMS
from splitrec.model.ranking.warnings import warnings_for
from splitrec.model.ranking.why_not import Verdict
from splitrec.model.times import format_time
from splitrec.service import metrics
from splitrec.service.batching import Batcher, NodeBatchers
from splitrec.service.card import on_card
from splitrec.service.errors import UnavailableError
from splitrec.service.history.rebuild import Replays
from splitrec.service.profiles.records import StoredLists, unpack_attributes
from splitrec.service.responses import (
    FacetsReply,
    FacetValue,
    Neighbor,
    RecommendReply,
    RowsReply,
    SimilarReply,
    Source,
)
from splitrec.service.state.cache import CacheEntry, StateCache
from splitrec.service.state.user_state import EMPTY, StateUpdater, UserState
from splitrec.service.stores.base import NO_PROFILE, Profile, Store

Reply = RecommendReply | RowsReply | FacetsReply
Answers = list[Reply | NotFoundError]

_USERS_AT_ONCE = 32


class _Job(NamedTuple):
    requests: Sequence[RecommendRequest]  # of one user
    state: UserState | None  # None if it is to be read from the store

    @property
    def cost(self) -> float:
        return batch_cost(self.requests)

    @property
    def names_thread(self) -> bool:
        """A caller knows a thread by its first event, which a provisional state may not reach back to."""
        return any(request.thread for request in self.requests)


class Recommender:
    def __init__(
        self,
        pipeline: Pipeline,
        card: CardLink | None,
        catalog_changing: asyncio.Lock,
        store: Store,
        cache: StateCache,
        updater: StateUpdater,
        replays: Replays,
        max_wait_s: float,
    ) -> None:
        self._pipeline, self._store, self._cache = pipeline, store, cache
        self._updater, self._replays = updater, replays
        self._card, self._catalog_changing = card, catalog_changing
        self.users_at_once = USERS_AT_ONCE if card else _USERS_AT_ONCE
        self.in_hand = 0  # how many requests are being answered, apart from any that wait for a rebuild
        limits: dict[str, Any] = {"keys": self.users_at_once, "lanes": 2, "limit": 2**12, "max_wait_s": max_wait_s}
        new_batcher = partial(Batcher, "recommendations", self._answer_batch, cost=attrgetter("cost"), **limits)
        self.queue: NodeBatchers[_Job, Answers | CacheEntry] = NodeBatchers(store.node_of, new_batcher)

    async def recommend(self, request: RecommendRequest, visitor: UserState | None = None) -> Reply:
        (reply,) = await self.page([request], visitor)
        if isinstance(reply, NotFoundError):
            raise reply
        return reply

    async def page(self, requests: Sequence[RecommendRequest], visitor: UserState | None = None) -> Answers:
        """Several lists from one reading of their user."""
        job, user = _Job(requests, visitor), requests[0].user or ""
        self.in_hand += 1
        try:
            answer = await self.queue.of(user).do(job)
            if isinstance(answer, CacheEntry) and not job.names_thread:
                job = self._with_profile(job, answer.profile, await self._replays.state_for_read(user, answer))
                answer = await self.queue.of(user).do(job)
        finally:
            self.in_hand -= 1
        while isinstance(answer, CacheEntry):
            job = self._with_profile(job, answer.profile, await self._replays.rebuild(user))
            answer = await self.queue.of(user).do(job)
        return answer

    def takes_profile(self, request: RecommendRequest) -> bool:
        """Whether its user's profile could change a list that has no `rotate`."""
        if any(part.reference and part.reference.source == OF_CONTEXT for part in request.conditions()):
            return True
        return "shown" in self._pipeline.ranker.scorer.groups or bool(self._pipeline.live.trends.contexts.priors)

    def personalized(self, request: RecommendRequest, profile: Profile) -> RecommendRequest:
        """The request with the user's attributes as defaults and, if its list depends on them, their impressions."""
        if profile.attributes:
            attributes = unpack_attributes(profile.attributes)
            winning = {key: attributes[key] for key in request.stored_keys if key in attributes}
            request = request._replace(context={**with_defaults(request.context, attributes), **winning})
        if profile.impressions and (request.rotate or "shown" in self._pipeline.ranker.scorer.groups):
            items = COUNTED_ITEMS if request.rotate else SHOWN_ITEMS
            request = request._replace(impressions=StoredLists.unpack(profile.impressions).newest(request.at_us, items))
        return request

    async def profile_of(self, user: str | None) -> Profile:
        """For a caller that brings the user's state itself, and so must call `personalized` too."""
        return (await self._store.read([user]))[0].profile if user else NO_PROFILE

    async def similar(self, item: str, request: RecommendRequest) -> SimilarReply:
        """The item's alternatives, with scores on the scale of a cosine."""
        if item in self._pipeline.catalog.deleted:
            raise NotFoundError("the model does not know this item")
        reply = await self.recommend(request._replace(strategy="similar", items=[item]), EMPTY)
        assert isinstance(reply, RecommendReply)
        return SimilarReply(item, reply.model, neighbors_of(reply.items, self._pipeline), reply.warnings)

    def empty_list(self, request: RecommendRequest, cause: NotFoundError) -> RecommendReply:
        """For a page, whose other lists are still of use."""
        source = _source_of(request, EMPTY, NO_HISTORY)
        return RecommendReply(request.user, self._cache.model_id, source, format_time(request.at_us), [], [str(cause)])

    async def rankings(
        self, requests: Sequence[RecommendRequest], users: Sequence[UserState]
    ) -> tuple[list[Ranking], list[ThreadedHistory]]:
        """With the users' histories."""
        if not (self._card and self._card.is_up):
            states, histories = self._updater.unpack(users)
            return self._pipeline.recommend(requests, states, histories), histories
        async with self._catalog_changing:
            states, histories = self._updater.unpack(users)
            return await on_card(self._pipeline.steps(requests, states, histories), self._card), histories

    def why_not(self, item: str, request: RecommendRequest, state: UserState) -> Verdict:
        states, (history,) = self._updater.unpack([state])
        return self._pipeline.why_not(item, request, states, history)

    def _with_profile(self, job: _Job, profile: Profile, state: UserState) -> _Job:
        return _Job(
            [self.personalized(request, profile) for request in job.requests] if any(profile) else job.requests, state
        )

    async def _answer_batch(self, jobs: list[_Job]) -> list[Answers | CacheEntry | Exception]:
        """A user whose state is not cached gets their cache entry back, so that their replay holds up nobody else."""
        records = iter(await self._store.read([job.requests[0].user or "" for job in jobs if job.state is None]))
        answers: dict[int, Answers | CacheEntry | Exception] = {}
        ready: dict[int, _Job] = {}
        for at, job in enumerate(jobs):
            if job.state is None:
                try:
                    answers[at] = entry = self._cache.find(next(records))
                    if (state := entry.state) and state.is_provisional:
                        self._replays.rebuild_later(job.requests[0].user or "")
                        state = None if job.names_thread else state
                    job = self._with_profile(job, entry.profile, state) if state else job
                except UnavailableError as error:
                    answers[at] = error
            if job.state:
                ready[at] = job
        if pairs := [(request, job.state) for job in ready.values() for request in job.requests]:
            replies = iter(await self._replies(*zip(*pairs, strict=True)))
            answers.update((at, list(islice(replies, len(job.requests)))) for at, job in ready.items())
        return [answers[at] for at in range(len(jobs))]

    async def _replies(self, requests: Sequence[RecommendRequest], users: Sequence[UserState]) -> Answers:
        rankings, histories = await self.rankings(requests, users)
        sources = list(map(_source_of, requests, users, histories))
        for source in set(sources):
            metrics.LISTS_BY_SOURCE[source].inc(sources.count(source))
        return list(map(self._reply, requests, sources, rankings))

    def _reply(self, request: RecommendRequest, source: Source, rows: Ranking) -> Reply | NotFoundError:
        if isinstance(rows, NotFoundError):
            return rows
        heading = (request.user, self._cache.model_id, source, format_time(request.at_us))
        warnings = warnings_for(request, rows, self._pipeline)
        total = rows.total if isinstance(rows, Found) else None
        if request.facet:
            values = [FacetValue(row.value, row.strength, row.items) for row in rows if isinstance(row, ValueRow)]
            return FacetsReply(*heading, values, warnings, total)
        if request.in_rows:
            return RowsReply(*heading, list(rows), warnings)
        return RecommendReply(*heading, rows[0].items, warnings, total)


def neighbors_of(entries: Sequence[Recommendation], pipeline: Pipeline) -> list[Neighbor]:
    sharpness = pipeline.runtime.policy.similar_sharpness
    return [
        Neighbor(entry.item, round(entry.score / sharpness, 5), entry.title, entry.attributes, entry.reason)
        for entry in entries
    ]


def _source_of(request: RecommendRequest, user: UserState, history: ThreadedHistory) -> Source:
    if request.strategy == "recent":
        return "own"  # the source `recent` has another meaning
    if request.strategy != "personal":
        return request.strategy
    if user.is_provisional:
        return "recent"
    return "threads" if len(history.threads) else "popular"
