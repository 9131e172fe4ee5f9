"""Bringing a changed retention time to the users who are already stored. Every later write sets it by itself."""

import asyncio
import time
from collections.abc import Sequence
from typing import get_args

from splitrec.service.events import FORMAT, HistoryVersion
from splitrec.service.pacer import Pacer
from splitrec.service.shop_settings import SettingsReplica, ShopSettings, change_shop_settings
from splitrec.service.stores.base import Expiry, ProfilePart, Store

_WORKERS_KNOW_AFTER_S = 1.0
_USERS_AT_ONCE = 100


async def apply_retention(store: Store, replica: SettingsReplica, pacer: Pacer) -> None:
    """It is safe for several workers at once, and one that is cut short is begun again."""
    shop = replica.current
    if not shop or shop.retention_changes_applied >= shop.retention_changes:
        return
    await asyncio.sleep(_WORKERS_KNOW_AFTER_S)
    async for page in store.users():
        for start in range(0, len(page), _USERS_AT_ONCE):
            await pacer.wait()
            expiries = await _expiries(store, page[start : start + _USERS_AT_ONCE], shop)
            if replica.current != shop:
                return  # another worker has finished, or the time has changed again
            await store.set_expiries(expiries)
    for part in get_args(ProfilePart):
        async for page in store.users(part):
            await pacer.wait()
            if replica.current != shop:
                return
            await store.renew_profiles(part, page, shop.retention_s)
    if shop.retention_s:
        await store.expire_activity_by(time.time() + shop.retention_s)
    applied = {"retention_changes_applied": shop.retention_changes}
    await change_shop_settings(store, lambda stored: stored.model_copy(update=applied))


async def _expiries(store: Store, users: Sequence[str], shop: ShopSettings) -> list[Expiry]:
    expiries = []
    for user, (head, *_) in zip(users, await store.read(users), strict=True):
        if not head or head[0] > FORMAT:
            continue
        # An older head does not say when it was written. Until the time is changed, any expiry that it has is right.
        written_s = HistoryVersion.unpack(head).written_s
        may_postpone = bool(written_s) or shop.retention_changes > 1
        expires_s = (written_s or shop.retention_since_s) + 1 + shop.retention_s
        expiries.append(Expiry(user, head, expires_s if shop.retention_s else None, may_postpone))
    return expiries
