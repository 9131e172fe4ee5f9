"""The routes that change and show the catalog."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import Query
from pydantic import TypeAdapter

from splitrec.model.errors import NotFoundError
from splitrec.model.ids import MAX_ID_LENGTH
from splitrec.service.catalog.changes import ChangePacker, TooManyAttributesError, TooManyItemsError
from splitrec.service.catalog.listing import items_after
from splitrec.service.http import examples
from splitrec.service.http.admission import ITEM_SEARCHES
from splitrec.service.http.errors import invalid, json_response
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routing import CurrentEngine, fast_path, guarded_router
from splitrec.service.requests.common import ItemInPath
from splitrec.service.requests.schemas import ItemBatch, ItemChange, ItemChanges
from splitrec.service.responses import DeleteItemReply, Item, ItemsPage, ItemsReply

router = guarded_router("admin")

_MAX_PAGE = 1000
_CHANGES: TypeAdapter[list[ItemChange]] = TypeAdapter(ItemChanges)


async def _read_changes(request: LimitedRequest) -> tuple[LimitedRequest, list[ItemChange]]:
    return request, await request.load_batch(_CHANGES)


async def store_changes(request: LimitedRequest, changes: Sequence[ItemChange]) -> None:
    """What is stored depends on the catalog, so this worker's copy is first brought up to date."""
    engine = request.engine
    await engine.replica.sync()
    await request.pacer.wait()
    packer = ChangePacker(engine.pipeline.catalog, engine.bundle.catalog, engine.now_us())
    try:
        records = await request.pacer.in_groups(changes, lambda own, at: packer.packed([c.given() for c in own], at))
    except TooManyAttributesError as error:
        raise invalid(["body", error.position, "attributes", error.name], str(error), "too_many_attributes") from None
    except TooManyItemsError as error:
        raise invalid(["body", error.position, "item"], str(error), "too_many_items") from None
    await engine.replica.put(records)


@router.put("/items", **examples.docs(examples.ITEMS_REPLY, body=examples.ITEM_CHANGES))
@fast_path(_read_changes)
async def put_items(request: LimitedRequest, changes: ItemBatch) -> ItemsReply:
    """Set items' titles, categories, availability and attributes. They override the bundle's. Safe to repeat.

    An item that the bundle lacks becomes live: it is recommended at once, by its content and its users.
    """
    await store_changes(request, changes)
    bundled = request.engine.bundle.catalog.index
    return ItemsReply(len(changes), sum(not (change.deleted or change.item in bundled) for change in changes))


@router.get("/items", response_model=ItemsPage, **examples.docs(examples.ITEMS_PAGE, 422))
async def list_items(
    request: LimitedRequest,
    engine: CurrentEngine,
    after: Annotated[str, Query(max_length=MAX_ID_LENGTH, description="The `next` of the page before")] = "",
    limit: Annotated[int, Query(ge=1, le=_MAX_PAGE, description="The most items in the page")] = 100,
) -> object:
    """The catalog in pages, in the order of the ids. Unavailable items are in it, and deleted ones are not."""
    await request.queue_for(ITEM_SEARCHES)
    await engine.replica.sync()
    page = await items_after(after, limit, engine.bundle.catalog, engine.pipeline.catalog, engine.import_pacer)
    return json_response(request.with_warnings(page))


@router.delete("/items/{item:text}", **examples.docs(examples.DELETED_ITEM, 422))
async def delete_item(request: LimitedRequest, item: ItemInPath) -> DeleteItemReply:
    """Remove an item and its fields, whatever model serves. Only a later PUT brings it back. Safe to repeat."""
    await store_changes(request, [ItemChange(item=item, deleted=True)])
    return DeleteItemReply(item)


@router.get("/items/{item:text}", **examples.docs(examples.ITEM, 404, 422))
async def get_item(engine: CurrentEngine, item: ItemInPath) -> Item:
    """One item, as the bundle and the store together describe it."""
    if found := await engine.replica.read(item):
        return found
    raise NotFoundError("neither the model nor the store knows this item")
