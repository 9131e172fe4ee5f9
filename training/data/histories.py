"""A log arranged for training: each user's events together and in time order."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from operator import attrgetter
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Bools, Ints
from splitrec.model.context_values import NO_CONTEXT, ContextValues
from splitrec.model.errors import SplitrecError
from splitrec.model.event_types import Roles, type_code
from splitrec.model.history import History
from splitrec.model.times import LATEST_US
from splitrec.training.data.ratings import low_ratings_of
from splitrec.training.data.readers.contexts import RowContexts
from splitrec.training.data.readers.events import Log
from splitrec.training.data.readers.impressions import ShownTo
from splitrec.training.data.readers.sorting import sorted_rows

Ties = Literal["file", "shuffle"]

# This is not the training seed, so that every seed and every compared model gets the same held-out events.
_SHUFFLE_SEED = 0
_USUAL_ROLES = Roles()
MIN_USERS, MIN_EVENTS = 10, 3  # training needs so many users, with so many events each


class TooFewEventsError(SplitrecError):
    """There is not enough to train on, or to judge a model by."""


@dataclass(frozen=True)
class Histories:
    user_ids: list[str]
    item_ids: list[str]
    users: Ints
    items: Ints
    time_us: Ints
    rows: Ints  # each event's row in the log
    # As in `History`.
    types: NDArray[np.uint32] | None = None
    values: NDArray[np.float16] | None = None
    type_names: list[str] = field(default_factory=list)  # "" is for events with no type
    low_ratings: dict[str, float] = field(default_factory=dict)  # as in `Roles`. Such events are not among these
    contexts: RowContexts | None = None  # by the log's rows
    shown: Sequence[ShownTo] = ()  # in time order. They are the whole log's, and so may go on after these events

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def lengths(self) -> Ints:
        return np.bincount(self.users, minlength=len(self.user_ids))

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.items, minlength=len(self.item_ids))

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def steps(self) -> Ints:
        """How many of the user's events come before each event."""
        return np.arange(len(self)) - self.starts[self.users]

    @cached_property
    def is_repeat(self) -> Bools:
        """Whether each event's user has had its item before."""
        is_repeat = np.ones(len(self), bool)
        is_repeat[np.unique(self.users * len(self.item_ids) + self.items, return_index=True)[1]] = False
        return is_repeat

    @property
    def events(self) -> History:
        """All the users' events, end to end."""
        return History(self.items, self.time_us, self.types, self.values)

    def context_of(self, event: int) -> ContextValues:
        return self.contexts.of(self.rows.item(event)) if self.contexts else NO_CONTEXT

    @cached_property
    def has_context(self) -> Bools:
        return self.contexts.has_any(self.rows) if self.contexts else np.zeros(len(self), bool)

    def shown_by_then(self) -> Sequence[ShownTo]:
        """The lists up to the last of these events."""
        end_us = int(self.time_us.max()) if self.shown else 0
        return self.shown[: bisect_right(self.shown, end_us, key=attrgetter("impression.time_us"))]

    def where(self, keep: Bools | Ints) -> "Histories":
        """Select some of the events, keeping the vocabularies."""
        return replace(
            self,
            users=self.users[keep],
            items=self.items[keep],
            time_us=self.time_us[keep],
            rows=self.rows[keep],
            types=None if self.types is None else self.types[keep],
            values=None if self.values is None else self.values[keep],
        )

    def compacted(self) -> "Histories":
        """Return the same events, with vocabularies that hold only the users and items that occur."""
        user_ids, users = _compacted(self.user_ids, self.users)
        item_ids, items = _compacted(self.item_ids, self.items)
        return replace(self, user_ids=user_ids, item_ids=item_ids, users=users, items=items)


def _compacted(ids: list[str], index: Ints) -> tuple[list[str], Ints]:
    occurs = np.zeros(len(ids), dtype=bool)
    occurs[index] = True
    return list(compress(ids, occurs.tolist())), index if occurs.all() else (np.cumsum(occurs) - 1)[index]


@dataclass(frozen=True)
class LeftOut:
    """Rows of the log that are not learned from."""

    duplicates: Ints
    ignored: Ints
    negative: Ints
    future: Ints


def arrange(
    log: Log,
    ties: Ties = "file",
    roles: Roles = _USUAL_ROLES,
    low_ratings: Mapping[str, float] | None = None,
    latest_us: int = LATEST_US,
) -> tuple[Histories, LeftOut]:
    """Unless `low_ratings` is given, it is read off the log."""
    names = [*log.types.values, ""]  # an empty cell has the index -1, and so takes the last entry
    low_ratings = dict(low_ratings_of(log) if low_ratings is None else low_ratings)
    duplicate = log.duplicates()
    negative = np.array([roles.of(name) == "negative" for name in names])[log.types.index]
    if log.values is not None:
        negative |= log.values <= np.array([low_ratings.get(name, -np.inf) for name in names])[log.types.index]
    negative &= ~duplicate
    ignored = np.array([roles.is_ignored(name) for name in names])[log.types.index] & ~(duplicate | negative)
    future = log.time_us > latest_us
    is_kept = ~(duplicate | ignored | negative | future)
    rows = sorted_rows([log.users.index, log.time_us], _in_tie_order(is_kept, ties))
    user_ids, users = _compacted(log.users.values, log.users.index[rows])
    item_ids, items = _compacted(log.items.values, log.items.index[rows])
    histories = Histories(
        user_ids, item_ids, users, items, log.time_us[rows], rows, low_ratings=low_ratings, contexts=log.contexts
    )
    if log.types.values or log.values is not None:
        types = np.array(list(map(type_code, names)), np.uint32)[log.types.index[rows]]
        values = np.full(len(rows), np.nan) if log.values is None else log.values[rows]
        levels = np.copysign(np.log1p(np.abs(values)), values).astype(np.float16)
        histories = replace(histories, types=types, values=levels, type_names=names)
    return histories, LeftOut(*map(np.flatnonzero, (duplicate, ignored, negative, future)))


def _in_tie_order(is_kept: Bools, ties: Ties) -> Ints:
    """The kept rows, in the order that a user's events take when they share a time."""
    if ties == "file":
        return np.flatnonzero(is_kept)
    rows = np.empty(len(is_kept), dtype=np.int64)
    rows[np.random.default_rng(_SHUFFLE_SEED).permutation(len(rows))] = np.arange(len(rows))
    return rows[is_kept[rows]]
