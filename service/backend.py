"""What the routes work with: one model, over one store. A request keeps to one backend, and so to one model."""

import time
from collections.abc import Callable, Sequence

from model.runtime.bundle import Bundle
from service.cache import ProfileCache
from service.events import Incoming
from service.ingest import Ingestion
from service.plans import plan_replay
from service.profiles import EMPTY, Profiler
from service.ranking import Ranker
from service.recommend import Recommendations
from service.replay import Replay, Replays
from service.scoring.choice import open_scorer, warm_up
from service.settings import ServiceSettings
from service.shelf import Shelf
from service.similar import Similar
from service.stores.base import Store, StoredHistory


def system_time_us() -> int:
    return time.time_ns() // 1000


class Backend:
    def __init__(
        self,
        bundle: Bundle,
        store: Store,
        settings: ServiceSettings,
        now_us: Callable[[], int] = system_time_us,
    ) -> None:
        self.bundle, self.store, self.settings, self.now_us = bundle, store, settings, now_us
        self.profiler = Profiler(
            bundle, lambda: self.recommendations.asks.is_working or self.ingestion.appends.is_working
        )
        self.cache, self.shelf = ProfileCache(bundle.id), Shelf(bundle, store)
        self.scorer = open_scorer(bundle, settings.device)
        self.similar = Similar(bundle, self.scorer, self.shelf)
        self.replays = Replays(store, self.profiler, self.cache)
        self.ingestion = Ingestion(store, self.profiler, self.cache, settings, now_us)
        ranker = Ranker(bundle, self.profiler, self.scorer, self.shelf)
        self.recommendations = Recommendations(store, self.cache, self.replays, ranker, settings.store_timeout_s)
        warm_up(bundle, self.scorer)

    async def visit(self, events: Sequence[Incoming]) -> Replay:
        """What a new user's history would be after these events. Nothing is stored."""
        if not events:
            return Replay([], EMPTY, [])
        plan = plan_replay("", events, StoredHistory(None, []), self.now_us(), self.settings.history_limit)
        return Replay(list(plan.extension.events), *await self.profiler.extend_in_turns(plan.extension))
