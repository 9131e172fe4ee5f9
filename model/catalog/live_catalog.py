"""The catalog as it stands now: the bundle's items, with the shop's later changes, and the live items."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from types import MappingProxyType

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Ints
from splitrec.model.attributes.matching import MatchCache
from splitrec.model.attributes.table import FieldTable
from splitrec.model.attributes.values import ADDED_AT, CATEGORY, Value
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import NO_CONTENT, is_another_product
from splitrec.model.catalog.item_rows import ItemRows
from splitrec.model.catalog.live_items import LiveItems
from splitrec.model.catalog.lookalikes import Lookalikes
from splitrec.model.catalog.tables import blank_tables

Fields = Mapping[str, Value | None]

_NO_FIELDS: Fields = MappingProxyType({})


class LiveCatalog:
    def __init__(self, catalog: Catalog, live_items: LiveItems | None = None) -> None:
        self._bundled = catalog
        self.trained = len(catalog)
        self.live_items = live_items or LiveItems(ItemRows(blank_tables(len(catalog))), NO_CONTENT, unit_vectors=True)
        self.rows = self.live_items.rows
        self.ids = list(catalog.ids)
        self.titles = list(catalog.titles)
        self.categories = list(catalog.categories)
        self.available = self.rows.padded(np.ones(len(catalog), bool))
        self.category_sizes = Counter(chain.from_iterable(catalog.categories))
        self.fields = FieldTable(catalog.fields, catalog.categories, self.available, self.indexes)
        self.matches = MatchCache(self.fields)
        self.lookalikes = Lookalikes(self.fields, self.rows, self.live_items.content)
        self.deleted: set[str] = set()
        for at in self.indexes(sorted(catalog.unavailable)).tolist():
            self._set(at, catalog.titles[at], catalog.categories[at], False, catalog.fields_of(at))

    def put(
        self, item: str, title: str | None, categories: list[str], available: bool, fields: Fields = _NO_FIELDS
    ) -> None:
        """Sets an item's description. One that the bundle lacks becomes live, if there is a row left for it."""
        self.deleted.discard(item)
        live = self.live_items
        is_new = self.find(item) is None
        if is_new and live.is_full:
            return
        at = self._bundled.index[item] if item in self._bundled.index else live.add(item)
        if at == len(self.ids):
            self.ids.append(item)
            self.titles.append(None)
            self.categories.append([])
        self.ids[at] = item
        if at < self.trained:
            is_another = is_another_product(self._bundled.titles[at], self._bundled.categories[at], title, categories)
            if is_another:
                attributes = live.content.known_attribute_features(fields)
                self.rows.replace(at, live.embedding_of(title, categories, attributes))
            elif at in self.rows.replaced:
                self.rows.replace(at, None)
        else:
            # A new vector has a live item's users replayed, so a price that stays within its ranges makes none.
            description = (title, categories, live.content.known_attribute_features(fields))
            if is_new or description != self._description_of(at):
                live.describe(item, *description)
        self._set(at, title, categories, available, fields)

    def delete(self, item: str) -> None:
        """A trained item keeps its row, by which histories know it."""
        if (at := self._bundled.index.get(item)) is not None:
            self._set(at, None, [], False, _NO_FIELDS)
        self.remove_live(item)
        self.deleted.add(item)

    def remove_live(self, item: str) -> None:
        if (at := self.live_items.row_of.get(item)) is not None:
            self._set(at, None, [], False, _NO_FIELDS)
            self.live_items.remove(item)

    def find(self, item: str) -> int | None:
        at = self._bundled.index.get(item)
        return self.live_items.row_of.get(item) if at is None else at

    def find_current(self, item: str) -> int | None:
        return None if item in self.deleted else self.find(item)

    def indexes(self, ids: Sequence[str]) -> Ints:
        """The indexes of these ids, leaving out those that the model lacks."""
        return np.array([at for at in map(self.find, ids) if at is not None], np.int64) if ids else NO_ITEMS

    def first_seen_s(self, items: Ints, first_counted_s: Ints) -> Ints:
        """When each item first had an event, or 0 if that is not known. Counts may begin long after a trained one's."""
        if (column := self.fields.columns.get(ADDED_AT)) is None:
            return first_counted_s
        return np.where(items < self.trained, column.numbers.take(items).astype(np.int64), first_counted_s)

    def _description_of(self, at: int) -> tuple[str | None, list[str], list[str]]:
        content = self.live_items.content
        attributes = {name: self.fields.get(at, name) for name in content.attribute_names}
        return self.titles[at], self.categories[at], content.known_attribute_features(attributes)

    def _set(self, at: int, title: str | None, categories: list[str], available: bool, fields: Fields) -> None:
        # Values that are equal stay shared with the bundle's catalog.
        if title != self.titles[at]:
            self.titles[at] = title
        if categories != self.categories[at]:
            self.category_sizes.update(categories)
            for name in self.categories[at]:
                self.category_sizes[name] -= 1
                if not self.category_sizes[name]:
                    del self.category_sizes[name]
            self.categories[at] = categories
        has_changed = self.fields.set(at, {**fields, CATEGORY: tuple(categories) or None})
        if has_changed or available != self.available[at] or at >= self.trained:
            self.available[at] = available
            self.matches.note_change(at)
            self.lookalikes.note_change(at)
