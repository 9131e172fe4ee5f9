"""What is kept of one user for experiments and for `rotate`, and what it adds to the experiments' totals."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

import orjson

from splitrec.model.ranking.rotation import REMEMBERED_US, Shown, worth_remembering
from splitrec.model.times import DAY_US, SECOND_US
from splitrec.service.experiments.scenario import Experiment

FIGURES = ("clicks", "goals", "value")
LONGEST_WAIT_US = 600 * SECOND_US  # a note that could not be stored for so long is dropped
_TOTALS = ("users", "lists", *(figure + part for figure in FIGURES for part in ("", "_users", "_squares")))
_EVENTS_KEPT, _WRITERS_KEPT = 256, 64
_ENROLLED_FOR_US, _EVENTS_FOR_US = 90 * DAY_US, DAY_US


class ListNote(NamedTuple):
    time_us: int
    experiment: str | None
    variant: int
    shown: list[str]  # only for a list with `rotate`


class EventNote(NamedTuple):
    time_us: int  # when it arrived
    id: str
    happened_us: int
    clicked: str | None  # the experiment whose list it names
    goal_value: float | None  # None unless it is a goal
    is_duplicate: bool  # the try that stored it may have failed before it was noted


Note = ListNote | EventNote


@dataclass(slots=True)
class Entry:
    """One user in one experiment. They count from their first list, but a click on that may be stored before it."""

    first_us: int
    variant: int = 0
    lists: int = 0
    clicks: int = 0
    goals: int = 0
    value: float = 0


@dataclass(slots=True)
class Activity:
    entries: dict[str, Entry] = field(default_factory=dict)  # by experiment
    # The newest clicks and goals, by a hash of each one's id: when it happened, and a goal's value.
    events: dict[str, tuple[int, float | None]] = field(default_factory=dict)
    forgotten_us: int = 0  # when the newest one happened that has left `events`
    shown: list[Shown] = field(default_factory=list)  # the oldest first
    writes: list[str] = field(default_factory=list)  # the id of each worker's last batch, so that none counts twice
    erased_us: int = 0  # notes from before this are still on their way from other workers, and are ignored

    @staticmethod
    def unpack(record: bytes) -> "Activity":
        """A damaged record counts as none."""
        try:
            fields = {key: own for key, own in orjson.loads(record or b"{}").items() if key in Activity.__slots__}
            fields["entries"] = {key: Entry(**own) for key, own in fields.get("entries", {}).items()}
            return Activity(**fields)
        except (ValueError, TypeError, AttributeError):
            return Activity()

    def pack(self) -> bytes:
        return orjson.dumps(self) if self.lifetime_us else b""

    @property
    def lifetime_us(self) -> int:
        """How long after a write it is still needed."""
        if self.entries or self.shown:
            return _ENROLLED_FOR_US if self.entries else REMEMBERED_US
        return _EVENTS_FOR_US if self.events else LONGEST_WAIT_US if self.erased_us else 0

    def add(self, write: str, notes: list[Note]) -> None:
        """`write` is the batch's id, as `WORKER-NUMBER`."""
        if write not in self.writes:
            others = [own for own in self.writes if own.partition("-")[0] != write.partition("-")[0]]
            self.writes = [*others[1 - _WRITERS_KEPT :], write]
            for note in notes:
                if note.time_us > self.erased_us:
                    self._add_list(note) if isinstance(note, ListNote) else self._add_event(note)

    def tidy(self, running: Container[str], now_us: int) -> None:
        """`running` has the experiments' ids. A new entry stays, as this worker may not know its experiment yet."""
        self.entries = {
            key: own for key, own in self.entries.items() if key in running or own.first_us > now_us - LONGEST_WAIT_US
        }
        self.shown = worth_remembering(self.shown, now_us)

    def totals(self) -> Iterator[tuple[tuple[str, int, str], float]]:
        """What this user adds to each total, by its experiment, its variant and its name."""
        for experiment, own in self.entries.items():
            if own.lists:
                yield (experiment, own.variant, "users"), 1
                yield (experiment, own.variant, "lists"), own.lists
                for figure, amount in zip(FIGURES, (own.clicks, own.goals, own.value), strict=True):
                    if amount:
                        yield (experiment, own.variant, figure), amount
                        yield (experiment, own.variant, f"{figure}_users"), 1
                        yield (experiment, own.variant, f"{figure}_squares"), amount**2

    def _add_list(self, note: ListNote) -> None:
        if note.shown:
            self.shown.append((note.time_us, note.shown))
        if not note.experiment:
            return
        entry = self.entries.setdefault(note.experiment, Entry(note.time_us))
        if not entry.lists or note.time_us < entry.first_us:
            # Another worker may have stored goals that came after this list.
            for happened_us, value in self.events.values():
                if (
                    value is not None
                    and happened_us >= note.time_us
                    and not (entry.lists and happened_us >= entry.first_us)
                ):
                    entry.goals, entry.value = entry.goals + 1, entry.value + value
            entry.first_us, entry.variant = note.time_us, note.variant
        entry.lists += 1

    def _add_event(self, note: EventNote) -> None:
        key = blake2b(note.id.encode(), digest_size=6).hexdigest()
        if key in self.events or (note.is_duplicate and note.happened_us <= self.forgotten_us):
            return
        if note.is_duplicate and self.forgotten_us and note.happened_us == note.time_us:
            return  # it has no time of its own, so it could be any forgotten one
        self.events[key] = note.happened_us, note.goal_value
        if len(self.events) > _EVENTS_KEPT:
            self.forgotten_us = max(self.forgotten_us, self.events.pop(next(iter(self.events)))[0])
        if note.clicked:
            self.entries.setdefault(note.clicked, Entry(note.time_us)).clicks += 1
        for entry in self.entries.values():
            if note.goal_value is not None and entry.lists and note.happened_us >= entry.first_us:
                entry.goals, entry.value = entry.goals + 1, entry.value + note.goal_value


def total_name(experiment: str, variant: int, name: str) -> str:
    return f"{experiment}:{variant}:{name}"


def total_names(experiment: Experiment) -> list[str]:
    return [total_name(experiment.id, at, name) for at in range(len(experiment.variants)) for name in _TOTALS]
