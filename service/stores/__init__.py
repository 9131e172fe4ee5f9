"""Where histories and thread states are kept."""

from pathlib import Path

from model.errors import SplitrecError
from service.settings import ServiceSettings
from service.stores.base import Store
from service.stores.redis import RedisStore
from service.stores.sqlite import SqliteStore


def open_store(settings: ServiceSettings) -> Store:
    scheme, _, rest = settings.store.partition("://")
    if scheme in ("redis", "rediss", "redis+cluster"):
        return RedisStore(settings.store, settings.state_ttl_s, settings.store_timeout_s)
    if scheme == "sqlite" and rest.startswith("/") and rest[1:] not in ("", ":memory:"):
        return SqliteStore(Path(rest[1:]), settings.state_ttl_s, settings.store_timeout_s)
    raise SplitrecError("--store must be redis://HOST:PORT, rediss://..., redis+cluster://... or sqlite:///FILE")
