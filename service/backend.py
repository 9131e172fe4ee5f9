"""What the routes of one worker work with."""

import time
from collections.abc import Callable

from model.runtime.bundle import Bundle
from service.cache import ProfileCache
from service.ingest import Ingestion
from service.profiles import Profiler
from service.recommend import Recommendations
from service.replay import Replays
from service.settings import ServiceSettings
from service.stores.base import Store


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
        self.profiler, self.cache = Profiler(bundle), ProfileCache(bundle.id)
        self.replays = Replays(store, self.profiler, self.cache)
        self.ingestion = Ingestion(store, self.profiler, self.cache, settings, now_us)
        self.recommendations = Recommendations(bundle, store, self.profiler, self.cache, self.replays, settings)
