"""Running stretches of events through the model for replays, in slices between which requests are served.

It all happens on the event loop. A thread of low priority would hold the interpreter's lock while it waits for a core.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from splitrec.model.arrays import ranges
from splitrec.model.history import History
from splitrec.model.inference.runtime import Allocations, Runtime, States
from splitrec.service.batching import Batcher
from splitrec.service.low_priority import give_way

# A short stretch runs in one go. A request is waiting for a long one, and none for one in the background.
Lane = Literal["short", "long", "background"]
_Stretch = tuple[States, History]


class _Slice(NamedTuple):
    """The work of one slice, as either of two amounts that take about as long."""

    steps_together: int  # of all the batch's users
    events_alone: int  # of one user, through the bundle's `replay` graph
    rest_s: float  # the longest that it gives way to quick requests


# A background slice takes less time than one lone request for a list.
_SLICES: dict[Lane, _Slice] = {"long": _Slice(12, 256, 0.016), "background": _Slice(1, 24, 0.03)}
_TOGETHER_FROM_USERS = 10  # stepping so many together is as cheap as the `replay` graph


class Stepper:
    """Concurrent stretches of one lane share a batch."""

    def __init__(self, runtime: Runtime, is_serving: Callable[[], bool]) -> None:
        self._runtime, self._is_serving = runtime, is_serving
        self._finishing = asyncio.Lock()
        works = {"short": partial(self._at_once)} | {
            lane: partial(self._in_slices, size) for lane, size in _SLICES.items()
        }
        # Its callers have bounded queues of their own.
        self._queues: dict[str, Batcher[_Stretch, tuple[States, Allocations]]] = {
            lane: Batcher("steps", work, keys=32, lanes=1, limit=2**16, max_wait_s=600) for lane, work in works.items()
        }

    async def advance(self, state: States, events: History, lane: Lane) -> tuple[States, Allocations]:
        result = await self._queues[lane].do((state, events))
        if lane == "background":
            async with self._finishing:  # a whole batch ends at once, and each of its callers has more to do
                await give_way(self._is_serving, _SLICES[lane].rest_s)
        return result

    async def _at_once(self, stretches: list[_Stretch]) -> list[tuple[States, Allocations]]:
        before, histories = zip(*stretches, strict=True)
        after, allocations = self._runtime.advance(States.join(before), histories)
        return [(after.take(slice(row, row + 1)), own) for row, own in enumerate(allocations)]

    async def _in_slices(self, size: _Slice, stretches: list[_Stretch]) -> list[tuple[States, Allocations]]:
        before, histories = zip(*stretches, strict=True)
        states, left = States.join(before), np.array([len(history) for history in histories])
        events = self._runtime.joined(histories)
        ends, slots = left.cumsum(), states.threads.shape[1]
        threads, probabilities = np.empty(len(events), np.int64), np.empty(len(events), np.float32)
        weighings = np.empty((len(events), slots, 3), np.float32)
        while len(rows := left.nonzero()[0]):
            await give_way(self._is_serving, size.rest_s)
            is_alone = len(rows) < _TOGETHER_FROM_USERS and "replay" in self._runtime.graphs
            rows = rows[:1] if is_alone else rows
            lengths = np.minimum(left[rows], size.events_alone if is_alone else size.steps_together)
            at = ranges((ends - left)[rows], lengths)
            after, allocations = self._runtime.walk(states.take(rows), lengths, events.take(at))
            states.user[rows], states.threads[rows], states.counters[rows] = after
            threads[at], probabilities[at], weighings[at] = allocations
            left[rows] -= lengths
        spans = (slice(end - len(history), end) for end, history in zip(ends, histories, strict=True))
        return [
            (states.take(slice(row, row + 1)), Allocations(threads[span], probabilities[span], weighings[span]))
            for row, span in enumerate(spans)
        ]
