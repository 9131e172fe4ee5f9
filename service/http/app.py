"""The ASGI application that each worker runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from operator import attrgetter

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from splitrec.service.http.browsers import BrowserGuard
from splitrec.service.http.middleware import Middleware
from splitrec.service.http.routes import FAST_ROUTES, ROUTERS
from splitrec.service.settings import ServiceSettings, settings_from
from splitrec.service.worker import Worker


def create_app() -> ASGIApp:
    """Settings come from the environment, which is how they reach a spawned worker."""
    settings = settings_from(ServiceSettings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Middleware]]:
        worker = Worker(settings)
        async with worker.running():
            yield {"middleware": Middleware(worker, settings)}

    app = FastAPI(
        title="splitrec",
        version=version("splitrec"),
        summary="Real-time recommendations that say which interest they serve. Percent-encode ids in paths.",
        lifespan=lifespan,
        redirect_slashes=False,  # or `/users/bob%2F` would reach the user `bob`
        docs_url=None,  # FastAPI's own page loads its scripts from another host
        redoc_url=None,
        exception_handlers={HTTPException: _no_route},
        generate_unique_id_function=attrgetter("name"),
        # Given an OpenTelemetry provider, FastAPI would record paths and queries, which hold users' ids.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for router in ROUTERS:
        app.include_router(router)
    outer: ASGIApp = _Shortcut(app)
    if settings.origins:
        outer = CORSMiddleware(
            outer,
            allow_origins=settings.origins,
            allow_methods=["GET", "HEAD", "POST", "PUT", "DELETE"],
            allow_headers=["Authorization", "Content-Encoding", "Idempotency-Key", "If-Match", "X-Request-ID"],
            expose_headers=["Date", "ETag", "Retry-After", "X-Request-ID"],
        )
    return outer if settings.is_locked else BrowserGuard(outer, settings)


class _Shortcut:
    """Takes the fast routes past FastAPI's layers and its search of the routes."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if found := FAST_ROUTES.find(scope.get("method", ""), scope.get("path", "")):
            _, handler, scope["path_params"] = found
            app = await handler(Request(scope, receive))
        await app(scope, receive, send)


async def _no_route(request: Request, error: Exception) -> Response:
    """Answers and records a 404 or a 405 like any other error."""

    async def refuse(_: Request) -> Response:
        raise error

    return await request.scope["state"]["middleware"].serve(request, "other", None, refuse)
