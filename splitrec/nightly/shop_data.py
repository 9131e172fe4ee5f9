"""What a store holds, as a data set to train on."""

from pathlib import Path
from typing import Any

from splitrec.model.catalog.catalog import Catalog
from splitrec.service.catalog.items import DELETED, filterable, is_described
from splitrec.service.stores.base import Store
from splitrec.training.data.readers.spreadsheet import EVENT_COLUMNS
from splitrec.training.progress import Progress
from splitrec.transfer import export_files
from splitrec.transfer.exporter import Defaults, Exporter
from splitrec.transfer.profiles import SHOWN_COLUMNS, impression_rows, user_rows


class StoredCatalog:
    """The items that the store, an items file or the serving bundle knows of, less those that the shop has deleted."""

    def __init__(self, named: dict[str, dict[str, Any]], bundled: Catalog | None) -> None:
        self.deleted = {item for item, fields in named.items() if fields.get(DELETED)}
        self.has_descriptions = any(map(is_described, named.values()))
        self._fields = {item: fields for item, fields in named.items() if item not in self.deleted}
        self._bundled = bundled.index if bundled else {}

    def __contains__(self, item: object) -> bool:
        return (item in self._fields or item in self._bundled) and item not in self.deleted

    def items(self) -> Catalog | None:
        """None if nothing is known of any item but its id."""
        known = self._fields.values()
        titles, categories = [own.get("title") for own in known], [own.get("categories", []) for own in known]
        items = Catalog(list(self._fields), titles, categories).with_fields(list(map(filterable, known)))
        items = items.with_availability([own.get("available") for own in known])
        return items if self.has_descriptions or items.fields or items.available or items.unavailable else None


async def read_catalog(
    store: Store, described: Catalog | None, bundled: Catalog | None, progress: Progress
) -> StoredCatalog:
    """The store's fields win over the `described` ones, which stand in for the bundle's."""
    named = {item: fields async for item, fields in Exporter(store, progress.note).items(described or bundled)}
    return StoredCatalog(named, bundled)


async def read_attributes(store: Store) -> Defaults:
    return {row["user"]: row["attributes"] async for row in user_rows(store)}


async def export_impressions(store: Store, attributes: Defaults, out: Path) -> int:
    return await export_files.write_rows(out, SHOWN_COLUMNS, impression_rows(store, attributes))


async def export_events(
    store: Store, catalog: StoredCatalog, attributes: Defaults, out: Path, progress: Progress
) -> int:
    """Writes the events on the catalog's items, and counts them."""
    exporter = Exporter(store, progress.note)
    rows = exporter.event_rows(None, catalog if catalog.has_descriptions else None, catalog.deleted, attributes)
    count = await export_files.write_rows(out, EVENT_COLUMNS, rows)
    if exporter.left_out:
        which = "the catalog lacks" if catalog.has_descriptions else "only users' tokens have sent"
        progress.note(f"Left out {exporter.left_out:,} events on ids that {which}. Send any real ones to PUT /items")
    return count
