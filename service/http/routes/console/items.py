"""What the console shows of the catalog."""

import asyncio
from typing import Annotated

import numpy as np
from fastapi import Query
from pydantic import Field

from splitrec.model.arrays import Ints
from splitrec.model.attributes.values import ADDED_AT, CATEGORY, GROUP
from splitrec.model.errors import NotFoundError
from splitrec.model.text.index import GRADE_GAP, Matches
from splitrec.model.text.queries import MAX_QUERY_LENGTH
from splitrec.service.engine import Engine
from splitrec.service.http.admission import ITEM_SEARCHES
from splitrec.service.http.errors import json_response
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routes.catalog import store_changes
from splitrec.service.http.routing import ReadyEngine, guarded_router
from splitrec.service.requests.common import Id, StrictBody, list_field
from splitrec.service.requests.list_requests import PageQuery
from splitrec.service.requests.schemas import ItemChange
from splitrec.service.responses import Item

router = guarded_router("admin")

_PAGE_OF_ITEMS = 12
_MOST_HISTORY_ITEMS = 100_000
_MOST_CHOICES = 50_000  # values of all attributes together


class ItemBody(StrictBody):
    item: Id


class AvailabilityBody(ItemBody):
    available: bool


class MatchingBody(StrictBody):
    query: str = Field(max_length=MAX_QUERY_LENGTH)
    items: list[Id] = list_field(_MOST_HISTORY_ITEMS, "Those to look among")


@router.get("/ui/items", include_in_schema=False)
async def find_items(
    request: LimitedRequest,
    engine: ReadyEngine,
    q: Annotated[str, Query(max_length=MAX_QUERY_LENGTH)] = "",
    offset: Annotated[int, Query(ge=0)] = 0,
) -> object:
    """Unavailable items are found too. With no words it gives all. An offset past the end gives the last page."""
    await request.queue_for(ITEM_SEARCHES)
    await engine.replica.sync()
    rows = (await _matches(engine, q)).best_first if q.strip() else await _by_popularity(engine)
    offset = min(offset, max(len(rows) - 1, 0) // _PAGE_OF_ITEMS * _PAGE_OF_ITEMS)
    catalog = engine.pipeline.catalog
    items = [
        {"item": catalog.ids[at], "title": catalog.titles[at], "available": bool(catalog.available[at])}
        for at in rows[offset : offset + _PAGE_OF_ITEMS].tolist()
    ]
    return {"items": items, "total": len(rows), "offset": offset, "page": _PAGE_OF_ITEMS}


async def _by_popularity(engine: Engine) -> Ints:
    """The rows of all items but the deleted. The live ones come last."""
    catalog = engine.pipeline.catalog
    trained = await asyncio.to_thread((-engine.bundle.tables.popularity).argsort, kind="stable")
    rows = np.concatenate([trained, np.fromiter(catalog.live_items.row_of.values(), np.int64)])
    return rows[~np.isin(rows, catalog.indexes(list(catalog.deleted)))]


def popular_item(engine: Engine) -> str | None:
    """The available item that was most popular in training, or else any available live one."""
    catalog = engine.pipeline.catalog
    is_available = catalog.available[: catalog.trained]
    if is_available.any():
        return catalog.ids[np.where(is_available, engine.bundle.tables.popularity, -np.inf).argmax()]
    return next((item for item, at in catalog.live_items.row_of.items() if catalog.available[at]), None)


@router.post("/ui/matching", include_in_schema=False)
async def matching(engine: ReadyEngine, body: MatchingBody) -> list[str]:
    """Those of a history's items that match best, and about equally well."""
    matches, catalog = await _matches(engine, body.query), engine.pipeline.catalog
    is_kept = np.isin(matches.items, catalog.indexes(body.items))
    grades = matches.penalties[is_kept] // GRADE_GAP
    return [catalog.ids[at] for at in matches.items[is_kept][grades == grades.min(initial=np.inf)].tolist()]


async def _matches(engine: Engine, text: str) -> Matches:
    index = await engine.text_search.current()
    return index.find(text.lstrip())


@router.post("/ui/item", include_in_schema=False)
async def item(engine: ReadyEngine, body: ItemBody) -> object:
    described = await _current(engine, body.item)
    try:
        wanted = PageQuery.model_construct().request(None, engine.now_us())
        similar = (await engine.recommender.similar(body.item, wanted)).items
    except NotFoundError:
        similar = []
    return json_response({"item": described, "similar": similar})


@router.post("/ui/availability", include_in_schema=False)
async def set_availability(request: LimitedRequest, engine: ReadyEngine, body: AvailabilityBody) -> object:
    """Unlike `PUT /items`, it brings no deleted item back."""
    await _current(engine, body.item)
    await store_changes(request, [ItemChange(item=body.item, available=body.available)])
    return {}


async def _current(engine: Engine, item: str) -> Item:
    await engine.replica.sync()
    if found := await engine.replica.read(item):
        return found
    raise NotFoundError("it was deleted" if item in engine.pipeline.catalog.deleted else "no item has this id")


@router.get("/ui/fields", include_in_schema=False)
async def fields(request: LimitedRequest, engine: ReadyEngine) -> object:
    """What a rule can name: each field, whether it has numbers, and its commonest other values."""
    await request.queue_for(ITEM_SEARCHES)
    await engine.replica.sync()
    table, found = engine.pipeline.catalog.fields, []
    names = [CATEGORY, *sorted(table.attribute_names), GROUP, ADDED_AT]
    most = _MOST_CHOICES // len(names)
    for name in names:
        await request.pacer.wait()
        if column := table.columns.get(name):
            values, is_whole = column.commonest(most)
            found.append({"name": name, "has_numbers": column.number_count > 0, "values": values, "is_whole": is_whole})
    return json_response(found)
