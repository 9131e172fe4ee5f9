"""Where histories, thread states and changes to the catalog are kept."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from splitrec.model.errors import SplitrecError
from splitrec.service.settings import StoreSettings
from splitrec.service.stores.base import Store
from splitrec.service.stores.redis.store import RedisStore
from splitrec.service.stores.redis.urls import SCHEMES
from splitrec.service.stores.sqlite.store import SqliteStore


def open_store(settings: StoreSettings, create: bool = True) -> Store:
    """Without `create`, a SQLite file must exist, and is only read."""
    if settings.store.partition("://")[0] in SCHEMES:
        return RedisStore(settings)
    if not (path := settings.sqlite_file):
        raise SplitrecError(
            "--store must be redis://, rediss://, redis+cluster://, redis+sentinel:// or sqlite:///FILE"
        )
    if settings.wait_replicas:
        raise SplitrecError("--wait-replicas needs Redis: SQLite has no replicas")
    if settings.key_prefix != StoreSettings.model_fields["key_prefix"].default:
        raise SplitrecError("--key-prefix needs Redis: with SQLite, give each deployment a file of its own")
    if not create and not path.is_file():
        raise SplitrecError(f"there is no SQLite file {path.absolute()}")
    return SqliteStore(path, settings, read_only=not create)


@asynccontextmanager
async def using_store(settings: StoreSettings, create: bool = True) -> AsyncIterator[Store]:
    """Opens the store for a block, and closes it afterwards."""
    store = open_store(settings, create)
    try:
        yield store
    finally:
        await store.close()
