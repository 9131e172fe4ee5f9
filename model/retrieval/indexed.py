"""The retriever for a large catalog on a CPU: it estimates scores with int8 vectors, in the likeliest lists only."""

import math
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints, ranges
from splitrec.model.attributes.masks import Mask
from splitrec.model.catalog.tables import BIAS, Tables
from splitrec.model.entries import Entries
from splitrec.model.inference.graphs import Graph
from splitrec.model.inference.query import QueryBatch
from splitrec.model.retrieval.index import Index, QuantizedQuery
from splitrec.model.retrieval.scan import leaning
from splitrec.model.retrieval.search import Search
from splitrec.model.topk import best, near_top

_LEAST_DEPTH = 0.25  # as a share of the index's own
_LEAST_BOOSTED = 1000  # so many of a boost's items are always looked at


class IndexedRetriever:
    """It has the bundle's items. Their codes are stored list by list, and a *position* is a place in that order."""

    device = "cpu"

    def __init__(self, tables: Tables, scan: Graph, index: Index) -> None:
        self._scan = scan
        self._index = index
        self._items = index.arrays.lists.argsort(kind="stable").astype(np.int32)  # by position
        self._positions = np.empty_like(self._items)  # by item
        self._positions[self._items] = np.arange(len(self._items))
        self._biases = tables.terms[self._items, BIAS]
        self._sizes = np.bincount(index.arrays.lists, minlength=len(index.arrays.center_codes))
        self._starts = self._sizes.cumsum() - self._sizes
        self._narrow: WeakKeyDictionary[Mask, NDArray[np.int32]] = WeakKeyDictionary()

    def nearest(self, batch: QueryBatch, searches: Sequence[Search], count: int) -> Entries:
        queries, gates, bias_weight = leaning(batch)
        found = []
        for row, search in enumerate(searches):
            query = QuantizedQuery(self._index, self._scan, queries[row], gates[row])
            wanted = count + len(search.hidden)
            positions = self._search(query, bias_weight, search, wanted)
            if not len(positions):
                continue
            scores = query.estimate(self._index.arrays.codes.take(positions, 0))
            scores += bias_weight * self._biases.take(positions)
            if search.boosts:
                scores += search.boosts.by_row.take(self._items.take(positions))
            leading = near_top(scores, wanted)
            items = self._items.take(positions.take(leading)).astype(np.int64)
            found.append(Entries(np.full(len(items), row), items, scores.take(leading)))
        return Entries.join(found)

    def _search(self, query: QuantizedQuery, bias_weight: float, search: Search, wanted: int) -> Ints:
        """The positions to look at, each once."""
        arrays, mask = self._index.arrays, search.mask
        # Looking at all of a narrow mask is no more work than a search.
        if mask.count <= self._index.depth + len(self._sizes):
            return self._all_of(mask)
        list_scores = query.estimate(arrays.center_codes) + bias_weight * arrays.center_terms[:, BIAS]
        share = min(1, mask.count / len(self._items))
        # With fewer items allowed, a depth reaches further down the lists, so less of it is needed.
        depth = max(int(self._index.depth * max(share, _LEAST_DEPTH)), 4 * wanted)
        found = [self._in_likeliest(list_scores, mask, depth)]
        # A boosted item can win from a less likely list, so those are looked for further, by their factor.
        for favored, lead in search.boosts.favored if search.boosts else ():
            boosted_share = min(1, favored.count / len(self._items) * math.exp(min(lead, 20)))
            boosted_depth = max(int(depth * boosted_share), _LEAST_BOOSTED)
            is_few = favored.count <= 2 * boosted_depth
            positions = self._all_of(favored) if is_few else self._in_likeliest(list_scores, favored, boosted_depth)
            found.append(positions[mask.has(self._items.take(positions))])
        if len(found) == 1:
            return found[0]
        positions = np.sort(np.concatenate(found))
        return positions[np.append(True, positions[1:] > positions[:-1])]

    def _all_of(self, mask: Mask) -> Ints:
        if mask not in self._narrow:
            items = mask.items[: mask.items.searchsorted(len(self._items))]
            self._narrow[mask] = np.sort(self._positions.take(items))
        return self._narrow[mask].astype(np.int64)

    def _in_likeliest(self, list_scores: Floats, mask: Mask, depth: int) -> Ints:
        """The mask's positions in the lists whose centroids score highest: about `depth`, and at least half as many."""
        size = len(self._items)
        reach = depth * max(1, size / mask.count)
        while True:
            lists = best(list_scores, int(1.5 * reach * len(self._sizes) / size) + 1)
            lists = lists[: self._sizes.take(lists).cumsum().searchsorted(reach) + 1]
            positions = ranges(self._starts.take(lists), self._sizes.take(lists))
            if not mask.has_all_below(size):
                positions = positions[mask.has(self._items.take(positions))]
            if 2 * len(positions) >= depth or len(lists) == len(self._sizes):
                return positions
            reach *= 3
