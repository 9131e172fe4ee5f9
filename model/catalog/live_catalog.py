"""The catalog as it stands now: the bundle's items, with the shop's later changes, and the live items."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from types import MappingProxyType

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Ints
from splitrec.model.attributes.matching import MatchCache
from splitrec.model.attributes.table import FieldTable
from splitrec.model.attributes.values import CATEGORY, Value
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import NO_CONTENT, Description, is_another_product
from splitrec.model.catalog.habits import kind_among
from splitrec.model.catalog.item_rows import ItemRows
from splitrec.model.catalog.live_items import LiveItems
from splitrec.model.catalog.lookalikes import Lookalikes
from splitrec.model.catalog.phrases import Lexicon
from splitrec.model.catalog.tables import blank_tables

Fields = Mapping[str, Value | None]
Listed = tuple[str | None, list[str], bool, Fields]  # an item's title, categories, availability and fields

_LEXICON_TITLES = 8000
_NO_FIELDS: Fields = MappingProxyType({})
_REMOVED: Listed = (None, [], False, _NO_FIELDS)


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
        self._lexicon: tuple[int, Lexicon] | None = None  # with how many items there were
        self.deleted: set[str] = set()
        self._watchers: list[set[int]] = []
        self.version = 0  # it rises whenever an item changes
        self.available[self.indexes(list(catalog.unavailable))] = False

    def put(
        self, item: str, title: str | None, categories: list[str], available: bool, fields: Fields = _NO_FIELDS
    ) -> None:
        self.put_all({item: (title, categories, available, fields)})

    def put_all(self, items: Mapping[str, Listed]) -> None:
        """Sets the items' descriptions. One that the bundle lacks becomes live, if there is a row left for it."""
        live, content = self.live_items, self.live_items.content
        self.deleted.difference_update(items)
        by_row: dict[int, Listed] = {}
        described: dict[str, Description] = {}
        for item, listed in items.items():
            title, categories, _, fields = listed
            if (at := self._bundled.index.get(item)) is not None:
                self._describe_trained(at, title, categories, fields)
            elif (is_new := item not in live.row_of) and live.is_full:
                continue
            else:
                at = self._live_row(item)
                # A new vector has a live item's users replayed, so a price that stays within its ranges makes none.
                description = (title, categories, content.known_attribute_features(fields))
                if is_new or description != self._description_of(at):
                    described[item] = description
            by_row[at] = listed
        if described:
            live.describe(described)
        self._set(by_row)

    def delete(self, item: str) -> None:
        """A trained item keeps its row, by which histories know it."""
        if (at := self._bundled.index.get(item)) is not None:
            self._set({at: _REMOVED})
        self.remove_live(item)
        self.deleted.add(item)

    def remove_live(self, item: str) -> None:
        if (at := self.live_items.row_of.get(item)) is not None:
            self._set({at: _REMOVED})
            self.live_items.remove(item)

    def watch(self) -> set[int]:
        """A set that gains the row of each item that is put or removed from now on. Its owner empties it."""
        self._watchers.append(set())
        return self._watchers[-1]

    def find(self, item: str) -> int | None:
        at = self._bundled.index.get(item)
        return self.live_items.row_of.get(item) if at is None else at

    def find_current(self, item: str) -> int | None:
        return None if item in self.deleted else self.find(item)

    def indexes(self, ids: Sequence[str]) -> Ints:
        """The indexes of these ids, leaving out those that the model lacks."""
        return np.array([at for at in map(self.find, ids) if at is not None], np.int64) if ids else NO_ITEMS

    def kind_of(self, at: int) -> str | None:
        return kind_among(self.categories[at], self.category_sizes) if at < len(self.categories) else None

    def lexicon(self) -> Lexicon:
        """It is of a sample of the titles, and is made anew once the catalog has doubled."""
        if not self._lexicon or len(self.ids) > 2 * self._lexicon[0]:
            titles = list(filter(None, self.titles))
            self._lexicon = len(self.ids), Lexicon(titles[:: 1 + len(titles) // _LEXICON_TITLES])
        return self._lexicon[1]

    def _live_row(self, item: str) -> int:
        if (at := self.live_items.add(item)) == len(self.ids):
            self.ids.append(item)
            self.titles.append(None)
            self.categories.append([])
        self.ids[at] = item
        return at

    def _describe_trained(self, at: int, title: str | None, categories: list[str], fields: Fields) -> None:
        """It stays as it was trained, unless its id has gone to another product of which the model knows something."""
        live, old_title, old_categories = self.live_items, self._bundled.titles[at], self._bundled.categories[at]
        if (title, categories) != (old_title, old_categories) and is_another_product(
            old_title, old_categories, title, categories
        ):
            *embedding, is_known = live.embeddings_of(
                [(title, categories, live.content.known_attribute_features(fields))]
            )
            if is_known.all():
                self.rows.set_vectors(np.array([at]), *embedding)
                return
        self.rows.unset_vector(at)

    def _description_of(self, at: int) -> Description:
        content = self.live_items.content
        attributes = {name: self.fields.get(at, name) for name in content.attribute_names}
        return self.titles[at], self.categories[at], content.known_attribute_features(attributes)

    def _set(self, by_row: Mapping[int, Listed]) -> None:
        if not by_row:
            return
        for watcher in self._watchers:
            watcher.update(by_row)
        for at, (title, categories, _, _) in by_row.items():
            # Values that are equal stay shared with the bundle's catalog.
            if title != self.titles[at]:
                self.titles[at] = title
            if categories != self.categories[at]:
                self._move(at, categories)
        rows = np.fromiter(by_row, np.int64, len(by_row))
        available = np.array([listed[2] for listed in by_row.values()], bool)
        fields = [{**own, CATEGORY: tuple(categories) or None} for _, categories, _, own in by_row.values()]
        has_changed = self.fields.set(rows, fields) | (available != self.available[rows]) | (rows >= self.trained)
        self.available[rows] = available
        if changed := rows[has_changed].tolist():
            self.version += 1
            self.matches.note_changes(changed)
            self.lookalikes.note_changes(changed)

    def _move(self, at: int, categories: list[str]) -> None:
        sizes = self.category_sizes
        for name in categories:
            sizes[name] += 1
        for name in self.categories[at]:
            sizes[name] -= 1
            if not sizes[name]:
                del sizes[name]
        self.categories[at] = categories
