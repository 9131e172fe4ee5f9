"""Which events count toward trends, and the batches in which they travel. A batch names no user.

An event counts if it is its user's first on that item, and that user has had fewer than `DAILY_EVENTS` within a
day of it. So neither repeats nor a bot can make a trend. `Trends` asks more of an event that a user's token sent.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
import orjson
from pydantic import TypeAdapter

from splitrec.model.arrays import Ints

DAILY_EVENTS = 200
FOLLOWS_WITHIN = 16  # an item follows each of so many of its user's events before it
BATCH_EVENTS = 500  # adding so many takes a worker a few milliseconds
BATCH_LISTS = 200  # and so does adding so many lists that were shown


class CountedEvent(NamedTuple):
    time_s: int
    item: str
    before: Sequence[str]  # the nearest first
    by_token: bool = False
    in_visit: int = 0  # how many of `before` were within a visit's gap of it
    goal: str = ""  # its type, if that is a goal and this is the user's first such event on the item
    is_repeat: bool = False  # then it counts only as a goal
    labels: Sequence[str] = ()  # of its context


def places_by_label(labels: Iterable[Sequence[str]]) -> dict[str, list[int]]:
    """Given each event's labels, the places of the events that have each."""
    places: dict[str, list[int]] = {}
    for place, of_event in enumerate(labels):
        for label in of_event:
            places.setdefault(label, []).append(place)
    return places


class CountBatch(NamedTuple):
    ids: list[str]
    time_s: Ints  # [E]
    items: Ints  # [E] places in `ids`
    before: Ints  # [E, FOLLOWS_WITHIN] places in `ids`, or -1
    in_visit: Ints  # [E] as in `CountedEvent`
    by_token: Sequence[int] = ()  # the places of the events that a user's token sent
    goals: Mapping[str, Sequence[int]] = {}  # by type, the places of the events that count as goals
    repeats: Sequence[int] = ()  # the places of those that count only so
    contexts: Mapping[str, Sequence[int]] = {}  # by label, the places of the events that have it

    @staticmethod
    def of(events: Sequence[CountedEvent]) -> "CountBatch":
        named = [item for event in events for item in (event.item, *event.before)]
        places = {item: place for place, item in enumerate(dict.fromkeys(named))}
        rows = np.full((len(events), 1 + FOLLOWS_WITHIN), -1, np.int64)
        lengths = np.array([len(event.before) for event in events], np.int64)
        rows[np.arange(1 + FOLLOWS_WITHIN) <= lengths[:, None]] = list(map(places.__getitem__, named))
        return CountBatch(
            ids=list(places),
            time_s=np.array([event.time_s for event in events], np.int64),
            items=rows[:, 0].copy(),
            before=rows[:, 1:].copy(),
            in_visit=np.array([event.in_visit for event in events], np.int64),
            by_token=[place for place, event in enumerate(events) if event.by_token],
            goals={
                goal: [place for place, event in enumerate(events) if event.goal == goal]
                for goal in sorted({event.goal for event in events} - {""})
            },
            repeats=[place for place, event in enumerate(events) if event.is_repeat],
            contexts=places_by_label(event.labels for event in events),
        )

    def pack(self) -> bytes:
        return orjson.dumps(self._asdict(), option=orjson.OPT_SERIALIZE_NUMPY)

    @staticmethod
    def unpack(data: bytes) -> "CountBatch":
        """Raises ValueError if the bytes are damaged."""
        try:
            fields = orjson.loads(data)
            ids, by_token = fields["ids"], list(map(int, fields.get("by_token", ())))
            time_s, items, before = (np.array(fields[name], np.int64) for name in ("time_s", "items", "before"))
            # Format 2 has fewer events before each, and does not say which were of its visit.
            before = np.pad(before, ((0, 0), (0, FOLLOWS_WITHIN - before.shape[1])), constant_values=-1)
            in_visit = np.array(fields.get("in_visit", (before >= 0).sum(1)), np.int64)
            is_whole = (
                in_visit.shape == items.shape
                and before.shape == (*items.shape, FOLLOWS_WITHIN)
                and time_s.shape == (len(items),)
            )
            is_whole &= len(set(map(str.encode, ids))) == len(ids) <= BATCH_EVENTS * (1 + FOLLOWS_WITHIN)
            goals = {goal: list(map(int, places)) for goal, places in fields.get("goals", {}).items()}
            repeats = list(map(int, fields.get("repeats", ())))
            contexts = {label: list(map(int, places)) for label, places in fields.get("contexts", {}).items()}
            named = chain(by_token, repeats, *goals.values(), *contexts.values())
            is_whole &= all(0 <= place < len(items) for place in named)
            if is_whole and items.min() >= 0 and max(items.max(), before.max()) < len(ids):
                return CountBatch(ids, time_s, items, before, in_visit, by_token, goals, repeats, contexts)
        except (KeyError, IndexError, ValueError, AttributeError, TypeError, OverflowError):
            pass
        raise ValueError("the batch of counts is damaged")

    def until(self, latest_s: int) -> "CountBatch":
        """With no time after this one."""
        return self._replace(time_s=np.minimum(self.time_s, latest_s))


class CountedList(NamedTuple):
    time_s: int
    items: list[str]
    positions: list[int]
    labels: list[str]  # of its context


class CountedClick(NamedTuple):
    time_s: int
    item: str
    position: int


class ImpressionBatch(NamedTuple):
    """model/impressions.py states what counts."""

    shown: list[CountedList]
    clicks: list[CountedClick]

    def pack(self) -> bytes:
        return orjson.dumps(tuple(self), default=tuple)

    def parts(self) -> Iterator["ImpressionBatch"]:
        """Each is small enough to add at once. It is in time order, so that one user's lists do not stand together."""
        count = -(-max(len(self.shown), len(self.clicks)) // BATCH_LISTS)
        return (ImpressionBatch(sorted(self.shown[at::count]), sorted(self.clicks[at::count])) for at in range(count))

    def until(self, latest_s: int) -> "ImpressionBatch":
        return ImpressionBatch(
            [shown if shown.time_s <= latest_s else shown._replace(time_s=latest_s) for shown in self.shown],
            [click if click.time_s <= latest_s else click._replace(time_s=latest_s) for click in self.clicks],
        )


_IMPRESSION_BATCH = TypeAdapter(ImpressionBatch)


def unpack_batch(data: bytes) -> CountBatch | ImpressionBatch:
    """Raises ValueError if the bytes are damaged."""
    if not data.startswith(b"["):
        return CountBatch.unpack(data)
    with suppress(ValueError):
        batch = _IMPRESSION_BATCH.validate_json(data)
        if all(len(shown.items) == len(shown.positions) for shown in batch.shown):
            return batch
    raise ValueError("the batch of impressions is damaged")
