"""The catalog as it stands now: the bundle's items, with the shop's later changes, and the live items.

It also keeps the selections that requests are restricted to: the available items, those of each category, and those of
recently requested sets of categories. A change is noted in each selection that it affects, and none is rebuilt for it.
Selections hold only the bundle's items. The live ones are few, and are restricted by masks.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np

from splitrec.model.arrays import Bools, Ints
from splitrec.model.attributes.matching import MatchCache
from splitrec.model.attributes.table import FieldTable
from splitrec.model.attributes.values import CATEGORY, Value
from splitrec.model.bundle.catalog import Catalog
from splitrec.model.bundle.tables import NO_TABLES
from splitrec.model.inference.item_rows import MAX_LIVE_ITEMS, ItemRows
from splitrec.model.live.content import NO_CONTENT
from splitrec.model.live.items import LiveItems
from splitrec.model.retrieval.base import NO_ITEMS
from splitrec.model.retrieval.selection import EditedSelection, Selection

Fields = Mapping[str, Value | None]

_NO_FIELDS: Fields = MappingProxyType({})
_CACHED_UNIONS = 32
_NOTHING = Selection(NO_ITEMS)


class _LiveSelection:
    """A set of items that changes, held as a base selection and the edits since it was made."""

    __slots__ = ("_base", "_current", "_edits", "size")

    def __init__(self, items: Ints) -> None:
        self._base, self.size = Selection(items), len(items)
        self._edits: dict[int, bool] = {}  # True for an item that has joined, and False for one that has left
        self._current: Selection | None = self._base

    def move(self, item: int, joins: bool) -> None:
        """Adds an item that is not in the set, or removes one that is."""
        if self._edits.pop(item, None) is None:
            self._edits[item] = joins
        self.size += 1 if joins else -1
        self._current = None

    @property
    def needs_new_base(self) -> bool:
        return len(self._edits) > self._base.max_edits

    def current(self) -> Selection:
        if self._current is None:
            self._current = self._edited() if self._edits else self._base
            if self.needs_new_base:
                self._current = self._base = Selection(self._current.items)
                self._edits = {}
        return self._current

    def _edited(self) -> Selection:
        items, joined = np.fromiter(self._edits, np.int64), np.fromiter(self._edits.values(), bool)
        return EditedSelection(self._base, np.sort(items[joined]), np.sort(items[~joined]))


class LiveCatalog:
    def __init__(self, catalog: Catalog, live_items: LiveItems | None = None) -> None:
        self.ids, self._bundled, self.trained = list(catalog.ids), catalog.index, len(catalog)
        self.live_items = live_items or LiveItems(ItemRows(NO_TABLES), NO_CONTENT, unit_vectors=True)
        self._live_by_category: dict[str, set[int]] = {}  # places among the live items
        self._live_masks: dict[frozenset[str], Bools] = {}
        self.titles, self.categories = list(catalog.titles), list(catalog.categories)
        self.available = np.arange(len(catalog) + MAX_LIVE_ITEMS + 1) < len(catalog)
        self._all_available = _LiveSelection(np.arange(len(catalog)))
        members = defaultdict(list)
        for item, names in enumerate(catalog.categories):
            for name in set(names) if len(names) > 1 else names:
                members[name].append(item)
        # A category is here only while it has an available item.
        self._by_category = {name: _LiveSelection(np.array(items)) for name, items in members.items()}
        self._unions: OrderedDict[frozenset[str], _LiveSelection] = OrderedDict()  # the least recently used first
        self.fields = FieldTable(catalog, self.available, self.indexes)
        self.matches = MatchCache(self.fields)
        self.deleted: set[str] = set()
        for at in self.indexes(sorted(catalog.unavailable)).tolist():
            self.update(at, catalog.titles[at], catalog.categories[at], False, catalog.fields_of(at))

    def update(
        self, item: int, title: str | None, categories: list[str], available: bool, fields: Fields = _NO_FIELDS
    ) -> None:
        was_available = bool(self.available[item])
        if available != was_available:
            self.available[item] = available
            self._all_available.move(item, available)
        old, new = set(self.categories[item] if was_available else ()), set(categories if available else ())
        if old != new:
            self._move_between_categories(item, old, new)
        # Values that are equal stay shared with the bundle's catalog.
        if title != self.titles[item]:
            self.titles[item] = title
        if categories != self.categories[item]:
            self.categories[item] = categories
        if self._set_fields(item, categories, fields) or available != was_available:
            self.matches.note_change(item)

    def put(
        self, item: str, title: str | None, categories: list[str], available: bool, fields: Fields = _NO_FIELDS
    ) -> None:
        """Sets an item's description. One that the bundle lacks becomes live, if need be in place of the stalest."""
        self.deleted.discard(item)
        if (at := self._bundled.get(item)) is not None:
            self.update(at, title, categories, available, fields)
            return
        live = self.live_items
        is_new = item not in live.row_of
        if is_new and (oldest := live.oldest_if_full):
            self.remove_live(oldest)
        if (at := live.add(item)) == len(self.ids):
            self.ids.append(item)
            self.titles.append(None)
            self.categories.append([])
        # A new vector has the item's users replayed, so a price that stays within its ranges makes none.
        description = (title, categories, live.content.known_attribute_features(fields))
        if is_new or description != self._description_of(at):
            live.describe(item, *description)
        self.ids[at] = item
        self._set_live(at, title, categories, available, fields)

    def delete(self, item: str) -> None:
        """A trained item keeps its row, by which histories know it."""
        if (at := self._bundled.get(item)) is not None:
            self.update(at, None, [], available=False)
        self.remove_live(item)
        self.deleted.add(item)

    def remove_live(self, item: str) -> None:
        if (at := self.live_items.row_of.get(item)) is not None:
            self._set_live(at, None, [], False, _NO_FIELDS)
            self.live_items.remove(item)

    def find(self, item: str) -> int | None:
        at = self._bundled.get(item)
        return self.live_items.row_of.get(item) if at is None else at

    def find_current(self, item: str) -> int | None:
        return None if item in self.deleted else self.find(item)

    def keys(self, items: Ints) -> Ints:
        """A number for each item that is the same on every worker."""
        places = items - self.trained
        return np.where(places < 0, items, self.live_items.codes.take(places, mode="clip") & 0xFFFFFFFF)

    def live_in_categories(self, names: Sequence[str]) -> Bools:
        """A mask of the available live items that have any of these categories or, given none, of them all."""
        available = self.available[self.trained : len(self.ids)]
        if not (names and len(available)):
            return available
        if (key := frozenset(names)) not in self._live_masks:
            if len(self._live_masks) >= _CACHED_UNIONS:
                self._live_masks.clear()
            mask = np.zeros(len(available), bool)
            mask[[at for name in key for at in self._live_by_category.get(name, ())]] = True
            self._live_masks[key] = mask & available
        return self._live_masks[key]

    def indexes(self, ids: Sequence[str]) -> Ints:
        """The indexes of these ids, leaving out those that the model lacks."""
        return np.array([at for at in map(self.find, ids) if at is not None], np.int64) if ids else NO_ITEMS

    def category_size(self, name: str) -> int:
        """How many available items of the bundle, and how many live ones, have this category."""
        trained = self._by_category.get(name)
        return (trained.size if trained else 0) + len(self._live_by_category.get(name, ()))

    def all_available(self) -> Selection | None:
        """The available items, or None if that is every item."""
        return self._all_available.current() if self._all_available.size < self.trained else None

    def in_categories(self, names: Sequence[str]) -> Selection:
        """The available items that have any of these categories."""
        key = frozenset(names)
        if key not in self._unions:
            parts = [self._by_category[name].current() for name in key if name in self._by_category]
            if len(parts) <= 1:
                return parts[0] if parts else _NOTHING
            self._unions[key] = _LiveSelection(self._union_of(parts))
            if len(self._unions) > _CACHED_UNIONS:
                self._unions.popitem(last=False)
        self._unions.move_to_end(key)
        return self._unions[key].current()

    def _description_of(self, at: int) -> tuple[str | None, list[str], list[str]]:
        content = self.live_items.content
        attributes = {name: self.fields.get(at, name) for name in content.attribute_names}
        return self.titles[at], self.categories[at], content.known_attribute_features(attributes)

    def _set_live(self, at: int, title: str | None, categories: list[str], available: bool, fields: Fields) -> None:
        for name in set(self.categories[at]):
            self._live_by_category[name].remove(at - self.trained)
            if not self._live_by_category[name]:
                del self._live_by_category[name]
        for name in categories:
            self._live_by_category.setdefault(name, set()).add(at - self.trained)
        self.titles[at], self.categories[at], self.available[at] = title, categories, available
        self._live_masks.clear()
        self._set_fields(at, categories, fields)
        self.matches.note_change(at)

    def _set_fields(self, at: int, categories: list[str], fields: Fields) -> bool:
        return self.fields.set(at, {**fields, CATEGORY: tuple(categories) or None})

    def _move_between_categories(self, item: int, old: set[str], new: set[str]) -> None:
        for name in old ^ new:
            if name not in self._by_category:
                self._by_category[name] = _LiveSelection(NO_ITEMS)
            self._by_category[name].move(item, name in new)
            if not self._by_category[name].size:
                del self._by_category[name]
        for names, union in list(self._unions.items()):
            if (was_out := names.isdisjoint(old)) != names.isdisjoint(new):
                union.move(item, was_out)
                if union.needs_new_base:  # it may never be requested again, so it collects no more edits
                    del self._unions[names]

    def _union_of(self, parts: Sequence[Selection]) -> Ints:
        chosen = np.zeros(self.trained, bool)
        for part in parts:
            chosen[part.items] = True
        return chosen.nonzero()[0]
