"""A profile is what one model has made of one history: enough to take an event or rank without reading it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from model.runtime.bundle import Bundle
from model.runtime.recommender import States
from model.state_layout import COUNT
from service import trails
from service.batching import Batcher
from service.events import Event
from service.states import StateCodec

# This many steps take about a millisecond. Longer walks are made in turns, between which other requests are served.
STEPS_AT_ONCE = 16


class Profile(NamedTuple):
    state: bytes  # as service.states packs it; empty before the first event
    trail: bytes


EMPTY = Profile(b"", b"")


class Placement(NamedTuple):
    thread: str
    opened: bool
    probability: float


class Extension(NamedTuple):
    """Events to add to a profile, in time order and none older than it. A replay extends `EMPTY`."""

    user: str
    profile: Profile
    events: Sequence[Event]


Extended = tuple[Profile, list[Placement | None]]  # the new profile, and where each of its new events went


class Profiler:
    def __init__(self, bundle: Bundle) -> None:
        self._recommender, self._index = bundle.recommender, bundle.catalog.index
        self._ignored = bundle.manifest.settings.ignore_types
        self._codec = StateCodec(bundle.recommender.blank)
        # Its callers have bounded queues of their own.
        self._turns = Batcher("steps", self._take_turns, keys=32, lanes=1, limit=2**16, patience_s=600)

    def states(self, profiles: Sequence[Profile]) -> States:
        return self._codec.unpack([profile.state for profile in profiles])

    def active_threads(self, profile: Profile) -> set[str]:
        if not profile.state:
            return set()
        states = self.states([profile])
        steps = trails.steps_of(profile.trail, states.marks[0, -1, COUNT])
        return {trails.thread_id(steps, first) for first in states.active_threads(0).tolist()}

    async def extend_in_turns(self, extension: Extension) -> Extended:
        """For any number of events. Concurrent walks share their steps, and a short one ends first."""
        user, profile, events = extension
        placements = []
        for start in range(0, len(events), STEPS_AT_ONCE):
            profile, placed = await self._turns.do(Extension(user, profile, events[start : start + STEPS_AT_ONCE]))
            placements += placed
        return profile, placements

    async def _take_turns(self, extensions: list[Extension]) -> list[Extended]:
        return self.extend(extensions)

    def extend(self, extensions: Sequence[Extension]) -> list[Extended]:
        """At once, and so for a few events each."""
        index, ignored = self._index, self._ignored
        additions = [
            [(trails.fingerprint(e.id), e.time_us, -1 if e.type in ignored else index.get(e.item, -1)) for e in events]
            for _, _, events in extensions
        ]
        usable = [
            (row, item, time_us) for row, added in enumerate(additions) for _, time_us, item in added if item >= 0
        ]
        rows, items, time_us = np.array(usable, np.int64).reshape(-1, 3).T.copy()
        before = self._states_before(extensions)
        after, allocations = self._recommender.walk(before, np.bincount(rows, minlength=len(additions)), items, time_us)
        placed = zip(allocations.threads.tolist(), allocations.probabilities.tolist(), strict=True)
        counts = (states.marks[:, -1, COUNT].tolist() for states in (before, after))
        results = []
        for extension, added, state, step, count in zip(
            extensions, additions, self._codec.pack(after), *counts, strict=True
        ):
            trail = extension.profile.trail + b"".join([trails.RECORD.pack(*record) for record in added])
            steps = trails.steps_of(trail, count)
            placements: list[Placement | None] = [None] * len(added)
            for at, (_, _, item) in enumerate(added):
                if item >= 0:
                    first, probability = next(placed)
                    placements[at] = Placement(trails.thread_id(steps, first), first == step, probability)
                    step += 1
            results.append((Profile(state, trail), placements))
        return results

    def _states_before(self, extensions: Sequence[Extension]) -> States:
        new = [user for user, profile, _ in extensions if not profile.state]
        blanks = iter(self._codec.pack(self._recommender.start(new)) if new else [])
        return self._codec.unpack([profile.state or next(blanks) for _, profile, _ in extensions])
