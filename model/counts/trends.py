"""Decayed counts of items, and of what comes after and before each. They are the same for every model.

The same batches in the same order give the same counts, so workers that read one log of batches agree.
"""

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from splitrec.model.arrays import Bools, Codes, Floats, Ints
from splitrec.model.counts.clicks import ClickCounts
from splitrec.model.counts.contexts import ContextCounts
from splitrec.model.counts.counting import FOLLOWS_WITHIN, CountBatch, ImpressionBatch
from splitrec.model.counts.followers import add_followers, scale_counts
from splitrec.model.counts.item_table import as_array

_MINUTE_S, _HOUR_S, _DAY_S = 60, 3600, 86_400
HALF_LIVES_S = np.array([5 * _MINUTE_S, 30 * _MINUTE_S, 2 * _HOUR_S, 12 * _HOUR_S, 7 * _DAY_S, 60 * _DAY_S], np.float32)
MINUTES_5, MINUTES_30, HOURS_2, HOURS_12, DAYS_7, DAYS_60 = range(len(HALF_LIVES_S))
_ALL = range(len(HALF_LIVES_S))
_MINUS_LOG_2 = np.float32(-np.log(2))  # numpy's `exp` is several times as quick as its `exp2`
# A pair of items is counted in three ways. Each has a half-life, a weight that falls as this power of how many events
# apart the two were, and a weight for two of different visits.
PAIR_KINDS = ("visit", "next", "user")
PAIR_HALF_LIVES_S = np.array([12 * _HOUR_S, 60 * _DAY_S, 60 * _DAY_S], np.float32)
_NEARNESS = (np.arange(1.0, 1 + FOLLOWS_WITHIN)[:, None] ** [-0.5, -1.5, 0]).astype(np.float32)
_IS_NEARER = np.tri(FOLLOWS_WITHIN, k=-1, dtype=bool)
_ACROSS_VISITS = np.array([0, 0.3, 1], np.float32)

MAX_COUNTED_ITEMS = 65_535  # when there are more, the quarter with the lowest counts of the last weeks is dropped
FOLLOWERS = 64  # kept for each item in each direction
COMPANIONS, _COMPANIONS_WITHIN = 32, 3
# Anyone can get a few visitors' tokens. So their events count only for an item that about so many visitors have had.
FEWEST_VISITORS = 8
MAX_GOALS = 8
_WEEKLY = HALF_LIVES_S[[DAYS_7]]  # the half-life of the counts of visitors, and of goals

_COLUMNS: dict[str, tuple[type, tuple[int, ...]]] = {
    "time_s": (np.int64, ()),  # the time that the row's counts are decayed to
    "first_s": (np.int64, ()),  # of its earliest counted event, or 0 if that is not known
    "last_s": (np.int64, ()),  # of its latest
    "users": (np.int64, ()),
    "visitors": (np.float32, ()),  # a decayed count of the events that tokens have sent, whether they counted or not
    "counts": (np.float32, (len(HALF_LIVES_S),)),
    "openings": (np.float32, (len(HALF_LIVES_S),)),  # the counts of the events that began a visit
    "goal_counts": (np.float32, (MAX_GOALS,)),  # for each of `goals`
    # The second axis of these three is the direction: what came after the item, and what came before it.
    "followers": (np.int32, (2, FOLLOWERS)),
    "pair_counts": (np.float32, (2, FOLLOWERS, len(PAIR_HALF_LIVES_S))),
    "pair_totals": (np.float32, (2, len(PAIR_HALF_LIVES_S))),  # with the pairs that have lost their places
    "companions": (np.uint16, (COMPANIONS,)),  # the first items that were had next to it
    "companion_count": (np.int64, ()),
}


