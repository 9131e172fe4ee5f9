"""Ids that a shop has given to other products. Their earlier events say nothing of the product that has the id now."""

import numpy as np

from splitrec.model.bundle.bundle import Bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import is_another_product
from splitrec.model.times import LATEST_US
from splitrec.training.data.histories import Histories

REPLACED = "replaced_until_us"  # in a manifest's `training`
_FEW_REPLACED = 5


def replaced_items(old: Bundle, items: Catalog | None) -> dict[str, int]:
    """Each with the time up to which its events were on the old product."""
    catalog, found = old.catalog, {}
    earlier = {item: at for item, at in old.manifest.training.get(REPLACED, {}).items() if item in catalog.index}
    for item, title, categories in zip(items.ids, items.titles, items.categories, strict=True) if items else ():
        at = catalog.index.get(item)
        if at is None or (title, categories) == (catalog.titles[at], catalog.categories[at]):
            continue
        if is_another_product(catalog.titles[at], catalog.categories[at], title, categories):
            found[item] = old.runtime.log_end.time_us
    # Where a tenth of the catalog has changed, it is the descriptions that are new, and not the products.
    return earlier | found if len(found) <= max(_FEW_REPLACED, len(catalog) // 10) else earlier


def without_replaced(histories: Histories, replaced_us: dict[str, int]) -> Histories:
    if not replaced_us:
        return histories
    until_us = np.array([replaced_us.get(item, -LATEST_US) for item in histories.item_ids])
    return histories.where(histories.time_us > until_us[histories.items])
