"""The network as the five batched operations of a bundle. Their inputs are named in model/inference/graphs.py."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from splitrec.model.inference.graphs import Graph, Graphs
from splitrec.model.network.network import Network
from splitrec.model.network.tracker import State
from splitrec.model.state_layout import FIRST_STEP
from splitrec.model.times import SECOND_US


class Operation(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network


class Init(Operation):
    def forward(self, user_rows: Tensor) -> tuple[Tensor, ...]:
        """The state before any event."""
        return tuple(self.network.tracker.start(user_rows))


class Step(Operation):
    def forward(
        self, user: Tensor, threads: Tensor, counters: Tensor, item: Tensor, index: Tensor, time_us: Tensor
    ) -> tuple[Tensor, ...]:
        """The state after the most probable action, and the arrays of the runtime's `Allocations`."""
        state = State(user, threads, counters)
        logits, similarity, tau = self.network.allocator.weigh(state, item, time_us)
        open_threads = torch.where(state.active, counters[:, :-1, FIRST_STEP], -1).float()
        state, slot = self.network.take(state, item, index, time_us, logits.argmax(1))
        thread = state.counters[..., FIRST_STEP].gather(1, slot[:, None])[:, 0]
        return *state, thread, logits.softmax(1).amax(1), torch.stack([open_threads, similarity, tau], -1)


class Query(Operation):
    def forward(
        self, user: Tensor, threads: Tensor, counters: Tensor, last_items: Tensor, time_us: Tensor, goals: Tensor
    ) -> tuple[Tensor, ...]:
        """A query and a gate for each slot and for the user."""
        return self.network.query(State(user, threads, counters), last_items, time_us, goals)


class Recall(Operation):
    def forward(
        self,
        age_us: Tensor,
        events_ago: Tensor,
        length: Tensor,
        log_count: Tensor,
        types: Tensor,
        values: Tensor,
        goals: Tensor,
    ) -> tuple[Tensor, ...]:
        """For each of H past events: how likely it makes a repeat."""
        repeats = self.network.repeats
        when = (age_us.float() / SECOND_US, events_ago.float(), length.float())
        return (torch.zeros_like(log_count) if repeats is None else repeats(*when, log_count, types, values, goals),)


class Score(Operation):
    def forward(self, queries: Tensor, gates: Tensor, items: Tensor) -> tuple[Tensor, ...]:
        """Each slot's affinity to each item [B, K + 1, N]."""
        return (self.network.head.affinities(queries, gates, items),)


OPERATIONS: dict[str, type[Operation]] = {
    "init": Init,
    "step": Step,
    "query": Query,
    "recall": Recall,
    "score": Score,
}


def eager_graphs(network: Network) -> Graphs:
    """Runs the operations in torch, so that validation ranks as the service does without an export."""
    return {name: _on_arrays(operation(network), network.items.ids.device) for name, operation in OPERATIONS.items()}


def _on_arrays(operation: Operation, device: torch.device) -> Graph:
    @torch.inference_mode()
    def run(*arrays: NDArray[Any]) -> list[NDArray[Any]]:
        return [
            output.cpu().numpy() for output in operation(*(torch.as_tensor(array, device=device) for array in arrays))
        ]

    return run
