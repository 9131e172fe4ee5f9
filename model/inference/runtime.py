"""Runs a model's graphs for batches of users: events advance their states, and states give their queries."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Bools, Floats, Ints, ranges
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.item_rows import ItemRows
from splitrec.model.catalog.tables import NO_LOG, NO_TYPE_POPULARITY, LogEnd, Tables, typical_best
from splitrec.model.history import History
from splitrec.model.inference.event_inputs import NO_TYPES, EventInputs, KnownTypes
from splitrec.model.inference.fading import Fading
from splitrec.model.inference.graphs import Graphs
from splitrec.model.inference.query import NEVER, HistoryBatch, QueryBatch, QueryInputs
from splitrec.model.policy import DEFAULT_POLICY, Policy
from splitrec.model.settings import Settings
from splitrec.model.state_layout import COUNT, FIRST_STEP, LAST_ITEM, LAST_STEP, LAST_TIME_US
from splitrec.model.times import SECOND_US

# What taking events costs, in calls of `step` for one user.
_STEP_COST_PER_EVENT = 0.04
_REPLAY_COST_PER_CALL, _REPLAY_COST_PER_EVENT = 2.0, 0.16
# This bounds the memory of a call of `replay`, and the number of memory plans that onnxruntime keeps for it.
_REPLAY_EVENTS_AT_ONCE = 512
_LEAST_STRENGTH = 0.05
_LEAST_LOG_COUNT = 1.0  # in the repeat term, a live item counts as a rare one of the log's


class States(NamedTuple):
    """The network's `State` for B users, as numpy arrays."""

    user: Floats
    threads: Floats
    counters: Ints

    def take(self, rows: Ints | slice) -> "States":
        return States(self.user[rows], self.threads[rows], self.counters[rows])

    @staticmethod
    def join(batches: Sequence["States"]) -> "States":
        return States(*map(np.concatenate, zip(*batches, strict=True)))

    def active_threads(self, row: int) -> Ints:
        slots = self.counters[row, :-1]
        return slots[slots[:, COUNT] > 0, FIRST_STEP]


class Allocations(NamedTuple):
    """The thread that each of some events went to. A thread is known by the step of its first event."""

    threads: Ints
    probabilities: Floats
    # [H, K, 3] for each slot as the event found it: its thread (-1 if it was free), the similarity, and τ.
    weighings: Floats

    def take(self, events: Ints) -> "Allocations":
        return Allocations(self.threads[events], self.probabilities[events], self.weighings[events])

    @staticmethod
    def join(parts: Sequence["Allocations"]) -> "Allocations":
        return Allocations(*map(np.concatenate, zip(*parts, strict=True)))


