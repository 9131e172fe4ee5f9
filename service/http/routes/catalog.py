"""The routes that change and show the catalog."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from splitrec.model.errors import NotFoundError
from splitrec.service.catalog.items import pack_item
from splitrec.service.http import examples
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routing import CurrentEngine, fast_path, guarded_router
from splitrec.service.http.schemas import ItemBatch, ItemChange, ItemChanges, ItemInPath
from splitrec.service.responses import Item, ItemsReply
from splitrec.service.stores.base import ItemRecord

router = guarded_router("admin")

_CHANGES: TypeAdapter[list[ItemChange]] = TypeAdapter(ItemChanges)


async def _read_changes(request: LimitedRequest) -> tuple[LimitedRequest, list[ItemChange]]:
    return request, await request.load_batch(_CHANGES)


def _packed(changes: Sequence[ItemChange], _: int) -> list[ItemRecord]:
    return [pack_item(change.item, change.model_dump(exclude_unset=True)) for change in changes]


@router.put("/items", **examples.docs(examples.ITEMS_REPLY, body=examples.ITEM_CHANGES))
@fast_path(_read_changes)
async def put_items(request: LimitedRequest, changes: ItemBatch) -> ItemsReply:
    """Set items' titles, categories and availability. They override the bundle's, and outlast it. Safe to repeat.

    An item that the bundle lacks becomes live: it is recommended at once, by its content and its users.
    """
    engine, records = request.engine, await request.pacer.in_groups(changes, _packed)
    await engine.replica.put(records)
    return ItemsReply(len(records), sum(record.item not in engine.bundle.catalog.index for record in records))


@router.get("/items/{item:text}", **examples.docs(examples.ITEM, 404, 422))
async def get_item(engine: CurrentEngine, item: ItemInPath) -> Item:
    """One item, as the bundle and the store together describe it."""
    if found := await engine.replica.read(item):
        return found
    raise NotFoundError("neither the model nor the store knows this item")
