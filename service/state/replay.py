"""Replaying a user's events to get their state, from the latest checkpoint that still holds.

No request waits for much more than the events that it asks about. If the exact state is further off than that, it gets
a provisional one, made from the newest events.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from splitrec.model.inference.runtime import Allocations, Runtime, States
from splitrec.model.state_layout import COUNT, FIRST_STEP, LAST_STEP
from splitrec.service.state import event_index
from splitrec.service.state.checkpoints import START, Checkpoint, Checkpoints
from splitrec.service.state.codec import StateCodec
from splitrec.service.state.event_index import Records
from splitrec.service.state.item_codes import ItemCodes
from splitrec.service.state.stepping import Lane, Stepper
from splitrec.service.state.user_state import EMPTY, Assignment, Updated, UserState

EXACT_WITHIN_STEPS = 100  # a replay this short is always run in full
RECENT_STEPS = 32  # a provisional state starts so many steps before the first event that is asked about
# A replay leaves checkpoints this far before its end. A late event then repeats at most three steps before it for
# each one after it, or 16.
_CHECKPOINT_DISTANCES = [16 * 4**power for power in range(7)]
_STEPS_BEFORE_FOR_EACH_AFTER = 3
_CHECKPOINT_EVERY_EVENTS = 8


class Replayer:
    def __init__(self, runtime: Runtime, codec: StateCodec, items: ItemCodes, is_serving: Callable[[], bool]) -> None:
        self._runtime, self._codec, self._events_of = runtime, codec, items.events_of
        self._stepper, self.checkpoints = Stepper(runtime, is_serving), Checkpoints()

    async def replay(
        self, user: str, index: bytes, first: int | None = None, known: UserState | None = None
    ) -> Updated:
        """The state after the index's events, and the assignments of those from the position `first` on.

        `known` is the state of an earlier version of this history. With `first` at 0, the result is always exact.
        """
        records = event_index.records_of(index)
        first = len(records) if first is None else first
        is_usable = records["item"] >= 0
        steps, first_step = records[is_usable], int(is_usable[:first].sum())
        start = self._start(user, steps[:first_step], known)
        if first_step - start.step <= max(EXACT_WITHIN_STEPS, _STEPS_BEFORE_FOR_EACH_AFTER * (len(steps) - first_step)):
            lane: Lane = "short" if len(steps) - start.step <= EXACT_WITHIN_STEPS else "long"
            threads, allocations = await self._exactly(user, steps, start, lane, also_at=first_step + 1)
            state = _state_of(threads, records, steps, is_provisional=False)
        else:
            threads, allocations = await self._provisionally(user, steps, first_step - RECENT_STEPS)
            state = _state_of(threads, records, steps, is_provisional=True)
        assigned = iter(_assignments(steps, allocations, first_step))
        return state, [next(assigned) if usable else None for usable in is_usable[first:].tolist()]

    async def exact_state(self, user: str, index: bytes, lane: Lane) -> UserState:
        """The exact state after the index's events, however long that takes."""
        records = event_index.records_of(index)
        steps = records[records["item"] >= 0]
        start = self.checkpoints.latest(user, steps)
        threads, _ = await self._exactly(
            user, steps, start, "short" if len(steps) - start.step <= RECENT_STEPS else lane
        )
        return _state_of(threads, records, steps, is_provisional=False)

    def notice(self, user: str, state: UserState) -> None:
        """Keeps some of the states that a long history passes through as its events arrive."""
        length = event_index.length(state.event_index)
        if length > EXACT_WITHIN_STEPS and length % _CHECKPOINT_EVERY_EVENTS == 0 and not state.is_provisional:
            self.checkpoints.add(user, _checkpoint_of(state))

    def _start(self, user: str, steps: Records, known: UserState | None) -> Checkpoint:
        own = _checkpoint_of(known) if known and not known.is_provisional else START
        latest = self.checkpoints.latest(user, steps)
        return own if own.step > latest.step and own.fits(steps) else latest

    async def _exactly(
        self, user: str, steps: Records, start: Checkpoint, lane: Lane, also_at: int = 0
    ) -> tuple[bytes, list[Allocations]]:
        """Fills in the steps' threads, and gives the packed state. `also_at` is a step that deserves a checkpoint."""
        count, threads, parts = len(steps), start.threads, []
        steps["thread"][: start.step] = np.frombuffer(start.allocations, steps["thread"].dtype)
        keeps = bool(user) and count > EXACT_WITHIN_STEPS  # a visitor has no id, and nothing of theirs is kept
        stops = {also_at, *(count - distance for distance in _CHECKPOINT_DISTANCES)} if keeps else set()
        state = self._codec.unpack([threads]) if threads else self._runtime.start([user])
        for begin, end in pairwise(sorted({start.step, count, *(at for at in stops if start.step < at < count)})):
            state, allocations = await self._stepper.advance(state, self._events_of(steps[begin:end]), lane)
            steps["thread"][begin:end] = allocations.threads
            parts.append(allocations)
            (threads,) = self._codec.pack(state)
            if keeps:
                self.checkpoints.add(user, Checkpoint.after(steps[:end], threads))
        return threads, parts

    async def _provisionally(self, user: str, steps: Records, skipped: int) -> tuple[bytes, list[Allocations]]:
        """Replays as if the history began after `skipped` steps. Those are left in a thread that is not active."""
        lane: Lane = "short" if len(steps) - skipped <= EXACT_WITHIN_STEPS else "long"
        state, allocations = await self._stepper.advance(
            self._runtime.start([user]), self._events_of(steps[skipped:]), lane
        )
        allocations = allocations._replace(threads=allocations.threads + skipped)
        steps["thread"][:skipped], steps["thread"][skipped:] = 0, allocations.threads
        return self._codec.pack(_renumbered(state, skipped))[0], [allocations]


def _checkpoint_of(state: UserState) -> Checkpoint:
    return Checkpoint.after(event_index.records_of(event_index.usable(state.event_index)), state.threads)


def _renumbered(state: States, skipped: int) -> States:
    """The state with its steps counted from the start of the whole history."""
    counters = state.counters.copy()
    counters[:, :-1, FIRST_STEP] += skipped
    counters[..., LAST_STEP] += skipped
    counters[:, -1, COUNT] += skipped
    return state._replace(counters=counters)


def _state_of(threads: bytes, records: Records, steps: Records, is_provisional: bool) -> UserState:
    if not len(records):
        return EMPTY
    records = records.copy()
    records["thread"][records["item"] >= 0] = steps["thread"]
    return UserState(threads, records.tobytes(), is_provisional)


def _assignments(steps: Records, parts: list[Allocations], first_step: int) -> list[Assignment]:
    """The assignments of the steps from `first_step` on. The allocations end with the last step."""
    if first_step == len(steps):
        return []
    threads, probabilities, weighings = (column[first_step - len(steps) :] for column in Allocations.join(parts))
    packed = steps.tobytes()
    return [
        Assignment(event_index.thread_id(packed, thread), thread == step, probability, weighing)
        for step, (thread, probability, weighing) in enumerate(
            zip(threads.tolist(), probabilities.tolist(), weighings, strict=True), first_step
        )
    ]
