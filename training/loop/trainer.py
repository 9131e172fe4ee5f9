"""The trainer, which owns a network and its optimizer and runs one epoch at a time."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from splitrec.model.arrays import Floats
from splitrec.model.errors import SplitrecError
from splitrec.model.network.items import Content
from splitrec.model.network.network import Network
from splitrec.training.data.histories import Histories
from splitrec.training.data.windows import Spans, Window, windows
from splitrec.training.features.content import topics_of
from splitrec.training.loop import distributed
from splitrec.training.loop.embeddings import BETAS, Embeddings
from splitrec.training.loop.losses import PredictionLoss
from splitrec.training.loop.objective import window_loss
from splitrec.training.loop.rollout import Events, LaneState

Snapshot = dict[str, Any]

# With sparse updates, a pass over the whole table after every update would cost more than the update.
_SPARSE_AVERAGING_UPDATES = 16


class _DenseWeights(nn.Module):
    """The weights whose gradients DistributedDataParallel averages. Sparse tables exchange their own."""

    def __init__(self, weights: list[nn.Parameter]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)

    def forward(self, loss_of: Callable[..., Any], *inputs: Any) -> Any:
        return loss_of(*inputs)


class Trainer:
    """`averaged` holds a moving average of the network's weights. It is the one that is validated and served."""

    def __init__(
        self,
        network: Network,
        content: Content,
        topical: Content,
        schedule: Callable[[int], float] = lambda _: 1,
    ) -> None:
        """`topical` is the part of the content that a thread should keep to.

        `schedule` gives each update's share of the learning rate.
        """
        self.network, self._schedule, settings = network, schedule, network.settings
        self._settings, self._device = settings, network.items.ids.device
        self.rng = np.random.default_rng(settings.seed)
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self._topics = topics_of(topical, len(network.items.features))
        self.averaged_share = 1 / 4  # the average spans about this share of the updates so far
        self.updates = self._averaged_updates = 0
        self._embeddings = Embeddings(self.network.items, content)
        self._tables = self._embeddings.tables
        named = self.network.named_parameters()
        self._weights = [weight for name, weight in named if not (self._tables and name.startswith("items."))]
        self._dense: nn.Module = _DenseWeights(self._weights)
        if distributed.size() > 1:
            self._dense = DistributedDataParallel(self._dense, find_unused_parameters=True)
        self._optimizer = torch.optim.AdamW(
            self._weights, settings.learning_rate, BETAS, weight_decay=settings.weight_decay, fused=True
        )

    def run_epoch(
        self, histories: Histories, spans: Spans, on_batch: Callable[[float], None], weights: Floats | None = None
    ) -> float:
        """Train on each span once, reporting the share done after each batch. Return the mean prediction loss.

        `weights` has one for each event of the histories.
        """
        if distributed.size() > 1:
            torch.manual_seed(self._settings.seed + self.updates * distributed.size() + distributed.rank())
        predict = PredictionLoss(histories, self._device, self.network.types)
        weighing = torch.as_tensor(
            np.ones(len(histories), np.float32) if weights is None else weights, device=self._device
        )
        batches = list(windows(histories, self._settings, self.rng, distributed.size(), spans))
        lane_state, losses = None, []
        with _flush_subnormals():
            for done, shares in enumerate(batches, 1):
                if all(window.steps.any() for window in shares):
                    events = self._events(histories, predict, weighing, shares[distributed.rank()])
                    loss, prediction_loss, lane_state = self._dense(self._loss, events, predict, lane_state)
                    self._update(loss)
                    losses.append(prediction_loss)
                on_batch(done / len(batches))
            self._average()
        if not losses:
            return 0.0
        mean = float(np.mean(distributed.gather(torch.stack(losses).mean().item())))
        if not np.isfinite(mean):
            raise SplitrecError("training diverged. Try a lower learning_rate")
        return mean

    def snapshot(self) -> Snapshot:
        parts = {
            "network": self.network.state_dict(),
            "averaged": self.averaged.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "tables": [table.state for table in self._tables],
            "order": self.rng.bit_generator.state,
            "updates": self.updates,
        }
        return copy.deepcopy(parts)

    def restore(self, snapshot: Snapshot) -> None:
        self.network.load_state_dict(snapshot["network"])
        self.averaged.load_state_dict(snapshot["averaged"])
        self._optimizer.load_state_dict(snapshot["optimizer"])
        for table, state in zip(self._tables, snapshot["tables"], strict=True):
            table.state = {name: values.to(self._device) for name, values in state.items()}
        self.rng.bit_generator.state = snapshot["order"]
        self.updates = self._averaged_updates = snapshot["updates"]

    def _events(self, histories: Histories, predict: PredictionLoss, weights: Tensor, window: Window) -> Events:
        user_rows = (histories.users[window.events] + 1) * (self._settings.user_vector == "id")
        at, steps, rows = torch.from_numpy(np.stack([window.events, window.steps, user_rows])).to(self._device)
        return Events(at, steps, rows, predict.items[at], predict.time_us[at], weights[at])

    def _loss(
        self, events: Events, predict: PredictionLoss, lane_state: LaneState | None
    ) -> tuple[Tensor, Tensor, LaneState]:
        return window_loss(self.network, self._embeddings, events, self._topics, predict, lane_state)

    def _update(self, loss: Tensor) -> None:
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._weights, 5.0, foreach=True)
        self.updates += 1
        self._optimizer.param_groups[0]["lr"] = rate = self._settings.learning_rate * self._schedule(self.updates)
        self._optimizer.step()
        for table in self._tables:
            table.step(self.updates, rate)
        if not self._tables or self.updates % _SPARSE_AVERAGING_UPDATES == 0:
            self._average()

    @torch.no_grad()
    def _average(self) -> None:
        if self.updates > self._averaged_updates:
            weight = 1 - max(0, 1 - 1 / (self.averaged_share * self.updates)) ** (self.updates - self._averaged_updates)
            for average, current in zip(self.averaged.parameters(), self.network.parameters(), strict=True):
                average.lerp_(current, weight)
            self._averaged_updates = self.updates


@contextmanager
def _flush_subnormals() -> Iterator[None]:
    """Treat subnormal floats as zero. A softmax produces them, and they slow a CPU's products many times over."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
