"""A worker process's background tasks: it swaps in newly published models, syncs its copies and stores its notes."""

import asyncio
import gc
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from splitrec.model.bundle.bundle import Bundle, open_bundle
from splitrec.model.bundle.shared_arrays import release_copies
from splitrec.model.bundle.starter import UNTRAINED, starter_bundle
from splitrec.model.errors import SplitrecError
from splitrec.model.gpu.choice import check_device
from splitrec.model.times import DAY_US, SECOND_US
from splitrec.service import metrics
from splitrec.service.engine import Engine, system_time_us
from splitrec.service.errors import UnavailableError
from splitrec.service.experiments.totals import DEPLOYMENT, SEARCHES, day_name
from splitrec.service.experiments.tracker import Tracker
from splitrec.service.history.recorder import TrendRecorder
from splitrec.service.history.retention import apply_retention
from splitrec.service.log_config import log
from splitrec.service.pacer import Pacer
from splitrec.service.runs import RetrainingMetrics
from splitrec.service.settings import ServiceSettings
from splitrec.service.shop_settings import SettingsReplica
from splitrec.service.stores import open_store

_CATALOG_EVERY_S, _TRENDS_EVERY_S, _TIDY_EVERY_S = 0.25, 0.25, 1.0
_NOTES_EVERY_S, _SEARCHES_EVERY_S = 0.5, 5
_RETRY_DAMAGED_S = 30
# At Python's own 700, the collector walks the objects of every batch in flight, which are about to be freed anyway.
_COLLECT_AFTER_OBJECTS = 50_000


