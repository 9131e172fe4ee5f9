"""Sparse scores of items for a batch of users: adding them up, taking the best, and joining them with candidates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import NO_ITEMS, Bools, Codes, Floats, Ints
from splitrec.model.compiling import CodeMatrix, FloatCube, FloatMatrix, IntMatrix, inlined, kernel
from splitrec.model.topk import descending, near_tops

_EMPTY = -1  # in a hash table


class Entries(NamedTuple):
    """The cells of a sparse matrix of users by items. Each field has one value for each cell."""

    rows: Ints
    items: Ints
    scores: Floats

    @staticmethod
    def of(rows: Ints, items: Ints, scores: Floats) -> "Entries":
        """Takes items and scores [N, ...] for N rows, and keeps the scores above zero."""
        kept = np.flatnonzero(scores > 0)
        return Entries(
            rows.take(kept // (scores.size // len(rows) if len(kept) else 1)), items.take(kept), scores.take(kept)
        )

    @staticmethod
    def join(parts: Sequence["Entries"]) -> "Entries":
        if len(parts) <= 1:
            return parts[0] if parts else NO_ENTRIES
        return Entries(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, places: Ints | Bools) -> "Entries":
        return Entries(self.rows[places], self.items[places], self.scores[places])

    def summed(self) -> "Entries":
        """Each cell once, with the sum of its scores. The rows ascend."""
        return Entries(*_summed(*self))

    def best(self, count: int, tie_breaks: NDArray[Any]) -> tuple["Entries", Ints]:
        """Up to `count` cells of each row with finite scores, the best first, and each one's rank from 0.

        The rows must ascend. `tie_breaks` are by item.
        """
        bounds = self.rows.searchsorted(np.arange(self.rows[-1] + 2 if len(self.rows) else 0))
        leading = self.take(near_tops(self.scores, bounds, count))
        order = descending(leading.scores, tie_breaks.take(leading.items), leading.rows).argsort()
        ranks = np.arange(len(order)) - leading.rows.searchsorted(np.arange(len(bounds))).take(leading.rows)
        (kept,) = (ranks < count).nonzero()
        return leading.take(order.take(kept)), ranks.take(kept)


NO_ENTRIES = Entries(NO_ITEMS, NO_ITEMS, np.empty(0, np.float32))


class Lists(NamedTuple):
    """N lists from a table of related items, each for one recent item of a user. A member has several amounts."""

    rows: Ints  # [N] the user
    places: Ints  # [N] which of the user's recent items
    items: Ints  # [N, M] the members
    table: Floats  # [any, M, kinds] the amounts of all lists, which are too many to copy
    table_rows: Ints  # [N]
    scales: Floats  # [N, kinds] what the amounts are multiplied by

    def entries(self, weights: Floats, most: int) -> Entries:
        """The first members of each list, scored by their amounts' sum times the list's weight [N], if above zero."""
        return Entries(*_scored(self.rows, self.items, self.table, self.table_rows, self.scales, weights, most))


class Columns:
    """Finds items among a batch's candidates [B, C], by a hash table for each user."""

    def __init__(self, candidates: Ints) -> None:
        self._candidates = candidates
        self._tables = _hash_tables(candidates)

    def find(self, rows: Ints, items: Ints) -> tuple[Ints, Ints]:
        """The positions of the items that are candidates in their rows, and their columns."""
        columns = _columns(self._candidates, self._tables, rows, items)
        (found,) = (columns != _EMPTY).nonzero()
        return found, columns.take(found)

    def without(self, entries: Entries, blank: int) -> Ints:
        """The candidates, with blanks in place of these cells."""
        found, columns = self.find(entries.rows, entries.items)
        candidates = self._candidates.copy()
        candidates[entries.rows.take(found), columns] = blank
        return candidates

    def amounts(self, lists: Lists, places: int) -> Floats:
        """[B, kinds, places, C] what each candidate has in each list."""
        return _amounts(self._candidates, self._tables, places, *lists)


@inlined
def _table_size(items: int) -> int:
    """A power of two. A table that is mostly empty seldom needs a second look."""
    size = 16
    while size < 4 * items:
        size *= 2
    return size


