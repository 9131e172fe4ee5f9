"""Writing the files that speed up retrieval in a large catalog: an index, and the `scan` graph that reads it.

The `scan` graph computes Σ_b exp(q_b · e_v + g_b) for many items, which is most of the work of scoring. With unit
vectors no inner product exceeds the sharpness, so the exponentials are safe without subtracting their maximum.
"""

from pathlib import Path

import numpy as np
from onnx import numpy_helper, parser

from splitrec.model.bundle import bundle
from splitrec.model.inference.graphs import load_graph
from splitrec.model.inference.runtime import Runtime
from splitrec.model.retrieval.index import CODE_OF_ZERO
from splitrec.training.export.indexing import build_index

# Below this size, exact scoring is fast enough that an approximate index is not worth the recall that it loses.
INDEX_FROM_ITEMS = 40_000

_HEADER = '<ir_version: 9, opset_import: ["": 18]> scan'


def write_retrieval(draft: Path, runtime: Runtime, index_from: int = INDEX_FROM_ITEMS) -> None:
    """Write nothing for the paper's score, which is no inner product, or for unnormalized vectors, which overflow."""
    if runtime.settings.has_bounded_products and len(runtime.catalog) >= index_from:
        (draft / bundle.SCAN).write_bytes(coded_scan())
        bundle.write_index(draft, build_index(runtime, load_graph(coded_scan())))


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
    model.graph.initializer.append(numpy_helper.from_array(np.array(CODE_OF_ZERO, np.uint8), "zero"))
    return model.SerializeToString()
