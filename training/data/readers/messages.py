"""An export of Segment's or RudderStack's messages, as the rows that a service would have stored of them."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter

from splitrec.model import segment
from splitrec.model.context_values import with_defaults
from splitrec.model.event_types import usual_role
from splitrec.model.segment import Delete, Identify, Track, UnusableError, meaning_of
from splitrec.model.times import format_time
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.log_columns import LogOptions
from splitrec.training.data.readers.nested import paths_of
from splitrec.training.data.readers.spreadsheet import CONTEXT_COLUMN
from splitrec.training.data.readers.tables import Record, Records, Table

CAUSES: dict[segment.Cause, str] = {
    "malformed": "the message is malformed",
    "no_user": "the message names no user",
    "no_item": "the event is about no item",
    "bad_item": "the item is no valid id",
    "bad_time": "the time cannot be read",
    "not_allowed": "the key does not allow the message",
}
HEADER = ("user", "item", "timestamp", "type", "event_id", "value", CONTEXT_COLUMN)


def item_keys(options: LogOptions) -> Sequence[str] | None:
    """The properties that may name the item. None if flags choose other columns, which are then read as they are."""
    path, _, key = (options.item_col or "").rpartition(".")
    chosen = (
        options.user_col,
        options.time_col,
        options.type_col,
        options.id_col,
        options.value_col,
        options.time_format,
    )
    if any(name is not None for name in chosen) or path not in ("", "properties", "properties.products"):
        return None
    return (key,) if key else segment.ITEM_KEYS


def are_messages(table: Table, options: LogOptions) -> bool:
    return (
        bool(item_keys(options))
        and table.is_typed
        and 2 * sum(map(segment.is_message, table.sample)) > len(table.sample)
    )


def describe_fields(options: LogOptions) -> str:
    items = " or ".join(map(repr, item_keys(options) or ()))
    return f"Took Segment's fields user = 'userId' or 'anonymousId', item = {items}, type = 'event', time = 'timestamp'"


class Export:
    def __init__(self, table: Table, options: LogOptions) -> None:
        self._table, self._options = table, options
        self._changes = defaultdict[str, list[tuple[float, str | None]]](list)  # who gets a user's events, and when
        self._attributes = defaultdict[str, dict[str, str]](dict)
        about_users = []
        for _, message in table.records(Faults(True)):
            if message.get("type") in ("identify", "alias", "delete"):
                with suppress(UnusableError):
                    meaning = meaning_of(message)
                    about_users.append((meaning.time_us or math.inf, meaning, message))
        about_users.sort(key=itemgetter(0))
        self.about_users = [message for *_, message in about_users]
        for time_us, meaning, _ in about_users:
            if isinstance(meaning, Delete):
                self._changes[meaning.user].append((time_us, None))
                self._attributes.pop(meaning.user, None)
            elif isinstance(meaning, Identify):
                self._attributes[meaning.user] |= meaning.attributes
                if meaning.visitor:
                    self._changes[meaning.visitor].append((time_us, meaning.user))

    def records(self) -> Records:
        """The value of an item that was shown is its position."""
        faults, keys = self._table.faults, item_keys(self._options) or ()
        for line, message in self._table.records():
            try:
                track = meaning_of(message, keys)
            except UnusableError as error:
                if error.cause == "no_item":
                    faults.leave_out([line], CAUSES[error.cause])
                else:
                    faults.add(line, CAUSES[error.cause])
                continue
            if not isinstance(track, Track):
                continue
            if not (user := self._owner(track.user, track.time_us or 0)):
                faults.leave_out([line], "the user has been deleted")
                continue
            paths = paths_of(message) if self._options.context_cols else {}
            further: Record = {name: paths.get(name) for name in self._options.context_cols}
            context = with_defaults(track.context, self._attributes.get(user, {})) or None
            timestamp, is_shown = track.time_us and format_time(track.time_us), usual_role(track.type) == "impression"
            for product in track.lines:
                value = product.position if is_shown else product.value
                cells = user, product.item, timestamp, track.type, product.id, value, context
                yield line, further | dict(zip(HEADER, cells, strict=True))

    def _owner(self, user: str | None, time_us: float) -> str | None:
        """Whose an event is in the end, after the merges and deletions that follow it."""
        passed = set()
        while user in self._changes and (user, time_us) not in passed:
            passed.add((user, time_us))
            changes = self._changes[user or ""]
            if (at := bisect_left(changes, time_us, key=itemgetter(0))) == len(changes):
                break
            time_us, user = changes[at]
        return user
