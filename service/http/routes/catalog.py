"""The routes that change and show the catalog."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from splitrec.model.errors import NotFoundError
from splitrec.service.catalog.changes import ChangePacker, TooManyAttributesError
from splitrec.service.http import examples
from splitrec.service.http.common import ItemInPath
from splitrec.service.http.errors import invalid
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routing import CurrentEngine, fast_path, guarded_router
from splitrec.service.http.schemas import ItemBatch, ItemChange, ItemChanges
from splitrec.service.responses import DeleteItemReply, Item, ItemsReply

router = guarded_router("admin")

_CHANGES: TypeAdapter[list[ItemChange]] = TypeAdapter(ItemChanges)


async def _read_changes(request: LimitedRequest) -> tuple[LimitedRequest, list[ItemChange]]:
    return request, await request.load_batch(_CHANGES)


async def _store(request: LimitedRequest, changes: Sequence[ItemChange]) -> None:
    """What is stored depends on the catalog, so this worker's copy is first brought up to date."""
    engine = request.engine
    await engine.replica.sync()
    await request.pacer.wait()
    packer = ChangePacker(engine.pipeline.catalog, engine.now_us())
    try:
        records = await request.pacer.in_groups(changes, lambda own, at: packer.packed([c.given() for c in own], at))
    except TooManyAttributesError as error:
        raise invalid(["body", error.position, "attributes", error.name], str(error), "too_many_attributes") from None
    await engine.replica.put(records)


@router.put("/items", **examples.docs(examples.ITEMS_REPLY, body=examples.ITEM_CHANGES))
@fast_path(_read_changes)
async def put_items(request: LimitedRequest, changes: ItemBatch) -> ItemsReply:
    """Set items' titles, categories, availability and attributes. They override the bundle's. Safe to repeat.

    An item that the bundle lacks becomes live: it is recommended at once, by its content and its users.
    """
    await _store(request, changes)
    bundled = request.engine.bundle.catalog.index
    return ItemsReply(len(changes), sum(not (change.deleted or change.item in bundled) for change in changes))


@router.delete("/items/{item:text}", **examples.docs(examples.DELETED_ITEM, 422))
async def delete_item(request: LimitedRequest, item: ItemInPath) -> DeleteItemReply:
    """Remove an item and its fields, whatever model serves. Only a later PUT brings it back. Safe to repeat."""
    await _store(request, [ItemChange(item=item, deleted=True)])
    return DeleteItemReply(item)


@router.get("/items/{item:text}", **examples.docs(examples.ITEM, 404, 422))
async def get_item(engine: CurrentEngine, item: ItemInPath) -> Item:
    """One item, as the bundle and the store together describe it."""
    if found := await engine.replica.read(item):
        return found
    raise NotFoundError("neither the model nor the store knows this item")
