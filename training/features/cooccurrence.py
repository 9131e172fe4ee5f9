"""Count-based item statistics: item-to-item neighbors, recent popularity and trends."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.tables import Neighbors
from splitrec.model.event_types import type_code
from splitrec.model.inference.event_inputs import KnownTypes
from splitrec.model.times import DAY_US
from splitrec.model.topk import best
from splitrec.training.data.histories import Histories

# The time to solve for neighbors is cubic in this. Rarer items get no neighbors, and rely on their vectors.
MAX_NEIGHBOR_ITEMS = 12_000
_QUICK_NEIGHBOR_ITEMS = 4000  # beyond so many, an item that only one user has had is not worth that time
BASELINE_NEIGHBORS = 200  # for the item-to-item baseline, which shares the model's solution
_RECENT_SHARE = 0.05
_SMALL_GROUP = 500


class Ease:
    """EASE (Steck, 2019), a ridge regression of items on items. It is solved when it is first needed, and only once."""

    def __init__(self, histories: Histories, ridge: float) -> None:
        self.histories, self.ridge = histories, ridge
        self._strongest = no_neighbors(histories)

    def neighbors(self, count: int) -> Neighbors:
        """Each item's strongest weights."""
        if min(count, len(self.histories.item_ids)) > self._strongest[1].shape[1]:
            self._strongest = self._solve(max(count, BASELINE_NEIGHBORS))
        rows, neighbors, weights = self._strongest
        return Neighbors(rows, neighbors[:, :count].copy(), weights[:, :count].copy())

    def _solve(self, count: int) -> Neighbors:
        histories, size = self.histories, len(self.histories.item_ids)
        interactions = sparse.csc_array(
            (np.ones(len(histories), np.float32), (histories.users, histories.items)),
            shape=(len(histories.user_ids), size),
        ).sign()
        users = interactions.sum(axis=0)
        count_of_items = int(np.clip((users > 1).sum(), _QUICK_NEIGHBOR_ITEMS, MAX_NEIGHBOR_ITEMS))
        common = np.argsort(-users, kind="stable")[:count_of_items]
        interactions = interactions[:, common]
        gram, shape = (interactions.T @ interactions).tocsr(), (1 + len(common), min(count, len(common)))
        rows, neighbors, weights = np.zeros(size, np.int32), np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        rows[common] = 1 + np.arange(len(common))
        for group in _linked_groups(gram):
            for row, strengths in zip(group, self._strengths(gram[group][:, group]), strict=True):
                strongest = best(np.abs(strengths), count)
                neighbors[1 + row, : len(strongest)] = common[group[strongest]]
                weights[1 + row, : len(strongest)] = strengths[strongest]
        return Neighbors(rows, neighbors, weights)

    def _strengths(self, gram: sparse.csr_array) -> Iterator[Floats]:
        """Each item's weight for every other."""
        dense = gram.toarray(order="F")
        dense[np.diag_indices_from(dense)] += self.ridge
        inverse = linalg.inv(dense, overwrite_a=True, check_finite=False, assume_a="pos")
        scale = -1 / inverse.diagonal()
        np.fill_diagonal(inverse, 0)
        return (column * scale for column in inverse.T)  # it is symmetric, and its columns lie together in memory


def _linked_groups(gram: sparse.csr_array) -> list[Ints]:
    """Groups of items that share no user with another group. In a sparse log, solving each apart is far quicker.

    Small ones are put together, and an item that shares no user at all is left out.
    """
    labels = csgraph.connected_components(gram, directed=False)[1]
    sizes = np.bincount(labels)
    sizes[sizes == 1] = 0
    groups = np.where(
        sizes > _SMALL_GROUP, -1 - np.arange(len(sizes)), (sizes * (sizes <= _SMALL_GROUP)).cumsum() // _SMALL_GROUP
    )
    return [np.flatnonzero((groups[labels] == group) & (sizes[labels] > 0)) for group in np.unique(groups[sizes > 0])]


def no_neighbors(histories: Histories) -> Neighbors:
    size = len(histories.item_ids)
    shape = (1 + min(size, MAX_NEIGHBOR_ITEMS), 0)
    return Neighbors(np.zeros(size, np.int32), np.zeros(shape, np.int32), np.zeros(shape, np.float32))


def half_life_us(histories: Histories) -> float:
    """Return the half-life of recent popularity: the time that the newest twentieth of the log spans."""
    return max(1.0, float(histories.time_us.max() - np.quantile(histories.time_us, 1 - _RECENT_SHARE)))


def recent_counts(histories: Histories) -> Floats:
    weights = np.exp2((histories.time_us - histories.time_us.max()) / half_life_us(histories))
    return np.bincount(histories.items, weights, len(histories.item_ids)).astype(np.float32)


def recent_counts_by_type(histories: Histories, types: KnownTypes) -> Floats:
    """[V, types] as `recent_counts`, but a user counts once for an item and a type. A rare type needs a longer time."""
    counts = np.zeros((len(histories.item_ids), len(types)), np.float32)
    codes, _ = histories.events.types_and_values()
    half_life = max(half_life_us(histories), 7 * DAY_US)
    for column, name in enumerate(types.names):
        events = np.flatnonzero(codes == type_code(name))
        events = events[
            np.unique(histories.users[events] * len(counts) + histories.items[events], return_index=True)[1]
        ]
        weights = np.exp2((histories.time_us[events] - histories.time_us.max()) / half_life)
        counts[:, column] = np.bincount(histories.items[events], weights, len(counts))
    return counts


def trends(histories: Histories) -> Floats:
    """Return the log ratio of each item's recent count to the count that its overall popularity predicts."""
    recent = recent_counts(histories)
    expected = histories.counts * (recent.sum() / len(histories))
    return np.log((recent + 0.5) / (expected + 0.5)).astype(np.float32)
