"""Routes that change and show the catalog."""

from typing import Annotated

from pydantic import Field, TypeAdapter

from service.errors import NotFoundError
from service.http.call import MAX_BATCH, Call
from service.http.operations import operation
from service.http.shapes import ItemChange
from service.items import Item, pack_item
from service.replies import ItemsReply

_CHANGES: TypeAdapter[list[ItemChange]] = TypeAdapter(
    Annotated[list[ItemChange], Field(max_length=MAX_BATCH, fail_fast=True)]
)


@operation("PUT /items", "admin", body=_CHANGES)
async def put_items(call: Call) -> ItemsReply:
    """Set items' titles, categories and availability. They override the bundle's, and outlast it. Safe to repeat."""
    backend = call.backend
    records = [pack_item(each.item, each.model_dump(exclude_unset=True)) for each in await call.batch(_CHANGES)]
    await backend.shelf.put(records)
    return ItemsReply(len(records), sum(record.item not in backend.bundle.catalog.index for record in records))


@operation("GET /items/{item}", "admin", errors=[404])
async def get_item(call: Call) -> Item:
    """One item, as the bundle and the store together describe it."""
    if item := await call.backend.shelf.read(call.path("item")):
        return item
    raise NotFoundError("neither the model nor the store knows this item")