class Trends:
    """Each array has a row for each of `ids`. Row 0 is blank, and stands for an item that is not counted."""

    time_s: Ints
    first_s: Ints
    last_s: Ints
    users: Ints
    visitors: Floats
    counts: Floats
    openings: Floats
    goal_counts: Floats
    followers: Codes
    pair_counts: Floats
    pair_totals: Floats
    companions: NDArray[np.uint16]
    companion_count: Ints

    def __init__(self) -> None:
        self.ids, self.rows = [""], dict[str, int]()
        self.goals: list[str] = []  # the types that best sellers are counted for
        self.version = 0  # it rises with every change
        self.newest_s = 0  # the time of the latest event
        self.totals = np.zeros(len(HALF_LIVES_S), np.float32)  # of all items' counts, as of that time
        self.numbering = 0  # it rises when the rows are numbered anew
        self.clicks = ClickCounts()
        self.contexts = ContextCounts()
        for name, (kind, shape) in _COLUMNS.items():
            setattr(self, name, np.zeros((1 + MAX_COUNTED_ITEMS, *shape), kind))

    def add(self, batch: CountBatch | ImpressionBatch) -> None:
        if isinstance(batch, ImpressionBatch):
            self.clicks.add(batch)
            self.contexts.add_shown(batch.shown)
            return
        rows = self._rows_for(batch.ids)
        items, before = rows[batch.items], np.where(batch.before >= 0, rows[batch.before], 0)
        for goal, places in batch.goals.items():
            self._add_goals(goal, rows, items[list(places)], batch.time_s[list(places)])
        if batch.by_token or batch.repeats or batch.contexts:
            counted = np.ones(len(items), bool)
            if batch.by_token:
                counted = self._confirmed_by_other_visitors(batch, rows, items, before)
            counted[list(batch.repeats)] = False
            if batch.contexts:
                self.contexts.add_events(batch, counted)
            items, before = items[counted], before[counted]
            batch = batch._replace(time_s=batch.time_s[counted], in_visit=batch.in_visit[counted])
            if not len(items):
                return
        # A user who goes back and forth between two items makes one pair of them, not several.
        is_again = ((before[:, :, None] == before[:, None]) & _IS_NEARER).any(2)
        before[is_again | (before == items[:, None])] = 0
        event, place = before.nonzero()
        earlier, later, time_s = before[event, place], items[event], batch.time_s[event]
        self._decay(rows, np.r_[items, earlier], np.r_[batch.time_s, time_s])
        amounts = decay(self.time_s[items] - batch.time_s, HALF_LIVES_S)
        np.add.at(self.counts, items, amounts)
        np.add.at(self.openings, items, amounts * (batch.in_visit == 0)[:, None])
        self.first_s[items[self.users[items] == 0]] = batch.time_s.max()
        np.minimum.at(self.first_s, items, batch.time_s)
        np.maximum.at(self.last_s, items, batch.time_s)
        np.add.at(self.users, items, 1)
        owners, others = np.stack([earlier, later], 1).ravel(), np.stack([later, earlier], 1).ravel()
        weights = _NEARNESS[place.repeat(2)] * decay(self.time_s[owners] - time_s.repeat(2), PAIR_HALF_LIVES_S)
        weights *= np.where((place < batch.in_visit[event]).repeat(2)[:, None], 1, _ACROSS_VISITS)
        self._add_pairs(2 * owners + np.arange(len(owners)) % 2, others, weights)
        is_near = (place < _COMPANIONS_WITHIN).repeat(2)
        self._add_companions(owners[is_near], others[is_near])
        self._move_on_to(batch.time_s, int(batch.time_s.max()))

    def move_back_to(self, now_s: int) -> None:
        """Undoes what a clock that ran ahead has done. All counts would otherwise seem to have decayed by its lead."""
        for table in (self.clicks, self.contexts):
            table.clock_s = min(table.clock_s, now_s)
        if self.newest_s > now_s:
            for times_s in (self.time_s, self.first_s, self.last_s):
                np.minimum(times_s, now_s, out=times_s)
            self.newest_s, self.version = now_s, self.version + 1
            self.totals = self.counts_at(now_s).sum(0)

    def counts_at(self, time_s: int, half_lives: Sequence[int] = _ALL, rows: Ints | None = None) -> Floats:
        """[rows, half-lives] the counts as they have decayed by then."""
        chosen = slice(len(self.ids)) if rows is None else rows
        passed_s = (time_s - self.time_s[chosen]).astype(np.float32)
        counts = self.counts[chosen]
        # By half-life, as numpy is slow along a short last axis.
        return np.stack([counts[:, at] * _left(passed_s / HALF_LIVES_S[at]) for at in half_lives]).T

    def goals_at(self, time_s: int, goal: str, rows: Ints) -> Floats:
        """About how many users have had each item with this type in the last weeks."""
        if goal not in self.goals:
            return np.zeros(len(rows), np.float32)
        return self.goal_counts[rows, self.goals.index(goal)] * decay(time_s - self.time_s[rows], _WEEKLY)[:, 0]

    @property
    def size_bytes(self) -> int:
        """About the most that a snapshot takes, without its ids."""
        further = self.clicks.amounts[: len(self.clicks.ids)], self.contexts.columns.counts[: len(self.contexts.labels)]
        return sum(array.nbytes for array in (*further, *(getattr(self, name)[: len(self.ids)] for name in _COLUMNS)))

    def pack(self) -> bytes:
        file, columns = io.BytesIO(), {name: getattr(self, name)[: len(self.ids)] for name in _COLUMNS}
        columns["pair_counts"] = columns["pair_counts"][columns["followers"] > 0]
        columns["followers"] = columns["followers"].astype(np.uint16)
        for name, table in (("clicks", self.clicks), ("contexts", self.contexts)):
            if table:
                columns[name] = np.frombuffer(table.pack(), np.uint8)
        np.savez(file, ids=as_array(self.ids), goals=as_array(self.goals), **columns)
        return file.getvalue()

    @staticmethod
    def unpack(data: bytes) -> "Trends":
        """Raises ValueError if the bytes are damaged."""
        trends = Trends()
        try:
            stored = dict(np.load(io.BytesIO(data)))
            if stored["pair_totals"].shape[-1] < len(PAIR_KINDS):
                stored = _from_format_2(stored)
            trends._set_ids(orjson.loads(stored["ids"].tobytes()))
            trends.goals = orjson.loads(stored["goals"].tobytes())
            for name in _COLUMNS:
                column = getattr(trends, name)[: len(trends.ids)]
                column[trends.followers[: len(column)] > 0 if name == "pair_counts" else ...] = stored[name]
            trends.clicks = ClickCounts.unpack(bytes(stored.get("clicks", b"")))
            trends.contexts = ContextCounts.unpack(bytes(stored.get("contexts", b"")))
        except (KeyError, IndexError, EOFError, OSError, zipfile.BadZipFile) as error:
            raise ValueError("the snapshot of counts is damaged") from error
        trends.newest_s = int(trends.time_s.max())
        trends.totals = trends.counts_at(trends.newest_s).sum(0)
        return trends

    def _set_ids(self, ids: list[str]) -> None:
        self.ids, self.rows = ids, {item: row for row, item in enumerate(ids) if row}

    def _rows_for(self, ids: list[str]) -> Ints:
        if len(self.rows) + sum(item not in self.rows for item in ids) > MAX_COUNTED_ITEMS:
            self._drop_least_counted()
        for item in ids:
            if item not in self.rows:
                self.rows[item] = len(self.ids)
                self.ids.append(item)
        return np.array([self.rows[item] for item in ids], np.int64)

    def _add_goals(self, goal: str, rows: Ints, items: Ints, time_s: Ints) -> None:
        if goal not in self.goals and len(self.goals) < MAX_GOALS:
            self.goals.append(goal)
        if goal in self.goals:
            self._decay(rows, items, time_s)
            np.add.at(
                self.goal_counts[:, self.goals.index(goal)], items, decay(self.time_s[items] - time_s, _WEEKLY)[:, 0]
            )
            self._move_on_to(time_s[:0], int(time_s.max(initial=0)))

    def _move_on_to(self, counted_s: Ints, latest_s: int) -> None:
        """Brings the totals up to the latest event's time, with one more count at each of these times."""
        newest_s = max(self.newest_s, latest_s)
        left = decay(newest_s - np.append(self.newest_s, counted_s), HALF_LIVES_S)
        self.totals = self.totals * left[0] + left[1:].sum(0)
        self.newest_s, self.version = newest_s, self.version + 1

    def _confirmed_by_other_visitors(self, batch: CountBatch, rows: Ints, items: Ints, before: Ints) -> Bools:
        """Which events count. For tokens' events, it also takes out of `before` the items that too few have had."""
        by_token, counted = np.array(batch.by_token), np.ones(len(items), bool)
        sent, time_s = items[by_token], batch.time_s[by_token]
        self._decay(rows, sent, time_s)
        self.version += 1
        np.add.at(self.visitors, sent, decay(self.time_s[sent] - time_s, _WEEKLY)[:, 0])
        enough = FEWEST_VISITORS - 0.5  # the counts have begun to decay
        counted[by_token] = self.visitors[sent] > enough
        before[by_token] *= self.visitors[before[by_token]] > enough
        return counted

    def _drop_least_counted(self) -> None:
        size, weekly = len(self.ids), self.counts_at(self.newest_s)[:, DAYS_7]
        weekly[0] = np.inf
        kept = np.sort((-weekly).argsort(kind="stable")[: 3 * MAX_COUNTED_ITEMS // 4])
        renumbered = np.zeros(size, np.uint16)
        renumbered[kept] = np.arange(len(kept))
        for name in _COLUMNS:
            column: NDArray[Any] = getattr(self, name)
            column[: len(kept)] = renumbered[column[kept]] if name in ("followers", "companions") else column[kept]
            column[len(kept) : size] = 0
        self.pair_counts[: len(kept)] *= self.followers[: len(kept), ..., None] > 0
        self._set_ids([self.ids[row] for row in kept.tolist()])
        self.totals = self.counts_at(self.newest_s).sum(0)
        self.numbering += 1

    def _decay(self, rows: Ints, touched: Ints, time_s: Ints) -> None:
        """Brings each of the rows up to the latest time at which it is touched."""
        before = self.time_s[rows]
        np.maximum.at(self.time_s, touched, time_s)
        passed_s = self.time_s[rows] - before
        left = decay(passed_s, HALF_LIVES_S)
        self.counts[rows] *= left
        self.openings[rows] *= left
        self.visitors[rows] *= left[:, DAYS_7]
        self.goal_counts[rows] *= left[:, DAYS_7, None]
        factors = decay(passed_s, PAIR_HALF_LIVES_S)
        self.pair_totals[rows] *= factors[:, None]
        scale_counts(self.pair_counts.reshape(len(self.time_s), -1, len(PAIR_KINDS)), rows, factors)

    def _add_pairs(self, lists: Ints, others: Ints, weights: Floats) -> None:
        """Each item has two lists of followers, so a list's number is twice its item's row plus its direction."""
        followers = self.followers.reshape(-1, FOLLOWERS)
        pairs, which = np.unique(lists << 16 | others, return_inverse=True)
        lists, others = pairs >> 16, pairs & 0xFFFF
        weights = np.stack([np.bincount(which, column) for column in weights.T], 1).astype(np.float32)
        for totals, column in zip(self.pair_totals.reshape(len(followers), -1).T, weights.T, strict=True):
            np.add.at(totals, lists, column)
        add_followers(followers, self.pair_counts.reshape(*followers.shape, -1), lists, others, weights)

    def _add_companions(self, owners: Ints, others: Ints) -> None:
        order = np.flatnonzero(self.companion_count[owners] < COMPANIONS)
        order = order[owners[order].argsort(kind="stable")]
        places = self.companion_count[owners[order]] + _ranks(owners[order])
        order, places = order[places < COMPANIONS], places[places < COMPANIONS]
        self.companions[owners[order], places] = others[order]
        np.add.at(self.companion_count, owners[order], 1)


def _from_format_2(stored: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """That format has half as many followers, and counts a pair in two ways: for a day, and for 60 days."""
    return {
        "first_s": np.zeros_like(stored["time_s"]),
        "last_s": stored["time_s"],
        "visitors": np.zeros(len(stored["time_s"])),
        "goals": as_array([]),
        "goal_counts": np.zeros(1),
        "openings": stored["counts"] / 2,
        **stored,
        "followers": np.pad(stored["followers"], ((0, 0), (0, 0), (0, FOLLOWERS // 2))),
        "pair_counts": stored["pair_counts"][..., [0, 1, 1]],
        "pair_totals": stored["pair_totals"][..., [0, 1, 1]],
    }


def decay(passed_s: Ints, half_lives_s: Floats) -> Floats:
    """[..., half-lives] what is left of a count. It stops at 2**-60, as far smaller numbers slow a processor down."""
    return _left(passed_s.astype(np.float32)[..., None] / half_lives_s)


def _left(half_lives: Floats) -> Floats:
    return np.exp(np.minimum(np.maximum(half_lives, 0), 60) * _MINUS_LOG_2)


def _ranks(groups: Ints) -> Ints:
    """Each entry's place in its group, given the groups in ascending order."""
    return np.arange(len(groups)) - groups.searchsorted(groups)
