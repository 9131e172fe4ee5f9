"""The engine: one model over one store, with its queues. A request keeps to one engine, and so to one model."""

import time
from collections.abc import Callable, Sequence

from splitrec.model.bundle.bundle import Bundle
from splitrec.model.event_types import NamedTypes, Roles
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.times import SECOND_US
from splitrec.service.card import open_link
from splitrec.service.catalog.replica import CatalogReplica
from splitrec.service.catalog.text_search import TextSearch
from splitrec.service.events import IncomingEvent
from splitrec.service.experiments.tracker import Tracker
from splitrec.service.history.bulk import BulkWriter
from splitrec.service.history.ingest import Ingestion
from splitrec.service.history.rebuild import Replay, Replays
from splitrec.service.history.recorder import TrendRecorder
from splitrec.service.history.rewrite import Rewriter
from splitrec.service.history.snapshot import Snapshots
from splitrec.service.history.write_plan import Past, arrange, plan_write
from splitrec.service.low_priority import LowPriorityPacer
from splitrec.service.pacer import Pacer
from splitrec.service.profiles.impressions import Impressions
from splitrec.service.recommend import Recommender
from splitrec.service.settings import ServiceSettings
from splitrec.service.state import archived_items
from splitrec.service.state.cache import StateCache
from splitrec.service.state.item_codes import ItemCodes
from splitrec.service.state.replay import Replayer
from splitrec.service.state.user_state import EMPTY, StateUpdater
from splitrec.service.stores.base import Store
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
        named_types: NamedTypes | None = None,
    ) -> None:
        """A worker's engines share its `pacer`, its `recorder` and its `tracker`.

        `named_types` are the store's. With None, as before the store has been read, the flags stand in for them.
        """
        self.named_types, self.roles = named_types, _roles(bundle, named_types or settings.named_types)
        self.bundle, self.store, self.settings, self.now_us = bundle, store, settings, now_us
        self.tracker = tracker or Tracker(store, now_us)
        self.pipeline = Pipeline.of(bundle)
        self.card = open_link(self.pipeline, bundle, settings.device)
        self.replica = CatalogReplica(self.pipeline, store)
        self.trends = TrendReplica(self.pipeline, self.replica, store)
        self.recorder = recorder or TrendRecorder(store, now_us)
        runtime, items = self.pipeline.runtime, ItemCodes(self.pipeline, self.roles)
        self.cache = StateCache(bundle.id, items)
        self.updater = StateUpdater(runtime, items)
        self.pacer = pacer or Pacer()
        cache, updater, pacer, recorder = self.cache, self.updater, self.pacer, self.recorder
        self.replayer = replayer = Replayer(runtime, updater.codec, items, self._is_serving)
        self.pipeline.texts.language = settings.search_language
        self.snapshots = snapshots = Snapshots(store, cache, updater, pacer)
        self.replays = replays = Replays(store, cache, snapshots, replayer)
        self.rewriter = Rewriter(store, cache, updater, snapshots, replayer, replays, recorder, pacer, settings, now_us)
        self.import_pacer = LowPriorityPacer(pacer, self._is_serving)
        self.text_search = TextSearch(self.pipeline.texts, self.import_pacer)
        writers = (
            self.rewriter,
            BulkWriter(store, cache, updater, snapshots, recorder, self.import_pacer, settings, now_us),
        )
        self.ingestion = Ingestion(
            store, cache, updater, snapshots, replayer, replays, *writers, recorder, settings, now_us
        )
        self.impressions = Impressions(
            store, snapshots, items, self.pipeline, recorder, settings.store_timeout_s, now_us
        )
        self.recommender = Recommender(
            self.pipeline, self.card, self.replica.changing, store, cache, updater, replays, settings.store_timeout_s
        )

    @property
    def device(self) -> str:
        return "cuda" if self.card and self.card.is_up else "cpu"

    def latest_us(self) -> int:
        """The latest time that a request may give for something that has happened."""
        return self.now_us() + self.settings.max_future_s * SECOND_US

    async def visit(self, events: Sequence[IncomingEvent]) -> Replay:
        """Replays an anonymous visitor's events as a new user's. Nothing is stored."""
        if not events:
            return Replay([], EMPTY, [])
        await self.pacer.wait()
        items = self.updater.items
        plan = plan_write(events, b"", Past(), items.key_of, self.now_us())
        arranged = arrange(plan, b"", items.of_events(plan.fresh), self.settings.history_limit, self.roles)
        state, assignments = await self.replayer.replay("", arranged.event_index, first=0)
        if arranged.trimmed:
            state = state._replace(archived=archived_items.extended(b"", arranged.trimmed_records))
        return Replay([plan.fresh[number] for number in arranged.kept], state, assignments)

    def _is_serving(self) -> bool:
        """Whether quick requests are in hand, to which long replays and imports give way."""
        return self.recommender.in_hand > 0 or self.ingestion.appends.is_working


def _roles(bundle: Bundle, named_types: NamedTypes) -> Roles:
    """The store's types add to the bundle's, and win where they differ."""
    trained = bundle.manifest.settings.roles
    return Roles(trained.named.extended(named_types), trained.ignored, bundle.runtime.types.low_ratings)
