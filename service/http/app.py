"""The application that each worker runs."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI

from model.runtime.bundle import open_bundle
from service.backend import Backend
from service.http.errors import handle_errors
from service.http.routes import BUSIEST, router
from service.settings import service_settings
from service.stores import open_store


def create_app() -> FastAPI:
    """Settings come from the environment, which is how they reach a spawned worker."""
    settings = service_settings()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Backend]]:
        backend = Backend(open_bundle(settings.model), open_store(settings), settings)
        gc.freeze()  # or each full collection would walk the whole catalog
        try:
            yield {"backend": backend}
        finally:
            await backend.store.close()

    # With redirects, `/users/bob%2F` would reach the user `bob`.
    app = FastAPI(
        title="splitrec",
        version=version("splitrec"),
        lifespan=lifespan,
        redirect_slashes=False,
        redoc_url=None,
    )
    app.router.routes[:0] = BUSIEST
    app.include_router(router)
    handle_errors(app)
    return app
