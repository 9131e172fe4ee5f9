"""A batch of users, with what is known of their recent items. Sources of candidates and features both read it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.counts.live_counts import LiveCounts
from splitrec.model.counts.trends import DAYS_7, HOURS_12, MINUTES_30
from splitrec.model.entries import Lists
from splitrec.model.history import VISIT_GAP_S
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.recent import RECENT_ITEMS, Recent
from splitrec.model.inference.runtime import Runtime

COVISITED_ITEMS = 12  # co-visitation is looked up for so many of a user's newest items
_BY_ORDER = (np.arange(1, 2 * RECENT_ITEMS + 1) ** -0.7).astype(np.float32)


class Knowledge(NamedTuple):
    """All that a worker knows, apart from its users."""

    runtime: Runtime
    catalog: LiveCatalog
    counts: LiveCounts


class Context:
    """Each part is worked out when it is first needed, so a ranker pays only for the features that it has."""

    def __init__(self, knowledge: Knowledge, batch: QueryBatch, usual_totals: Floats | None) -> None:
        """`usual_totals` are the live counts' totals that the ranker was fitted on. With None, it takes no counts."""
        self.runtime, self.catalog, self.counts = knowledge
        self.rows = self.catalog.rows
        self.policy = self.runtime.policy
        self.batch = batch
        self._usual_totals = usual_totals
        self.is_live = usual_totals is not None and self.counts.has_counts

    @cached_property
    def recent(self) -> Recent:
        return Recent.of(self.batch, self.rows.blank)

    @cached_property
    def in_last_visit(self) -> Floats:
        """[B, E] 1 for the items since the user's last long pause, and otherwise 0."""
        age_s = self.recent.age_s
        is_in = np.ones(age_s.shape, bool)
        is_in[:, 1:] = np.logical_and.accumulate(age_s[:, 1:] - age_s[:, :-1] <= VISIT_GAP_S, 1)
        return (is_in & (self.recent.items < self.rows.blank)).astype(np.float32)

    @cached_property
    def recency(self) -> Floats:
        """[B, E] each recent item's weight, which falls with its place, and by half before the last visit."""
        weights = self.recent.weights
        return np.multiply(weights * _BY_ORDER[: weights.shape[1]], (1 + self.in_last_visit) / 2)

    @cached_property
    def presence(self) -> Floats:
        """[B, E, 1] 1 for a recent item, less for one that has faded or counts for little, and 0 for padding."""
        return np.minimum(2 * self.recent.weights, 1)[:, :, None]

    @cached_property
    def views(self) -> Floats:
        """[B, 4, E] ways to weigh the recent items: the last alone, by recency, the last visit's, and all alike."""
        weights = self.recent.weights
        views = np.stack(
            [weights * (np.arange(weights.shape[1]) == 0), self.recency, weights * self.in_last_visit, weights], 1
        )
        return views / np.maximum(views.sum(2, keepdims=True), 1)

    @cached_property
    def clock_s(self) -> Ints:
        return self.counts.clock_s(self.batch.at_s)

    @cached_property
    def totals(self) -> Floats:
        return self.counts.totals_at(self.clock_s)

    @cached_property
    def trust(self) -> Floats:
        """[B] from 0 to 1: how far the live counts count. They fade where there are few events, or only old ones."""
        assert self._usual_totals is not None
        enough = np.maximum(self.policy.enough_traffic * self._usual_totals, self.policy.enough_events)
        return np.minimum((self.totals / enough)[:, MINUTES_30 : DAYS_7 + 1].max(1), 1)

    @cached_property
    def count_scales(self) -> Floats:
        """[B, half-lives] what brings the counts of a far busier service within the range that the ranker knows."""
        assert self._usual_totals is not None
        most = np.where(self._usual_totals > 0, self.policy.most_traffic * self._usual_totals, np.float32(1e30))
        scales = np.divide(most, np.maximum(self.totals, most))
        scales[:, :HOURS_12] = scales[:, HOURS_12, None]  # a burst of minutes is no sign of a busier service
        return scales

    @cached_property
    def covisits(self) -> Lists:
        rows, places = self.recent.weights[:, :COVISITED_ITEMS].nonzero()
        return self.counts.covisits(rows, places, self.recent.items[rows, places], self.clock_s.take(rows))

    @cached_property
    def neighbors(self) -> Lists:
        """Of the recent items that have any. An item's strongest neighbor typically has an amount of 1."""
        tables = self.rows.tables
        table_rows = self.rows.neighbor_rows.take(self.recent.items) * (self.recent.weights > 0)
        rows, places = table_rows.nonzero()
        table_rows = table_rows[rows, places]
        items = tables.neighbors.take(table_rows, 0).astype(np.int64)
        if self.rows.replaced:
            items[self.rows.is_replaced.take(items)] = self.rows.blank
        scales = np.full((len(rows), 1), 1 / self.runtime.typical_neighbor_weight, np.float32)
        return Lists(rows, places, items, tables.neighbor_weights[..., None], table_rows, scales)
