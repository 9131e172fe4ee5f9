"""Keeps a worker's live catalog in step with the changes to items that the store holds."""

import asyncio
import logging
from collections.abc import Iterable, Sequence

from splitrec.model.ranking.pipeline import Pipeline
from splitrec.service import metrics
from splitrec.service.catalog.items import (
    DELETED,
    bundled_fields,
    description_of,
    filterable,
    is_damaged,
    item_of,
    readable_fields,
)
from splitrec.service.log_config import log
from splitrec.service.responses import Item
from splitrec.service.stores.base import PAGE, Cursor, ItemRecord, Store


class CatalogReplica:
    def __init__(self, pipeline: Pipeline, store: Store) -> None:
        self._bundled = pipeline.runtime.catalog
        self._live = pipeline.catalog
        self._terms = pipeline.live
        self._store = store
        self.is_loaded = False  # until then, lists would include items that are unavailable
        self._cursor, self._syncing = Cursor(), asyncio.Lock()
        self._changed: set[int] = set()
        self._unconfirmed: set[int] = set()  # changed here, though the store may have lost that change
        self._unconfirmed_live: set[str] = set()

    async def put(self, records: Sequence[ItemRecord]) -> None:
        await self._store.put_items(records)
        await self.sync()

    async def read(self, item: str) -> Item | None:
        """Reads an item from the store, which also has items that the model lacks."""
        record = await self._store.read_item(item)
        return (
            item_of(record or ItemRecord(item), self._bundled) if record or self._live.find(item) is not None else None
        )

    async def sync(self) -> None:
        """Applies the changes since the last call. If the store has lost some, it reads them all again."""
        async with self._syncing:
            while True:
                records, self._cursor, lost = await self._store.item_changes(self._cursor)
                if lost:
                    self._unconfirmed, self._changed = self._unconfirmed | self._changed, set()
                    self._unconfirmed_live = set(self._live.live_items.row_of)
                    self._live.deleted.clear()
                self._changed.update(self._apply(records))
                if len(records) < PAGE:
                    break
            for item in self._unconfirmed_live:
                self._live.remove_live(item)
            self._apply(ItemRecord(self._bundled.ids[at]) for at in self._unconfirmed - self._changed)
            self._unconfirmed, self._unconfirmed_live, self.is_loaded = set(), set(), True
            metrics.LIVE_ITEMS.set(len(self._live.live_items.row_of))

    def _apply(self, records: Iterable[ItemRecord]) -> list[int]:
        """Gives the rows of those items that the bundle has."""
        indexes, damaged = [], 0
        for record in records:
            stored, item = readable_fields(record), record.item
            damaged += is_damaged(record, stored)
            if (at := self._bundled.index.get(item)) is not None:
                indexes.append(at)
            self._unconfirmed_live.discard(item)
            if stored.get(DELETED):
                self._live.delete(item)
            else:
                known = bundled_fields(item, self._bundled) | stored
                self._live.put(item, *description_of(known), filterable(known))
        if damaged:
            log(logging.WARNING, "stored items have damaged fields, which count as not set", items=damaged)
        self._terms.catch_up()
        return indexes
