"""Scoring items by their affinities to users' threads, one product for all. It serves where the items are few."""

from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Floats, Ints, unit
from splitrec.model.catalog.item_rows import ITEM_LENGTH
from splitrec.model.compiling import FloatMatrix
from splitrec.model.elementwise import rough_logsumexp
from splitrec.model.inference.knowledge import Facts
from splitrec.model.inference.query import NEVER, QueryBatch

_PRODUCTS_AT_ONCE = 2**19  # with more, they would not stay in the processor's cache


def leaning(batch: QueryBatch) -> tuple[Floats, Floats, float]:
    """The queries, the gates and the biases' weight that give about a batch's score, with its focus if it has one."""
    if not (focus := batch.focus):
        return batch.queries, batch.gates, 1
    gates = np.where(batch.gates > NEVER, focus.weight * batch.gates, NEVER)
    return focus.weight * batch.queries + focus.toward[:, None] / ITEM_LENGTH, gates, focus.weight


class Slots(NamedTuple):
    """Those of a batch's slots that are in use, end to end."""

    queries: FloatMatrix
    gates: Floats
    bounds: Ints  # [B + 1]
    bias_weight: float

    @staticmethod
    def of(batch: QueryBatch) -> "Slots":
        queries, gates, bias_weight = leaning(batch)
        users, slots = (gates > NEVER).nonzero()
        bounds = users.searchsorted(np.arange(batch.size + 1))
        return Slots(queries[users, slots], gates[users, slots], bounds, float(bias_weight))

    def scan(self, vectors: Floats, biases: Floats) -> Floats:
        """[B, N] the logsumexp of each item's affinities, plus its bias."""
        step = max(1, _PRODUCTS_AT_ONCE // len(self.gates))
        parts = [
            rough_logsumexp(self.queries @ vectors[some].T, self.gates, self.bounds, self.bias_weight * biases[some])
            for some in (slice(start, start + step) for start in range(0, len(vectors), step))
        ]
        return np.concatenate(parts, 1) if len(parts) > 1 else parts[0]


def unbounded_scan(facts: Facts, batch: QueryBatch, vectors: Floats, biases: Floats) -> Floats:
    """What `Slots.scan` gives, for the paper's score or for vectors of any length."""
    focus, scores = batch.focus, np.zeros((batch.size, len(vectors)), np.float32)
    if facts.paper_affinities is None:
        scores = np.logaddexp.reduce(batch.queries @ vectors.T + batch.gates[..., None], 1) + biases
    elif not focus or focus.weight:
        scores = np.logaddexp.reduce(facts.paper_affinities(batch.queries, batch.gates, vectors[None]), 1)
    return focus.weight * scores + focus.toward @ unit(vectors).T if focus else scores
