"""Users' attributes and impressions, in an export and on their way to a running service."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import islice
from pathlib import Path

from splitrec.client import Client, ClientError, Impression
from splitrec.model.context_values import NO_CONTEXT, parse_changes, with_defaults
from splitrec.model.errors import SplitrecError
from splitrec.model.ids import parse_id
from splitrec.model.times import format_time
from splitrec.service.profiles.records import StoredLists, unpack_attributes
from splitrec.service.stores.base import ProfilePart, Store
from splitrec.training.data.readers.faults import Faults
from splitrec.training.data.readers.impressions import NO_POSITION, ShownTo
from splitrec.training.data.readers.sources import naming_file, open_text
from splitrec.training.data.readers.spreadsheet import CONTEXT_COLUMN, IMPRESSION_COLUMNS
from splitrec.training.data.readers.tables import json_records
from splitrec.transfer.exporter import NO_DEFAULTS, Defaults, Row
from splitrec.transfer.importer import describe_refusal

USER_COLUMNS = ("user", "attributes")
SHOWN_COLUMNS = (*IMPRESSION_COLUMNS, CONTEXT_COLUMN)
_LISTS_AT_ONCE = 500


async def user_rows(store: Store) -> AsyncIterator[Row]:
    async for user, packed in _parts(store, "attributes"):
        if attributes := unpack_attributes(packed):
            yield {"user": user, "attributes": attributes}


async def impression_rows(store: Store, defaults: Defaults = NO_DEFAULTS) -> AsyncIterator[Row]:
    """A row for each item of each list. `defaults` fill in the users' contexts."""
    async for user, packed in _parts(store, "impressions"):
        for shown in StoredLists.unpack(packed).lists():
            timestamp = format_time(shown.time_us)
            context = dict(with_defaults(shown.context, defaults.get(user, NO_CONTEXT)))
            for item, position in zip(shown.items, shown.positions, strict=True):
                cells = shown.id, user, timestamp, item, position or NO_POSITION, shown.recommendation, context or None
                yield dict(zip(SHOWN_COLUMNS, cells, strict=True))


async def _parts(store: Store, part: ProfilePart) -> AsyncIterator[tuple[str, bytes]]:
    async for users in store.users(part):
        for user, record in zip(users, await store.read(users), strict=True):
            yield user, getattr(record.profile, part)


def read_users(path: Path) -> list[tuple[str, dict[str, str | None]]]:
    users = []
    with naming_file(path), open_text(path) as text:
        for line, record in json_records(text, Faults(False)):
            try:
                users.append((parse_id(record.get("user")), parse_changes(record.get("attributes"))))
            except ValueError as error:
                problem = f"line {line} needs a user and attributes, as `export` writes, and one of the two {error}"
                raise SplitrecError(problem) from None
    return users


def send_users(client: Client, users: Iterable[tuple[str, dict[str, str | None]]]) -> None:
    for user, attributes in users:
        try:
            client.put_user(user, attributes)
        except ClientError as error:
            raise SplitrecError(f"the user {user!r} was refused: {error}") from None


def send_impressions(client: Client, lists: Iterator[ShownTo]) -> Counter[str]:
    """Counts them by what became of them."""
    counts = Counter[str]()
    while batch := list(islice(lists, _LISTS_AT_ONCE)):
        try:
            reply = client.send_impressions(map(_as_sent, batch))
        except ClientError as error:
            refusal = describe_refusal(error, [entry.line for entry in batch].__getitem__)
            raise SplitrecError(f"of the impressions, {refusal}. It is safe to import the whole file again") from None
        counts.update(accepted=reply["accepted"], duplicates=reply["duplicates"], expired=reply["expired"])
    return counts


def _as_sent(entry: ShownTo) -> Impression:
    shown = entry.impression
    return {
        "user": entry.user,
        "items": shown.items,
        "positions": shown.given_positions or None,
        "timestamp": format_time(shown.time_us),
        "id": shown.id,
        "recommendation": shown.recommendation,
        "context": dict(shown.context),
    }
