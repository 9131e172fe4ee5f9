"""A batch's candidates, and how each relates to each of its user's threads and recent items."""

from functools import cached_property

import numpy as np

from splitrec.model.arrays import Bools, Codes, Floats, Ints
from splitrec.model.entries import Columns
from splitrec.model.inference.context import COVISITED_ITEMS, Context


class Candidates:
    """Each part is worked out when it is first needed. Features and reasons share them."""

    def __init__(self, context: Context, items: Ints) -> None:
        """`items` [B, C] are distinct for each user, apart from the blanks that pad them."""
        self.context = context
        self.items = items

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.items)

    @cached_property
    def vectors(self) -> Floats:
        return self.context.rows.vectors(self.items)

    @cached_property
    def inverse_lengths(self) -> Floats:
        return 1 / np.sqrt(np.vecdot(self.vectors, self.vectors) + np.float32(1e-18))

    @cached_property
    def affinities(self) -> Floats:
        """[B, K + 1, C] to each slot, with its gate."""
        batch = self.context.batch
        return self.context.runtime.affinities(batch.queries, batch.gates, self.vectors)

    @cached_property
    def slots(self) -> Ints:
        """[B, C] the slot that each candidate is nearest to."""
        return self.affinities.argmax(1)

    @cached_property
    def cosines(self) -> Floats:
        """[B, E, C] of the items' vectors."""
        recent = self.context.rows.directions(self.context.recent.items)
        return recent @ self.vectors.mT * self.inverse_lengths[:, None]

    @cached_property
    def neighbor_weights(self) -> Floats:
        """[B, E, C] each candidate's weight as a neighbor of each recent item, in the training log."""
        return self.columns.amounts(self.context.neighbors, self.context.recent.items.shape[1])[:, 0]

    @cached_property
    def covisit_shares(self) -> Floats:
        """[B, direction, kind, E, C] each candidate's share of what came after and before each recent item."""
        users, events = self.context.recent.items[:, :COVISITED_ITEMS].shape
        shares = self.columns.amounts(self.context.covisits, 2 * events)
        return shares.reshape(users, -1, events, 2, self.items.shape[1]).transpose(0, 3, 1, 2, 4)

    @cached_property
    def own_events(self) -> tuple[Ints, Ints]:
        """The events of the batch's history that are on one of their user's candidates, and that one's column."""
        events = self.context.batch.history
        return self.columns.find(events.rows, events.items)

    @cached_property
    def is_own(self) -> Bools:
        events, columns = self.own_events
        is_own = np.zeros(self.items.shape, bool)
        is_own[self.context.batch.history.rows.take(events), columns] = True
        return is_own

    @cached_property
    def same_category(self) -> Floats:
        """[B, E, C] 1 where a candidate has the very categories of a recent item."""
        categories = self.context.catalog.lookalikes.categories
        return _are_same(categories(self.context.recent.items), categories(self.items))

    @cached_property
    def same_brand(self) -> Floats:
        brands = self.context.catalog.lookalikes.brands
        return _are_same(brands(self.context.recent.items), brands(self.items))


def _are_same(recent: Codes, candidates: Codes) -> Floats:
    """A code of 0 is no value, which is the same as nothing."""
    return (np.where(recent > 0, recent, -1)[:, :, None] == candidates[:, None]).astype(np.float32)
