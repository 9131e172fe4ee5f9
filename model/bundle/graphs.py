"""Loading a bundle's ONNX graphs. They hide the encoder and the preset from everything that uses them."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import onnxruntime
from numpy.typing import NDArray

Graph = Callable[..., Sequence[NDArray[Any]]]
Graphs = Mapping[str, Graph]

_STATE = ("user", "threads", "marks")  # `marks` is the stored name of the counters
# model/network/operations.py says what each takes and gives.
GRAPH_INPUTS = {
    "init": ("user_rows",),
    "step": (*_STATE, "item", "index", "time_us"),
    "query": (*_STATE, "last_items", "time_us", "goals"),
    "recall": ("age_us", "events_ago", "length", "log_count", "types", "values", "goals"),
    "score": ("queries", "gates", "term_weights", "items", "terms", "repeat_mass", "pull"),
}


REPLAY = "replay.onnx"  # training/export/replay.py describes it


def load_graphs(read: Callable[[str], bytes], files: Container[str]) -> Graphs:
    """Loads the graphs that a `Runtime` runs, given a bundle's file names and a function that reads one."""
    graphs = {name: load_graph(read(f"{name}.onnx"), inputs) for name, inputs in GRAPH_INPUTS.items()}
    if REPLAY in files:
        graphs["replay"] = load_graph(read(REPLAY), GRAPH_INPUTS["step"], plan_memory=True)
    return graphs


def load_graph(content: bytes, inputs: Sequence[str] | None = None, plan_memory: bool = False) -> Graph:
    """Gives a function of the arrays that `inputs` names or, by default, of the graph's inputs in their own order."""
    options = onnxruntime.SessionOptions()
    # Idle onnxruntime threads spin. To use more cores, run more workers.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    # Planning makes a loop a fifth faster, but a plan is kept for every shape of input that the graph has met.
    options.enable_mem_pattern = plan_memory
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    names, outputs = ([node.name for node in nodes] for nodes in (session.get_inputs(), session.get_outputs()))
    # A graph lacks the inputs that its settings make no use of, and those that its release did not have.
    used = [((inputs or names).index(name), name) for name in names]
    return lambda *arrays: session.run(outputs, {name: arrays[at] for at, name in used})
