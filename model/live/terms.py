"""What the live counts add to the score, by the model's rows. `Score` says how the parts go together."""

from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Bools, Floats, Ints, distinct
from splitrec.model.inference.item_rows import ItemRows
from splitrec.model.inference.query import QueryBatch
from splitrec.model.live.trends import (
    COMPANIONS,
    DAYS_7,
    FOLLOWERS,
    HOURS_2,
    HOURS_12,
    MINUTES_30,
    PAIR_HALF_LIVES_S,
    Trends,
    decay,
)
from splitrec.model.live.weights import PAIR_PRIOR, RECENT_EVENTS, LiveWeights, cautious_weights
from splitrec.model.ranking.live_catalog import LiveCatalog
from splitrec.model.retrieval.leaders import Leaders
from splitrec.model.times import SECOND_US

_CLOCK_STEP_US = 30 * SECOND_US
_ITEM_BITS = 32
_MOST_SHIFT = 30  # so that a retriever can take its exponential
# Fitted weights count in full from this share of the traffic that they were fitted on. In a service that has had next
# to no events, or only old ones, they fade.
_ENOUGH_TRAFFIC, _FEWEST_EVENTS = 0.25, 8
# For weights that were not fitted, counts are scaled down so that all of them come to no more than this.
_CAUTIOUS_TOTAL = 60
_TRENDING = {HOURS_2: 1, HOURS_12: 0.25, DAYS_7: 0.01}
# Fewer users than this, as decayed counts, could be one person's inventions. For `trending` they only break ties.
_ENOUGH_USERS = {HOURS_12: 5.5, DAYS_7: 9.5}
_TIE_BREAK = 1e-6


class FollowerShares(NamedTuple):
    """The followers of the newest events of a batch's users. E is the number of those events."""

    events: Ints  # [E] places in the batch's history
    items: Ints  # [E, 2, FOLLOWERS]
    counts: Floats  # [E, 2, FOLLOWERS, half-lives]
    scales: Floats  # [E, 2, half-lives] what makes a count a share of its list's total


class PairGains(NamedTuple):
    """The gains of some pairs of a user and an item. An item that the user has had has minus infinity."""

    keys: Ints  # ascending: the user's row in the batch, followed by the item's bits
    gains: Floats

    def of(self, users: Ints, items: Ints) -> Floats:
        """It is zero for any other pair."""
        wanted = users << _ITEM_BITS | items
        places = self.keys.searchsorted(wanted)
        return np.where(self.keys.take(places, mode="clip") == wanted, self.gains.take(places, mode="clip"), 0)

    def items(self) -> Ints:
        return self.keys & (2**_ITEM_BITS - 1)

    def starts(self, users: int) -> list[int]:
        """Where each user's pairs start, and then where the last one's end."""
        return self.keys.searchsorted(np.arange(users + 1) << _ITEM_BITS).tolist()


