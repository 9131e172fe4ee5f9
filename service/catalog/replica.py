"""Keeps a worker's live catalog in step with the changes to items that the store holds."""

import asyncio
import logging
from collections.abc import Iterable, Sequence

from splitrec.model.catalog.live_catalog import Listed
from splitrec.model.errors import SplitrecError
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.service import metrics
from splitrec.service.catalog.deletions import pack_deletions, unpack_deletions
from splitrec.service.catalog.items import (
    DELETED,
    bundled_fields,
    description_of,
    filterable,
    is_damaged,
    is_described,
    item_of,
    readable_fields,
)
from splitrec.service.log_config import log
from splitrec.service.responses import Item
from splitrec.service.stores.base import PAGE, Cursor, Document, ItemRecord, Store

# Once twice so many deletions have records, all but the newest so many are folded.
_DELETION_RECORDS_KEPT = 500


class CatalogReplica:
    def __init__(self, pipeline: Pipeline, store: Store) -> None:
        self._bundled = pipeline.runtime.catalog
        self._live = pipeline.catalog
        self._terms = pipeline.live
        self._store = store
        self.is_loaded = False  # until then, lists would include items that are unavailable
        self._cursor, self._syncing = Cursor(), asyncio.Lock()
        self.changing = asyncio.Lock()  # a batch of lists holds it while it waits for a GPU
        self._changed: set[int] = set()
        self._unconfirmed: set[int] = set()  # changed here, though the store may have lost that change
        self._unconfirmed_live: set[str] = set()
        self._deletion_records: dict[str, int] = {}  # the oldest first, each with a number not below its change's
        self._folded: list[str] = []
        self._folded_stamp = b""
        self._has_descriptions = False
        self._from_events: set[str] = set()  # live items that the shop has not sent

    async def put(self, records: Sequence[ItemRecord]) -> None:
        await self._store.put_items(records)
        await self.sync()

    async def read(self, item: str) -> Item | None:
        """Reads an item from the store, which also has items that the model lacks."""
        if record := await self._store.read_item(item):
            return item_of(record, self._bundled)
        await self.sync()
        return None if self._live.find_current(item) is None else item_of(ItemRecord(item), self._bundled)

    def add_from_events(self, counted: Iterable[str]) -> None:
        """With neither a model nor a catalog, nothing else says what is an item. Any that has been counted is one."""
        if self._live.trained or self._has_descriptions:
            return
        new = [item for item in counted if self._live.find(item) is None and item not in self._live.deleted]
        self._live.put_all(dict.fromkeys(new, (None, [], True, {})))
        self._from_events.update(new)
        if len(self._from_events) > len(still_counted := self._terms.trends.rows):
            for item in self._from_events - still_counted.keys():
                self._live.remove_live(item)
                self._from_events.remove(item)

    async def sync(self) -> None:
        """Applies the changes since the last call. If the store has lost some, it reads them all again."""
        async with self._syncing:
            while True:
                records, self._cursor, lost = await self._store.item_changes(self._cursor)
                if lost:
                    self._doubt_everything()
                async with self.changing:
                    self._changed.update(self._apply(records))
                if len(records) < PAGE:
                    break
            folded = await self._store.read_document("deletions", self._folded_stamp)
            async with self.changing:
                for item in self._unconfirmed_live:
                    self._live.remove_live(item)
                self._apply(ItemRecord(self._bundled.ids[at]) for at in self._unconfirmed - self._changed)
            self._unconfirmed, self._unconfirmed_live = set(), set()
            if folded.stamp != self._folded_stamp:
                await self._apply_folded(folded)
            self.is_loaded = True
            metrics.LIVE_ITEMS.set(len(self._live.live_items.row_of))

    async def fold_deletions(self) -> None:
        """The document comes first, so a deletion is never in neither place."""
        if len(self._deletion_records) < 2 * _DELETION_RECORDS_KEPT:
            return
        async with self._syncing:
            if not (items := list(self._deletion_records)[:-_DELETION_RECORDS_KEPT]):
                return
            still_deleted = [item for item in dict.fromkeys([*self._folded, *items]) if item in self._live.deleted]
            packed = await asyncio.to_thread(pack_deletions, still_deleted, self._bundled.index)
            if await self._store.write_document("deletions", self._folded_stamp, Document.of(packed)):
                await self._store.drop_items(items, self._deletion_records[items[-1]])
        await self.sync()

    def _doubt_everything(self) -> None:
        self._unconfirmed, self._changed = self._unconfirmed | self._changed, set()
        self._unconfirmed_live = self._live.live_items.row_of.keys() - self._from_events
        self._live.deleted.clear()
        self._deletion_records, self._folded, self._folded_stamp = {}, [], b""

    def _apply(self, records: Iterable[ItemRecord]) -> list[int]:
        """The records are of distinct items. Gives the rows of those that the bundle has."""
        indexes, damaged, was_full = [], 0, self._live.live_items.is_full
        listed: dict[str, Listed] = {}
        for record in records:
            stored, item = readable_fields(record), record.item
            damaged += is_damaged(record, stored)
            if (at := self._bundled.index.get(item)) is not None:
                indexes.append(at)
            self._unconfirmed_live.discard(item)
            self._from_events.discard(item)
            self._deletion_records.pop(item, None)
            if stored.get(DELETED):
                self._live.delete(item)
                self._deletion_records[item] = self._cursor.number
            else:
                known = stored if at is None else bundled_fields(item, self._bundled) | stored
                listed[item] = (*description_of(known), filterable(known))
                self._has_descriptions = self._has_descriptions or is_described(stored)
        self._live.put_all(listed)
        while self._has_descriptions and self._from_events:
            self._live.remove_live(self._from_events.pop())
        if self._live.live_items.is_full and not was_full:
            log(logging.ERROR, "there are too many items that the model lacks, so some are not served. Train on them")
        if damaged:
            log(logging.WARNING, "stored items have damaged fields, which count as not set", items=damaged)
        self._terms.catch_up()
        return indexes

    async def _apply_folded(self, document: Document) -> None:
        try:
            self._folded = unpack_deletions(document.packed)
        except SplitrecError as error:
            log(logging.ERROR, f"{error}, so the older of them may come back")
            self._folded = list(self._live.deleted)
        live, named = self._live, set(self._folded)
        live.deleted.intersection_update(named | self._deletion_records.keys())
        self._deletion_records = {item: at for item, at in self._deletion_records.items() if item not in named}
        unnoticed = named - live.deleted
        # An item whose record this worker has seen was either brought back, or deleted while the worker was behind.
        in_doubt = {item for item in unnoticed if self._had_record(item)}
        await self._delete_folded(unnoticed - in_doubt)
        for item in in_doubt:
            if not await self._store.read_item(item):
                await self._delete_folded({item})
        self._folded_stamp = document.stamp

    def _had_record(self, item: str) -> bool:
        at = self._live.find(item)
        return at in self._changed or (at is not None and at >= self._live.trained and item not in self._from_events)

    async def _delete_folded(self, items: set[str]) -> None:
        async with self.changing:
            for item in items:
                self._live.delete(item)
                if (at := self._bundled.index.get(item)) is not None:
                    self._changed.add(at)
            self._terms.catch_up()
