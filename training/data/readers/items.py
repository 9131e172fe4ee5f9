"""An items file: each item's title, categories, availability and further fields."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from splitrec.model.attributes.values import ADDED_AT, GROUP, IMAGE, MAX_URL_LENGTH, OWN_FIELDS, PREFIX, URL
from splitrec.model.bundle.catalog import Catalog
from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.ids import parse_id
from splitrec.model.times import SECOND_US, format_time, parse_time
from splitrec.training.data.readers.attributes import YES_OR_NO, Cell, attribute_columns
from splitrec.training.data.readers.columns import ITEM_NAMES, Column, plain_name
from splitrec.training.data.readers.dates import day_comes_first, read_time
from splitrec.training.data.readers.tables import format_of, open_table
from splitrec.training.progress import SILENT, Progress

Change = dict[str, Any]  # as `PUT /items` takes it

_BOOLEANS = YES_OR_NO | {"1": True, "0": False}
_OWN_NAMES = {
    GROUP: "group groupid itemgroupid parentid",
    URL: "url link producturl",
    IMAGE: "image imageurl imagelink",
    ADDED_AT: "addedat createdat publishedat dateadded",
}


def read_items(path: Path, item_col: str | None = None, progress: Progress = SILENT) -> Catalog:
    """Read what goes into a bundle. Training uses the titles and categories as item features."""
    items = [item for _, item in _read(path, item_col, False, progress) if not item.get("deleted")]
    titles, categories = [item.get("title") for item in items], [item.get("categories", []) for item in items]
    catalog = Catalog([item["item"] for item in items], titles, categories).with_fields(list(map(_fields, items)))
    if not (any(titles) or any(categories)):
        problem = f"{path}: no item has a title or a category. Call their columns 'title' and 'category'"
        if not catalog.fields:
            raise SplitrecError(problem)
        progress.note(problem)
    return catalog


def read_item_changes(path: Path, item_col: str | None = None, progress: Progress = SILENT) -> list[tuple[int, Change]]:
    """Read the changes to send to a service: each item's first line number, and the fields that the file gives it."""
    items = _read(path, item_col, True, progress)
    if items and all(len(item) == 1 for _, item in items):
        raise SplitrecError(f"{path}: it says nothing of its items. Call its columns 'title', 'category', 'available'")
    return items


def _fields(item: Change) -> dict[str, Any]:
    fields = {name: item.get(name) for name in OWN_FIELDS} | item.get("attributes", {})
    return fields | {ADDED_AT: fields[ADDED_AT] and parse_time(fields[ADDED_AT]) / SECOND_US}


def _read(path: Path, item_col: str | None, with_availability: bool, progress: Progress) -> list[tuple[int, Change]]:
    """Read an items file. Several categories may be a list, text separated by `|`, or further rows of the item.

    `item_col` is what the log calls its item column, which is a likely name here too.
    """
    columns = [
        Column("item", f"{plain_name(item_col or '')} {ITEM_NAMES} id"),
        Column("title", "title name productname itemname movietitle producttitle description", required=False),
        Column("category", "categories category genres genre categoryname tags class categoryid", required=False),
        Column(
            "availability", "available isavailable instock availability", False, first_of_several=not with_availability
        ),
        # An export has these three, as an empty cell means no change.
        Column("cleared title", "titlecleared", required=False),
        Column("cleared fields", "fieldscleared", required=False),
        Column("deleted", "itemdeleted", required=False),
        *(Column(name, names, False, other_than="item", first_of_several=True) for name, names in _OWN_NAMES.items()),
    ]
    items: dict[str, tuple[int, Change]] = {}
    item_at: dict[int, Change] = {}  # by line
    own, further = defaultdict[str, list[Cell]](list), defaultdict[str, list[Cell]](list)
    with open_table(path, columns, with_further=True) as rows:
        for line, (cell, title, category, available, title_cleared, cleared, deleted, *own_cells, rest) in rows:
            try:
                item_id = parse_id("" if cell is None else cell)
            except ValueError as error:
                raise SplitrecError(f"line {line}: the item {error}") from None
            item = item_at[line] = items.setdefault(item_id, (line, {"item": item_id}))[1]
            _describe(item, line, title, category, _is_true(title_cleared))
            if available is not None and with_availability:
                _set_available(item, line, available)
            item.update({name: None for name in _as_list(cleared) if name in OWN_FIELDS})
            item.update({"deleted": True} if _is_true(deleted) else {})
            for name, value in zip(_OWN_NAMES, own_cells, strict=True):
                own[name] += [] if value is None else [(line, value)]
            for name, value in _flattened(rest).items():
                further[name].append((line, value))

    def note(text: str) -> None:
        progress.note(f"{path}: {text}")

    for name, cells in own.items():
        try:
            _set_each(name, _own_field(name, cells), item_at.__getitem__, note)
        except (ValueError, SplitrecError) as error:
            note(f"The column of `{name}` is left out: {str(error).partition('. Give --')[0]}")
    for name, cells in attribute_columns(further, format_of(path) == "separated", note).items():
        _set_each(name, cells, lambda line: item_at[line].setdefault("attributes", {}), note)
    return list(items.values())


def _describe(item: Change, line: int, title: object, category: object, is_cleared: bool) -> None:
    title = None if title is None or (is_cleared and not str(title).strip()) else str(title)
    if (title is not None or is_cleared) and item.setdefault("title", title) != title:
        raise SplitrecError(f"line {line}: the item {quoted(item['item'])} already has another title")
    if category is not None:
        item["categories"] = list(dict.fromkeys([*item.get("categories", []), *_as_list(category)]))


def _set_available(item: Change, line: int, cell: object) -> None:
    if (answer := _BOOLEANS.get(str(cell).lower())) is None:
        raise SplitrecError(f"line {line}: available is {quoted(cell)}, which is neither true nor false")
    if item.setdefault("available", answer) != answer:
        raise SplitrecError(f"line {line}: the item {quoted(item['item'])} is both available and not")


def _is_true(cell: object) -> bool:
    return _BOOLEANS.get(str(cell).lower(), False)


def _as_list(cell: object) -> list[str]:
    names = cell if isinstance(cell, list) else [] if cell is None else [name.strip() for name in str(cell).split("|")]
    return list(filter(None, map(str, names)))


def _flattened(cells: Any) -> Mapping[str, Any]:
    """JSON Lines and Parquet may have an item's attributes in one object, as `PUT /items` does."""
    if not isinstance(nested := cells.get("attributes"), dict):
        return cells
    rest = {name: value for name, value in cells.items() if name != "attributes"}
    return rest | {PREFIX + name: value for name, value in nested.items()}


def _own_field(name: str, cells: Sequence[Cell]) -> list[Cell]:
    lines, found = np.array([line for line, _ in cells], np.int64), []
    day_first = day_comes_first([value for _, value in cells], lines) if name == ADDED_AT else None
    for line, value in cells:
        try:
            if name in (URL, IMAGE) and not (isinstance(value, str) and len(value) <= MAX_URL_LENGTH):
                raise ValueError(f"must be text of up to {MAX_URL_LENGTH:,} characters")
            if name == ADDED_AT:
                value = format_time(read_time(value, None, day_first))
            found.append((line, parse_id(value) if name == GROUP else value))
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    return found


def _set_each(
    name: str, cells: Sequence[Cell], fields_at: Callable[[int], Change], note: Callable[[str], None]
) -> None:
    if others := [line for line, value in cells if fields_at(line).setdefault(name, value) != value]:
        note(f"{len(others):,} rows give an item a second {quoted(name)}, and its first stays. One is line {others[0]}")
