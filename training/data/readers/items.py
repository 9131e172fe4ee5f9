"""An items file: each item's title, categories, availability and further fields."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from splitrec.model.attributes.values import ADDED_AT, OWN_FIELDS
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.times import SECOND_US, parse_time
from splitrec.training.data.readers import item_columns as at
from splitrec.training.data.readers.attributes import FieldFinder, saved_list
from splitrec.training.data.readers.availability import BOOLEANS, STOCK_WORDS, answers_by_column, word_of
from splitrec.training.data.readers.cells import Cells, value_of
from splitrec.training.data.readers.columns import plain_name
from splitrec.training.data.readers.database import scratch_database
from splitrec.training.data.readers.embeddings import read_embeddings, take_embeddings
from splitrec.training.data.readers.item_columns import OWN_NAMES, ItemOptions, Shape, item_columns
from splitrec.training.data.readers.item_table import load_items
from splitrec.training.data.readers.tables import Table, open_table
from splitrec.training.progress import SILENT, Progress

Change = dict[str, Any]  # as `PUT /items` takes it

_MEMORY = "300MB"  # beyond it, DuckDB uses the temporary folder


def read_items(path: Path, options: ItemOptions | None = None, progress: Progress = SILENT) -> Catalog:
    """Read what goes into a bundle. Training uses the titles and categories as item features."""
    with open_items(path, options, progress) as file:
        items = [item for _, item in sorted(file.changes(), key=itemgetter(0)) if not item.get("deleted")]
        embeddings = read_embeddings(file.cells, file.embedding_columns, file.note)
    titles, categories = [item.get("title") for item in items], [item.get("categories", []) for item in items]
    catalog = Catalog([item["item"] for item in items], titles, categories).with_fields(list(map(_fields, items)))
    catalog = replace(catalog.with_availability([item.get("available") for item in items]), embeddings=embeddings)
    if not (any(titles) or any(categories) or embeddings):
        problem = f"{path}: no item has a title or a category. Name them with --items-title-col or --items-category-col"
        if not (catalog.fields or catalog.available or catalog.unavailable):
            raise SplitrecError(problem)
        progress.note(problem)
    return catalog


def read_item_changes(
    path: Path, options: ItemOptions | None = None, progress: Progress = SILENT
) -> list[tuple[int, Change]]:
    """Read the changes to send to a service: each item's first line number, and the fields that the file gives it."""
    with open_items(path, options, progress) as file:
        items = sorted(file.changes(), key=itemgetter(0))
        if file.embedding_columns:
            file.note("the embeddings are not sent. `train` and `refresh` take them")
    if items and all(len(item) == 1 for _, item in items):
        raise SplitrecError(f"{path}: it says nothing of its items. Call its columns 'title', 'category', 'available'")
    return items


@contextmanager
def open_items(path: Path, options: ItemOptions | None, progress: Progress) -> Iterator["ItemsFile"]:
    options = options or ItemOptions()
    with open_table(path, options.file, item_columns(options, Shape(), ())) as table, scratch_database() as database:
        database.run(f"SET memory_limit = '{_MEMORY}'")
        yield ItemsFile(table, Cells(database), options, lambda text: progress.note(f"{path.name}: {text}"))


def _fields(item: Change) -> dict[str, Any]:
    fields = {name: item.get(name) for name in OWN_FIELDS} | item.get("attributes", {})
    return fields | {ADDED_AT: fields[ADDED_AT] and parse_time(fields[ADDED_AT]) / SECOND_US}


