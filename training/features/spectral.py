"""First vectors for the items, from which of them occur close together. They save about half of the epochs."""

import numpy as np
from scipy import sparse

from splitrec.model.arrays import Floats, unit
from splitrec.training.data.histories import Histories

_WITHIN_EVENTS = 5
_SPARE_AXES, _ROUNDS = 16, 6
_SHIFT = 0.2  # added to every eigenvalue, so that the iteration prefers the positive ones


def spectral_vectors(histories: Histories, width: int, seed: int) -> Floats:
    """[V, width] of length 1, or zeros for an item that occurs with no other.

    They are the leading eigenvectors of the normalized graph of co-occurrences, found by subspace iteration.
    """
    rng, graph = np.random.default_rng(seed), _graph(histories)
    basis = rng.standard_normal((graph.shape[0], width + _SPARE_AXES), np.float32)
    for _ in range(_ROUNDS):
        basis = np.linalg.qr(graph @ basis + _SHIFT * basis).Q
    values, axes = np.linalg.eigh(basis.T @ (graph @ basis))
    leading = slice(-width - 1, -1)  # the very first says only how popular each item is
    vectors = unit(basis @ (axes[:, leading] * np.sqrt(values[leading].clip(min=0))))
    # A rotation gives every axis the same share, which dropout relies on.
    rotation = np.linalg.qr(rng.standard_normal((width, width), np.float32)).Q
    return vectors @ rotation[: vectors.shape[1]] * (np.diff(graph.indptr) > 0)[:, None]


def _graph(histories: Histories) -> sparse.csr_array:
    items, shape = histories.items.astype(np.int32), (len(histories.item_ids),) * 2
    counts = sparse.csr_array(shape, dtype=np.float32)
    for distance in range(1, 1 + _WITHIN_EVENTS):
        later = np.flatnonzero((histories.steps >= distance) & (items != np.roll(items, distance)))
        weights = np.full(len(later), distance**-0.5, np.float32)
        counts += sparse.csr_array((weights, (items[later], items[later - distance])), shape)
    graph = (counts + counts.T).log1p()
    degrees = graph.sum(1)
    # Without the median, the leading vectors would each single out a few rare items.
    scales = sparse.diags_array((degrees + (np.median(degrees[degrees > 0]) if graph.nnz else 1)) ** -0.5)
    return (scales @ graph @ scales).tocsr().astype(np.float32)