@inlined
def _slot(table: Codes, items: Ints, item: int) -> int:
    """Where a hash table has this item's position in `items`, or would have it."""
    slot = (item * 0x9E3779B1 >> 15) & (len(table) - 1)
    while table[np.uint64(slot)] != _EMPTY and items[np.uint64(table[np.uint64(slot)])] != item:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _summed(rows: Ints, items: Ints, scores: Floats) -> tuple[Ints, Ints, Floats]:
    # Each row's entries are chained, in their order.
    row_count = 0
    for row in rows:
        row_count = max(row_count, row + 1)
    firsts = np.full(row_count, _EMPTY, np.int64)
    lengths = np.full(row_count, 0, np.int64)
    following = np.empty(len(rows), np.int64)
    for entry in range(len(rows) - 1, -1, -1):
        following[entry] = firsts[rows[entry]]
        firsts[rows[entry]] = entry
        lengths[rows[entry]] += 1

    cell_rows = np.empty(len(rows), np.int64)
    cell_items = np.empty(len(rows), np.int64)
    totals = np.empty(len(rows), np.float32)
    cells = 0
    for row in range(row_count):
        table = np.full(_table_size(lengths[row]), _EMPTY, np.int32)
        entry = firsts[row]
        while entry != _EMPTY:
            slot = _slot(table, cell_items, items[entry])
            if table[slot] == _EMPTY:
                table[slot] = cells
                cell_rows[cells], cell_items[cells], totals[cells] = row, items[entry], 0
                cells += 1
            totals[table[slot]] += scores[entry]
            entry = following[entry]
    return cell_rows[:cells], cell_items[:cells], totals[:cells]


@kernel
def _scored(
    rows: Ints, items: IntMatrix, table: FloatCube, table_rows: Ints, scales: FloatMatrix, weights: Floats, most: int
) -> tuple[Ints, Ints, Floats]:
    members = min(most, items.shape[1])
    found_rows = np.empty(len(rows) * members, np.int64)
    found_items = np.empty(len(rows) * members, np.int64)
    scores = np.empty(len(rows) * members, np.float32)
    count = 0
    for at in range(len(rows)):
        amounts = table[table_rows[at]]
        for member in range(members):
            total = np.float32(0)
            for kind in range(table.shape[2]):
                total += amounts[member, kind] * scales[at, kind]
            found_rows[count], found_items[count], scores[count] = rows[at], items[at, member], total * weights[at]
            count += total * weights[at] > 0
    return found_rows[:count], found_items[:count], scores[:count]


@kernel
def _hash_tables(candidates: IntMatrix) -> Codes:
    tables = np.full((len(candidates), _table_size(4 * candidates.shape[1])), _EMPTY, np.int32)
    for row in range(len(candidates)):
        table, items = tables[row], candidates[row]
        for column in range(len(items)):
            table[_slot(table, items, items[column])] = column
    return tables


@kernel
def _columns(candidates: IntMatrix, tables: CodeMatrix, rows: Ints, items: Ints) -> Ints:
    columns = np.empty(len(rows), np.int64)
    for at in range(len(rows)):
        table = tables[rows[at]]
        columns[at] = table[_slot(table, candidates[rows[at]], items[at])]
    return columns


@kernel
def _amounts(
    candidates: IntMatrix,
    tables: CodeMatrix,
    place_count: int,
    rows: Ints,
    places: Ints,
    items: IntMatrix,
    table: FloatCube,
    table_rows: Ints,
    scales: FloatMatrix,
) -> Floats:
    found = np.zeros((len(candidates), table.shape[2], place_count, candidates.shape[1]), np.float32)
    for at in range(len(rows)):
        columns, own = tables[rows[at]], candidates[rows[at]]
        for member in range(items.shape[1]):
            column = columns[_slot(columns, own, items[at, member])]
            if column != _EMPTY:
                for kind in range(table.shape[2]):
                    found[rows[at], kind, places[at], column] += table[table_rows[at], member, kind] * scales[at, kind]
    return found
