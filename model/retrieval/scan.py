"""Finding the items nearest to users' threads by scoring them all. It serves a small catalog, and any live items."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from splitrec.model.arrays import Floats, Ints, unit
from splitrec.model.attributes.masks import Boosts, Mask
from splitrec.model.catalog.item_rows import ITEM_LENGTH
from splitrec.model.entries import Entries
from splitrec.model.inference.query import NEVER, QueryBatch
from splitrec.model.inference.runtime import Runtime
from splitrec.model.retrieval.search import Search, by_rules

# These share one pass over the items. With more, their products would not stay in the processor's cache.
_USERS_AT_ONCE = 8
_GROUP = 16
_NARROW = 1 / 4  # of a block. For a mask with fewer items, copying their vectors out is quicker than scanning all


class Retriever(Protocol):
    device: str

    def nearest(self, batch: QueryBatch, searches: Sequence[Search], count: int) -> Entries:
        """For each user, items of the mask among which are the best `count` that are not hidden.

        An item's score is the logsumexp of its affinities, plus its bias and its boosts. A retriever may miss some of
        the best, but it gives `count` if there are so many, and the same ones on every worker.
        """


def leaning(batch: QueryBatch) -> tuple[Floats, Floats, float]:
    """The queries, the gates and the biases' weight that give about a batch's score, with its focus if it has one."""
    if not (focus := batch.focus):
        return batch.queries, batch.gates, 1
    gates = np.where(batch.gates > NEVER, focus.weight * batch.gates, NEVER)
    return focus.weight * batch.queries + focus.toward[:, None] / ITEM_LENGTH, gates, focus.weight


class Scan:
    device = "cpu"

    def __init__(self, runtime: Runtime, with_trained: bool = True) -> None:
        self._runtime = runtime
        self._rows = runtime.rows
        self._with_trained = with_trained

    def nearest(self, batch: QueryBatch, searches: Sequence[Search], count: int) -> Entries:
        found = []
        for (mask, boosts), rows in by_rules(searches).items():
            for items, vectors, offsets in self._blocks(mask, boosts, batch.focus.weight if batch.focus else 1):
                for start in range(0, len(rows), _USERS_AT_ONCE):
                    users = np.array(rows[start : start + _USERS_AT_ONCE])
                    scores = self._affinities(batch, users, vectors)
                    scores += offsets
                    for user_scores, row in zip(scores, users.tolist(), strict=True):
                        hidden = searches[row].hidden
                        places = items.searchsorted(hidden)
                        user_scores[places[items.take(places, mode="clip") == hidden]] = -np.inf
                    at, places = _leading(scores, count)
                    found.append(Entries(users.take(at), items.take(places), scores[at, places]))
        return Entries.join(found)

    def _blocks(self, mask: Mask, boosts: Boosts | None, bias_weight: float) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Ascending items, their vectors, and what is added to their affinities."""
        bias_weight *= self._runtime.has_logit_gates
        for rows, vectors in self._rows.blocks(self._with_trained):
            items = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            is_allowed = mask.array[rows]
            offsets = bias_weight * self._rows.biases[rows]
            if boosts:
                offsets += boosts.by_row[rows]
            if isinstance(rows, slice) and self._rows.replaced:
                is_allowed = is_allowed & ~self._rows.is_replaced[rows]
            allowed = np.count_nonzero(is_allowed)
            if allowed >= _NARROW * len(items):
                yield items, vectors, offsets if allowed == len(items) else np.where(is_allowed, offsets, -np.inf)
            elif allowed:
                (places,) = is_allowed.nonzero()
                yield items.take(places), vectors.take(places, 0), offsets.take(places)

    def _affinities(self, batch: QueryBatch, users: Ints, vectors: Floats) -> Floats:
        """[users, N] the logsumexp over each user's slots."""
        if not self._runtime.settings.has_bounded_products:
            return self._unbounded_affinities(batch, users, vectors)
        queries, gates, _ = leaning(batch)
        gates = gates.take(users, 0)
        at, slots = (gates > NEVER).nonzero()
        peaks = gates.max(1)
        # No product exceeds the sharpness, so the exponentials are safe. One more product then sums each user's.
        mixing = np.zeros((len(users), len(at)), np.float32)
        mixing[at, np.arange(len(at))] = np.exp((gates[at, slots] - peaks.take(at)).clip(min=-40))
        products = queries[users.take(at), slots] @ vectors.T
        odds = mixing @ np.exp(products, out=products)
        return np.log(odds, out=odds) + peaks[:, None]

    def _unbounded_affinities(self, batch: QueryBatch, users: Ints, vectors: Floats) -> Floats:
        focus, scores = batch.focus, np.zeros((len(users), len(vectors)), np.float32)
        if not focus or focus.weight:
            by_slot = self._runtime.affinities(batch.queries[users], batch.gates[users], vectors[None])
            scores = np.logaddexp.reduce(by_slot, 1)
        return focus.weight * scores + focus.toward[users] @ unit(vectors).T if focus else scores


def _leading(scores: Floats, count: int) -> tuple[Ints, Ints]:
    """The rows and columns of each row's `count` highest finite scores, and of a few more.

    Only the highest of each group of columns is partitioned, which gives a floor that the best all reach.
    """
    users, size = scores.shape
    floors = np.full((users, 1), np.finfo(np.float32).min)
    if size > count:
        group = min(_GROUP, max(1, size // (4 * count)))
        peaks = scores[:, : size // group * group].reshape(users, group, -1).max(1)
        peaks.partition(-count)
        floors = np.maximum(floors, peaks[:, -count, None])
    return np.divmod(np.flatnonzero(scores >= floors), size)
