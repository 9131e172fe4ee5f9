"""What a shop says once, and the store then keeps for every worker and command: roles and the retention time."""

import logging
import time
from collections.abc import Callable

from pydantic import BaseModel, ConfigDict, ValidationError

from splitrec.model.errors import SplitrecError
from splitrec.model.event_types import NamedTypes
from splitrec.service.events import FORMAT
from splitrec.service.log_config import log
from splitrec.service.settings import ServiceSettings
from splitrec.service.stores.base import Document, Store, retry_on_conflict


class _Format(BaseModel):
    format: int = FORMAT


class ShopSettings(_Format):
    model_config = ConfigDict(frozen=True)

    named_types: NamedTypes = NamedTypes()
    retention_s: int = 0  # 0 is for ever
    retention_since_s: int = 0  # when there first was one
    retention_changes: int = 0
    retention_changes_applied: int = 0  # how many of those have reached the users who were stored before
    is_demo: bool = False

    @staticmethod
    def unpack(packed: bytes) -> "ShopSettings":
        try:
            if _Format.model_validate_json(packed or b"{}").format > FORMAT:
                raise SplitrecError("the store was written by a newer splitrec. Upgrade splitrec")
            return ShopSettings.model_validate_json(packed or b"{}")
        except ValidationError:
            log(logging.ERROR, "the stored roles and retention time are damaged. Give them to `serve` again")
            return ShopSettings()

    def with_flags(self, flags: ServiceSettings) -> "ShopSettings":
        """A flag that is given replaces what is stored, and one that is left out changes nothing."""
        changes: dict[str, object] = {"named_types": self.named_types.replaced(flags.named_types)}
        if flags.retention_s not in (None, self.retention_s):
            changes["retention_s"] = flags.retention_s
            changes["retention_since_s"] = self.retention_since_s or int(time.time())
            changes["retention_changes"] = self.retention_changes + 1
        return self.model_copy(update=changes)


async def read_shop_settings(store: Store) -> ShopSettings:
    return ShopSettings.unpack((await store.read_document("settings")).packed)


async def change_shop_settings(store: Store, change: Callable[[ShopSettings], ShopSettings]) -> None:
    async def attempt() -> bool | None:
        stamp, packed = await store.read_document("settings")
        old = ShopSettings.unpack(packed)
        if (new := change(old)) == old:
            return True
        return await store.write_document("settings", stamp, Document.of(new.model_dump_json().encode())) or None

    await retry_on_conflict(attempt)


class SettingsReplica:
    """A worker's copy. It stores the worker's flags once, and from then on follows the store."""

    def __init__(self, store: Store, flags: ServiceSettings) -> None:
        self.current: ShopSettings | None = None  # None until the store has been read
        self._store = store
        self._unstored_flags: ServiceSettings | None = flags
        self._stamp = b""

    async def sync(self) -> None:
        """It reads first, so that a store which takes no writes can still be served from."""
        stamp, packed = await self._store.read_document("settings", self._stamp)
        if stamp != self._stamp or not self.current:
            stored = ShopSettings.unpack(packed)
            self.current = stored.with_flags(self._unstored_flags) if self._unstored_flags else stored
            self._stamp, self._store.retention_s = stamp, self.current.retention_s or None
        if flags := self._unstored_flags:
            await change_shop_settings(self._store, lambda stored: stored.with_flags(flags))
            self._unstored_flags = None
