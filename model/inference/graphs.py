"""Loading a bundle's ONNX graphs. They hide the encoder and the preset from everything that uses them."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np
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
    "score": ("queries", "gates", "items"),
}

REPLAY = "replay.onnx"  # training/export/replay.py describes it


def load_graphs(read: Callable[[str], bytes], files: Container[str]) -> Graphs:
    """Loads the graphs that a `Runtime` runs, given a bundle's file names and a function that reads one."""
    graphs = {name: load_graph(read(f"{name}.onnx"), GRAPH_INPUTS[name]) for name in GRAPH_INPUTS if name != "score"}
    graphs["score"] = _load_score(read("score.onnx"))
    if REPLAY in files:
        graphs["replay"] = load_graph(read(REPLAY), GRAPH_INPUTS["step"], plan_memory=True)
    return graphs


def load_graph(content: bytes, inputs: Sequence[str] | None = None, plan_memory: bool = False) -> Graph:
    """Gives a function of the arrays that `inputs` names or, by default, of the graph's inputs in their own order."""
    return _as_function(_session(content, plan_memory), inputs)


def _load_score(content: bytes) -> Graph:
    """A graph that was trained before format 3 also takes the score's other terms, and gives their sum first."""
    session = _session(content)
    if len(session.get_outputs()) == 1:
        return _as_function(session, GRAPH_INPUTS["score"])
    summing = _as_function(session, (*GRAPH_INPUTS["score"], "term_weights", "terms", "repeat_mass", "pull"))

    def affinities(queries: NDArray[Any], gates: NDArray[Any], items: NDArray[Any]) -> Sequence[NDArray[Any]]:
        shapes = (len(gates), 3), (len(items), 3), (len(gates), len(items)), (len(gates), len(items))
        return summing(queries, gates, items, *(np.zeros(shape, np.float32) for shape in shapes))[1:]

    return affinities


def _session(content: bytes, plan_memory: bool = False) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Idle onnxruntime threads spin. To use more cores, run more workers.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    # Planning makes a loop a fifth faster, but a plan is kept for every shape of input that the graph has met.
    options.enable_mem_pattern = plan_memory
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _as_function(session: onnxruntime.InferenceSession, inputs: Sequence[str] | None) -> Graph:
    names, outputs = ([node.name for node in nodes] for nodes in (session.get_inputs(), session.get_outputs()))
    # A graph lacks the inputs that its settings make no use of, and those that its release did not have.
    used = [((inputs or names).index(name), name) for name in names]
    return lambda *arrays: session.run(outputs, {name: arrays[at] for at, name in used})
