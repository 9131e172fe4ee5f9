"""The index of a large catalog: an inverted file of k-means clusters, with int8-quantized item vectors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats
from splitrec.model.inference.graphs import Graph
from splitrec.model.inference.query import NEVER

CODE_OF_ZERO = 128
# Without VNNI, a processor adds pairs of byte products in 16 bits. Larger query codes could overflow them.
_LARGEST_QUERY_CODE = 63


class IndexArrays(NamedTuple):
    lists: NDArray[np.int32]  # [V] each item's cluster, which an inverted file calls a list
    codes: NDArray[np.uint8]  # [V, D] the items' quantized vectors, list by list
    center_codes: NDArray[np.uint8]  # [L, D] each list's centroid
    center_terms: Floats  # [L, 3] each list's mean of `Tables.terms`; the bias is raised for a loose list


@dataclass(frozen=True)
class Index:
    arrays: IndexArrays
    step: float  # what one unit of a code stands for
    depth: int  # how many items a search looks at


class QuantizedQuery:
    """One user's query vectors in int8, which estimate the logsumexp of their affinities to quantized items."""

    def __init__(self, index: Index, scan: Graph, queries: Floats, gates: Floats) -> None:
        queries, gates = queries[gates > NEVER], gates[gates > NEVER]
        step = float(np.abs(queries).max()) / _LARGEST_QUERY_CODE or 1.0
        self._scan, self._peak = scan, gates.max()
        self._inputs = (
            np.ascontiguousarray(np.rint(queries / step).T, np.int8),
            np.array([step * index.step], np.float32),
            np.exp(gates - self._peak)[None],
        )

    def estimate(self, codes: NDArray[np.uint8]) -> Floats:
        return np.log(self._scan(codes, *self._inputs)[0][0]) + self._peak
