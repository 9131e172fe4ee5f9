"""Keeps a worker's trends in step with the store's log of counts, and now and then replaces that log by a snapshot."""

import asyncio
import logging
import random
import time
from collections.abc import Iterable

from splitrec.model.counts.counting import CountBatch, unpack_batch
from splitrec.model.counts.trends import Trends
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.times import SECOND_US
from splitrec.service.catalog.replica import CatalogReplica
from splitrec.service.log_config import log
from splitrec.service.stores.base import COUNT_BATCHES_AT_ONCE, Store

# A snapshot is made when the log has outgrown it, or has had a batch for this long. A batch holds short runs of one
# user's items, with no user id, and a snapshot holds only sums.
_SNAPSHOT_AFTER_S = 600
_LEAST_LOG_BYTES = 2**20
_CLOCKS_DIFFER_S = 5


class TrendReplica:
    def __init__(self, pipeline: Pipeline, catalog: CatalogReplica, store: Store) -> None:
        self._live, self._catalog, self._store = pipeline.live, catalog, store
        self._cursor = self._snapshot_number = self._log_bytes = 0
        self._snapshot_due_s: float | None = None
        self._patience = random.uniform(1, 1.5)  # so that workers seldom make one at once
        self._syncing = asyncio.Lock()

    async def sync(self, may_write: bool = True) -> None:
        async with self._syncing:
            while True:
                found = await self._store.read_counts(self._cursor)
                if found.snapshot_number != self._snapshot_number:
                    self._snapshot_number, self._log_bytes, self._snapshot_due_s = found.snapshot_number, 0, None
                if found.snapshot is not None:
                    await self._start_from(found.snapshot)
                    self._cursor = found.snapshot_number
                self._live.trends.move_back_to(found.now_s + _CLOCKS_DIFFER_S)
                self._live.catch_up()
                for number, packed in found.batches:
                    # A batch's number is the store's time when it came.
                    self._add(packed, min(number // SECOND_US, found.now_s) + _CLOCKS_DIFFER_S)
                    self._cursor = number
                    await asyncio.sleep(0)
                if len(found.batches) < COUNT_BATCHES_AT_ONCE:
                    break
            if may_write and self._is_snapshot_due():
                self._log_bytes, self._snapshot_due_s = 0, None
                await self._store.put_snapshot(self._cursor, await asyncio.to_thread(self._live.trends.pack))

    async def _start_from(self, snapshot: bytes) -> None:
        try:
            trends = await asyncio.to_thread(Trends.unpack, snapshot) if snapshot else Trends()
        except ValueError as error:
            log(logging.WARNING, f"{error}, so trends start afresh")
            trends = Trends()
        self._live.start_from(trends)
        self._catch_up(self._live.trends.rows)

    def _add(self, packed: bytes, latest_s: int) -> None:
        """A time after `latest_s` comes from a worker whose clock is ahead."""
        self._log_bytes += len(packed)
        self._snapshot_due_s = self._snapshot_due_s or time.monotonic() + self._patience * _SNAPSHOT_AFTER_S
        try:
            batch = unpack_batch(packed)
        except ValueError as error:
            log(logging.WARNING, f"{error}, and is skipped")
            return
        self._live.trends.add(batch.until(latest_s))
        self._catch_up(batch.ids if isinstance(batch, CountBatch) else ())

    def _catch_up(self, counted: Iterable[str]) -> None:
        self._catalog.add_from_events(counted)
        self._live.catch_up()

    def _is_snapshot_due(self) -> bool:
        if self._snapshot_due_s is None:
            return False
        is_long = self._log_bytes > self._patience * max(_LEAST_LOG_BYTES, self._live.trends.size_bytes)
        return is_long or time.monotonic() > self._snapshot_due_s
