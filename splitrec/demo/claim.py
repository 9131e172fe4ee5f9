"""Keeping the demo's synthetic shoppers out of a real store."""

from splitrec.model.errors import SplitrecError
from splitrec.service.settings import ServiceSettings
from splitrec.service.shop_settings import change_shop_settings, read_shop_settings
from splitrec.service.stores import using_store
from splitrec.service.stores.base import Cursor, Store


async def claim_store(settings: ServiceSettings) -> None:
    """Marks an empty store as the demo's, so that the demo can start on it again. Any other is refused."""
    async with using_store(settings) as store:
        if (await read_shop_settings(store)).is_demo:
            return
        if await _holds_anything(store):
            raise SplitrecError(
                "the store that --store or SPLITREC_STORE names holds other data, which the demo's synthetic shoppers "
                "would join. Unset it, or name an empty store or another --key-prefix"
            )
        await change_shop_settings(store, lambda stored: stored.model_copy(update={"is_demo": True}))


async def _holds_anything(store: Store) -> bool:
    if (await store.item_changes(Cursor())).records or (await store.read_document("scenarios")).stamp:
        return True
    async for page in store.users():
        if page:
            return True
    return False
