"""Reading a model's time scales out of its `step` graph, the only place where a bundle holds them."""

import onnx
from onnx import numpy_helper

from splitrec.model.network.time_encoding import TimeEncoding
from splitrec.model.times import SECOND_US


def time_encoding_in(step_graph: bytes) -> TimeEncoding:
    """Find what the graph does to a gap in seconds: it divides it by `scale_s`, and clamps it at `cap_s`."""
    graph = onnx.load_from_string(step_graph).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    numbers = {name: numpy_helper.to_array(tensor).item() for name, tensor in tensors.items() if not tensor.dims}
    gaps_s = {
        node.output[0] for node in graph.node if node.op_type == "Div" and numbers.get(node.input[1]) == SECOND_US
    }
    applied = {node.op_type: numbers[node.input[-1]] for node in graph.node if gaps_s.intersection(node.input)}
    # There is no division where τ is constant, and an exporter may drop a division by 1.
    return TimeEncoding(scale_s=applied.get("Div", 1.0), cap_s=applied["Clip"])
