"""Reading what a store holds as rows to export. Memory does not grow with the number of events."""

from collections.abc import AsyncIterator, Callable, Container, Mapping
from types import MappingProxyType
from typing import Any

from splitrec.model.attributes.values import ADDED_AT, OWN_FIELDS, PREFIX
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.context_values import NO_CONTEXT, ContextValues, with_defaults
from splitrec.model.errors import SplitrecError
from splitrec.model.times import format_time
from splitrec.service.catalog.deletions import unpack_deletions
from splitrec.service.catalog.items import DELETED, bundled_fields, format_added, is_damaged, readable_fields
from splitrec.service.errors import UnavailableError
from splitrec.service.events import Event, HistoryVersion, read_events
from splitrec.service.history.archive import all_events, read_archive
from splitrec.service.stores.base import Cursor, ItemRecord, Store, StoredHistory
from splitrec.training.data.readers.spreadsheet import CONTEXT_COLUMN, EVENT_COLUMNS, ITEM_COLUMNS

Row = dict[str, Any]
Defaults = Mapping[str, ContextValues]  # by user
NO_DEFAULTS: Defaults = MappingProxyType({})

# The categories of an item that never had any. JSON has `[]` for it, but a table tells it from a list that was cleared.
NEVER_SET = ()
VALUE, ATTRIBUTES = "value", "attributes"
# Readers take an empty cell to mean no change, so what the shop has cleared or deleted needs columns of its own.
TITLE_CLEARED, FIELDS_CLEARED, ITEM_DELETED = "title_cleared", "fields_cleared", "item_deleted"
FURTHER_ITEM_COLUMNS = (TITLE_CLEARED, *OWN_FIELDS, FIELDS_CLEARED, ITEM_DELETED)
_USERS_AT_ONCE = 100
_PLACES_NAMED = 20
_NO_CATALOG = Catalog([], [], [])


