"""A profile is what one model has made of one history: enough to take an event or rank without reading it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model.history import History
from model.runtime.bundle import Bundle
from model.runtime.recommender import States
from service.events import Event, fingerprint

# A record for each event, in time order. `item` is an index, or -1 where the model cannot use the event.
TRAIL = np.dtype([("fingerprint", "<u8"), ("time_us", "<i8"), ("item", "<i4")])


class Placement(NamedTuple):
    thread: str
    opened: bool
    probability: float


@dataclass(frozen=True)
class Profile:
    state: States | None  # a batch of one; None before the first event
    trail: NDArray[np.void]

    @cached_property
    def _steps(self) -> NDArray[np.void]:
        return self.trail[self.trail["item"] >= 0]

    @property
    def history(self) -> History:
        return History(self._steps["item"].astype(np.int64), self._steps["time_us"])

    def thread_id(self, first_step: int) -> str:
        return f"{self._steps['fingerprint'][first_step] >> 16:012x}"

    def active_threads(self) -> set[str]:
        return set() if self.state is None else set(map(self.thread_id, self.state.active_threads(0)))


EMPTY = Profile(None, np.empty(0, TRAIL))


class Extension(NamedTuple):
    """Events to add to a profile, in time order and none older than it. A replay extends `EMPTY`."""

    user: str
    profile: Profile
    events: Sequence[Event]


def extend(bundle: Bundle, extensions: Sequence[Extension]) -> list[tuple[Profile, list[Placement | None]]]:
    """Each new profile, and where its new events went."""
    recommender = bundle.recommender
    additions = [Profile(None, _trail(bundle, extension.events)) for extension in extensions]
    states = States.join([profile.state or recommender.start([user]) for user, profile, _ in extensions])
    states, allocations = recommender.advance(states, [addition.history for addition in additions])
    results = []
    for row, (extension, addition) in enumerate(zip(extensions, additions, strict=True)):
        profile = Profile(states.take(slice(row, row + 1)), np.concatenate([extension.profile.trail, addition.trail]))
        steps = enumerate(zip(*allocations[row], strict=True), len(profile.history) - len(addition.history))
        placed = (Placement(profile.thread_id(first), bool(first == step), float(p)) for step, (first, p) in steps)
        results.append((profile, [next(placed) if item >= 0 else None for item in addition.trail["item"]]))
    return results


def _trail(bundle: Bundle, events: Sequence[Event]) -> NDArray[np.void]:
    index, ignored = bundle.catalog.index, bundle.manifest.settings.ignore_types
    return np.array(
        [(fingerprint(e.id), e.time_us, -1 if e.type in ignored else index.get(e.item, -1)) for e in events],
        TRAIL,
    )
