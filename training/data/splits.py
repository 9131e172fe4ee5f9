"""Holding events out, for validation or for a test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from splitrec.model.arrays import Bools, Ints
from splitrec.model.errors import SplitrecError, quoted
from splitrec.model.event_types import type_code
from splitrec.model.history import History, retained
from splitrec.model.times import HOUR_US, LATEST_US, SECOND_US
from splitrec.training.data.histories import Histories

SplitKind = Literal["last", "time", "live"]

TIME_SPLIT_SHARE = 0.1
# A list is asked for at least this long after the user's last event. In a log of baskets or days, the next event often
# has the very same time, and a live request never does.
DELAY_S = 30.0
VALIDATION_USERS, _FEWEST_VALIDATION_USERS = 5000, 1000
_VALIDATION_SCORES = 10**9  # users times items, so that a large catalog has fewer users
_SAMPLE_SEED = 0
LIVE_CASES = 10_000
# The tail is this share of the log, within these numbers of events.
_TAIL_SHARE, _TAIL_EVENTS = 0.1, (2000, 20_000)
_NEW_SHARE = 0.2


@dataclass(frozen=True)
class Case:
    """One held-out event: a history, a time, and the item that came next."""

    user: str
    history: History
    rows: Ints  # where in the log the history's events are
    at_us: int
    target: int  # -1 for an item that the model lacks

    @property
    def is_repeat(self) -> bool:
        return self.target in self.history.items


@dataclass(frozen=True)
class Split:
    whole: Histories
    early: Histories
    targets: Ints  # positions in `whole`
    delay_s: float = DELAY_S
    kind: SplitKind = "last"

    @cached_property
    def cases(self) -> list[Case]:
        return self.cases_for(self.early.item_ids)

    @property
    def holds_out_many(self) -> bool:
        """Whether the held-out events are so many that a model needs more than one further epoch to learn them."""
        return len(self.targets) > 0.03 * len(self.early)

    def asked_us(self, target: int) -> int:
        """When the list for a target is asked for: at its own time, unless that is too soon after the event before."""
        if not self.whole.steps[target]:
            return int(self.whole.time_us[target])
        return int(max(self.whole.time_us[target], self.whole.time_us[target - 1] + round(self.delay_s * SECOND_US)))

    def cases_for(self, vocabulary: Sequence[str]) -> list[Case]:
        """Build the cases for a model with these items. Each has as much history as the service would keep."""
        whole, index = self.whole, {item: at for at, item in enumerate(vocabulary)}
        items = np.array([index.get(item, -1) for item in whole.item_ids], dtype=np.int64)[whole.items]
        events, cases = replace(whole.events, items=items), []
        for target in self.targets:
            before = np.arange(target - retained(int(whole.steps[target])), target)
            before = before[items[before] >= 0]
            history = events.take(before)
            user = whole.user_ids[whole.users[target]]
            cases.append(Case(user, history, whole.rows[before], self.asked_us(target), int(items[target])))
        return cases


def split_for_validation(
    histories: Histories, most_users: int = VALIDATION_USERS, among: Bools | None = None, until_us: int | None = None
) -> Split:
    """Hold out the last event of some users, if it is `among` the given ones. The vocabularies stay whole.

    The events after `until_us` are left out altogether.
    """
    whole, is_early = histories, histories.time_us <= (until_us or LATEST_US)
    histories = histories if is_early.all() else histories.where(is_early)
    targets = _last_events(histories)
    if among is not None:
        targets = targets[among[is_early][targets]]
    users = int(np.clip(_VALIDATION_SCORES // len(histories.item_ids), _FEWEST_VALIDATION_USERS, most_users))
    if len(targets) > users:
        targets = np.sort(np.random.default_rng(_SAMPLE_SEED).choice(targets, users, replace=False))
    early = histories.where(np.delete(np.arange(len(histories)), targets))
    return Split(whole, early, np.flatnonzero(is_early)[targets])


def split_for_test(histories: Histories, kind: SplitKind, delay_s: float = DELAY_S) -> Split:
    """Hold out events for a test.

    `last` holds out each user's last event. `time` holds out the newest tenth of the log, and draws one target per user
    from it at random. A target's history is everything that the user did before it.
    `live` is as `split_at` gives it.
    """
    if kind == "live":
        return replace(split_at(histories, live_start_us(histories)), delay_s=delay_s)
    if kind == "last":
        targets = _last_events(histories)
        early = histories.where(np.delete(np.arange(len(histories)), targets))
    else:
        late = histories.time_us > live_start_us(histories)
        drawn = shuffled(late & (histories.steps > 0))
        targets = drawn[np.unique(histories.users[drawn], return_index=True)[1]]
        early = histories.where(~late)
    early = early.compacted()
    return Split(histories, early, targets, delay_s, kind)


def live_start_us(histories: Histories, hours: float | None = None) -> int:
    """The last time before the log's newest hours or, by default, before its newest tenth."""
    if hours is None:
        return int(np.quantile(histories.time_us, 1 - TIME_SPLIT_SHARE, method="lower"))
    return int(histories.time_us.max()) - round(hours * HOUR_US)


def tail_start_us(histories: Histories, share: float = _TAIL_SHARE) -> int:
    """The last time before the tail: the newest events, which the ranker is fitted on before the network has them."""
    count = min(1 + int(share * len(histories)), 1 + _TAIL_EVENTS[1], len(histories))
    return int(np.partition(histories.time_us, -count)[-count])


def can_spare_tail(histories: Histories) -> bool:
    """Whether the network can do without those events until its last epochs. That costs a small log 2% of its NDCG.

    It pays that if it has several types, or if many of those events are on new items. Only the tail can teach the
    ranker what the network knows of goals, and how soon what it knows goes stale.
    """
    tail = _TAIL_SHARE * len(histories)
    if not _TAIL_EVENTS[0] / 10 <= tail < _TAIL_EVENTS[0]:
        return tail >= _TAIL_EVENTS[0]
    is_late = histories.time_us > tail_start_us(histories)
    on_new_items = np.isin(histories.items[is_late], histories.items[~is_late], invert=True).sum()
    return len(histories.type_names) > 1 or on_new_items > _NEW_SHARE * tail


def split_at(
    histories: Histories,
    start_us: int,
    with_repeats: bool = False,
    goal: str | None = None,
    most: int = LIVE_CASES,
    among: Bools | bool = True,
) -> Split:
    """Hold out all that follows a time, for a live replay. Its targets are the events whose users have a history.

    Only so many are drawn from those. With a goal, they are the events of that type.
    """
    is_late = histories.time_us > start_us
    is_target = is_late & among & (histories.steps > 0) & (with_repeats | ~histories.is_repeat)
    if goal:
        if goal not in histories.type_names:
            raise SplitrecError(f"--goal: no row has the type {quoted(goal)}")
        is_target &= histories.types == type_code(goal)
    return Split(histories, histories.where(~is_late).compacted(), drawn_cases(is_target, most), kind="live")


def shuffled(is_chosen: Bools) -> Ints:
    """The chosen positions, in a random order that is the same for every model."""
    return np.random.default_rng(_SAMPLE_SEED).permutation(np.flatnonzero(is_chosen))


def drawn_cases(is_possible: Bools, most: int = LIVE_CASES) -> Ints:
    """Up to so many of the possible positions, in rising order."""
    return np.sort(shuffled(is_possible)[:most])


def _last_events(histories: Histories) -> Ints:
    return (histories.starts + histories.lengths - 1)[histories.lengths > 1]