class Worker:
    engine: Engine  # from when it is running

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings, self._store = settings, open_store(settings)
        self._pacer, self._recorder = Pacer(), TrendRecorder(self._store, system_time_us)
        self._tracker = Tracker(self._store, system_time_us)
        self._shop = SettingsReplica(self._store, settings)
        self._models = settings.models
        self._swapping = asyncio.Lock()
        self._refused, self._retry_at_s = "", 0.0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with suppress(UnavailableError):
            await self._shop.sync()
        with suppress(UnavailableError):
            await self._store.check_durability()
        awaits_model = self._settings.awaits_model
        is_followed = awaits_model or self._models.is_published()
        self.engine = self._engine(starter_bundle()) if awaits_model else self._models.open_newest(self._load)
        with suppress(UnavailableError):
            await self._sync_catalog()
            await self.engine.trends.sync()
            await self._tracker.scenarios.sync()
            await self._tracker.sync_clock()
            await self._prepare_searches()
        self._serve(self.engine)
        threadpool_limits(1, "blas")  # idle threads spin. To use more cores, run more workers
        gc.freeze()  # or each full collection would walk the whole catalog
        gc.set_threshold(_COLLECT_AFTER_OBJECTS)
        jobs: list[tuple[float, Callable[[], Awaitable[None]]]] = [
            (_CATALOG_EVERY_S, self._sync_catalog),
            (_CATALOG_EVERY_S, lambda: self.engine.text_search.sync()),
            (_CATALOG_EVERY_S, self._shop.sync),
            (_CATALOG_EVERY_S, self._follow_roles),
            (_TRENDS_EVERY_S, self._sync_trends),
            (_TRENDS_EVERY_S, lambda: self.engine.impressions.look_for_clicks()),
            (_CATALOG_EVERY_S, self._tracker.scenarios.sync),
            (_NOTES_EVERY_S, self._tracker.flush),
            (_SEARCHES_EVERY_S, self._prepare_searches),
            (_TIDY_EVERY_S, self._tidy),
            (_TIDY_EVERY_S, self._tracker.sync_clock),
            (_TIDY_EVERY_S, self._tracker.drop_old_days),
            (_TIDY_EVERY_S, RetrainingMetrics(self._store).sync),
            (_TIDY_EVERY_S, partial(apply_retention, self._store, self._shop, self._pacer)),
        ]
        if is_followed:
            jobs.append((self._models.poll_s, self._follow_models))
        tasks = [asyncio.create_task(_repeat(*job)) for job in jobs]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            self.engine.replays.stop()
            await asyncio.wait(tasks)
            with suppress(UnavailableError):
                await self._recorder.flush()
            await self._tracker.try_flush()
            await self._store.close()
            release_copies()

    async def _sync_catalog(self) -> None:
        await self.engine.replica.sync()

    async def _sync_trends(self) -> None:
        with suppress(UnavailableError):  # a store that is full can still be read
            await self._recorder.flush()
        await self.engine.trends.sync()

    async def _prepare_searches(self) -> None:
        """Builds the text indexes that any worker has needed today or yesterday."""
        now_us = self._tracker.now_us()
        for name, fields in zip(SEARCHES, (None, self._settings.public_fields), strict=True):
            if fields not in self.engine.pipeline.texts.by_fields:
                names = [day_name(DEPLOYMENT, time_us, name) for time_us in (now_us, now_us - DAY_US)]
                if any(await self._store.read_totals(names)):
                    await self.engine.text_search.ready(fields)

    async def _tidy(self) -> None:
        self.engine.replayer.checkpoints.tidy()
        await self._store.tidy()
        await self.engine.replica.fold_deletions()

    async def _follow_roles(self) -> None:
        """Users' states depend on the roles, so new roles get a new engine, as a new model does."""
        async with self._swapping:
            if self._shop.current and self._shop.current.named_types != self.engine.named_types:
                await self._swap_to(await asyncio.to_thread(self._engine, self.engine.bundle))

    async def _follow_models(self) -> None:
        """Loads a newly published model beside the old one, which serves until then, and stays if loading fails."""
        models, wanted = self._models, "?"
        try:
            is_waiting = self.engine.bundle.id == UNTRAINED and not await asyncio.to_thread(models.is_published)
            wanted = UNTRAINED if is_waiting else (await asyncio.to_thread(models.published))[-1]
            if wanted != self.engine.bundle.id:
                if self._is_refused(wanted):
                    return
                async with self._swapping:
                    await self._swap_to(await asyncio.to_thread(models.open, wanted, self._load))
            self._refused = ""
        except Exception as error:
            if not self._is_refused(wanted):
                self._refused, self._retry_at_s = wanted, time.monotonic() + _RETRY_DAMAGED_S
                unforeseen = None if isinstance(error, SplitrecError | OSError) else error
                message = f"the published model cannot be loaded, so the old one stays: {error}"
                log(logging.ERROR, message, unforeseen, model=self.engine.bundle.id, published=wanted)
        metrics.WORKERS_BEHIND.set(bool(self._refused))

    def _is_refused(self, model: str) -> bool:
        return model == self._refused and time.monotonic() < self._retry_at_s

    def _load(self, folder: Path) -> Engine:
        bundle = open_bundle(folder)
        check_device(self._settings.device, bundle.manifest.settings.scoring)
        return self._engine(bundle)

    def _engine(self, bundle: Bundle) -> Engine:
        shared = self._pacer, self._recorder, self._tracker
        named_types = self._shop.current.named_types if self._shop.current else None
        return Engine(bundle, self._store, self._settings, system_time_us, *shared, named_types)

    async def _swap_to(self, engine: Engine) -> None:
        while not engine.replica.is_loaded:
            try:
                await engine.replica.sync()
            except UnavailableError:
                await asyncio.sleep(_CATALOG_EVERY_S)
        with suppress(UnavailableError):
            await engine.trends.sync()
        for fields in list(self.engine.pipeline.texts.by_fields):
            await engine.text_search.ready(fields)
            with suppress(UnavailableError):  # a large index takes a while
                await engine.replica.sync()
        self._serve(engine)
        asyncio.get_running_loop().call_later(2 * self._settings.store_timeout_s, _free_old_model)

    def _serve(self, engine: Engine) -> None:
        metrics.MODEL_WORKERS.labels(self.engine.bundle.id).set(0)
        metrics.MODEL_WORKERS.labels(engine.bundle.id).set(1)
        metrics.LEARNED_UNTIL.set(max(0, engine.bundle.runtime.log_end.time_us) / SECOND_US)
        self.engine.replays.stop()
        self.engine = engine
        shop: dict[str, Any] = {"roles": engine.roles.listed(), "retention_s": self._store.retention_s}
        log(logging.INFO, "serving", model=engine.bundle.id, device=engine.device, url=self._settings.url, **shop)


def _free_old_model() -> None:
    """Collects the model that was swapped out, once its last requests have ended."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()


async def _repeat(pause_s: float, job: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(pause_s)
        try:
            await job()
        except UnavailableError:
            pass  # the store's errors are counted, and requests report them
        except Exception as error:
            log(logging.ERROR, "a background task failed", error)
