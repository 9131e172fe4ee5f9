"""Slow, plain ways to every item's score, to check the pipeline's lists against."""

import numpy as np

from splitrec.model.catalog.tables import BIAS


def queries_for(runtime, states, histories, at_us):
    threads = [np.zeros(len(history), np.int64) for history in histories]
    return runtime.finished(
        runtime.query(states, histories, threads, at_us, np.ones(len(at_us), bool), np.zeros_like(at_us))
    )


def network_scores(runtime, batch):
    """The network's own score [B, V], through its `score` graph."""
    batch = runtime.finished(batch)
    masses = np.zeros((batch.size, len(runtime.tables.vectors)), np.float32)
    np.add.at(masses, (batch.history.rows, batch.history.items), batch.history.masses)
    (affinities,) = runtime.graphs["score"](batch.queries, batch.gates, runtime.tables.vectors)
    return (
        np.logaddexp.reduce(affinities, axis=1)
        + runtime.tables.terms[:, BIAS]
        + np.log(np.where(masses > 0, masses, 1))
    )


def all_scores(runtime, states, histories, at_us):
    return network_scores(runtime, queries_for(runtime, states, histories, at_us))


def ranker_scores(pipeline, batch):
    """The ranker's score [B, V] with every item as a candidate."""
    items = np.arange(pipeline.runtime.rows.used)[None]
    return np.concatenate([pipeline.ranker.scores(batch.take([row]), items) for row in range(batch.size)])
