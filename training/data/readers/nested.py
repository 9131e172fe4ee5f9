"""Events whose item lies deeper, as in `properties.product_id` or in each element of `items`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from splitrec.model.event_types import usual_role
from splitrec.model.segment import line_value
from splitrec.training.data.readers.spreadsheet import CONTEXT_COLUMN

Flat = dict[str, Any]

LINE_VALUE = "line_value"
_DEEPEST = 6


def flattened(record: Flat, has_item: Callable[[tuple[str, ...]], bool]) -> Iterator[Flat]:
    """A record's fields by their dotted paths, without the empty ones.

    Where the item is in a list's elements, that gives a row for each element. Other lists are left out.
    """
    fields, lists = _split(record, "", _DEEPEST)
    if not has_item(tuple(fields)):
        is_order = any(usual_role(str(fields.get(name))) in ("goal", "negative") for name in ("event_name", "event"))
        for path, elements in lists.items():
            rows: list[Flat] = []
            for element in elements:
                value = line_value(element) if is_order and isinstance(element, dict) else None
                rows += flattened(fields | {path: element, LINE_VALUE: value}, has_item)
            if rows := [row for row in rows if has_item(tuple(row))]:
                yield from rows
                return
    yield fields


def paths_of(record: Flat) -> Flat:
    """Every path, with a value that it has. A list stands for its first element."""
    fields, lists = _split(record, "", _DEEPEST)
    for path, (first, *_) in lists.items():
        fields |= paths_of({path: first}) if path.count(".") < _DEEPEST else {}
    return fields


def _split(record: Flat, prefix: str, depth: int) -> tuple[Flat, dict[str, list[Any]]]:
    fields: Flat = {}
    lists: dict[str, list[Any]] = {}
    for key, value in record.items():
        if isinstance(value, str) and value.startswith(("{", "[{")):  # warehouses keep an object as its JSON
            with suppress(ValueError):
                value = from_json(value)
        if isinstance(value, dict) and key != CONTEXT_COLUMN:
            inner, inner_lists = _split(value, f"{prefix}{key}.", depth - 1) if depth else ({}, {})
            fields |= inner
            lists |= inner_lists
        elif isinstance(value, list):
            if elements := [element for element in value if not isinstance(element, list)]:
                lists[prefix + key] = elements
        elif value not in (None, ""):
            fields[prefix + key] = value
    return fields, lists
