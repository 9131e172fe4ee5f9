"""A batch's candidates, and how each relates to each of its user's threads and recent items."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Bools, Codes, Floats, Ints, unit
from splitrec.model.catalog.item_rows import ITEM_LENGTH
from splitrec.model.entries import cells_of, list_amounts, marks_for
from splitrec.model.inference.context import Context


class Candidates:
    """Each part is worked out when it is first needed. Features and reasons share them."""

    def __init__(self, context: Context, items: Ints) -> None:
        """`items` [B, C] are distinct for each user, apart from the blanks that pad them."""
        self.context = context
        self.items = items
        self._facts = context.facts
        self._marks = marks_for(context.facts.blank)

    @cached_property
    def vectors(self) -> Floats:
        return self._facts.vectors.take(self.items)

    def cosines_to(self, directions: Floats) -> Floats:
        """[B, N, C] given directions [B, N, D], or their multiples."""
        if self._facts.settings.unit_vectors:
            return (directions / np.float32(ITEM_LENGTH)) @ self.vectors.mT
        return directions @ unit(self.vectors).mT

    @cached_property
    def affinities(self) -> Floats:
        """[B, K + 1, C] to each slot, with its gate. One that is not in use has about NEVER."""
        batch = self.context.batch
        if self._facts.paper_affinities:
            return self._facts.paper_affinities(batch.queries, batch.gates, self.vectors)
        return self._products[:, : batch.gates.shape[1]] + batch.gates[..., None]

    @cached_property
    def slots(self) -> Ints:
        """[B, C] the slot that each candidate is nearest to."""
        return self.affinities.argmax(1)

    def of_own_slot(self, values: NDArray[Any]) -> NDArray[Any]:
        """[B, C] each candidate's value in that slot, given values [B, K + 1, C]."""
        return values.take(self._slot_cells)

    @cached_property
    def slot_rows(self) -> Ints:
        """[B, C] that slot's place in a flattened [B, K + 1]."""
        return self.context.users * self.context.batch.gates.shape[1] + self.slots

    @cached_property
    def cosines(self) -> Floats:
        """[B, E, C] of the items' vectors."""
        if self._facts.settings.has_bounded_products:
            return self._products[:, self.context.batch.gates.shape[1] :]
        return self.cosines_to(unit(self._facts.vectors.take(self.context.recent.items)))

    @cached_property
    def neighbor_weights(self) -> Floats:
        """[B, E, C] each candidate's weight as a neighbor of each recent item, in the training log."""
        return list_amounts(self.items, self.context.neighbors, self._marks)[:, 0]

    @cached_property
    def covisit_shares(self) -> Floats:
        """[B, kind, direction, E, C] each candidate's share of what came after and before each recent item."""
        shares = list_amounts(self.items, self.context.covisits, self._marks)
        return shares.reshape(*shares.shape[:2], 2, -1, self.items.shape[1])

    @cached_property
    def value_shares(self) -> Floats:
        """[B, kind, keys, C] each candidate's share for each telling value of the context."""
        assert self.context.by_value
        return list_amounts(self.items, self.context.by_value, self._marks)

    def cells_of_padded(self, items: Ints) -> Ints:
        """What `cells` gives for each user's own items [B, N], flattened."""
        return self.cells(np.arange(items.size, like=items) // items.shape[1], items.ravel())

    def cells(self, rows: Ints, items: Ints) -> Ints:
        """Where these users' items are among their candidates, for `total`. The rows ascend."""
        return cells_of(self.items, rows, items, self._facts.blank, self._marks)

    def total(self, cells: Ints, amounts: NDArray[Any] | None = None) -> Floats:
        """[B, C] the sum of the amounts in each candidate's cell."""
        return np.bincount(cells, amounts, self.items.size + 1)[:-1].astype(np.float32).reshape(self.items.shape)

    @cached_property
    def event_cells(self) -> Ints:
        """Of the events of the batch's history."""
        events = self.context.batch.history
        return self.cells(events.rows, events.items)

    @cached_property
    def own_events(self) -> Floats:
        """[B, C] how many events the user has had on each."""
        return self.total(self.event_cells)

    @cached_property
    def is_own(self) -> Bools:
        return self.own_events > 0

    @cached_property
    def same_category(self) -> Floats:
        """[B, E, C] 1 where a candidate has the very categories of a recent item."""
        return self._are_same(self._facts.descriptions.categories)

    @cached_property
    def same_brand(self) -> Floats:
        return self._are_same(self._facts.descriptions.brands)

    @cached_property
    def _products(self) -> Floats:
        """[B, K + 1 + E, C] with the queries, and then with the recent items. One product is quicker than two."""
        recent = self._facts.vectors.take(self.context.recent.items) / ITEM_LENGTH**2
        return np.concatenate([self.context.batch.queries, recent], 1) @ self.vectors.mT

    @cached_property
    def _slot_cells(self) -> Ints:
        return self.slot_rows * self.items.shape[1] + np.arange(self.items.shape[1])

    def _are_same(self, codes: Codes | None) -> Floats:
        """A code of 0 is no value, which is the same as nothing."""
        recent = self.context.recent.items
        if codes is None:
            return np.zeros((*recent.shape, self.items.shape[1]), np.float32, like=recent)
        wanted = codes.take(recent)
        return ((wanted - (wanted == 0))[:, :, None] == codes.take(self.items)[:, None]).astype(np.float32)
