"""Sparse scores of items for a batch of users, and joining them with the users' candidates."""

from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from splitrec.model.arrays import Codes, Floats, Ints
from splitrec.model.compiling import WRITTEN, CodeMatrix, FloatCube, FloatMatrix, IntMatrix, inlined, kernel

Marks = Annotated[Floats, 1, WRITTEN]


class Entries(NamedTuple):
    """Each field is [B, N]. An item may come several times. A score that is not above zero stands for no entry."""

    items: Ints
    scores: Floats


class Lists(NamedTuple):
    """L lists for each user, from a table of related items. A member of a list has several kinds of amount."""

    members: CodeMatrix  # [table rows, M]
    amounts: FloatCube  # [table rows, M, kinds]
    items: Codes  # the item that each member's number stands for, or blank
    rows: IntMatrix  # [B, L] of the table
    scales: FloatCube  # [B, L, kinds] what the amounts are multiplied by. Zeros stand for no list
    blank: int


@lru_cache(4)
def marks_for(blank: int) -> Marks:
    """A zero for each item. A kernel notes one user's items in it, and clears them before it goes on.

    Kernels hold the interpreter's lock, so all can share it.
    """
    return np.zeros(blank + 1, np.float32)


@inlined
def _length(lists: Lists, user: int, place: int) -> int:
    """Without the blanks at the list's end."""
    members, length = lists.members[lists.rows[user, place]], lists.members.shape[1]
    if lists.scales[user, place, 0] == 0:
        return 0
    while length and lists.items[members[length - 1]] == lists.blank:
        length -= 1
    return length


@kernel
def list_entries(weights: FloatMatrix, lists: Lists, most: int) -> tuple[Ints, Floats]:
    """The first members of each list, scored by their amounts' sum times the list's weight [B, L]."""
    size = weights.shape[1] * min(most, lists.members.shape[1])
    items = np.empty((len(weights), size), np.int64)
    scores = np.zeros((len(weights), size), np.float32)
    for user in range(len(weights)):
        own_items, own_scores, count = items[user], scores[user], 0
        for place in range(weights.shape[1]):
            row, length = lists.rows[user, place], min(most, _length(lists, user, place))
            members, amounts, totals = lists.members[row], lists.amounts[row], own_scores[count : count + length]
            for kind in range(amounts.shape[1]):
                scale = lists.scales[user, place, kind] * weights[user, place]
                for at in range(length):
                    totals[at] += amounts[at, kind] * scale
            for at in range(length):
                own_items[np.uint64(count + at)] = lists.items[np.uint32(members[at])]
            count += length
        own_items[count:] = lists.blank
    return items, scores


@inlined
def _mark_columns(columns: Codes, candidates: Ints, blank: int) -> None:
    """Each candidate gets 1 plus its column."""
    for column in range(len(candidates)):
        columns[candidates[column]] = column + 1
    columns[blank] = 0


@inlined
def _clear(columns: Codes, candidates: Ints) -> None:
    for item in candidates:
        columns[item] = 0


@kernel
def list_amounts(candidates: IntMatrix, lists: Lists, marks: Marks) -> Floats:
    """[B, kinds, L, C] what each of the candidates [B, C] has in each list."""
    (users, places), kinds, columns = lists.rows.shape, lists.amounts.shape[2], marks.view(np.int32)
    found = np.zeros((users, kinds, places, candidates.shape[1]), np.float32)
    hits = np.empty((2, lists.members.shape[1] + 1), np.uint32)
    for user in range(users):
        _mark_columns(columns, candidates[user], lists.blank)
        for place in range(places):
            row, count = lists.rows[user, place], np.uint64(0)
            members, amounts = lists.members[row], lists.amounts[row]
            for at in range(_length(lists, user, place)):
                column = columns[np.uint32(lists.items[np.uint32(members[at])])]
                hits[0, count], hits[1, count] = at, column - 1
                count += np.uint64(column > 0)
            for kind in range(kinds):
                own, scale = found[user, kind, place], lists.scales[user, place, kind]
                for hit in range(count):
                    own[hits[1, hit]] += amounts[hits[0, hit], kind] * scale
        _clear(columns, candidates[user])
    return found


@kernel
def cells_of(candidates: IntMatrix, rows: Ints, items: Ints, blank: int, marks: Marks) -> Ints:
    """Each item's place in the flattened candidates [B, C], within its own row, or else B × C. The rows ascend."""
    cells, columns, at = np.empty(len(items), np.int64), marks.view(np.int32), 0
    for user in range(len(candidates)):
        _mark_columns(columns, candidates[user], blank)
        while at < len(items) and rows[at] == user:
            column = columns[items[at]]
            cells[at] = user * candidates.shape[1] + column - 1 if column else candidates.size
            at += 1
        _clear(columns, candidates[user])
    return cells
