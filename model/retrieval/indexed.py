"""The retriever for a large catalog on a CPU: it estimates scores with int8 vectors, in the likeliest lists only.

Which items are looked at does not depend on how many are wanted, and the estimates' error is bounded. So the final
list is the exact top of one fixed set, and pages agree.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints
from splitrec.model.bundle.graphs import Graph
from splitrec.model.bundle.tables import BIAS
from splitrec.model.inference.score import BIAS_TERM, Score, UserTerms
from splitrec.model.retrieval.base import MAX_RANK, NO_ITEMS, SearchParams
from splitrec.model.retrieval.boosts import Boosts
from splitrec.model.retrieval.index import Index, QuantizedQuery
from splitrec.model.retrieval.members import EditedMembers, ListCounts, Members
from splitrec.model.retrieval.selection import MaskedSelection, Selection
from splitrec.model.retrieval.topk import best, near_top

# A selection's rows are copied from this size. A request's own candidates are fewer, and are used only once.
_COPY_FROM = 2048
_RISEN_ITEMS = 1000
_BROAD = 1 / 8  # of the catalog
_LEAST_DEPTH = 0.25  # as a share of the index's own

_Rows = tuple[NDArray[np.uint8], Floats]  # some positions' codes and term values


class IndexedRetriever:
    device = "cpu"

    def __init__(self, score: Score, scan: Graph, index: Index) -> None:
        self._scan, self._index, lists = scan, index, index.arrays.lists
        self._items = lists.argsort(kind="stable").astype(np.int32)  # by position
        self._positions = np.empty_like(self._items)  # by item
        self._positions[self._items] = np.arange(len(self._items))
        self._term_values = score.term_values[self._items]
        self._gains = np.zeros(len(self._items), np.float32)  # by position; all zeros between calls
        sizes = np.bincount(lists, minlength=len(index.arrays.center_codes))
        self._list_bounds = np.concatenate([[0], sizes.cumsum()])
        self._everything = Members(None, self._list_bounds)
        self._members: WeakKeyDictionary[Selection, Members] = WeakKeyDictionary()
        self._edited: WeakKeyDictionary[Selection, EditedMembers] = WeakKeyDictionary()
        self._copies: WeakKeyDictionary[Selection, _Rows] = WeakKeyDictionary()
        means: list[NDArray[np.floating[Any]]] = [np.bincount(lists, values) / sizes for values in score.term_values.T]
        means[score.item_terms.index(BIAS_TERM)] = index.arrays.center_terms[:, BIAS]
        self._center_values = np.stack(means, 1, dtype=np.float32)
        self._score, self._shifts_version = score, 0
        self._shifts = np.zeros(len(self._items), np.float32)  # by position
        self._shifted = self._risen = NO_ITEMS  # the positions that have a shift, and the items with the highest
        self._list_sizes, self._center_shifts = sizes, np.zeros(len(sizes), np.float32)

    def retrieve(self, users: Sequence[UserTerms], params: Sequence[SearchParams]) -> Iterator[Ints]:
        return map(self._retrieve, users, params)

    def _retrieve(self, user: UserTerms, params: SearchParams) -> Ints:
        query, allowed = QuantizedQuery(self._index, self._scan, user.query), params.allowed
        if user.shifts_version:
            self._follow_shifts(user.shifts_version)
        # Looking at all of a narrow selection is no more work than a search.
        if allowed and allowed.size <= self._index.depth + len(self._center_values):
            positions, rows = self._whole(allowed, self._members_of(allowed))
        else:
            positions = self._search(query, user, params)
            rows = [self._rows(positions)]
        if not len(positions):
            return NO_ITEMS
        estimates = self._gains_at(
            positions, user, np.concatenate([params.hidden, allowed.removed]) if allowed else params.hidden
        )
        if user.shifts_version:
            estimates += self._shifts.take(positions)
        if params.boosts:
            estimates += params.boosts.of(self._items_at(positions))
        start = 0
        for codes, term_values in rows:
            estimates[start : start + len(codes)] += query.estimate(codes) + term_values @ user.weights
            start += len(codes)
        return np.sort(self._items_at(positions[near_top(estimates, params.length, query.error)]))

    def _search(self, query: QuantizedQuery, user: UserTerms, params: SearchParams) -> Ints:
        """The allowed positions in the likeliest lists, and those of the items that other terms raise."""
        allowed, scores, fewest = params.allowed, self._list_scores(query, user), MAX_RANK + len(params.hidden)
        share = allowed.size / len(self._items) if allowed else 1
        # With fewer items allowed, a depth reaches further down the lists, so less of it is needed.
        depth = max(int(self._index.depth * max(share, _LEAST_DEPTH)), fewest)
        wanted = [user.moved, self._risen] if user.shifts_version else [user.moved]
        items = np.concatenate(
            [*wanted, *(self._favored(params.boosts, scores, depth / share) if params.boosts else ())]
        )
        if not (isinstance(allowed, MaskedSelection) and share >= _BROAD):
            members = self._members_of(allowed) if allowed else self._everything
            return self._positions_in(members, _likeliest(scores, members.by_list, depth), items)
        # A filter may come only once, and testing a few lists' items costs far less than placing all that it allows.
        mask, reach = allowed.mask(len(self._items)), int(depth / share)
        while True:
            lists = _likeliest(scores, self._everything.by_list, reach)
            positions = self._everything.in_lists(lists)
            positions = positions[mask.take(self._items.take(positions))]
            if len(positions) >= max(depth // 2, fewest) or reach >= len(self._items):
                return np.concatenate([positions, self._outside(lists, items[mask.take(items)])])
            reach *= 3

    def _follow_shifts(self, version: int) -> None:
        """An item in fashion may lie in a list that is not, so those that have risen most are always looked at."""
        if version != self._shifts_version:
            items = self._score.live.shifted
            items = items[items < len(self._items)]
            shifts = self._score.live.shifts[items]
            self._shifts[self._shifted], self._shifted = 0, self._positions_of(items)
            self._shifts[self._shifted], self._shifts_version = shifts, version
            totals = np.bincount(self._index.arrays.lists[items], shifts, len(self._list_sizes))
            self._center_shifts = (totals / self._list_sizes).astype(np.float32)
            self._risen = items[best(np.where(shifts > 0, shifts, -np.inf), _RISEN_ITEMS)]

    def _gains_at(self, positions: Ints, user: UserTerms, hidden: Ints) -> Floats:
        """What the history terms add at each position, or minus infinity for a hidden item."""
        moved, barred = self._positions_of(user.moved), self._positions_of(hidden)
        self._gains[moved], self._gains[barred] = user.gains, -np.inf
        gains = self._gains.take(positions)
        self._gains[moved], self._gains[barred] = 0, 0
        return gains

    def _whole(self, allowed: Selection, members: Members | EditedMembers) -> tuple[Ints, list[_Rows]]:
        """All of a selection's positions, and their rows in one part or two.

        Fetching scattered rows takes longer than scanning them, so a base's rows are copied once. All the copies stay
        within the index's size.
        """
        positions, base = members.everywhere(), allowed.base
        if base.size >= _COPY_FROM and base not in self._copies:
            copied = sum(len(codes) for codes, _ in self._copies.values())
            if copied + base.size <= len(self._items):
                self._copies[base] = self._rows(positions[: base.size])
        if base not in self._copies:
            return positions, [self._rows(positions)]
        return positions, [self._copies[base], *([self._rows(positions[base.size :])] if len(allowed.added) else [])]

    def _positions_in(self, members: Members | EditedMembers, lists: Ints, items: Ints) -> Ints:
        """The positions, each once, of the members that are in these lists or among these items."""
        return np.concatenate([members.in_lists(lists), members.among(self._outside(lists, items))])

    def _outside(self, lists: Ints, items: Ints) -> Ints:
        """The positions, each once, of those of these items that are in other lists."""
        passed_over = np.ones(len(self._list_sizes), bool)
        passed_over[lists] = False
        others = self._positions.take(items[passed_over.take(self._index.arrays.lists.take(items))])
        others.sort()
        return np.concatenate([others[:1], others[1:][others[1:] > others[:-1]]], dtype=np.int64)

    def _list_scores(self, query: QuantizedQuery, user: UserTerms) -> Floats:
        scores = query.estimate(self._index.arrays.center_codes) + self._center_values @ user.weights
        return scores + self._center_shifts if user.shifts_version else scores

    def _favored(self, boosts: Boosts, list_scores: Floats, reach: float) -> Iterator[Ints]:
        """A boosted item can win from a less likely list, so those are looked for further, by their factor.

        `reach` is how many items, allowed or not, the lists of the search hold.
        """
        for selection, lead in boosts.favored:
            if selection.size <= _RISEN_ITEMS:
                yield selection.items
            else:
                members, share = self._members_of(selection), selection.size / len(self._items)
                depth = max(int(reach * min(share * math.exp(min(lead, 20)), 1)), _RISEN_ITEMS)
                yield self._items_at(members.in_lists(_likeliest(list_scores, members.by_list, depth)))

    def _members_of(self, allowed: Selection) -> Members | EditedMembers:
        base = allowed.base
        if base not in self._members:
            is_whole = base.size == len(self._items)
            positions = None if is_whole else self._positions_in_order(base)
            self._members[base] = Members(positions, self._list_bounds)
        if allowed is base:
            return self._members[base]
        if allowed not in self._edited:
            edits = map(self._sorted_positions, (allowed.added, allowed.removed))
            self._edited[allowed] = EditedMembers(self._members[base], *edits)
        return self._edited[allowed]

    def _positions_in_order(self, selection: Selection) -> Ints:
        if 16 * selection.size < len(self._items):
            return self._sorted_positions(selection.items)
        return selection.mask(len(self._items)).take(self._items).nonzero()[0]  # quicker than sorting so many

    def _items_at(self, positions: Ints) -> Ints:
        return self._items.take(positions).astype(np.int64)

    def _positions_of(self, items: Ints) -> Ints:
        return self._positions.take(items).astype(np.int64)

    def _sorted_positions(self, items: Ints) -> Ints:
        return np.sort(self._positions.take(items)).astype(np.int64)

    def _rows(self, positions: Ints) -> _Rows:
        return self._index.arrays.codes.take(positions, 0), self._term_values.take(positions, 0)


def _likeliest(scores: Floats, by_list: ListCounts, depth: int) -> Ints:
    """The lists whose centroids score highest, as many as it takes to hold `depth` members."""
    scores, count = scores + by_list.absent, int(1.5 * depth / by_list.mean) + 1
    while True:
        lists = best(scores, count)
        enough = int(by_list.counts[lists].cumsum().searchsorted(depth))
        if enough < len(lists) or len(lists) < count:
            return lists[: enough + 1]
        count *= 2
