"""The `scan` graph: logsumexp_b(q_b · e_v + g_b) plus the items' terms, for one user and many items.

It is the bulk of the `score` graph, written for speed. With unit vectors no product exceeds the sharpness, so the
exponentials need no pass to find their largest.
"""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from model.runtime.index import CODE_OF_ZERO
from model.runtime.tables import Tables

_HEADER = '<ir_version: 9, opset_import: ["": 18]> scan'
_FROM_PRODUCTS = """
    peak = ReduceMax(gates)
    relative = Sub(gates, peak)
    weights = Exp(relative)
    likelihoods = Exp(products)
    total = MatMul(weights, likelihoods)
    mixture = Log(total)
    offsets = Add(own, peak)
    scores = Add(mixture, offsets)
"""


def whole_scan(tables: Tables) -> bytes:
    """For a small catalog. onnxruntime multiplies twice as fast by a matrix that the graph holds itself."""
    model = parser.parse_model(f"""{_HEADER} (float[S, D] queries, float[S] gates, float[3] term_weights)
        => (float[V] scores) {{
        products = MatMul(queries, vectors)
        own = MatMul(term_weights, terms)
        {_FROM_PRODUCTS} }}""")
    return _with_constants(model, vectors=tables.vectors.T, terms=tables.terms.T)


def coded_scan() -> bytes:
    """For the items that an index picks from a large catalog, in bytes."""
    model = parser.parse_model(f"""{_HEADER} (uint8[N, D] codes, float[N, 3] terms, int8[D, S] queries, float[1] unit,
        float[S] gates, float[3] term_weights) => (float[N] scores) {{
        by_item = MatMulInteger(codes, queries, zero)
        by_slot = Transpose(by_item)
        counts = Cast<to = 1>(by_slot)
        products = Mul(counts, unit)
        own = MatMul(terms, term_weights)
        {_FROM_PRODUCTS} }}""")
    return _with_constants(model, zero=np.array(CODE_OF_ZERO, np.uint8))


def _with_constants(model: onnx.ModelProto, **constants: np.ndarray) -> bytes:
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model.SerializeToString()
