"""A GPU's side: the tables that stay on it, and running a job with one upload and one download."""

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from splitrec.model.gpu.arrays import DeviceArray, take, torch_type, wrapped
from splitrec.model.gpu.messages import Message, Model, Opening, Patch, Span, map_leaves
from splitrec.model.gpu.nearest import Scan, half_matrix
from splitrec.model.inference.event_inputs import KnownTypes
from splitrec.model.inference.knowledge import Facts
from splitrec.model.inference.query import QueryBatch
from splitrec.model.network.network import Network
from splitrec.model.network.operations import Query
from splitrec.model.network.time_scales import time_encoding_in
from splitrec.model.ranking.job import run
from splitrec.model.ranking.top_k import TopK
from splitrec.model.retrieval.batch_rules import BatchRules
from splitrec.model.retrieval.scan import leaning


def why_kernels_fail(device: str = "cuda") -> str | None:
    """Runs one small product, and returns None if it works or else torch's reason.

    `torch.cuda.is_available` is not enough: it is true of a card that is too old for this build's kernels.
    """
    try:
        ones = torch.ones(8, 8, dtype=torch.float16, device=device)
        (ones @ ones).sum().item()  # kernels fail asynchronously, and reading the result waits for them
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        return f"torch {torch.__version__} cannot run on {device}: {first_line}"
    return None


class _ModelOnCard:
    def __init__(self, model: Model, device: str) -> None:
        tables = model.vectors, model.neighbors, model.neighbor_weights
        self.vectors, self.neighbors, self.neighbor_weights = (torch.tensor(table, device=device) for table in tables)
        self.matrix = half_matrix(self.vectors)
        if model.step_graph:
            types = KnownTypes([""] * model.type_count)
            network = Network(model.settings, time_encoding_in(model.step_graph), 0, 0, 0, types)
            network.head.load_state_dict({name: torch.tensor(weight) for name, weight in model.head_weights.items()})
            self._query = Query(network).eval().to(device)

    def query(self, *inputs: Any) -> Any:
        return wrapped(self._query(*(array.tensor for array in inputs)))


class Card:
    def __init__(self, device: str) -> None:
        self.device = device
        self.models: WeakValueDictionary[str, _ModelOnCard] = WeakValueDictionary()  # those that a worker has open


class Seat:
    """One worker's place at a card. It has that worker's own facts: its live items and counts, and their columns."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._tables: dict[str, Tensor] = {}

    @torch.inference_mode()
    def answer(self, message: Opening | Message) -> bool | TopK:
        """An opening is answered with whether the card has the model."""
        return self._open(message) if isinstance(message, Opening) else self._run(message)

    def _open(self, opening: Opening) -> bool:
        model = self._card.models.get(opening.model_id)
        if not model and opening.model:
            model = self._card.models[opening.model_id] = _ModelOnCard(opening.model, self._card.device)
        if model:
            self._model, self._scorer = model, opening.scorer
        return model is not None

    def _run(self, message: Message) -> TopK:
        buffer = torch.from_numpy(message.buffer).to(self._card.device)

        def array_at(_: str, span: Span) -> DeviceArray:
            size = math.prod(span.shape) * np.dtype(span.dtype).itemsize
            return DeviceArray(buffer[span.start : span.start + size].view(torch_type(span.dtype)).view(span.shape))

        if message.facts:
            self._update(map_leaves(message.facts, Span, array_at))
        job = map_leaves(message.job, Span, array_at)
        top: Any = run(job._replace(batch=job.batch.finished(self._model.query)), self._facts, self._scorer, self._find)
        items, scores, slots, causes = (field.tensor for field in top)
        fields = torch.stack([items, scores.view(torch.int32), slots, causes]).cpu().numpy()
        return TopK(fields[0], fields[1].astype(np.int32).view(np.float32), fields[2], fields[3])

    def _update(self, changes: Any) -> None:
        model, facts = self._model, map_leaves(changes, Patch, self._patched)
        self._facts: Facts = facts._replace(
            vectors=facts.vectors._replace(bundled=DeviceArray(model.vectors)),
            neighbors=DeviceArray(model.neighbors),
            neighbor_weights=DeviceArray(model.neighbor_weights),
        )
        self._scan = Scan(facts.biases.unwrapped(self._facts), model.matrix)

    def _patched(self, name: str, patch: Any) -> DeviceArray:
        values = patch.values.tensor
        table = self._tables.get(name)
        if table is None or not len(table):
            table = values.new_empty(patch.length, *values.shape[1:])
        elif len(table) != patch.length:
            table = take(table, torch.arange(patch.length, device=table.device))
        self._tables[name] = table.index_copy_(0, patch.rows.tensor, values)
        return DeviceArray(table)

    def _find(self, batch: QueryBatch, _: Sequence[object], rules: BatchRules, count: int) -> Any:
        queries: Any = batch.queries
        return wrapped(self._scan.find(*queries.unwrapped((*leaning(batch), rules, count))))