class Runtime:
    def __init__(
        self,
        graphs: Graphs,
        tables: Tables,
        catalog: Catalog,
        settings: Settings,
        users: Sequence[str] = (),
        types: KnownTypes = NO_TYPES,
        weights: Mapping[str, Floats] | None = None,
        log_end: LogEnd = NO_LOG,
        policy: Policy = DEFAULT_POLICY,
        type_popularity: Floats = NO_TYPE_POPULARITY,
    ) -> None:
        """Only a model that knows `types` needs the network's `weights`."""
        self.graphs = graphs
        self.tables = tables
        self.catalog = catalog
        self.settings = settings
        self.types = types
        self.log_end = log_end
        self.policy = policy
        self.type_popularity = type_popularity  # [V or fewer, types] as `Tables.popularity`, for each type
        self.inputs = EventInputs(types, weights) if types and weights else None
        self.has_logit_gates = settings.scoring == "softmax"  # the paper's gates hold τ
        self._user_rows = {user: row for row, user in enumerate(users, 1)}

    def with_items(self, tables: Tables, catalog: Catalog) -> "Runtime":
        """The same network with these items, and with live ones of its own."""
        other = copy(self)
        other.tables, other.catalog = tables, catalog
        for derived in ("rows", "typical_neighbor_weight"):
            other.__dict__.pop(derived, None)
        return other

    @cached_property
    def rows(self) -> ItemRows:
        return ItemRows(self.tables)

    @cached_property
    def typical_neighbor_weight(self) -> float:
        """It is far lower in a sparse log than in a dense one."""
        return typical_best(self.tables.neighbor_weights)

    @cached_property
    def blank(self) -> States:
        """The state of one user who has no events."""
        return self.start([""])

    def start(self, users: Sequence[str]) -> States:
        return States(*self.graphs["init"](np.array([self._user_rows.get(user, 0) for user in users], np.int64)))

    def advance(self, states: States, events: Sequence[History]) -> tuple[States, list[Allocations]]:
        """Applies each user's next events to their state. Several threads may call this at once."""
        lengths = np.array([len(history) for history in events])
        states, (threads, probabilities, weighings) = self.walk(states, lengths, self.joined(events))
        spans = (slice(end - length, end) for end, length in zip(np.cumsum(lengths), lengths, strict=True))
        return states, [Allocations(threads[span], probabilities[span], weighings[span]) for span in spans]

    def joined(self, histories: Sequence[History]) -> History:
        """The histories end to end, with their types and values only if the model takes them."""
        return History.join(histories, with_types=bool(self.types))

    def walk(self, states: States, lengths: Ints, events: History) -> tuple[States, Allocations]:
        """Does what `advance` does, given the users' events concatenated."""
        if (lengths == 1).all():
            return self._step(states, events)
        replayed = self._worth_replaying(states, lengths, events.time_us)
        if not replayed.any():
            return self._step_together(states, lengths, events)
        starts, stepped = np.cumsum(lengths) - lengths, np.flatnonzero(~replayed)
        parts = []
        for row in np.flatnonzero(replayed):
            span = slice(starts[row], starts[row] + lengths[row])
            parts.append(self._replay(states.take(slice(row, row + 1)), events.take(span)))
        if len(stepped):
            at = ranges(starts[stepped], lengths[stepped])
            parts.append(self._step_together(states.take(stepped), lengths[stepped], events.take(at)))
        # The parts have the replayed users first. Sorting puts the users and their events back in the caller's order.
        order = np.argsort(~replayed, kind="stable")
        event_order = np.argsort(ranges(starts[order], lengths[order]), kind="stable")
        after, allocations = zip(*parts, strict=True)
        return States.join(after).take(np.argsort(order)), Allocations.join(allocations).take(event_order)

    def query(
        self,
        states: States,
        histories: Sequence[History],
        threads: Sequence[NDArray[np.integer[Any]]],
        at_us: Ints,
        may_repeat: Bools,
        goals: Ints,
    ) -> QueryBatch:
        """The users' queries at these times, pending. A time before a user's newest event counts as that event's.

        `threads` has each event's thread, and `goals` are as `KnownTypes.goal` gives them.
        """
        counters = states.counters
        at_us = np.maximum(at_us, counters[:, -1, LAST_TIME_US])
        events, lengths = self.joined(histories), np.array([len(history) for history in histories])
        rows = np.arange(len(lengths)).repeat(lengths)
        age_us = at_us.take(rows) - events.time_us
        types, values = np.zeros(len(events), np.int64), np.zeros(len(events), np.float32)
        weights, masses = np.ones(len(events), np.float32), values
        if self.types and len(events):
            types, values = self.types.encode(*events.types_and_values())
        last_items = self.rows.vectors(counters[..., LAST_ITEM])
        if self.inputs and len(events):
            last = ((lengths.cumsum() - lengths)[:, None] + counters[..., LAST_STEP]).clip(max=len(events) - 1)
            last_items = self.inputs.vectors(last_items, types[last], values[last])
            weights = np.maximum(self.inputs.strengths(types, values), _LEAST_STRENGTH)
        if may_repeat.any():
            log_counts = np.where(
                events.items < self.rows.trained, self.rows.log_counts.take(events.items), _LEAST_LOG_COUNT
            )
            when = age_us, -ranges(-lengths, lengths), lengths.take(rows)
            masses = self.graphs["recall"](*when, log_counts, types, values, goals.take(rows))[0]

        fading = Fading.of(events.time_us, lengths, self.policy) if self.settings.fades else None
        if fading:
            states = states._replace(user=fading.user_states(states.user, events.items, self.rows.event_vectors))
        pending = QueryInputs(states.user, states.threads, last_items, at_us)
        gates = np.zeros(counters.shape[:2], np.float32)
        age_s = (age_us / SECOND_US).astype(np.float32)
        history = HistoryBatch(
            rows, events.items, age_s, types, np.concatenate(threads, dtype=np.int64), weights, masses
        )
        batch = QueryBatch(gates[:, :0], gates, counters, at_us // SECOND_US, goals, may_repeat, history, None, pending)
        return fading.faded(batch) if fading else batch

    def finished(self, batch: QueryBatch) -> QueryBatch:
        return batch.finished(self.graphs["query"])

    def affinities(self, queries: Floats, gates: Floats, vectors: Floats) -> Floats:
        """[B, K + 1, N] by the `score` graph, to vectors [B or 1, N, D]. A slot that is not in use has NEVER."""
        head = self.graphs["score"]
        vectors = np.broadcast_to(vectors, (len(gates), *vectors.shape[1:]))
        by_user = [head(queries[[row]], gates[[row]], np.array(vectors[row]))[0] for row in range(len(gates))]
        return np.where(gates[..., None] > NEVER, np.concatenate(by_user), np.float32(NEVER))

    def _vectors(self, events: History) -> Floats:
        """What the network takes in for these events."""
        vectors = self.rows.event_vectors(events.items.astype(np.int64, copy=False))
        return self.inputs.vectors(vectors, *self.types.encode(*events.types_and_values())) if self.inputs else vectors

    def _worth_replaying(self, states: States, lengths: Ints, time_us: Ints) -> Bools:
        """Which users cost less through `replay`, one at a time, than in a batch of steps: those with most events."""
        chosen = np.zeros(len(lengths), bool)
        if "replay" not in self.graphs or lengths.max() <= _REPLAY_COST_PER_CALL:
            return chosen
        order = np.argsort(-lengths, kind="stable")
        extra = _REPLAY_COST_PER_CALL + (_REPLAY_COST_PER_EVENT - _STEP_COST_PER_EVENT) * lengths[order]
        # Replaying the first n users costs their extras, and leaves as many steps as the next user has events.
        costs = np.append(0, extra.cumsum()) + np.append(lengths[order], 0)
        ends = lengths.cumsum()
        for row in order[: costs.argmin()]:
            times = time_us[ends[row] - lengths[row] : ends[row]]
            # Only `step` takes an event that is earlier than one before it.
            chosen[row] = times[0] >= states.counters[row, :, LAST_TIME_US].max() and (times[1:] >= times[:-1]).all()
        return chosen

    def _replay(self, state: States, events: History) -> tuple[States, Allocations]:
        parts = []
        for start in range(0, len(events), _REPLAY_EVENTS_AT_ONCE):
            part = events.take(slice(start, start + _REPLAY_EVENTS_AT_ONCE))
            outputs = self.graphs["replay"](*state, self._vectors(part), part.items, part.time_us)
            state = States(*outputs[:3])
            parts.append(Allocations(*outputs[3:]))
        return state, Allocations.join(parts)

    def _step_together(self, states: States, lengths: Ints, events: History) -> tuple[States, Allocations]:
        # Longest first, so that the users still going are always a prefix.
        order = np.argsort(-lengths, kind="stable")
        starts = (np.cumsum(lengths) - lengths)[order]
        threads, probabilities = np.empty(len(events), np.int64), np.empty(len(events), np.float32)
        weighings = np.empty((len(events), states.threads.shape[1], 3), np.float32)
        current, finished = states.take(order), []
        for step, going in enumerate(np.searchsorted(-lengths[order], -np.arange(lengths.max()))):
            if going < len(current.user):
                finished.append(current.take(np.arange(going, len(current.user))))
                current = current.take(slice(going))
            at = starts[:going] + step
            current, (threads[at], probabilities[at], weighings[at]) = self._step(current, events.take(at))
        states = States.join([current, *reversed(finished)]).take(np.argsort(order))
        return states, Allocations(threads, probabilities, weighings)

    def _step(self, states: States, events: History) -> tuple[States, Allocations]:
        outputs = self.graphs["step"](*states, self._vectors(events), events.items, events.time_us)
        return States(*outputs[:3]), Allocations(*outputs[3:])
