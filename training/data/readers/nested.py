"""JSON events whose item lies deeper, as in `properties.product_id` or in each element of `items`."""

from collections.abc import Callable, Iterator
from typing import Any

Flat = dict[str, Any]

_DEEPEST = 6


def flattened(record: Flat, has_item: Callable[[Flat], bool]) -> Iterator[Flat]:
    """A record's fields by their dotted paths, without the empty ones.

    Where the item is in a list's elements, that gives a row for each element. Other lists are left out.
    """
    fields, lists = _split(record, "", _DEEPEST)
    if not has_item(fields):
        for path, elements in lists.items():
            rows = [row for own in elements for row in flattened(fields | {path: own}, has_item) if has_item(row)]
            if rows:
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
        if isinstance(value, dict):
            inner, inner_lists = _split(value, f"{prefix}{key}.", depth - 1) if depth else ({}, {})
            fields |= inner
            lists |= inner_lists
        elif isinstance(value, list):
            if elements := [each for each in value if not isinstance(each, list)]:
                lists[prefix + key] = elements
        elif value not in (None, ""):
            fields[prefix + key] = value
    return fields, lists
