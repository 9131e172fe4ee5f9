"""Writing the files that speed up retrieval: the `scan` graph and, for a large catalog, an index.

The `scan` graph computes Σ_b exp(q_b · e_v + g_b) for many items, which is most of the work of scoring. With unit
vectors no inner product exceeds the sharpness, so the exponentials are safe without subtracting their maximum.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

from splitrec.model.arrays import Floats
from splitrec.model.bundle import bundle
from splitrec.model.bundle.graphs import load_graph
from splitrec.model.inference.runtime import Runtime
from splitrec.model.retrieval.index import CODE_OF_ZERO
from splitrec.model.settings import Settings
from splitrec.training.export.indexing import build_index

# Below this size, exact scoring is fast enough that an approximate index is not worth the recall that it loses.
INDEX_FROM_ITEMS = 40_000

_HEADER = '<ir_version: 9, opset_import: ["": 18]> scan'


def write_retrieval(draft: Path, runtime: Runtime, settings: Settings, index_from: int = INDEX_FROM_ITEMS) -> None:
    """Write nothing for the paper's score, which is no inner product, or for unnormalized vectors, which overflow."""
    if not settings.has_bounded_products:
        return
    if len(runtime.catalog) < index_from:
        (draft / bundle.SCAN).write_bytes(whole_scan(runtime.tables.vectors))
    else:
        (draft / bundle.SCAN).write_bytes(coded_scan())
        bundle.write_index(draft, build_index(runtime, load_graph(coded_scan())))


def whole_scan(vectors: Floats) -> bytes:
    """Build the graph that scores all of a small catalog for a few users.

    `weights` holds exp(g_b) for each user's own slots, and zero elsewhere. The item vectors are stored in the graph,
    because onnxruntime multiplies by a constant matrix twice as fast.
    """
    model = parser.parse_model(f"""{_HEADER} (float[S, D] queries, float[B, S] weights) => (float[B, V] sums) {{
        products = MatMul(queries, vectors)
        likelihoods = Exp(products)
        sums = MatMul(weights, likelihoods)
    }}""")
    return _with_constants(model, vectors=vectors.T)


def coded_scan() -> bytes:
    """Build the graph that scores an index's candidates for one user, from vectors quantized to 8 bits."""
    model = parser.parse_model(f"""{_HEADER} (uint8[N, D] codes, int8[D, S] queries, float[1] unit, float[1, S] weights)
        => (float[1, N] sums) {{
        by_item = MatMulInteger(codes, queries, zero)
        by_slot = Transpose(by_item)
        counts = Cast<to = 1>(by_slot)
        products = Mul(counts, unit)
        likelihoods = Exp(products)
        sums = MatMul(weights, likelihoods)
    }}""")
    return _with_constants(model, zero=np.array(CODE_OF_ZERO, np.uint8))


def _with_constants(model: onnx.ModelProto, **constants: np.ndarray) -> bytes:
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model.SerializeToString()
