"""An items file: each item's title, categories, availability and further fields."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from splitrec.model.attributes.values import ADDED_AT, GROUP, IMAGE, MAX_URL_LENGTH, OWN_FIELDS, PREFIX, URL
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.times import SECOND_US, format_time, parse_time
from splitrec.training.data.readers import tables
from splitrec.training.data.readers.attributes import Cell, attribute_columns
from splitrec.training.data.readers.availability import BOOLEANS, STOCK_WORDS, answers_by_column
from splitrec.training.data.readers.columns import Column, describe_columns, locate, plain_name
from splitrec.training.data.readers.dates import day_comes_first, read_time
from splitrec.training.data.readers.embeddings import take_embeddings
from splitrec.training.data.readers.item_columns import OWN_NAMES, ItemOptions, Shape, item_columns, shape_of
from splitrec.training.data.readers.row_checks import as_id, mended_ids
from splitrec.training.data.readers.sources import Source, open_source
from splitrec.training.progress import SILENT, Progress

Change = dict[str, Any]  # as `PUT /items` takes it
Note = Callable[[str], None]

_EMBEDDING = "embedding"
_OWN_AT, _CATEGORIES_AT = 6, 6 + len(OWN_NAMES)  # places among the columns


def read_items(path: Path, options: ItemOptions | None = None, progress: Progress = SILENT) -> Catalog:
    """Read what goes into a bundle. Training uses the titles and categories as item features."""
    items = [item for _, item in _read(path, options, progress) if not item.get("deleted")]
    titles, categories = [item.get("title") for item in items], [item.get("categories", []) for item in items]
    catalog = Catalog([item["item"] for item in items], titles, categories).with_fields(list(map(_fields, items)))
    catalog = catalog.with_availability([item.get("available") for item in items])
    catalog = replace(catalog, embeddings={item["item"]: item[_EMBEDDING] for item in items if _EMBEDDING in item})
    if not (any(titles) or any(categories) or catalog.embeddings):
        problem = f"{path}: no item has a title or a category. Call their columns 'title' and 'category'"
        if not (catalog.fields or catalog.available or catalog.unavailable):
            raise SplitrecError(problem)
        progress.note(problem)
    return catalog


def read_item_changes(
    path: Path, options: ItemOptions | None = None, progress: Progress = SILENT
) -> list[tuple[int, Change]]:
    """Read the changes to send to a service: each item's first line number, and the fields that the file gives it."""
    items = _read(path, options, progress)
    if [item.pop(_EMBEDDING) for _, item in items if _EMBEDDING in item]:
        progress.note(f"{path.name}: the embeddings are not sent. `train` and `refresh` take them")
    if items and all(len(item) == 1 for _, item in items):
        raise SplitrecError(f"{path}: it says nothing of its items. Call its columns 'title', 'category', 'available'")
    return items


def _fields(item: Change) -> dict[str, Any]:
    fields = {name: item.get(name) for name in OWN_FIELDS} | item.get("attributes", {})
    return fields | {ADDED_AT: fields[ADDED_AT] and parse_time(fields[ADDED_AT]) / SECOND_US}


def _read(path: Path, options: ItemOptions | None, progress: Progress) -> list[tuple[int, Change]]:
    def note(text: str) -> None:
        progress.note(f"{path.name}: {text}")

    options = options or ItemOptions()
    with open_source(path, options.file) as source:
        header, _ = tables.sample(source, item_columns(options, Shape(), ()))
        shape = shape_of(header)
        columns = _with_filled_ids(source, item_columns(options, shape, header), header, note)
        if header:
            note(describe_columns(columns, header, "Further columns"))
        reader = _ItemReader(source, shape)
        reader.split_by(
            options.category_separator,
            [header[at] for at in locate(columns, header)[_CATEGORIES_AT:] if at is not None] if header else [],
        )
        for line, row in tables.read_rows(source, columns, with_further=True):
            reader.add(line, row)
        source.faults.report(note)
    return reader.finish(note)


