"""Making a service's catalog equal a feed. Both come in the order of the ids, so neither is held in memory."""

import tempfile
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from heapq import merge
from itertools import groupby, takewhile
from threading import Event
from typing import IO, Any

import orjson

from splitrec.client import Client, ClientError, Sync
from splitrec.model.attributes.values import ADDED_AT, GROUP, IMAGE, URL, is_number
from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.times import parse_time
from splitrec.service.runs import LONGEST_MESSAGE
from splitrec.training.data.readers.items import Change
from splitrec.transfer.importer import describe_refusal

Item = dict[str, Any]  # as `GET /items` gives it

_MOST_LOST = 1 / 3
_EXAMPLES = 3
_WHEN_EMPTY: Change = {"title": None, "categories": [], "available": True, GROUP: None, URL: None, IMAGE: None}
_CHANGES = {"new": "new", "changed": "changed", "missing": "missing and now unavailable"}


@dataclass
class Comparison:
    """What a feed would do to a catalog."""

    in_feed: int = 0
    available: int = 0  # before
    taken_away: int = 0
    damaged: int = 0  # items that would lose their title, or have text where they had a number
    counts: Counter[str] = field(default_factory=Counter)
    fields: Counter[str] = field(default_factory=Counter)  # of the changed items
    examples: dict[str, list[str]] = field(default_factory=dict)

    def count(self, kind: str, item: str) -> None:
        self.counts[kind] += 1
        if self.counts[kind] <= _EXAMPLES:
            self.examples.setdefault(kind, []).append(quoted(item))

    def objection(self, is_cut_short: bool) -> str | None:
        """Why the feed may be broken."""
        if not self.in_feed:
            return "the feed has no items"
        if is_cut_short:
            return "the feed ends in the middle of a row"
        if self.taken_away > _MOST_LOST * self.available:
            return f"the feed would take away {self.taken_away:,} of the {self.available:,} available items"
        if self.damaged > _MOST_LOST * self.available:
            return f"the feed would clear the title, or put text in place of a number, of {self.damaged:,} items"
        return None

    def figures(self) -> Sync:
        counts = self.counts
        return Sync(items=self.in_feed, new=counts["new"], changed=counts["changed"], missing=counts["missing"])

    def summary(self) -> Iterator[str]:
        unchanged = self.in_feed - self.counts["new"] - self.counts["changed"]
        counts = ", ".join(f"{self.counts[kind]:,} {words}" for kind, words in _CHANGES.items())
        yield f"The feed has {self.in_feed:,} items: {unchanged:,} unchanged, {counts}"
        for kind, items in self.examples.items():
            yield f"  {kind.capitalize()}: {', '.join(items)}{', ...' * (self.counts[kind] > len(items))}"
        if self.fields:
            yield "  Fields: " + ", ".join(f"{quoted(name)} {count:,}" for name, count in self.fields.most_common(20))


@contextmanager
def reported(client: Client) -> Iterator[Sync]:
    """Tells the service how a sync ends. It tells of the start too, so that one which is killed leaves a trace."""
    outcome = Sync(started_at=datetime.now(UTC).isoformat(), verdict="running")
    with suppress(ClientError):
        client.report_sync(outcome)
    try:
        yield outcome
        outcome["verdict"] = "synced"
    except BaseException as error:
        if outcome["verdict"] == "running":
            cause = str(error) if isinstance(error, SplitrecError) else f"it ended with {type(error).__name__}"
            outcome.update({"verdict": "failed", "message": cause[:LONGEST_MESSAGE]})
        raise
    finally:
        with suppress(ClientError):
            client.report_sync(outcome)


@contextmanager
def fetching_catalog(client: Client) -> Iterator[Iterator[Item]]:
    """A thread copies the catalog to a temporary file, while the caller reads the feed."""
    is_left = Event()

    def fetch() -> None:
        items = takewhile(lambda _: not is_left.is_set(), client.items())
        copy.writelines(orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE) for item in items)
        copy.seek(0)

    def fetched() -> Iterator[Item]:
        try:
            fetching.result()
        except ClientError as error:
            raise SplitrecError(describe_refusal(error, int)) from None
        yield from map(orjson.loads, copy)

    with tempfile.TemporaryFile() as copy, ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(fetch)
        try:
            yield fetched()
        finally:
            is_left.set()


def compare(
    feed: Iterable[tuple[int, Change]], catalog: Iterable[Item], kept: Container[str], out: IO[bytes]
) -> Comparison:
    """Writes each change to `out`, as JSON of its line and itself. The `kept` fields stay as they are."""
    found = Comparison()
    wanted = ((change["item"], line, change) for line, change in feed if not change.get("deleted"))
    stored = ((item["item"], 0, item) for item in catalog)
    for item_id, group in groupby(merge(stored, wanted, key=lambda entry: entry[0]), lambda entry: entry[0]):
        entries = list(group)
        old = None if entries[0][1] else entries[0][2]  # only the feed's have a line
        _, line, new = entries[-1]
        found.in_feed += bool(line)
        found.available += bool(old and old["available"])
        if old is None:
            kind, change = "new", {"available": True} | new
        elif not line:
            kind, change = "missing", {"available": False} if old["available"] else {}
        else:
            kind, change = "changed", _difference(old, new, kept)
            found.fields.update(change.keys() - {"attributes"} | change.get("attributes", {}).keys())
        if change:
            found.count(kind, item_id)
            if old and old["available"]:
                found.taken_away += change.get("available") is False
                found.damaged += _is_damage(old, change)
            out.write(orjson.dumps([line, {"item": item_id} | change], option=orjson.OPT_APPEND_NEWLINE))
    return found


def _difference(old: Item, new: Change, kept: Container[str]) -> Change:
    change = {
        name: value
        for name, empty in _WHEN_EMPTY.items()
        if (value := new.get(name, empty)) != old[name] and name not in kept
    }
    # An item keeps the time at which it was first sent, unless the feed has one.
    if (added_at := new.get(ADDED_AT)) not in (None, old[ADDED_AT]) and not _is_same_time(added_at, old[ADDED_AT]):
        change[ADDED_AT] = added_at
    had, wanted = old["attributes"], new.get("attributes", {})
    if had != wanted or bool in map(type, wanted.values()):
        names = (name for name in had | wanted if name not in kept)
        attributes = {name: wanted.get(name) for name in names if not _is_same(had.get(name), wanted.get(name))}
        change |= {"attributes": attributes} if attributes else {}
    return change


def _is_same(old: object, new: object) -> bool:
    """To Python, true equals 1, and a list differs from a tuple."""
    return old == (list(new) if isinstance(new, tuple) else new) and (type(old) is bool) == (type(new) is bool)


def _is_same_time(new: str, old: str | None) -> bool:
    """The store keeps a time as a float."""
    return old is not None and abs(parse_time(new) - parse_time(old)) <= 1


def _is_damage(old: Item, change: Change) -> bool:
    texts = (name for name, value in change.get("attributes", {}).items() if isinstance(value, str))
    return ("title" in change and not change["title"]) or any(is_number(old["attributes"].get(name)) for name in texts)
