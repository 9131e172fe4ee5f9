"""The operations that a bundle offers. They hide the encoder and the preset from everything that uses them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

Graph = Callable[..., Sequence[NDArray[Any]]]
Graphs = Mapping[str, Graph]

_STATE = ("user", "threads", "marks")
# model.network.operations says what each takes and gives.
GRAPH_INPUTS = {
    "init": ("user_rows",),
    "step": (*_STATE, "item", "index", "time_us"),
    "query": (*_STATE, "last_items", "time_us"),
    "recall": ("age_us", "events_ago", "length", "log_count"),
    "score": ("queries", "gates", "time_us", "items", "terms", "repeat_mass", "pull"),
}


def load_graphs(folder: Path) -> Graphs:
    return {name: _load(folder / f"{name}.onnx", inputs) for name, inputs in GRAPH_INPUTS.items()}


def _load(path: Path, inputs: Sequence[str]) -> Graph:
    options = onnxruntime.SessionOptions()
    # Idle onnxruntime threads spin. To use more cores, run more workers.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
    # A graph lacks the inputs that its settings make no use of.
    used = [(inputs.index(node.name), node.name) for node in session.get_inputs()]
    return lambda *arrays: session.run(None, {name: arrays[at] for at, name in used})
