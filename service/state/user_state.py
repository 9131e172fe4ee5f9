"""A user's state, and how new events update it. With it, neither an event nor a list needs the history."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Floats
from splitrec.model.inference.runtime import Allocations, Runtime, States
from splitrec.model.ranking.request import ThreadedHistory
from splitrec.model.state_layout import COUNT, LAST_ITEM, LAST_STEP
from splitrec.service.events import Event
from splitrec.service.state import event_index
from splitrec.service.state.codec import StateCodec
from splitrec.service.state.item_codes import ItemCodes


class UserState(NamedTuple):
    threads: bytes  # the network's state, as `StateCodec` packs it; empty before the first event
    event_index: bytes
    # A provisional state's threads come from the newest events alone. Its index still has every event.
    is_provisional: bool = False
    archived: bytes = b""  # see archived_items.py


EMPTY = UserState(b"", b"")


class Assignment(NamedTuple):
    """The thread that the allocator gave an event."""

    thread: str
    opened: bool
    probability: float
    weighing: Floats  # its row of `Allocations.weighings`


class StateUpdate(NamedTuple):
    """Events to add to a state, in time order and none older than it."""

    user: str
    state: UserState
    events: Sequence[Event]
    fingerprints: Sequence[bytes]
    codes: Sequence[int]  # of their items


Updated = tuple[UserState, list[Assignment | None]]  # the new state, and where each of some events went


class StateUpdater:
    def __init__(self, runtime: Runtime, items: ItemCodes) -> None:
        self._runtime, self.items, self.codec = runtime, items, StateCodec(runtime.blank)
        (self._blank,) = self.codec.pack(runtime.blank)

    def unpack(self, users: Sequence[UserState]) -> tuple[States, list[ThreadedHistory]]:
        """The states and histories in the form that the pipeline takes."""
        states = self.codec.unpack([user.threads or self._blank for user in users])
        counts = states.counters[:, -1, COUNT].tolist()
        history_of = self.items.history_of
        histories = [history_of(user.event_index, n, user.archived) for user, n in zip(users, counts, strict=True)]
        # A live item's row is that of the worker which stored the state.
        for row in np.flatnonzero((states.counters[..., LAST_ITEM] >= self._runtime.rows.trained).any(1)).tolist():
            if counts[row]:
                states.counters[row, :, LAST_ITEM] = histories[row].events.items[states.counters[row, :, LAST_STEP]]
        return states, histories

    def active_threads(self, user: UserState) -> set[str]:
        states, (history,) = self.unpack([user])
        return set(map(history.thread_id, states.active_threads(0).tolist()))

    def apply(self, updates: Sequence[StateUpdate]) -> list[Updated]:
        """Applies many users' updates without yielding to the event loop, so each should have few events."""
        added = [event_index.index_of(events, codes, fingerprints) for _, _, events, fingerprints, codes in updates]
        records = event_index.records_of(b"".join(added)).copy()
        lengths = np.array([sum(code >= 0 for code in update.codes) for update in updates])
        (steps,) = np.nonzero(records["item"] >= 0)
        after, allocations = self._runtime.walk(self._before(updates), lengths, self.items.events_of(records[steps]))
        records["thread"][steps] = allocations.threads
        return self._recorded(updates, records.tobytes(), after, allocations)

    def _before(self, updates: Sequence[StateUpdate]) -> States:
        new = [update.user for update in updates if not update.state.threads]
        blanks = iter(self.codec.pack(self._runtime.start(new)) if new else [])
        return self.codec.unpack([update.state.threads or next(blanks) for update in updates])

    def _recorded(
        self, updates: Sequence[StateUpdate], added: bytes, after: States, allocations: Allocations
    ) -> list[Updated]:
        """Packs each new state, adds the events' records to its index, and names the thread that each went to."""
        allocated = zip(*(part.tolist() for part in allocations[:2]), allocations.weighings, strict=True)
        counts, results, end = after.counters[:, -1, COUNT].tolist(), [], 0
        for (_, state, _, _, codes), threads, count in zip(updates, self.codec.pack(after), counts, strict=True):
            index = state.event_index + added[end : (end := end + len(codes) * event_index.RECORD.size)]
            usable = [at for at, code in enumerate(codes) if code >= 0]
            steps, assignments = event_index.usable(index, count), list[Assignment | None]([None]) * len(codes)
            for step, at in enumerate(usable, count - len(usable)):
                first, probability, weighing = next(allocated)
                assignments[at] = Assignment(event_index.thread_id(steps, first), first == step, probability, weighing)
            results.append((UserState(threads, index, state.is_provisional, state.archived), assignments))
        return results