def _with_filled_ids(source: Source, columns: list[Column], header: Sequence[str], note: Note) -> list[Column]:
    """WooCommerce gives every product an `ID`, and only some an `SKU`."""
    if columns[0].chosen or not {"id", "sku"} <= set(map(plain_name, header)):
        return columns
    both = [replace(columns[0], names="id"), replace(columns[0], role="sku", required=False)]
    if (line := next((line for line, (_, sku) in tables.read_rows(source, both) if sku is None), None)) is None:
        return columns
    note(
        f"Line {line} has no SKU, so items go by their ID. If the log has SKUs, give --items-id-col SKU --skip-bad-rows"
    )
    return [both[0], *columns[1:]]


class _ItemReader:
    """Gathers each item's rows. Several categories may be a list, separated text, or further rows of the item."""

    def __init__(self, source: Source, shape: Shape) -> None:
        self._source, self._shape = source, shape
        self._items: dict[str, tuple[int, Change]] = {}
        self._item_at: dict[int, Change] = {}  # by line
        self._own, self._further = defaultdict[str, list[Cell]](list), defaultdict[str, list[Cell]](list)
        self._renamed: list[int] = []
        self._with_comma: Cell | None = None
        self._separators, self._are_commas_settled = shape.separators, "," in shape.separators or bool(shape.categories)

    def split_by(self, separator: str | None, category_columns: Sequence[str]) -> None:
        if separator:
            self._separators, self._are_commas_settled = f"|{separator}", True
        elif any(name.endswith(":token_seq") for name in category_columns):  # RecBole's
            self._separators += " "

    def add(self, line: int, row: Sequence[Any]) -> None:
        cell, title, available, title_cleared, cleared, deleted = row[:_OWN_AT]
        try:
            item_id = as_id(cell)
        except ValueError as error:
            return self._source.faults.add(line, f"the item {error}")
        answer = STOCK_WORDS.get(plain_name(str(available).removesuffix(".0")))
        if available is not None and answer is None:
            problem = f"line {line}: available is {quoted(available)}, which is neither true nor false"
            return self._source.faults.add(line, "the availability is neither true nor false", problem)
        item = self._items.setdefault(item_id, (line, {"item": item_id}))[1]
        if available is not None and item.setdefault("available", answer) != answer:
            problem = f"line {line}: the item {quoted(item_id)} is both available and not"
            return self._source.faults.add(line, "an earlier row gives the item the other availability", problem)
        self._item_at[line] = item
        self._set_title(item, line, _text_of(title), _is_true(title_cleared))
        for categories in (own for own in row[_CATEGORIES_AT:-1] if own is not None):
            item["categories"] = list(dict.fromkeys([*item.get("categories", []), *self._names(categories, line)]))
        item.update({name: None for name in self._names(cleared, line) if name in OWN_FIELDS})
        item.update({"deleted": True} if _is_true(deleted) else {})
        for name, value in zip(OWN_NAMES, row[_OWN_AT:], strict=False):
            self._own[name] += [] if value is None else [(line, value)]
        for name, value in _flattened(row[-1]).items():
            self._further[self._shape.attributes.get(plain_name(name), name)].append((line, value))

    def finish(self, note: Note) -> list[tuple[int, Change]]:
        item_at, items = self._item_at, list(self._items.values())
        if self._renamed:
            note(f"{len(self._renamed):,} rows retitle an item, and the last wins. One is line {self._renamed[0]}")
        if self._with_comma:
            line, text = self._with_comma
            note(f"Warning: line {line} has one category, {quoted(text)}. If several, give --category-separator ,")
        for name, cells in self._own.items():
            try:
                _set_each(name, _own_field(name, cells), item_at.__getitem__, note)
            except (ValueError, SplitrecError) as error:
                note(f"The column of `{name}` is left out: {str(error).partition('. Give --')[0]}")
        for line, embedding in take_embeddings(self._further, note).items():
            item_at[line].setdefault(_EMBEDDING, embedding)
        for name, cells in attribute_columns(self._further, self._source.kind == "separated", note).items():
            _set_each(name, cells, lambda line: item_at[line].setdefault("attributes", {}), note)
        self._set_availability(note)
        if self._shape.attributes.get("vendor"):
            _describe_variants([item for _, item in items])
        for (_, item), item_id in zip(items, mended_ids(list(self._items), "item", note), strict=True):
            item["item"] = item_id
        return items

    def _set_availability(self, note: Note) -> None:
        """Several rows of one item are its variants, so one that is available is enough. Any column can say no."""
        for header, answers in answers_by_column(self._further):
            by_item: dict[str, bool] = {}
            for line, answer in answers.items():
                item_id = self._item_at[line]["item"]
                by_item[item_id] = by_item.get(item_id, False) or answer
            by_item = self._with_answers_of_products(by_item, plain_name(header))
            for item_id, answer in by_item.items():
                item = self._items[item_id][1]
                item["available"] = item.get("available", True) and answer
            if refused := list(by_item.values()).count(False):
                note(f"The column {quoted(header)} makes {refused:,} items unavailable")

    def _with_answers_of_products(self, by_item: dict[str, bool], column: str) -> dict[str, bool]:
        """Shopify says only on a product's first row whether it is published. WooCommerce says so on its own row."""
        if column not in ("status", "published"):
            return by_item
        items = [item for _, item in self._items.values()]
        if self._shape.attributes.get("vendor"):
            by_group = {item.get(GROUP): by_item[item["item"]] for item in items if item["item"] in by_item}
            by_group.pop(None, None)
            return {item["item"]: by_group[item[GROUP]] for item in items if item.get(GROUP) in by_group} | by_item
        cells = {plain_name(header): cells for header, cells in self._further.items()}
        parents = {self._item_at[line]["item"]: str(parent) for line, parent in cells.get("parent", ())}
        # A parent is named by its SKU or as `id:ID`, and items may go by either.
        names = {f"id:{item_id}": item_id for item_id in by_item}
        names |= {f"id:{number}": self._item_at[line]["item"] for line, number in cells.get("id", ())}
        names |= {str(sku): self._item_at[line]["item"] for line, sku in cells.get("sku", ())}
        hidden = [child for child, parent in parents.items() if by_item.get(names.get(parent, parent)) is False]
        return by_item | dict.fromkeys(hidden, False)

    def _set_title(self, item: Change, line: int, title: str | None, is_cleared: bool) -> None:
        title = None if is_cleared and not (title or "").strip() else title
        if title is not None or is_cleared:
            self._renamed += [line] * (item.get("title", title) != title)
            item["title"] = title

    def _names(self, cell: object, line: int) -> Iterator[str]:
        if isinstance(cell, list):
            for own in cell:
                yield from self._names(own, line) if isinstance(own, list) else filter(None, [_text_of(own)])
        elif text := _text_of(cell):
            # WooCommerce writes a comma inside a name as `\,`.
            parts = (
                re.split(rf"(?<!\\)[{re.escape(self._separators)}]", text)
                if len(self._separators) > 1
                else text.split("|")
            )
            if "," in text and len(parts) == 1 and not self._are_commas_settled:
                self._with_comma = self._with_comma or (line, text)
            yield from filter(None, (part.strip().replace("\\,", ",") for part in parts))


