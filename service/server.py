"""Starting the workers, once everything that they need is known to be there."""

import asyncio
import os
import socket
import sys
import tempfile
from contextlib import suppress

import uvicorn
from uvicorn.config import STARTUP_FAILURE

from splitrec.model.errors import SplitrecError
from splitrec.service import log_config as logs
from splitrec.service.card import shared_card
from splitrec.service.errors import UnavailableError
from splitrec.service.http.connections import raise_file_limit
from splitrec.service.http.protocol import LimitedProtocol
from splitrec.service.metrics import FOLDER_VARIABLE
from splitrec.service.settings import ServiceSettings
from splitrec.service.shop_settings import read_shop_settings
from splitrec.service.stores import using_store
from splitrec.service.supervisor import Supervisor

# Longer than the 60 s of common load balancers, which would otherwise send requests down closing connections.
_KEEP_ALIVE_S = 75
# uvloop accepts one connection from each listener in a turn of its loop, and a busy worker's turn holds a whole batch.
_LISTENERS = 32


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
        if settings.sqlite_file:
            raise
        raise SplitrecError(
            f"{error}\nsplitrec needs Redis 7 or later: start one with `redis-server --appendonly yes`, name "
            "another with --store, or do without a server: --store sqlite:///splitrec.db"
        ) from None


def serve(settings: ServiceSettings, factory: str = "splitrec.service.http.app:create_app") -> None:
    """Serves until a signal ends it. If the workers cannot start, the process exits with a status that is not 0."""
    raise_file_limit()
    os.environ.update(settings.as_environment())
    config = uvicorn.Config(
        factory,
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        http=LimitedProtocol,
        ws="none",
        proxy_headers=False,  # nothing here uses a client's address
        access_log=False,  # its paths are users' ids
        log_config=logs.CONFIG,
        log_level="error",
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_lame_duck=settings.drain_s,
        timeout_graceful_shutdown=20,
        timeout_worker_healthcheck=120,  # how long SIGHUP's restart waits for each new worker
    )
    with config.bind_socket() as bound:
        listeners = [bound.dup() for _ in range(_LISTENERS)]
    with suppress(KeyboardInterrupt), shared_card(settings.device):
        if settings.workers == 1:
            uvicorn.Server(config).run(listeners)
        else:
            with tempfile.TemporaryDirectory(prefix="splitrec-metrics-") as folder:
                os.environ[FOLDER_VARIABLE] = folder
                supervisor = Supervisor(config, listeners)
                supervisor.run()
            if supervisor.has_failed:
                sys.exit(STARTUP_FAILURE)  # as a lone worker does


async def _check_store(settings: ServiceSettings) -> None:
    async with using_store(settings) as store:
        await store.check()
        with suppress(UnavailableError):  # on a cluster, the settings' shard may be down
            store.retention_s = (await read_shop_settings(store)).with_flags(settings).retention_s or None
        await store.check_durability()
