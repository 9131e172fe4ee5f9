"""A slow, plain reading of the score to check the pipeline's against: every item through the `score` graph."""

import numpy as np

from splitrec.model.bundle.tables import BIAS, TREND
from splitrec.model.inference.query import PULLING_EVENTS


def graph_scores(runtime, batch):
    """Every item's score [B, V], and each slot's affinity to it [B, K + 1, V]."""
    tables = runtime.tables
    masses, pulls = np.zeros((2, len(batch.gates), len(tables.vectors)), np.float32)
    for row, item, _, ago, _, mass, pull in zip(*batch.history, batch.masses, batch.pulls, strict=True):
        masses[row, item] += mass
        if ago <= PULLING_EVENTS:
            at = tables.neighbor_rows[item]
            np.add.at(pulls[row], tables.neighbors[at], pull * tables.neighbor_weights[at])
    (affinities,) = runtime.graphs["score"](batch.queries, batch.gates, tables.vectors)
    terms = tables.terms[:, BIAS] + batch.term_weights[:, TREND, None] * tables.terms[:, TREND]
    gains = pulls / (1 + abs(pulls) / 4) + np.log(np.where(masses > 0, masses, 1))
    return np.logaddexp.reduce(affinities, axis=1) + terms + gains, affinities


def all_scores(runtime, states, histories, at_us):
    return graph_scores(runtime, runtime.query(states, histories, at_us))[0]
