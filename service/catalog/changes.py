"""Turning what a shop says of an item into what the store is told, given the catalog as it stands."""

from collections.abc import Mapping, Sequence
from typing import Any

from splitrec.model.attributes.values import ADDED_AT, CATEGORY, MAX_ATTRIBUTES
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.item_rows import MAX_LIVE_ITEMS
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.errors import quoted
from splitrec.model.times import SECOND_US
from splitrec.service.catalog.items import DELETED, bundled_fields, pack_item, stored_name
from splitrec.service.stores.base import ItemRecord


class TooManyAttributesError(ValueError):
    def __init__(self, position: int, name: str) -> None:
        super().__init__(
            f"the catalog has {MAX_ATTRIBUTES} attributes, and {quoted(name)} would be one more. Remove one from every "
            "item, or put flags in one list"
        )
        self.position, self.name = position, name


class TooManyItemsError(ValueError):
    def __init__(self, position: int) -> None:
        super().__init__(
            f"the catalog has {MAX_LIVE_ITEMS:,} items that the model lacks, and this would be one more. Delete some, "
            "or publish a model that has them (`splitrec retrain` or `splitrec refresh`)"
        )
        self.position = position


class ChangePacker:
    """Packs one request's changes, in their order. Each is as `PUT /items` takes it, with times in microseconds."""

    def __init__(self, catalog: LiveCatalog, bundled: Catalog, now_us: int) -> None:
        self._bundled = bundled
        self._catalog, self._now_us, self._names = catalog, now_us, set(catalog.fields.attribute_names)
        self._live_items = len(catalog.live_items.row_of)
        self._earlier: dict[str, dict[str, Any]] = {}  # what this request has set on each item so far

    def packed(self, changes: Sequence[Mapping[str, Any]], start: int) -> list[ItemRecord]:
        records = []
        for position, change in enumerate(changes, start):
            earlier = self._earlier.setdefault(item := change["item"], {})
            fields = self._removal(item, earlier) if change.get(DELETED) else self._update(change, position, earlier)
            earlier.update(fields)
            records.append(pack_item(item, fields))
        return records

    def _update(self, change: Mapping[str, Any], position: int, earlier: Mapping[str, Any]) -> dict[str, Any]:
        item, catalog = change["item"], self._catalog
        fields = {name: value for name, value in change.items() if name not in ("attributes", DELETED)}
        for name, value in change.get("attributes", {}).items():
            fields[stored_name(name)] = value
            if value is not None:
                self._names.add(name)
                if len(self._names) > MAX_ATTRIBUTES and name not in catalog.fields.columns:
                    raise TooManyAttributesError(position, name)
        if was_deleted := earlier.get(DELETED, item in catalog.deleted):
            # It comes back as a new item, so what the bundle says of it stays hidden.
            hidden = dict.fromkeys(bundled_fields(item, self._bundled).keys() - {ADDED_AT})
            fields = hidden | {DELETED: None, "categories": [], "available": True} | fields
        at = catalog.find(item)
        if at is None and not earlier:
            self._live_items += 1
            if self._live_items > MAX_LIVE_ITEMS:
                raise TooManyItemsError(position)
        is_known = at is not None and (at < catalog.trained or catalog.fields.get(at, ADDED_AT))
        if ADDED_AT not in fields and (was_deleted or not (is_known or earlier)):
            fields[ADDED_AT] = self._now_us + position  # so that a later item of one request is the newer
        if fields.get(ADDED_AT):
            fields[ADDED_AT] /= SECOND_US
        return fields

    def _removal(self, item: str, earlier: Mapping[str, Any]) -> dict[str, Any]:
        """What is left is a marker that outlasts any bundle."""
        at = self._catalog.find(item)
        names = [] if at is None else [name for name in self._catalog.fields.of_item(at) if name != CATEGORY]
        cleared = dict.fromkeys([*map(stored_name, names), *earlier, "title"])
        return cleared | {"categories": [], "available": False, DELETED: True}
