"""The engine: one model over one store, with its queues. A request keeps to one engine, and so to one model."""

import time
from collections.abc import Callable, Sequence

from splitrec.model.bundle.bundle import Bundle
from splitrec.model.event_types import Roles
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.service.catalog.replica import CatalogReplica
from splitrec.service.experiments.tracker import Tracker
from splitrec.service.history.bulk import BulkWriter
from splitrec.service.history.events import IncomingEvent
from splitrec.service.history.ingest import Ingestion
from splitrec.service.history.rebuild import Replay, Replays
from splitrec.service.history.rewrite import Rewriter
from splitrec.service.history.snapshot import Snapshots
from splitrec.service.history.write_plan import arrange, plan_write
from splitrec.service.low_priority import LowPriorityPacer
from splitrec.service.pacer import Pacer
from splitrec.service.recommend import Recommender
from splitrec.service.settings import ServiceSettings
from splitrec.service.state.cache import StateCache
from splitrec.service.state.item_codes import ItemCodes
from splitrec.service.state.replay import Replayer
from splitrec.service.state.user_state import EMPTY, StateUpdater
from splitrec.service.stores.base import Store
from splitrec.service.trends.recorder import TrendRecorder
from splitrec.service.trends.replica import TrendReplica


def system_time_us() -> int:
    return time.time_ns() // 1000


class Engine:
    def __init__(
        self,
        bundle: Bundle,
        store: Store,
        settings: ServiceSettings,
        now_us: Callable[[], int] = system_time_us,
        pacer: Pacer | None = None,
        recorder: TrendRecorder | None = None,
        tracker: Tracker | None = None,
    ) -> None:
        """A worker's engines share its `pacer`, its `recorder` and its `tracker`."""
        self.bundle, self.store, self.settings, self.now_us = bundle, store, settings, now_us
        self.tracker = tracker or Tracker(store, now_us, settings.retention_s)
        self.pipeline = Pipeline.of(bundle, settings.device)
        self.replica = CatalogReplica(self.pipeline, store)
        self.trends, self.recorder = TrendReplica(self.pipeline, store), recorder or TrendRecorder(store, now_us)
        runtime, items = self.pipeline.runtime, ItemCodes(self.pipeline, _roles(bundle, settings))
        self.cache = StateCache(bundle.id, items)
        self.updater = StateUpdater(runtime, items)
        self.pacer = pacer or Pacer()
        cache, updater, pacer, recorder = self.cache, self.updater, self.pacer, self.recorder
        self.replayer = replayer = Replayer(runtime, updater.codec, items, self._is_serving)
        self.snapshots = snapshots = Snapshots(store, cache, updater, pacer)
        self.replays = replays = Replays(store, cache, snapshots, replayer)
        self.rewriter = Rewriter(store, cache, updater, snapshots, replayer, replays, recorder, pacer, settings, now_us)
        self.import_pacer = LowPriorityPacer(pacer, self._is_serving)
        writers = (
            self.rewriter,
            BulkWriter(store, cache, updater, snapshots, recorder, self.import_pacer, settings, now_us),
        )
        self.ingestion = Ingestion(
            store, cache, updater, snapshots, replayer, replays, *writers, recorder, settings, now_us
        )
        self.recommender = Recommender(self.pipeline, store, cache, updater, replays, settings.store_timeout_s)

    @property
    def device(self) -> str:
        return self.pipeline.ranker.retriever.device

    async def visit(self, events: Sequence[IncomingEvent]) -> Replay:
        """Replays an anonymous visitor's events as a new user's. Nothing is stored."""
        if not events:
            return Replay([], EMPTY, [])
        await self.pacer.wait()
        plan = plan_write(events, b"", 0, b"", self.now_us())
        items = self.updater.items
        index, kept, _, _ = arrange(
            plan, b"", items.of_events(plan.fresh), self.settings.history_limit, items.goal_codes
        )
        return Replay([plan.fresh[number] for number in kept], *await self.replayer.replay("", index, first=0))

    def _is_serving(self) -> bool:
        """Whether quick requests are in hand, to which long replays and imports give way."""
        return self.recommender.in_hand > 0 or self.ingestion.appends.is_working


def _roles(bundle: Bundle, settings: ServiceSettings) -> Roles:
    """The service's flags add to the bundle's roles, and win where they differ."""
    own, (goals, negatives) = bundle.manifest.settings, settings.roles
    return Roles(
        ignored=frozenset(own.ignore_types),
        goals=frozenset({*own.goal_types, *goals} - set(negatives)),
        negatives=frozenset({*own.negative_types, *negatives} - set(goals)),
        low_ratings=bundle.runtime.types.low_ratings,
    )
