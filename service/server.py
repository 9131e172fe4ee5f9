"""Starting the workers, once everything that they need is known to be there."""

import asyncio
import os
import socket

import uvicorn

from model.errors import SplitrecError
from service.errors import UnavailableError
from service.settings import ServiceSettings
from service.stores import open_store


def check_surroundings(settings: ServiceSettings) -> None:
    """Fail with one message here, rather than with a traceback from every worker."""
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise SplitrecError(f"cannot listen on {settings.url}: {reason}. Choose another --port or --host") from None
    try:
        asyncio.run(_check_store(settings))
    except UnavailableError as error:
        raise SplitrecError(
            f"{error}\nsplitrec needs Redis 7 or later: start one with `redis-server --appendonly yes`, name "
            "another with --store, or do without a server: --store sqlite:///splitrec.db"
        ) from None


def serve(settings: ServiceSettings, factory: str = "service.http.app:create_app") -> None:
    os.environ.update(settings.as_environment())
    uvicorn.run(
        factory,
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        access_log=False,  # its paths are users' ids
        log_level="warning",
        timeout_graceful_shutdown=20,
    )


async def _check_store(settings: ServiceSettings) -> None:
    store = open_store(settings)
    try:
        await store.check()
    finally:
        await store.close()
