"""Finding the items nearest to users' threads by scoring them all. It serves a small catalog, and any live items."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from splitrec.model.arrays import Floats, Ints, unit
from splitrec.model.attributes.masks import Boosts, Mask
from splitrec.model.catalog.item_rows import ITEM_LENGTH
from splitrec.model.compiling import FloatMatrix, kernel
from splitrec.model.entries import Entries
from splitrec.model.inference.query import NEVER, QueryBatch
from splitrec.model.inference.runtime import Runtime
from splitrec.model.retrieval.search import Search, by_rules, hidden_entries
from splitrec.model.topk import near_tops

# These share one pass over the items. With more, their products would not stay in the processor's cache.
_USERS_AT_ONCE = 16
_NARROW = 1 / 4  # of a block. For a mask with fewer items, copying their vectors out is quicker than scanning all

_BITS_OF_ONE, _LEAST_BITS = np.float32(127 * 2**23), np.float32(2**23)
_BITS_PER_NAT, _NATS_PER_BIT = np.float32(2**23 / np.log(2)), np.float32(np.log(2) / 2**23)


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
                    scores = self._scores(batch, users, vectors, offsets)
                    hidden = hidden_entries([searches[row] for row in users.tolist()])
                    places = items.searchsorted(hidden.items)
                    is_here = items.take(places, mode="clip") == hidden.items
                    scores[hidden.rows[is_here], places[is_here]] = -np.inf
                    leading = near_tops(scores.ravel(), np.arange(len(users) + 1) * len(items), count)
                    at, places = np.divmod(leading, len(items))
                    found.append(Entries(users.take(at), items.take(places), scores.take(leading)))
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

    def _scores(self, batch: QueryBatch, users: Ints, vectors: Floats, offsets: Floats) -> Floats:
        """[users, N] the logsumexp over each user's slots, plus the offsets."""
        if not self._runtime.settings.has_bounded_products:
            return self._unbounded_affinities(batch, users, vectors) + offsets
        queries, gates, _ = leaning(batch)
        gates = gates.take(users, 0)
        at, slots = (gates > NEVER).nonzero()
        products = queries[users.take(at), slots] @ vectors.T
        return _rough_logsumexp(products, gates[at, slots], at.searchsorted(np.arange(len(users) + 1)), offsets)

    def _unbounded_affinities(self, batch: QueryBatch, users: Ints, vectors: Floats) -> Floats:
        focus, scores = batch.focus, np.zeros((len(users), len(vectors)), np.float32)
        if not focus or focus.weight:
            by_slot = self._runtime.affinities(batch.queries[users], batch.gates[users], vectors[None])
            scores = np.logaddexp.reduce(by_slot, 1)
        return focus.weight * scores + focus.toward[users] @ unit(vectors).T if focus else scores


@kernel
def _rough_logsumexp(products: FloatMatrix, gates: Floats, bounds: Ints, offsets: Floats) -> Floats:
    """[users, N] over each user's rows of the products, plus their gates. It is right to within 0.07.

    A float's bits, read as an integer, are about a linear function of its logarithm (Schraudolph, 1999). No product
    exceeds the sharpness, so nothing overflows.
    """
    scores = np.zeros((len(bounds) - 1, len(offsets)), np.float32)
    for user in range(len(scores)):
        peak = np.float32(-np.inf)
        for slot in range(bounds[user], bounds[user + 1]):
            peak = max(peak, gates[slot])
        sums = scores[user]
        for slot in range(bounds[user], bounds[user + 1]):
            own, shift = products[slot], (gates[slot] - peak) * _BITS_PER_NAT + _BITS_OF_ONE
            for item in range(len(sums)):
                sums[item] += np.int32(max(own[item] * _BITS_PER_NAT + shift, _LEAST_BITS)).view(np.float32)
        for item in range(len(sums)):
            logarithm = (np.float32(np.float32(sums[item]).view(np.int32)) - _BITS_OF_ONE) * _NATS_PER_BIT
            sums[item] = logarithm + peak + offsets[item]
    return scores
