"""What is kept of one user for experiments, attribution and `rotate`, and what it adds to the variants' totals."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, starmap
from typing import Any

import orjson

from splitrec.model.ranking.rotation import REMEMBERED_US, Shown, worth_remembering
from splitrec.model.times import DAY_US
from splitrec.service.experiments.notes import LONGEST_WAIT_US
from splitrec.service.experiments.scenario import Period
from splitrec.service.experiments.totals import ATTRIBUTED, FIGURES, SUMS, UNBANDED, band_of

Total = tuple[str, int, str]  # an experiment, a variant and a name

_FACTS_KEPT, _WRITERS_KEPT = 512, 64
_KEPT_FOR_US, _VISIT_FOR_US = 90 * DAY_US, DAY_US + LONGEST_WAIT_US


@dataclass(slots=True)
class Entry:
    """One user in one experiment. They count from their first list, but a click on that may be stored before it."""

    first_us: int
    variant: int = 0
    lists: int = 0
    clicks: int = 0
    goals: int = 0
    value: float = 0
    is_banded: bool = False  # a user who joined under format 2 is summed in no band
    day: int = 0  # of their latest list
    credits: dict[str, list[float]] = field(default_factory=dict)  # by variant: the goals and the value attributed

    def add(self, other: "Entry") -> None:
        """The place in the experiment is that of the earlier first list."""
        if other.lists and (not self.lists or other.first_us < self.first_us):
            self.first_us, self.variant, self.is_banded = other.first_us, other.variant, other.is_banded
        self.lists += other.lists
        self.clicks += other.clicks
        self.goals += other.goals
        self.value = round(self.value + other.value, 6)
        self.day = max(self.day, other.day)
        for variant, (goals, value) in other.credits.items():
            self.credit(variant, goals, value)

    def credit(self, variant: str, goals: float, value: float) -> None:
        had_goals, had_value = self.credits.get(variant, (0, 0))
        self.credits[variant] = [had_goals + goals, round(had_value + value, 6)]


@dataclass(slots=True)
class Activity:
    entries: dict[str, Entry] = field(default_factory=dict)  # by experiment
    facts: dict[str, Any] = field(default_factory=dict)  # each a `Fact`'s fields, by a hash of its event's id
    events: dict[str, Any] = field(default_factory=dict)  # the events that format 2 has counted, by such a hash
    forgotten_us: int = 0  # when the newest one happened that has left those
    shown: list[Shown] = field(default_factory=list)  # the oldest first
    day: int = 0  # on which they were last active
    writes: list[str] = field(default_factory=list)  # the id of each worker's last batch, so that none counts twice
    # Notes from before an erasure or a merge may still be on their way from other workers.
    erased_us: int = 0
    merged_us: int = 0
    merged_into: str = ""  # the account's key, in hexadecimal

    @staticmethod
    def unpack(record: bytes) -> "Activity":
        """A damaged record counts as none."""
        try:
            fields = {key: value for key, value in orjson.loads(record or b"{}").items() if key in Activity.__slots__}
            fields["entries"] = {key: Entry(**entry) for key, entry in fields.get("entries", {}).items()}
            return Activity(**fields)
        except (ValueError, TypeError, AttributeError):
            return Activity()

    def pack(self) -> bytes:
        fields = {name: value for name in Activity.__slots__ if (value := getattr(self, name))}
        return orjson.dumps(fields, default=tuple) if fields else b""

    @property
    def is_blank(self) -> bool:
        """Whether it has no list, click or goal."""
        return not (self.entries or self.facts or self.events or self.shown)

    @property
    def lifetime_us(self) -> int:
        """How long after a write it is still needed."""
        if self.entries or self.facts:
            return _KEPT_FOR_US
        return REMEMBERED_US if self.shown else _VISIT_FOR_US if self.day or self.events else 2 * LONGEST_WAIT_US

    def takes(self, write: str) -> bool:
        """Notes a batch's id, which is `WORKER-NUMBER`. It is false for one that has been stored already."""
        if write in self.writes:
            return False
        worker = write.partition("-")[0] + "-"
        self.writes = [*[other for other in self.writes if not other.startswith(worker)][1 - _WRITERS_KEPT :], write]
        return True

    def tidy(self, periods: Mapping[str, Period], now_us: int) -> None:
        """Drops what is no longer needed. The totals keep what it has added."""

        def is_needed(key: str, entry: Entry) -> bool:
            period = periods.get(key)  # this worker may not know a new experiment yet
            return (period.ended_us if period else entry.first_us) > now_us - LONGEST_WAIT_US

        self.entries = {key: entry for key, entry in self.entries.items() if is_needed(key, entry)}
        if self.shown:
            self.shown = worth_remembering(self.shown, now_us)
        if self.facts:
            by_time = sorted(self.facts, key=lambda key: self.facts[key][0])
            for place, key in enumerate(by_time):
                if len(by_time) - place <= _FACTS_KEPT and self.facts[key][0] > now_us - _KEPT_FOR_US:
                    break
                self.forgotten_us = max(self.forgotten_us, self.facts.pop(key)[0])

    def totals(self) -> dict[Total, float]:
        """What this user adds to each."""
        return dict(chain.from_iterable(starmap(_totals_of, self.entries.items())))


def _totals_of(experiment: str, entry: Entry) -> Iterator[tuple[Total, float]]:
    for credited, amounts in entry.credits.items():
        yield from zip(((experiment, int(credited), name) for name in ATTRIBUTED), amounts, strict=True)
    if not entry.lists:
        return
    variant = entry.variant
    yield (experiment, variant, "users"), 1
    yield (experiment, variant, "lists"), entry.lists
    for figure, amount in zip(FIGURES, (entry.clicks, entry.goals, entry.value), strict=True):
        if amount:
            name = figure + (band_of(figure, amount) if entry.is_banded else UNBANDED)
            for part, added in zip(SUMS, (amount, 1, amount**2), strict=True):
                yield (experiment, variant, name + part), added