class LiveTerms:
    def __init__(self, rows: ItemRows, catalog: LiveCatalog, weights: LiveWeights | None) -> None:
        """A model with no `weights` gets cautious ones for its live items, and leaves its own in their order."""
        self._rows, self._catalog = rows, catalog
        self.weights, self._moves_trained = weights or cautious_weights(), weights is not None
        self.trends = Trends()
        self.version = 0  # it rises whenever the arrays below change
        self.shifts = np.zeros(len(rows), np.float32)
        self.crowd_scores = np.full(len(rows), -np.inf, np.float32)
        self.crowd_leaders = self._trending = Leaders(np.empty(0, np.int64), np.empty(0, np.float32), rows.trained)
        self.counts = self.trends.counts_at(0)  # by the trends' rows, as of the clock
        self.trend_rows = np.zeros(len(rows), np.int32)  # by the model's rows
        self.item_rows = np.full(len(self.trends.users), rows.blank)  # by the trends' rows
        self._companions_used = np.zeros(len(rows.live_vectors), np.int64)
        self._linked: tuple[Trends, int, int] = (self.trends, 0, 1)  # whose rows, in which numbering, and how many
        self._clock_us, self._seen_version, self._is_outdated, self._has_trending = 0, 0, False, False
        self.shifted = np.empty(0, np.int64)  # the items that have a shift and a score of the crowd

    def catch_up(self) -> None:
        """Takes in the changes to the trends and the live items. Call it after each, before the next request."""
        trends, live = self.trends, self._catalog.live_items
        is_renumbered = self._linked[:2] != (trends, trends.numbering)
        if not (is_renumbered or live.changed or trends.version != self._seen_version):
            return
        if is_renumbered:
            self.trend_rows[self.item_rows], self.item_rows[:], self._companions_used[:] = 0, self._rows.blank, -1
        for item in live.changed:  # first, as another item may have taken its row
            self.trend_rows[self.item_rows[row := trends.rows.get(item, 0)]], self.item_rows[row] = 0, self._rows.blank
        for item in [*trends.ids[1 if is_renumbered else self._linked[2] :], *live.changed]:
            if (at := self._catalog.find(item)) is not None:
                self.trend_rows[at] = row = trends.rows.get(item, 0)
                self.item_rows[row] = at if row else self._rows.blank
                if at >= self._rows.trained:
                    self._companions_used[at - self._rows.trained] = -1
        live.changed.clear()
        self._linked, self._seen_version = (trends, trends.numbering, len(trends.ids)), trends.version
        self._place_by_users()
        self._is_outdated = True

    def set_clock(self, at_us: int) -> None:
        """Works the terms out for a request at this time, unless they already are."""
        clock_us = self.clock_at(at_us)
        if clock_us == self._clock_us and not self._is_outdated:
            return
        self._clock_us, self._is_outdated, self._has_trending = clock_us, False, False
        self.counts = self.trends.counts_at(clock_us // SECOND_US)
        items, totals, trained = self.item_rows[: len(self.counts)], self.counts.sum(0), self._rows.trained
        (used,) = ((items < self._rows.blank) & (self._moves_trained | (items >= trained))).nonzero()
        items, counts, fade = items[used], self.counts[used], 1.0
        if self.weights.is_fitted:
            enough = np.maximum(_ENOUGH_TRAFFIC * self.weights.usual_totals, _FEWEST_EVENTS)
            fade = float(np.clip((totals / enough)[MINUTES_30 : DAYS_7 + 1].max(), 1e-30, 1))
        else:
            counts /= np.maximum(1, totals / _CAUTIOUS_TOTAL)
        shifts, scores = self.weights.of_items(counts, (items >= trained).astype(np.float32))
        self.shifts[self.shifted], self.crowd_scores[self.shifted], self.shifted = 0, -np.inf, items
        self.shifts[items] = fade * shifts.clip(-_MOST_SHIFT, _MOST_SHIFT)
        self.crowd_scores[items] = scores + np.log(np.float32(fade))
        self.crowd_leaders = Leaders(items, self.crowd_scores[items], trained)
        self.version += 1

    def clock_at(self, at_us: int) -> int:
        """The time that counts are decayed to for a request. It is never before the latest of them."""
        if not self.trends.newest_s:
            return 0
        return max(at_us, self.trends.newest_s * SECOND_US) // _CLOCK_STEP_US * _CLOCK_STEP_US

    @property
    def has_counts(self) -> bool:
        return len(self.shifted) > 0

    @property
    def trending(self) -> Leaders:
        """The counted and the live items, by about how many users have had each in the last hours."""
        if not self._has_trending:
            trained, counted = self._rows.trained, self.item_rows[: len(self.counts)]
            items = np.r_[counted[counted < trained], trained : trained + self._rows.live]
            self._trending, self._has_trending = Leaders(items, self.trend_of(items), trained), True
        return self._trending

    def trend_of(self, items: Ints) -> Floats:
        counts = self.counts.take(self.trend_rows.take(items), 0)
        trend = sum(weight * counts[:, half_life] for half_life, weight in _TRENDING.items())
        return np.where(_are_enough_users(counts), trend, _TIE_BREAK * trend)

    def have_enough_users(self, items: Ints) -> Bools:
        return _are_enough_users(self.counts.take(self.trend_rows.take(items), 0))

    def users_of(self, items: Ints) -> Ints:
        return self.trends.users.take(self.trend_rows.take(items))

    def follower_shares(self, batch: QueryBatch) -> FollowerShares:
        (events,) = (batch.history.events_ago <= RECENT_EVENTS).nonzero()
        trends, rows = self.trends, self.trend_rows.take(batch.history.items.take(events))
        left = decay(self._clock_us // SECOND_US - trends.time_s.take(rows), PAIR_HALF_LIVES_S)[:, None]
        scales = np.divide(left, trends.pair_totals.take(rows, 0) * left + PAIR_PRIOR, dtype=np.float32)
        if batch.is_liked is not None:
            scales *= batch.is_liked[events, None, None]
        items = self.item_rows.take(trends.followers.take(rows, 0))
        return FollowerShares(events, items, trends.pair_counts.take(rows, 0), scales)

    def follower_gains(self, batch: QueryBatch) -> PairGains:
        """What each user's newest events add to the crowd's score of their followers."""
        (events, items, amounts), history = self._follower_amounts(batch), batch.history
        (used,) = np.nonzero(items.ravel() < self._rows.blank)
        keys = history.rows.take(events).take(used // (2 * FOLLOWERS)) << _ITEM_BITS | items.take(used)
        keys, which = distinct(np.concatenate([keys, history.rows << _ITEM_BITS | history.items]))
        totals = np.bincount(which[: len(used)], amounts.take(used), len(keys)).astype(np.float32)
        gains = self.weights.follower_gain(totals)
        gains[which[len(used) :]] = -np.inf
        return PairGains(keys, gains)

    def followed(self, batch: QueryBatch, users: Ints, items: Ints) -> Ints:
        """For each pair of a user and a follower, how many events ago the one was that gives it most."""
        events, followers, amounts = self._follower_amounts(batch)
        owners = batch.history.rows.take(events)
        own = np.maximum(owners.searchsorted(users, "right")[:, None] - 1 - np.arange(RECENT_EVENTS), 0)
        own = np.maximum(own, owners.searchsorted(users)[:, None])  # [N, RECENT_EVENTS] the newest first
        given = (amounts.take(own, 0) * (followers.take(own, 0) == items[:, None, None, None])).sum((2, 3))
        return given.argmax(1) + 1

    def had_next_to(self, item: int) -> tuple[Ints, Floats]:
        """The items that users have had just before or after this one, and their counts as shares of the highest."""
        row = self.trend_rows[item]
        items, counts = self.item_rows.take(self.trends.followers[row]), self.trends.pair_counts[row, ..., -1]
        is_known = (items < self._rows.blank) & (counts > 0)
        return items[is_known], counts[is_known] / counts[is_known].max(initial=1e-30)

    def _follower_amounts(self, batch: QueryBatch) -> tuple[Ints, Ints, Floats]:
        """The events and items of `follower_shares`, and what each event gives each of its followers."""
        (events, items, counts, scales), history = self.follower_shares(batch), batch.history
        age_s = history.age_us.take(events).astype(np.float32) / SECOND_US
        by_event = self.weights.of_events(history.events_ago.take(events).astype(np.float32), age_s)
        scales *= np.exp(self.weights.pairs) * by_event[:, None, None]
        return events, items, counts[..., 0] * scales[..., :1] + counts[..., 1] * scales[..., 1:]

    def _place_by_users(self) -> None:
        """Gives the live items that have no content their vectors from their first 1, 2, 4 and so on companions.

        Each new vector has the users who have that item replayed, so a vector changes only a few times.
        """
        live, trained = self._catalog.live_items, self._rows.trained
        (places,) = (
            live.lacks_content[: self._rows.live] & (self._companions_used[: self._rows.live] < COMPANIONS)
        ).nonzero()
        rows = self.trend_rows[trained + places]
        counts = 2 ** np.frexp(self.trends.companion_count[rows])[1] // 2
        is_due = counts != self._companions_used[places]
        for at, row, count in zip(*(column[is_due].tolist() for column in (places, rows, counts)), strict=True):
            companions = self.item_rows[self.trends.companions[row, :count]]
            live.place_among(at, companions[companions < trained])
            self._companions_used[at] = count


def _are_enough_users(counts: Floats) -> Bools:
    return np.any([counts[:, half_life] > fewest for half_life, fewest in _ENOUGH_USERS.items()], 0)
