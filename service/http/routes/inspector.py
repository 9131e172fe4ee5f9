"""The inspector page, and two routes that only it uses. They are not public, and may change."""

import asyncio
from importlib.resources import files
from pathlib import PurePath
from typing import Annotated

import numpy as np
from fastapi import HTTPException, Query, Response

from splitrec.service.http.admission import ITEM_SEARCHES
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routing import CurrentEngine, ReadyEngine, guarded_router

router, open_router = guarded_router("admin"), guarded_router(None)

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FOLDER = files("splitrec.service").joinpath("ui")
_FILES = {file.name: file for file in _FOLDER.iterdir() if PurePath(file.name).suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_USERS, _PAGES_SCANNED = 6, 20
_ITEMS, _ITEMS_AT_ONCE = 24, 2000


@open_router.head("/ui", include_in_schema=False)
@open_router.get("/ui", include_in_schema=False)
async def page() -> Response:
    return _file("index.html")


@open_router.get("/ui/files/{name}", include_in_schema=False)
async def page_file(name: str) -> Response:
    return _file(name)


@router.get("/ui/users", include_in_schema=False)
async def some_users(engine: CurrentEngine) -> list[str]:
    users: set[str] = set()
    pages = engine.store.users()
    for _ in range(_PAGES_SCANNED):
        users.update(await anext(pages, []))
        if len(users) >= _USERS:
            break
    return sorted(users, key=lambda user: (len(user), user))[:_USERS]


@router.get("/ui/items", include_in_schema=False)
async def find_items(
    request: LimitedRequest, engine: ReadyEngine, q: Annotated[str, Query(max_length=256)] = ""
) -> list[dict[str, object]]:
    """The most popular available items whose id, title and categories have every word of `q`."""
    await request.queue_for(ITEM_SEARCHES)
    words, catalog, found = q.casefold().split(), engine.pipeline.catalog, []
    by_popularity = await asyncio.to_thread((-engine.bundle.tables.popularity).argsort, kind="stable")
    by_popularity = np.r_[by_popularity, catalog.trained : len(catalog.ids)]
    for start in range(0, len(catalog.ids), _ITEMS_AT_ONCE):
        for at in by_popularity[start : start + _ITEMS_AT_ONCE].tolist():
            text = " ".join([catalog.ids[at], catalog.titles[at] or "", *catalog.categories[at]]).casefold()
            if all(word in text for word in words) and catalog.available[at]:
                found.append(
                    {"item": catalog.ids[at], "title": catalog.titles[at], "categories": catalog.categories[at]}
                )
        if len(found) >= _ITEMS:
            break
        await request.pacer.wait()
    return found[:_ITEMS]


def _file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    return Response(_FILES[name].read_bytes(), headers=_HEADERS, media_type=_TYPES[PurePath(name).suffix])
