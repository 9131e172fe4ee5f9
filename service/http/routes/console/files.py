"""The console's and the API reference's files. Every address in them is relative, so they work behind a path prefix."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import HTTPException, Response
from fastapi.responses import RedirectResponse

from splitrec.service.http.routing import guarded_router

router = guarded_router(None)

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FOLDER = files("splitrec.service").joinpath("ui")
_FILES = {file.name: file for file in _FOLDER.iterdir() if PurePath(file.name).suffix in _TYPES}
_HEADERS = {
    # Items' images are on the shop's own hosts. Nothing else is loaded from another.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' https: http:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@router.get("/", include_in_schema=False)
async def root() -> Response:
    return RedirectResponse("ui")


@router.get("/ui/", include_in_schema=False)
async def console_with_slash() -> Response:
    return RedirectResponse("../ui")


@router.head("/ui", include_in_schema=False)
@router.get("/ui", include_in_schema=False)
async def console() -> Response:
    return _file("index.html")


@router.head("/docs", include_in_schema=False)
@router.get("/docs", include_in_schema=False)
async def reference() -> Response:
    return _file("reference.html")


@router.get("/ui/files/{name}", include_in_schema=False)
async def page_file(name: str) -> Response:
    return _file(name)


def _file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    return Response(_FILES[name].read_bytes(), headers=_HEADERS, media_type=_TYPES[PurePath(name).suffix])
