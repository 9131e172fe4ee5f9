"""Adding notes, or a merged visitor's record, to a user's record, and what that adds to each day's totals."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from itertools import groupby

from splitrec.model.times import DAY_US
from splitrec.service.experiments.activity import Activity, Entry
from splitrec.service.experiments.attribution import Fact, settled
from splitrec.service.experiments.notes import EventNote, ListNote, ListSource, Note, VisitNote
from splitrec.service.experiments.scenario import Period
from splitrec.service.experiments.totals import ATTRIBUTED, DEPLOYMENT, day_name


class Counting:
    """One change to one user's record."""

    def __init__(self, activity: Activity, periods: Mapping[str, Period], now_us: int) -> None:
        self.activity = activity
        self.increments = defaultdict[str, float](float)  # of the totals that do not follow from the record
        self.moved_in: Activity | None = None  # another record, which is in the variants' totals already
        self.moved_out: Activity | None = None  # what leaves this record, and stays in them
        self._periods = periods
        self._time_us = now_us  # an experiment that had ended by then is left as it is
        self._is_settled = True

    def add(self, notes: Sequence[Note]) -> None:
        ends_us = [period.ended_us for period in self._periods.values()] if len(notes) > 1 else []
        for _, group in groupby(notes, lambda note: sum(end_us < note.time_us for end_us in ends_us)):
            for note in group:
                if note.time_us > self.activity.erased_us:
                    self._time_us = note.time_us
                    self._add(note)
            self._settle()

    def adopt(self, visitor: Activity) -> None:
        """The visitor and the account become one user, in the variant of whichever of them was served first."""
        account = self.activity
        running = {experiment: entry for experiment, entry in visitor.entries.items() if self._is_open(experiment)}
        self.moved_in = Activity(running)
        for experiment, entry in running.items():
            self._entry(experiment).add(entry)
        for key, fields in visitor.facts.items():
            if key not in account.facts:
                account.facts[key] = fields
            elif fields[:3] == account.facts[key][:3]:  # a client has sent it again after the login
                self._count(Fact(*fields), -1)
        account.events |= visitor.events
        account.forgotten_us = max(account.forgotten_us, visitor.forgotten_us)
        account.shown += [shown for shown in visitor.shown if shown not in account.shown]
        account.day = max(account.day, visitor.day)
        self._is_settled = False
        self._settle()

    def _add(self, note: Note) -> None:
        if isinstance(note, ListNote):
            self._add_list(note)
        elif isinstance(note, EventNote):
            self._add_event(note)
        elif not isinstance(note, VisitNote):
            for name, amount in note.increments.items():
                self.increments[name] += amount
        elif note.time_us // DAY_US > self.activity.day:
            self.activity.day = note.time_us // DAY_US
            self.increments[day_name(DEPLOYMENT, note.time_us, "users")] += 1

    def _add_list(self, note: ListNote) -> None:
        activity, (experiment, variant) = self.activity, note.source
        if note.shown:
            activity.shown.append((note.shown_us, note.shown))
        if not (period := self._periods.get(experiment)):
            return
        self.increments[day_name(period.series, note.time_us, "lists")] += 1
        if not self._is_open(experiment):
            return
        entry = self._entry(experiment)
        if not entry.lists:
            entry.is_banded = True
        if not entry.lists or note.time_us < entry.first_us:
            entry.first_us, entry.variant = note.time_us, variant or 0
            self._is_settled = False  # another worker may have stored goals that came after this list
        entry.lists += 1
        if note.time_us // DAY_US > entry.day:
            entry.day = note.time_us // DAY_US
            self.increments[day_name(period.series, note.time_us, "users")] += 1

    def _add_event(self, note: EventNote) -> None:
        activity, key = self.activity, _hashed(note.id)
        is_known = key in activity.facts or key in activity.events
        if is_known or (note.is_duplicate and note.happened_us <= activity.forgotten_us):
            return
        source = note.source and self._checked(note.source)
        entries = [source.experiment] if source and self._is_open(source.experiment) else []
        for experiment in entries:
            self._entry(experiment)
        activity.facts[key] = fact = Fact(
            note.happened_us, note.kind, _hashed(note.product), note.value, source, 0, entries
        )
        self._count(fact, 1)
        self._is_settled = False

    def _checked(self, source: ListSource) -> ListSource:
        """A list's id comes from the caller, and may be made up."""
        period, entry = self._periods.get(source.experiment), self.activity.entries.get(source.experiment)
        variant = entry.variant if entry and source.variant is None else source.variant or 0
        return ListSource(source.experiment, variant) if period and variant < period.variants else ListSource()

    def _settle(self) -> None:
        """Brings each goal's value, list and experiments up to date."""
        if self._is_settled:
            return
        self._is_settled, activity = True, self.activity
        joined = {key: entry.first_us for key, entry in activity.entries.items() if entry.lists and self._is_open(key)}
        before = {key: Fact(*fields) for key, fields in activity.facts.items()}
        for key, fact in settled(before).items():
            new = [name for name, first_us in joined.items() if first_us <= fact.time_us and name not in fact.entries]
            if new and fact.kind == "goal":
                fact = fact._replace(entries=[*fact.entries, *new])
            if fact is not before[key]:
                self._count(before[key], -1)
                self._count(fact, 1)
                activity.facts[key] = fact

    def _count(self, fact: Fact, sign: int) -> None:
        if fact.kind == "click":
            self._count_click(fact, sign)
        elif fact.kind == "goal":
            self._count_goal(fact, sign)

    def _count_click(self, fact: Fact, sign: int) -> None:
        for series in self._series_of(fact):
            self.increments[day_name(series, fact.time_us, "clicks")] += sign
        for entry in self._open_entries(fact):
            entry.clicks += sign

    def _count_goal(self, fact: Fact, sign: int) -> None:
        value = sign * (fact.value or 0)

        def add_to_day(series: str, names: Sequence[str]) -> None:
            for name, amount in zip(names, (sign, value), strict=True):
                self.increments[day_name(series, fact.time_us, name)] += amount

        periods = filter(None, map(self._periods.get, fact.entries))
        for series in {DEPLOYMENT, *(period.series for period in periods)}:
            add_to_day(series, ("goals", "value"))
        for entry in self._open_entries(fact):
            entry.goals, entry.value = entry.goals + sign, round(entry.value + value, 6)
        for series in self._series_of(fact) if fact.source else ():
            add_to_day(series, ATTRIBUTED)
        if fact.source and self._is_open(experiment := fact.source[0]):
            self._entry(experiment).credit(str(fact.source[1]), sign, value)

    def _series_of(self, fact: Fact) -> list[str]:
        period = self._periods.get(fact.source[0]) if fact.source else None
        return [DEPLOYMENT, period.series] if period else [DEPLOYMENT]

    def _open_entries(self, fact: Fact) -> list[Entry]:
        entries = self.activity.entries
        return [entries[key] for key in fact.entries if key in entries and self._is_open(key)]

    def _entry(self, experiment: str) -> Entry:
        return self.activity.entries.setdefault(experiment, Entry(self._time_us))

    def _is_open(self, experiment: str) -> bool:
        return experiment in self._periods and self._time_us <= self._periods[experiment].ended_us


def _hashed(text: str) -> str:
    return blake2b(text.encode(), digest_size=6).hexdigest()
