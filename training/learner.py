"""A network being trained on some histories, an epoch at a time."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from model.errors import SplitrecError
from model.network.items import Content
from model.network.network import Network
from model.network.state import State
from model.runtime.outlook import NEVER
from model.settings import Settings
from training.content import topics_of
from training.histories import Histories
from training.losses import PredictionLoss, Samples
from training.rewards import fit_rewards, responsibilities, returns, shaping_rewards
from training.rollout import Carry, Events, roll_out
from training.suiting import clock_of, suited
from training.windows import Window, windows


class Learner:
    """`averaged` follows the trained network's weights at a lag. It is the one to validate and to serve."""

    def __init__(
        self, histories: Histories, content: Content, features: int, settings: Settings, device: torch.device
    ) -> None:
        torch.manual_seed(settings.seed)
        settings = suited(settings, histories)
        self._settings, self._content, self._device = settings, content, device
        self._rng = np.random.default_rng(settings.seed)
        sizes = (len(histories.user_ids), len(histories.item_ids), features)
        self._network = Network(settings, clock_of(histories), *sizes).to(device)
        self.averaged = copy.deepcopy(self._network).eval().requires_grad_(False)
        self._topics = topics_of(content, features)
        self.updates = 0
        self._optimizer = torch.optim.AdamW(
            self._network.parameters(),
            settings.learning_rate,
            (0.9, 0.98),
            weight_decay=settings.weight_decay,
            fused=True,
        )

    def run_epoch(self, histories: Histories, on_batch: Callable[[float], None]) -> float:
        """Train on every event once. Reports the share done as it goes, and gives the mean prediction loss."""
        predict = PredictionLoss(histories, self._device)
        batches = list(windows(histories, self._settings, self._rng))
        carry, losses = None, []
        with _no_subnormals():
            for done, window in enumerate(batches, 1):
                if window.steps.any():
                    loss, prediction_loss, carry = self._loss(self._events(histories, window), predict, carry)
                    self._update(loss)
                    losses.append(prediction_loss)
                on_batch(done / len(batches))
        if not np.isfinite(losses).all():
            raise SplitrecError("training diverged. Try a lower learning_rate")
        return float(np.mean(losses))

    def _events(self, histories: Histories, window: Window) -> Events:
        at = window.events
        user_rows = (histories.users[at] + 1) * (self._settings.user_vector == "id")
        fields = (at, window.steps, user_rows, histories.items[at], histories.time_us[at])
        return Events(*(torch.from_numpy(field).to(self._device) for field in fields))

    def _loss(self, events: Events, predict: PredictionLoss, carry: Carry | None) -> tuple[Tensor, float, Carry]:
        settings = self._settings
        vectors, bias = self._network.items(self._content)
        items, topics = vectors.detach()[events.items], self._topics[events.items]
        rollout, carry = roll_out(self._network, events, vectors, torch.cat([items, topics], -1), carry)
        goes_on = events.steps > 0
        at = goes_on.flatten().nonzero()[:, 0]
        policy = rollout.logits[at].log_softmax(1)
        fields = (events.positions, events.steps, events.items, events.time_us)
        states = State(*(part.index_select(0, at) for part in rollout.states))
        prediction = predict(self._network, Samples(states, policy, *(f.flatten()[at] for f in fields)), vectors, bias)

        with torch.no_grad():
            excess = vectors.new_zeros(goes_on.shape).masked_scatter(goes_on, prediction.losses - prediction.baseline)
            rewards = shaping_rewards(rollout, items.flatten(0, 1), settings).view_as(excess)
            rewards += settings.fit_reward * fit_rewards(excess, goes_on)
            gains = returns(rewards, goes_on, settings.gamma)[goes_on]
            advantages = (gains - gains.mean()) / (gains.std(correction=0) + 1e-6)
        policy_loss = -(advantages * policy.gather(1, rollout.actions[at, None])[:, 0]).mean()
        target = responsibilities(prediction.evidence, rollout.sums[at, :, settings.width :], topics[goes_on], settings)
        responsibility = -(target * policy * (policy > NEVER / 2)).sum(1).mean()
        fit = prediction.losses.mean()
        loss = settings.alpha * policy_loss + (1 - settings.alpha) * (fit + settings.responsibility * responsibility)
        return loss, fit.item(), carry

    def _update(self, loss: Tensor) -> None:
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), 5.0, foreach=True)
        self._optimizer.step()
        self.updates += 1
        # The average reaches back about a quarter of the training so far.
        weight = min(1.0, 4 / self.updates)
        with torch.no_grad():
            for average, current in zip(self.averaged.parameters(), self._network.parameters(), strict=True):
                average.lerp_(current, weight)


@contextmanager
def _no_subnormals() -> Iterator[None]:
    """A softmax's tiniest shares would otherwise slow a CPU's products many times over."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
