"""A batch of users, with what is known of their recent items. Sources of candidates and features both read it.

From here to the causes, the arrays may be on a GPU. So no shape and no branch depends on an array's values, except
through `any`, and that only to skip work whose result would be zeros. model/gpu/arrays.py lists what may be called.
"""

from functools import cached_property

import numpy as np

from splitrec.model.arrays import Bools, Ints
from splitrec.model.counts.traffic import Traffic
from splitrec.model.counts.trends import FOLLOWERS, PAIR_HALF_LIVES_S, decay
from splitrec.model.entries import Lists
from splitrec.model.inference.knowledge import Facts
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.recent import Recent

COVISITED_ITEMS = 12  # co-visitation is looked up for so many of a user's newest items
_DIRECTIONS = np.arange(2)[:, None]
_PAIR_PRIOR = 2  # added to the total that a pair's count is a share of, so that one pair of one is not a certainty


class Context:
    """Each part is worked out when it is first needed, so a ranker pays only for the features that it has."""

    def __init__(self, facts: Facts, batch: QueryBatch, recent: Recent, traffic: Traffic | None) -> None:
        """With no `traffic`, the live counts are not used."""
        self.facts = facts
        self.counts = facts.counts
        self.policy = facts.policy
        self.batch = batch
        self.recent = recent
        self.traffic = traffic
        self.users = np.arange(batch.size)[:, None]

    @cached_property
    def bounds(self) -> Ints:
        return self.batch.bounds()

    @cached_property
    def recent_rows(self) -> Ints:
        """[B, E] of the counts."""
        return self.counts.rows.take(self.recent.items)

    @cached_property
    def covisits(self) -> Lists:
        """What users had just after each of the newest items, and then what they had just before each.

        A list's amounts are shares of its total, by kind.
        """
        assert self.traffic
        counts, users, kinds = self.counts, self.batch.size, len(PAIR_HALF_LIVES_S)
        own = self.recent_rows[:, :COVISITED_ITEMS]
        left = decay(self.traffic.clock_s - counts.time_s.take(own), PAIR_HALF_LIVES_S)
        left = (left * (self.recent.weights[:, :COVISITED_ITEMS, None] > 0))[:, None]
        rows = 2 * own[:, None] + _DIRECTIONS
        totals = counts.pair_totals.reshape(-1, kinds).take(rows, 0) * left
        totals += _PAIR_PRIOR
        scales = left / totals
        table = counts.followers.reshape(-1, FOLLOWERS), counts.pair_counts.reshape(-1, FOLLOWERS, kinds)
        return Lists(*table, counts.items, rows.reshape(users, -1), scales.reshape(users, -1, kinds), self.facts.blank)

    @cached_property
    def by_value(self) -> Lists | None:
        """The leading items for each telling value of the users' contexts. A list's amounts are shares, by kind."""
        counts, values = self.facts.contexts, self.batch.values
        if not (counts and values):
            return None
        return Lists(counts.members, counts.counts, counts.items, values.rows, values.scales, self.facts.blank)

    @cached_property
    def has_history(self) -> Bools:
        """[B, 1]"""
        return self.bounds[1:, None] > self.bounds[:-1, None]

    @cached_property
    def neighbors(self) -> Lists:
        """Of the recent items. An item's strongest neighbor typically has an amount of 1."""
        facts = self.facts
        rows = facts.neighbor_rows.take(self.recent.items)
        scales = (rows * self.recent.weights > 0)[..., None].astype(np.float32) / facts.typical_neighbor_weight
        return Lists(facts.neighbors, facts.neighbor_weights[..., None], facts.bundled_items, rows, scales, facts.blank)
