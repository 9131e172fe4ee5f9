"""A log's users and live counts, as a service would have them after importing it, but with no store between."""

import math
from collections.abc import Iterator
from itertools import pairwise, repeat

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.event_types import type_code, value_level
from splitrec.model.history import retained
from splitrec.model.state_layout import COUNT, FIRST_STEP
from splitrec.service.engine import Engine
from splitrec.service.events import Event, fields_of
from splitrec.service.history.write_plan import Plan, kept_records
from splitrec.service.state import archived_items, event_index
from splitrec.service.state.user_state import UserState
from splitrec.training.data.readers.events import Log
from splitrec.training.progress import SILENT, Progress

_EVENTS_AT_ONCE = 10_000


class LogUsers:
    """Each user's events are together and in time order. An *event* is a place in that order."""

    def __init__(self, engine: Engine, log: Log) -> None:
        self._engine = engine
        self._log = log
        rows = np.lexsort((log.time_us, log.users.index))
        self._rows = rows = rows[~log.duplicates()[rows]]  # of the log, by event
        self._bounds = np.append(np.flatnonzero(np.diff(log.users.index[rows], prepend=-1)), len(rows))
        self._items = list(map(log.items.values.__getitem__, log.items.index[rows].tolist()))
        self._types = list(map([*log.types.values, None].__getitem__, log.types.index[rows].tolist()))
        values = log.values_of(rows)

        # An event's fingerprint is filled in only if a thread is named after it.
        self._records = records = np.zeros(len(rows), event_index.RECORDS)
        records["time_us"] = log.time_us[rows]
        records["item"] = engine.updater.items.of_columns(self._items, self._types, values or repeat(None))
        records["type"] = list(map(type_code, self._types))
        records["value"] = list(map(value_level, values)) if values else math.nan

    def count(self, progress: Progress = SILENT) -> None:
        """Adds the events to the engine's live counts."""
        progress.stage("Counting the trends")
        engine, added = self._engine, 0
        for start, stop in pairwise(self._bounds.tolist()):
            own = self._records[start:stop]
            columns = self._items[start:stop], self._types[start:stop], own["time_us"].tolist()
            contexts = self._log.contexts.of_rows(self._rows[start:stop]) if self._log.contexts else None
            fields = map(fields_of, repeat(None), contexts) if contexts else repeat("")
            plan = Plan([], list(map(Event, repeat(""), *columns, fields)), [], ())
            engine.recorder.record(b"", 0, plan, own["item"].tolist(), engine.updater.items)
            if stop >= added + _EVENTS_AT_ONCE or stop == len(self._records):
                for batch in engine.recorder.batches():
                    engine.pipeline.live.trends.add(batch)
                progress.advance((added := stop) / len(self._records))
        engine.pipeline.live.catch_up()

    def batches(self, size: int) -> Iterator[tuple[list[str], list[UserState]]]:
        for first in range(0, len(self._bounds) - 1, size):
            bounds = self._bounds[first : first + size + 1].tolist()
            users = [self._log.users[row] or "" for row in self._rows[bounds[:-1]].tolist()]
            kept, archived = zip(*(self._trimmed(np.arange(*span)) for span in pairwise(bounds)), strict=True)
            threads = self._replayed(users, np.concatenate(kept), np.array(list(map(len, kept))))
            indexes = (self._records[events].tobytes() for events in kept)
            yield users, list(map(UserState, threads, indexes, repeat(False), archived))

    def _trimmed(self, events: Ints) -> tuple[Ints, bytes]:
        """Those of a user's events that a history keeps, and the items of the others."""
        limit = self._engine.settings.history_limit
        if retained(len(events), limit) == len(events):
            return events, b""
        goals = [type_code(name) for name in self._log.types.values if self._engine.roles.is_goal(name)]
        is_kept = kept_records(self._records[events], limit, goals)
        return events[is_kept], archived_items.extended(b"", self._records[events[~is_kept]])

    def _replayed(self, users: list[str], events: Ints, lengths: Ints) -> list[bytes]:
        """The users' packed states, given their events end to end. It fills in the events' threads."""
        runtime, updater, records = self._engine.pipeline.runtime, self._engine.updater, self._records
        is_step = records["item"][events] >= 0
        steps, counts = events[is_step], np.add.reduceat(is_step, lengths.cumsum() - lengths, dtype=np.int64)
        states, allocations = runtime.walk(runtime.start(users), counts, updater.items.events_of(records[steps]))
        records["thread"][steps] = allocations.threads
        slots = states.counters[:, :-1]
        firsts = ((counts.cumsum() - counts)[:, None] + slots[..., FIRST_STEP])[slots[..., COUNT] > 0]
        for event in steps[firsts].tolist():
            records["fingerprint"][event] = event_index.fingerprint(self._log.event_id(self._rows.item(event)))
        return updater.codec.pack(states)
