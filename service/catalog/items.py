"""The fields that the shop has set on an item, as the store keeps them. docs/formats.md describes the bytes."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import orjson

from splitrec.model.attributes.values import (
    ADDED_AT,
    CATEGORY,
    GROUP,
    IMAGE,
    OWN_FIELDS,
    PREFIX,
    URL,
    Value,
    parse_name,
    parse_value,
)
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.times import LATEST_US, SECOND_US, format_time
from splitrec.service.responses import Item
from splitrec.service.stores.base import ItemRecord

DELETED = "deleted"
_SHORT_BYTES = 64


def _is_text(value: object) -> bool:
    return value is None or isinstance(value, str)


# Beside attributes, the fields that this release knows, each with the test that a stored value must pass. The store
# keeps any others.
_IS_VALID: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("title", GROUP, URL, IMAGE), _is_text),
    "categories": lambda value: isinstance(value, list) and all(isinstance(name, str) for name in value),
    **dict.fromkeys(("available", DELETED), lambda value: isinstance(value, bool)),
    ADDED_AT: lambda value: value is None or (isinstance(value, int | float) and 0 < value * SECOND_US < LATEST_US),
}


def stored_name(field: str) -> str:
    return field if field in OWN_FIELDS else PREFIX + field


def pack_item(item: str, fields: Mapping[str, Any]) -> ItemRecord:
    """A change that sets these fields, by their stored names.

    None removes a field that no bundle has. For any other it is kept, to hide the bundle's.
    """
    packed = {
        name: b"" if value is None and not _may_be_bundled(name) else _dumped(value)
        for name, value in fields.items()
        if name != "item"
    }
    return ItemRecord(item, packed)


def bundled_fields(item: str, catalog: Catalog) -> dict[str, Any]:
    if (at := catalog.index.get(item)) is None:
        return {}
    fields = {stored_name(name): value for name, value in catalog.fields_of(at).items()}
    if item in catalog.unavailable or item in catalog.available:
        fields["available"] = item in catalog.available
    return {"title": catalog.titles[at], "categories": catalog.categories[at], **fields}


def is_described(known: Mapping[str, Any]) -> bool:
    """A shop that has described any item has a catalog, and then only that says what is an item."""
    return bool(known.get("title") or known.get("categories"))


def filterable(known: Mapping[str, Any]) -> dict[str, Any]:
    """Of an item's known fields, those that a `FieldTable` holds, by its names for them."""
    return {
        name.removeprefix(PREFIX): value
        for name, value in known.items()
        if name in OWN_FIELDS or name.startswith(PREFIX)
    }


def is_damaged(record: ItemRecord, readable: Mapping[str, Any]) -> bool:
    """Whether some of what is stored for the item cannot be read, and so counts as not set."""
    return record.is_damaged or any(map(_is_known, record.fields.keys() - readable.keys()))


def item_of(record: ItemRecord, catalog: Catalog) -> Item | None:
    """The item with a default for each field that is not known, or None if it has been deleted.

    The store's fields override the bundle's, unless they are damaged.
    """
    if (known := bundled_fields(record.item, catalog) | readable_fields(record)).get(DELETED):
        return None
    return as_item(record.item, description_of(known), filterable(known), record.item in catalog.index)


def as_item(
    item: str, description: tuple[str | None, list[str], bool], fields: Mapping[str, Any], in_model: bool
) -> Item:
    attributes = {name: value for name, value in fields.items() if value is not None and name != CATEGORY}
    group, url, image, added_s = (attributes.pop(name, None) for name in OWN_FIELDS)
    return Item(item, *description, in_model, attributes, group, url, image, format_added(added_s) if added_s else None)


def description_of(known: Mapping[str, Any]) -> tuple[str | None, list[str], bool]:
    return known.get("title"), known.get("categories", []), known.get("available", True)


def format_added(added_s: float) -> str:
    return format_time(round(added_s * SECOND_US))


def readable_fields(record: ItemRecord) -> dict[str, Any]:
    fields = {}
    for name, packed in record.fields.items():
        try:
            if _is_attribute(name):
                fields[name] = (_short_value if len(packed) <= _SHORT_BYTES else _value)(packed)
            elif name in _IS_VALID and _IS_VALID[name](value := orjson.loads(packed)):
                fields[name] = value
        except ValueError:
            continue
    return fields


@lru_cache(1024)
def _is_attribute(name: str) -> bool:
    """Raises ValueError for a name that no attribute may have."""
    return name.startswith(PREFIX) and bool(parse_name(name.removeprefix(PREFIX)))


def _value(packed: bytes) -> Value | None:
    return None if (value := orjson.loads(packed)) is None else parse_value(value)


_short_value = lru_cache(4096)(_value)  # many items have the same few


def _dumped(value: Any) -> bytes:
    """What orjson gives keeps its whole buffer of 4 KB however short it is, so this is a copy."""
    return bytes(memoryview(orjson.dumps(value)))


def _is_known(name: str) -> bool:
    return name in _IS_VALID or name.startswith(PREFIX)


def _may_be_bundled(name: str) -> bool:
    return name == "title" or name in OWN_FIELDS or name.startswith(PREFIX)
