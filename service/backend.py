"""What the routes of one worker work with."""

import time
from collections.abc import Callable

from model.runtime.bundle import Bundle
from service.cache import ProfileCache
from service.settings import ServiceSettings
from service.stores.base import Store
from service.work import WorkQueue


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
        self.cache = ProfileCache(bundle)
        # Apart, so that a flood of late events cannot hold up those that come in order.
        self.replays = WorkQueue("replays", limit=256)
        self.batches = WorkQueue("batches of events", limit=64)

    async def close(self) -> None:
        self.replays.close()
        self.batches.close()
        await self.store.close()