class ItemsFile:
    """Several rows of one item are its variants, or give it further categories."""

    def __init__(self, table: Table, cells: Cells, options: ItemOptions, note: Callable[[str], None]) -> None:
        self.table, self.cells, self.note = table, cells, note
        shape, known, further, header = load_items(table, cells, options, note)
        self.embedding_columns = take_embeddings(further)
        finder = FieldFinder(cells, table.is_typed, note)
        own_columns = zip(OWN_NAMES, known[at.FIRST_OWN :], strict=False)
        own = [finder.own(name, column) for name, column in own_columns if column]
        self._fields = [*filter(None, own), *finder.attributes(further)]
        self.left_out = finder.left_out  # the fields whose columns cannot be used
        self._answers = list(answers_by_column(cells, further))
        self._width = 1 + len(header)
        self._known = itemgetter(*(column or -1 for column in known[: at.FIRST_OWN]))
        self._categories = list(filter(None, known[at.FIRST_CATEGORY :]))
        self._separators = f"|{options.category_separator}" if options.category_separator else shape.separators
        if any(header[column - 1].endswith(":token_seq") for column in self._categories):  # RecBole's
            self._separators += " "
        self._may_be_commas = not (shape.categories or options.category_separator)
        self._category_names = lru_cache(4096)(self._names)
        self._counts, self._examples = Counter[str](), defaultdict[str, str](str)  # by their notes

    def changes(self) -> Iterator[tuple[int, Change]]:
        """Each item after its first line, in the order of the ids. It holds one item in memory."""
        picks = [
            "NULL" if column in self.embedding_columns else self.cells.text(column) for column in range(self._width)
        ]
        picks += [*(field.sql for field in self._fields), "rowid", "NULL"]
        rows = self.cells.database.rows(f"SELECT {', '.join(picks)} FROM cells ORDER BY text_0, rowid")
        for item_id, group in groupby(rows, itemgetter(0)):
            item: Change = {"item": item_id}
            kept = [row for row in group if self._add(item, row, self.cells.lines.item(row[-2]))]
            for header, answer in self._answers:  # one variant that is available is enough, but any column can say no
                if answers := set(map(answer, kept)) - {None}:
                    item["available"] = item.get("available", True) and any(answers)
                    self._counts[f"items are unavailable by the column {quoted(header)}"] += not any(answers)
            if kept:
                yield self.cells.lines.item(kept[0][-2]), item
        self.table.faults.report(self.note)
        for text, count in (+self._counts).items():
            self.note(f"{count:,} {text}{self._examples[text]}")

    def _add(self, item: Change, row: Sequence[Any], line: int) -> bool:
        _, title, available, title_cleared, cleared, deleted = self._known(row)
        if available and not self._set_available(item, available, line):
            return False
        title = title and _text_of(value_of(title))
        is_cleared = title_cleared and BOOLEANS.get(word_of(title_cleared)) and not (title or "").strip()
        if title or is_cleared:
            title = None if is_cleared else title
            if item.get("title", title) != title:
                self._count("rows retitle an item, and the last wins", line)
            item["title"] = title
        for cell in filter(None, map(row.__getitem__, self._categories)):
            names = self._category_names(cell)
            item["categories"] = list(dict.fromkeys([*item.get("categories", ()), *names]))
            if self._may_be_commas and names == [cell] and "," in cell:
                self._count(
                    "rows have one category with a comma. If those are several, give --category-separator ,", line
                )
        if cleared:
            item.update({name: None for name in self._names(cleared) if name in OWN_FIELDS})
        if deleted and BOOLEANS.get(word_of(deleted)):
            item["deleted"] = True
        for (name, _, read, may_remove), cell in zip(self._fields, row[self._width :], strict=False):
            if cell is not None and ((value := read(cell)) is not None or may_remove):
                fields = item if name in OWN_FIELDS else item.setdefault("attributes", {})
                if fields.setdefault(name, value) != value:
                    self._count(f"rows give an item a second {quoted(name)}, and its first stays", line)
        return True

    def _set_available(self, item: Change, cell: str, line: int) -> bool:
        if (answer := STOCK_WORDS.get(plain_name(word_of(cell)))) is None:
            problem = f"line {line}: available is {quoted(value_of(cell))}, which is neither true nor false"
            self.table.faults.add(line, "the availability is neither true nor false", problem)
        elif item.setdefault("available", answer) != answer:
            problem = f"line {line}: the item {quoted(item['item'])} is both available and not"
            self.table.faults.add(line, "an earlier row gives the item the other availability", problem)
        return answer is not None and item["available"] == answer

    def _count(self, text: str, line: int) -> None:
        self._counts[text] += 1
        self._examples.setdefault(text, f" (one is line {line})")

    def _names(self, cell: str) -> list[str]:
        value = value_of(cell)
        if not isinstance(value, list) and (value := saved_list(text := _text_of(value) or "")) is None:
            # WooCommerce writes a comma inside a name as `\,`.
            parts = (
                text.split("|")
                if self._separators == "|"
                else re.split(rf"(?<!\\)[{re.escape(self._separators)}]", text)
            )
            value = [part.strip().replace("\\,", ",") for part in parts]
        return [unicodedata.normalize("NFC", name) for name in _texts_in(value)]


def _texts_in(values: list[Any]) -> Iterator[str]:
    for value in values:
        yield from _texts_in(value) if isinstance(value, list) else filter(None, [_text_of(value)])


def _text_of(cell: object) -> str | None:
    """An object is a category with its `name`, or a text in several languages."""
    while isinstance(cell, dict):
        keys = (key for key in ("name", "title", "en", *cell) if isinstance(cell.get(key), str | dict))
        cell = cell.get(next(keys, None))
    return None if cell is None or cell != cell else str(cell)
