"""Writing a trained model as a bundle, with its network exported to ONNX graphs."""

import copy
import io
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import orjson
import torch
from numpy.typing import NDArray
from safetensors.numpy import save

from splitrec.model.bundle import bundle
from splitrec.model.bundle.manifest import TYPES
from splitrec.model.history import History
from splitrec.model.inference.event_inputs import NO_TYPES
from splitrec.model.inference.graphs import GRAPH_INPUTS, REPLAY, Graph, load_graphs
from splitrec.model.inference.runtime import Runtime
from splitrec.model.network.operations import OPERATIONS, Operation, eager_graphs
from splitrec.model.policy import DEFAULT_POLICY
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.training.export.indexing import write_index
from splitrec.training.export.replay import can_replay, replay_graph
from splitrec.training.trained import Trained

# Which of an input's leading axes vary; any other input has just the batch axis.
_AXES = {"items": "N"}


def write_bundle(trained: Trained, folder: Path) -> None:
    settings, types, files = trained.network.settings, trained.network.types, _graph_files(trained)
    files |= {bundle.USERS: orjson.dumps(trained.users), bundle.FEATURES: orjson.dumps(trained.features)}
    files[bundle.WEIGHTS] = save(trained.weights)
    if types != NO_TYPES:
        files[TYPES] = orjson.dumps(asdict(types))
    if trained.ranker:
        files[bundle.RANKER] = trained.ranker.pack()
    files |= {name: packed for name, packed in zip(bundle.LOG_COUNTS, trained.log_counts, strict=True) if packed}
    files[bundle.POLICY] = DEFAULT_POLICY.model_dump_json(indent=2).encode()
    files[bundle.HABITS] = trained.habits.model_dump_json().encode()
    with bundle.new_bundle(folder, settings, trained.report) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
        # This also ensures that no good bundle is replaced by one that onnxruntime refuses.
        graphs = load_graphs(files.__getitem__, files)
        write_index(draft, Runtime(graphs, trained.tables, trained.catalog, settings, [], types, trained.weights))
        bundle.write_items(draft, trained.catalog, trained.tables)
        if trained.type_popularity.size:
            bundle.write_arrays(draft, {bundle.TYPE_POPULARITY: trained.type_popularity})
        bundle.write_arrays(draft, trained.for_warm_start)
        if trained.partners:
            bundle.write_partners(draft, trained.partners)


def exported_pipeline(trained: Trained) -> Pipeline:
    """A pipeline of the graphs that a bundle would have, with no index."""
    files = _graph_files(trained)
    return trained.pipeline_with(load_graphs(files.__getitem__, files))


def _graph_files(trained: Trained) -> dict[str, bytes]:
    network = trained.network if trained.network.items.ids.is_cpu else copy.deepcopy(trained.network).cpu()
    examples = _example_inputs(replace(trained, network=network))
    files = {
        f"{name}.onnx": _export(operation(network), GRAPH_INPUTS[name], examples[name])
        for name, operation in OPERATIONS.items()
    }
    if can_replay(network.settings):
        files[REPLAY] = replay_graph(trained.weights, network.settings, network.tracker.time_encoding)
    return files


def _example_inputs(trained: Trained) -> dict[str, tuple[NDArray[Any], ...]]:
    """Record the inputs of each graph in a small run. It has two users, so that no axis is mistaken for a broadcast."""
    examples = {}

    def recording(name: str, graph: Graph) -> Graph:
        def run(*arrays: NDArray[Any]) -> Any:
            examples[name] = arrays
            return graph(*arrays)

        return run

    graphs = {name: recording(name, graph) for name, graph in eager_graphs(trained.network).items()}
    runtime = Runtime(graphs, trained.tables, trained.catalog, trained.network.settings)
    histories = [History(np.arange(2), np.arange(2))] * 2
    states, allocations = runtime.advance(runtime.start(["", ""]), histories)
    threads = [allocated.threads for allocated in allocations]
    batch = runtime.finished(
        runtime.query(states, histories, threads, np.arange(2), np.ones(2, bool), np.zeros(2, int))
    )
    graphs["score"](batch.queries, batch.gates, trained.tables.vectors)
    return examples


def _export(operation: Operation, names: tuple[str, ...], example: tuple[NDArray[Any], ...]) -> bytes:
    """Trace an operation into an ONNX graph.

    The TorchScript exporter takes under a second for all five, where the `torch.export` one takes over 20 s. A trace
    fixes every Python value, so the network must not branch on a tensor or call `len` on one.
    """
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            operation.eval(),
            tuple(map(torch.tensor, example)),
            file,  # type: ignore[arg-type]  # this exporter also takes an open file
            input_names=list(names),
            dynamic_axes={name: dict(enumerate(_AXES.get(name, "B"))) for name in names},
            opset_version=18,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    # The trace loses track of which axes are the batch. onnxruntime reuses buffers only where it knows that.
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return onnx.shape_inference.infer_shapes(model, data_prop=True).SerializeToString()