def _describe_variants(items: Sequence[Change]) -> None:
    """Shopify gives a product's title, categories and brand only on its first row."""
    firsts: dict[str, Change] = {}
    for item in (own for own in items if GROUP in own):
        first = firsts.setdefault(item[GROUP], item)
        item |= {name: first[name] for name in ("title", "categories", IMAGE) if name in first and name not in item}
        if brand := first.get("attributes", {}).get("brand"):
            item.setdefault("attributes", {}).setdefault("brand", brand)


def _text_of(cell: object) -> str | None:
    """An object is a category with its `name`, or a text in several languages."""
    while isinstance(cell, dict):
        keys = (key for key in ("name", "title", "en", *cell) if isinstance(cell.get(key), str | dict))
        cell = cell.get(next(keys, None))
    return None if cell is None or cell != cell else str(cell)


def _is_true(cell: object) -> bool:
    return BOOLEANS.get(str(cell).lower(), False)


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
            found.append((line, as_id(value) if name == GROUP else value))
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    return found


def _set_each(
    name: str, cells: Sequence[Cell], fields_at: Callable[[int], Change], note: Callable[[str], None]
) -> None:
    if others := [line for line, value in cells if fields_at(line).setdefault(name, value) != value]:
        note(f"{len(others):,} rows give an item a second {quoted(name)}, and its first stays. One is line {others[0]}")