class Exporter:
    """Gives a store's rows. What is damaged is left out, counted, and named through `warn`."""

    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self._store, self._warn = store, warn
        self.damaged_events = self.damaged_blocks = self.damaged_items = 0
        self.left_out = 0  # events on ids that are no items
        self._confirmed: set[str] | None = None

    async def event_rows(
        self,
        user: str | None = None,
        only_items: Container[str] | None = None,
        deleted: Container[str] = (),
        defaults: Defaults = NO_DEFAULTS,
    ) -> AsyncIterator[Row]:
        """Each history is read whole, at one moment, and given in its order.

        A log says what is an item to `train` and `import`. So an id that only tokens have sent is left out, unless
        the export is of one user. Given `only_items`, so is every other id. Events on `deleted` items are left out
        too, but not counted. `defaults` fill in the users' contexts.
        """
        async for owner, events in self._histories(user):
            for event in events:
                if event.item in deleted:
                    continue
                if only_items is not None:
                    is_kept = event.item in only_items
                else:
                    is_kept = bool(user) or not event.is_unconfirmed or await self._is_confirmed(event.item)
                if not is_kept:
                    self.left_out += 1
                    continue
                values = (owner, event.item, format_time(event.time_us), event.type, event.id)
                row: Row = dict(zip(EVENT_COLUMNS, values, strict=True))
                if (value := event.value) is not None:
                    row[VALUE] = value
                if context := with_defaults(event.context, defaults.get(owner, NO_CONTEXT)):
                    row[CONTEXT_COLUMN] = dict(context)
                yield row

    async def item_rows(self, catalog: Catalog | None) -> AsyncIterator[Row]:
        async for item, stored in self._stored_items(catalog := catalog or _NO_CATALOG):
            yield _item_row(item, stored, bundled_fields(item, catalog))

    async def items(self, catalog: Catalog | None) -> AsyncIterator[tuple[str, dict[str, Any]]]:
        """Give the store's items and a bundle's, with their fields by their stored names. The store's win."""
        async for item, stored in self._stored_items(catalog := catalog or _NO_CATALOG):
            yield item, bundled_fields(item, catalog) | stored

    async def _stored_items(self, catalog: Catalog) -> AsyncIterator[tuple[str, dict[str, Any]]]:
        """Give what the store has for each of its items, and for the bundle's others. Only ids are held in memory."""
        given = set()
        async for record in self._item_records():
            if record.item in given:  # An item that changes during the export comes a second time.
                continue
            given.add(record.item)
            if is_damaged(record, stored := readable_fields(record)):
                self.damaged_items += 1
                self._warn(f"The stored item {record.item!r} has a damaged field")
            yield record.item, stored
        for item in unpack_deletions((await self._store.read_document("deletions")).packed):
            if item not in given:
                given.add(item)
                yield item, {DELETED: True}
        for item in catalog.ids:
            if item not in given:
                yield item, {}

    def _quietly(self) -> "Exporter":
        """For a further pass, which would otherwise report the same damage again."""
        return Exporter(self._store, warn=lambda _: None)

    async def _histories(self, user: str | None = None) -> AsyncIterator[tuple[str, list[Event]]]:
        if user:
            yield user, self._readable_events(user, *await self._store.read_histories([user]))
            return
        async for page in self._store.users():
            for start in range(0, len(page), _USERS_AT_ONCE):
                users = page[start : start + _USERS_AT_ONCE]
                for owner, history in zip(users, await self._store.read_histories(users), strict=True):
                    yield owner, self._readable_events(owner, history)

    async def _is_confirmed(self, item: str) -> bool:
        """Whether the shop has sent the item, or an event on it. The first call reads the whole store."""
        if self._confirmed is None:
            self._confirmed = {record.item async for record in self._item_records()}
            async for _, events in self._quietly()._histories():
                self._confirmed.update(event.item for event in events if not event.is_unconfirmed)
        return item in self._confirmed

    def _readable_events(self, user: str, history: StoredHistory) -> list[Event]:
        try:
            HistoryVersion.unpack(history.head)
        except UnavailableError as error:
            raise SplitrecError(f"cannot export the user {user!r}: {error}") from None
        events, damaged = read_events(history.events)
        if damaged:
            self.damaged_events += len(damaged)
            places = ", ".join(map(str, damaged[:_PLACES_NAMED])) + (", ..." if len(damaged) > _PLACES_NAMED else "")
            noun = "a damaged event at place" if len(damaged) == 1 else f"{len(damaged):,} damaged events at places"
            self._warn(f"The user {user!r} has {noun} {places} (in order of arrival, from 0)")
        if not history.archive:
            return events
        archive = read_archive(history.archive)
        if archive.damaged:
            self.damaged_blocks += len(archive.damaged)
            self._warn(f"The user {user!r} has {len(archive.damaged):,} damaged blocks in their archive")
        return all_events(archive, events)

    async def _item_records(self) -> AsyncIterator[ItemRecord]:
        cursor = Cursor()
        while (changes := await self._store.item_changes(cursor)).records:
            cursor = changes.cursor
            for record in changes.records:
                yield record


def _item_row(item: str, stored: Row, bundled: Row) -> Row:
    if stored.get(DELETED):
        return {"item": item, "available": False, ITEM_DELETED: True}
    known = bundled | stored
    row = {"item": item} | {name: known[name] for name in ITEM_COLUMNS if name in known}
    if "categories" not in stored and row.get("categories") == []:
        row["categories"] = NEVER_SET
    if "title" in stored and not str(stored["title"] or "").strip():
        row[TITLE_CLEARED] = True
    row |= {name: format_added(own) if name == ADDED_AT else own for name in OWN_FIELDS if (own := known.get(name))}
    if cleared := [name for name in OWN_FIELDS if name in known and not known[name]]:
        row[FIELDS_CLEARED] = cleared
    if attributes := {name.removeprefix(PREFIX): own for name, own in known.items() if name.startswith(PREFIX)}:
        row[ATTRIBUTES] = attributes
    return row
