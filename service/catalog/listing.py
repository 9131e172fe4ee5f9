"""The whole catalog in pages, in the order of its ids."""

import asyncio
from bisect import bisect_right
from heapq import merge

import orjson

from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.service.catalog.items import as_item
from splitrec.service.low_priority import LowPriorityPacer
from splitrec.service.responses import Item, ItemsPage

_PAGE_BYTES = 4 * 2**20  # a page ends early once it is this large


async def items_after(
    after: str, limit: int, bundled: Catalog, catalog: LiveCatalog, pacer: LowPriorityPacer
) -> ItemsPage:
    trained = await asyncio.to_thread(lambda: bundled.sorted_ids)
    both = trained, catalog.live_items.sorted_ids
    later = [map(ids.__getitem__, range(bisect_right(ids, after), len(ids))) for ids in both]
    items: list[Item] = []
    size_bytes = 0
    for item in merge(*later):
        await pacer.wait()
        if (at := catalog.find_current(item)) is None:
            continue
        if len(items) == limit or size_bytes > _PAGE_BYTES:
            return ItemsPage(items, items[-1].item)
        description = catalog.titles[at], catalog.categories[at], bool(catalog.available[at])
        items.append(as_item(item, description, catalog.fields.of_item(at), at < catalog.trained))
        size_bytes += len(orjson.dumps(items[-1]))
    return ItemsPage(items, None)
