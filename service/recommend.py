"""Users' recommendations. Concurrent requests share one read of the store and one run of the model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model.arrays import Floats
from model.runtime.bundle import Bundle
from model.state_layout import COUNT, FIRST_STEP, LAST_ITEM
from model.times import format_time
from service import trails
from service.batching import Batcher
from service.cache import ProfileCache
from service.errors import UnavailableError
from service.events import Event, Head
from service.profiles import EMPTY, Extension, Profile, Profiler
from service.replay import Replays
from service.replies import Recommendation, RecommendReply, Source
from service.scoring.base import Top, Want
from service.scoring.choice import open_scorer
from service.selections import Selections
from service.settings import ServiceSettings
from service.stores.base import Store


class Ask(NamedTuple):
    user: str
    at_us: int
    k: int = 10
    offset: int = 0
    include_seen: bool = False
    exclude: Sequence[str] = ()
    categories: Sequence[str] = ()


class _Job(NamedTuple):
    ask: Ask
    profile: Profile | None  # None until it has been read


class Recommendations:
    def __init__(
        self,
        bundle: Bundle,
        store: Store,
        profiler: Profiler,
        cache: ProfileCache,
        replays: Replays,
        settings: ServiceSettings,
    ) -> None:
        self._bundle, self._store, self._profiler, self._cache, self._replays = bundle, store, profiler, cache, replays
        self._scorer = open_scorer(bundle, settings.device)
        self._selections = Selections(bundle.catalog, bundle.recommender.tables.popularity)
        self._asks: Batcher[_Job, RecommendReply | int] = Batcher(
            "requests", self._answer, keys=32, lanes=2, limit=2**12, patience_s=settings.store_timeout_s
        )
        self._warm_up()

    async def recommend(self, ask: Ask) -> RecommendReply:
        answer = await self._asks.do(_Job(ask, None))
        while isinstance(answer, int):
            answer = await self._asks.do(_Job(ask, (await self._replays.replay(ask.user, slot=answer)).profile))
        return answer

    async def _answer(self, jobs: list[_Job]) -> list[RecommendReply | int | Exception]:
        """For a user whose profile takes a replay, the answer is the slot to store it in."""
        records = iter(await self._store.read([ask.user for ask, profile in jobs if profile is None]))
        answers: dict[int, RecommendReply | int | Exception] = {}
        ready = {}
        for at, (ask, profile) in enumerate(jobs):
            if profile is None:
                record = next(records)
                try:
                    profile, answers[at] = self._cache.find(record, Head.unpack(record.head))
                except UnavailableError as error:
                    answers[at] = error
            if profile == EMPTY:
                answers[at] = self._popular(ask)
            elif profile:
                ready[at] = (ask, profile)
        if ready:
            answers.update(zip(ready, self._personal(*zip(*ready.values(), strict=True)), strict=True))
        return [answers[at] for at in range(len(jobs))]

    def _personal(self, asks: Sequence[Ask], profiles: Sequence[Profile]) -> list[RecommendReply]:
        states = self._profiler.states(profiles)
        marks = states.marks.tolist()
        steps = [trails.steps_of(profile.trail, own[-1][COUNT]) for profile, own in zip(profiles, marks, strict=True)]
        if not any(steps):
            return list(map(self._popular, asks))
        at_us = np.array([ask.at_us for ask in asks])
        outlook = self._bundle.recommender.outlook(states, list(map(trails.history_of, steps)), at_us)
        tops = self._scorer.top(outlook, list(map(self._want, asks)))
        return list(map(self._explained, asks, tops, marks, steps))

    def _explained(self, ask: Ask, top: Top, marks: list[list[int]], steps: bytes) -> RecommendReply:
        if not steps:
            return self._popular(ask)
        ids, titles = self._bundle.catalog.ids, self._bundle.catalog.titles
        items, scores, slots = (
            column[ask.offset :].tolist() for column in (top.items, _rounded(top.scores), top.slots)
        )
        threads: dict[int, tuple[str | None, str | None]] = {len(marks) - 1: (None, None)}  # general taste
        for slot in set(slots) - threads.keys():
            threads[slot] = trails.thread_id(steps, marks[slot][FIRST_STEP]), ids[marks[slot][LAST_ITEM]]
        listed = [
            Recommendation(ids[item], score, thread, because, titles[item])
            for item, score, (thread, because) in zip(items, scores, map(threads.__getitem__, slots), strict=True)
        ]
        return self._reply(ask, "threads", listed)

    def _popular(self, ask: Ask) -> RecommendReply:
        ids, titles = self._bundle.catalog.ids, self._bundle.catalog.titles
        items, scores = self._selections.popular(self._want(ask))
        listed = [
            Recommendation(ids[item], score, None, None, titles[item])
            for item, score in zip(items.tolist(), _rounded(scores).tolist(), strict=True)
        ]
        return self._reply(ask, "popular", listed[ask.offset :])

    def _want(self, ask: Ask) -> Want:
        excluded, allowed = self._selections.known(ask.exclude), self._selections.in_categories(ask.categories)
        return Want(ask.offset + ask.k, ask.include_seen, excluded, allowed)

    def _reply(self, ask: Ask, source: Source, items: list[Recommendation]) -> RecommendReply:
        return RecommendReply(ask.user, self._bundle.id, source, format_time(ask.at_us), items)

    def _warm_up(self) -> None:
        """The first run of a graph or a GPU kernel is slow, and a worker is not ready before it."""
        event = Event("", self._bundle.catalog.ids[0], None, 1)
        ((profile, _),) = self._profiler.extend([Extension("", EMPTY, [event])])
        for batch in (1, 8):
            self._personal([Ask("", event.time_us)] * batch, [profile] * batch)


def _rounded(scores: Floats) -> NDArray[np.float64]:
    return np.rint(scores * np.float64(1e5)) / 1e5
