"""What a model knows of each item. These stand outside the graphs, so that workers share them in memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats

# The columns of `Tables.terms`.
BIAS, LOG_COUNT, TREND = range(3)


class Tables(NamedTuple):
    vectors: Floats  # [V, D]
    terms: Floats  # [V, 3]
    popularity: Floats  # [V] counts in which recent events weigh more, for users with no history
    neighbor_rows: NDArray[np.int32]  # [V] each item's row in the next two. Row 0 is blank, for items with none
    neighbors: NDArray[np.int32]  # [rows, M] the items most often had close to this one
    neighbor_weights: Floats  # [rows, M]


NO_TABLES = Tables(
    vectors=np.zeros((0, 0), np.float32),
    terms=np.zeros((0, 3), np.float32),
    popularity=np.zeros(0, np.float32),
    neighbor_rows=np.zeros(0, np.int32),
    neighbors=np.zeros((1, 0), np.int32),
    neighbor_weights=np.zeros((1, 0), np.float32),
)
