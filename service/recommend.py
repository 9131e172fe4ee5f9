"""Users' recommendations. Concurrent requests share one read of the store and one run of the model."""

from typing import NamedTuple

from service.asks import Ask
from service.batching import Batcher
from service.cache import ProfileCache
from service.errors import UnavailableError
from service.events import Head
from service.profiles import Profile
from service.ranking import Answer, Ranker
from service.replay import Replays
from service.stores.base import Store


class _Job(NamedTuple):
    ask: Ask
    profile: Profile | None  # None until it has been read


class Recommendations:
    def __init__(self, store: Store, cache: ProfileCache, replays: Replays, ranker: Ranker, patience_s: float) -> None:
        self._store, self._cache, self._replays, self._ranker = store, cache, replays, ranker
        self.asks: Batcher[_Job, Answer | int] = Batcher(
            "recommendations", self._answer, keys=32, lanes=2, limit=2**12, patience_s=patience_s
        )

    async def recommend(self, ask: Ask, profile: Profile | None = None) -> Answer:
        """A visitor's profile is given, and a user's is read."""
        answer = await self.asks.do(_Job(ask, profile))
        while isinstance(answer, int):
            replay = await self._replays.replay(ask.user or "", slot=answer)
            answer = await self.asks.do(_Job(ask, replay.profile))
        return answer

    async def _answer(self, jobs: list[_Job]) -> list[Answer | int | Exception]:
        """For a user whose profile takes a replay, the answer is the slot to store it in."""
        records = iter(await self._store.read([ask.user or "" for ask, profile in jobs if profile is None]))
        answers: dict[int, Answer | int | Exception] = {}
        ready = {}
        for at, (ask, profile) in enumerate(jobs):
            if profile is None:
                record = next(records)
                try:
                    profile, answers[at] = self._cache.find(record, Head.unpack(record.head))
                except UnavailableError as error:
                    answers[at] = error
            if profile:
                ready[at] = (ask, profile)
        if ready:
            answers.update(zip(ready, self._ranker.answer(*zip(*ready.values(), strict=True)), strict=True))
        return [answers[at] for at in range(len(jobs))]
