"""The policy that puts an item into one of a user's threads, or opens a new one.

training/export/replay.py repeats its mathematics and the tracker's in a faster form. Change them together.
"""

from typing import cast

import torch
from torch import Tensor, nn

from splitrec.model.inference.query import NEVER
from splitrec.model.network.items import squared_length
from splitrec.model.network.products import Linear
from splitrec.model.network.time_encoding import TimeEncoding, gap_s
from splitrec.model.network.tracker import State
from splitrec.model.settings import Settings
from splitrec.model.state_layout import COUNT, LAST_STEP, LAST_TIME_US

COSINE_WEIGHT, COSINE_OFFSET = 4, 0.2
# When a thread must be retired, each of its first few events makes it count as so many steps more recent. Otherwise a
# run of stray items would retire every interest that the user is likely to come back to.
RETAINING_EVENTS, _RETENTION_STEPS = 4, 6


class Allocator(nn.Module):
    retention_steps: Tensor  # it is stored with the weights, as bundles of format 1 have none

    def __init__(self, settings: Settings, time_encoding: TimeEncoding) -> None:
        super().__init__()
        self.settings, self.time_encoding = settings, time_encoding
        width, hidden = settings.width, settings.width // 2
        self.dist = nn.Sequential(
            Linear(3 * width, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, 1),
        )
        self.register_buffer("retention_steps", torch.tensor(_RETENTION_STEPS))

    def forward(self, state: State, item: Tensor, time_us: Tensor) -> Tensor:
        """Return the logits [B, K + 1] of joining each slot's thread and, last, of opening a new one."""
        return self.weigh(state, item, time_us)[0]

    def weigh(self, state: State, item: Tensor, time_us: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits, and the two values that they come from: each slot's similarity and τ, both [B, K]."""
        tau = self.tau(state, time_us)
        similarity = self.similarity(self.contexts(state), item[:, None])
        logits = self.logits(similarity[..., None], tau[..., None], state.active[..., None])[..., 0]
        return logits, self._of_slots(similarity), tau

    def contexts(self, state: State) -> Tensor:
        """Return each thread's context vector c_b, [B, K, D]. With fixed threads, one for an empty thread follows."""
        contexts = state.threads[..., : self.settings.width]
        return torch.cat([contexts, state.user_vector[:, None]], 1) if self.settings.fixed_threads else contexts

    def tau(self, state: State, time_us: Tensor) -> Tensor:
        return self.time_encoding.tau(gap_s(time_us[:, None], state.counters[:, :-1, LAST_TIME_US]), self.settings)

    def similarity(self, contexts: Tensor, items: Tensor) -> Tensor:
        """Apply the paper's `dist`, then a sigmoid: time decay would raise a negative similarity, not lower it."""
        product = contexts * items
        learned = self.dist(torch.cat([contexts.expand_as(product), items.expand_as(product), product], -1))[..., 0]
        return self._to_similarity(learned, product.sum(-1), contexts, items)

    def similarity_to_all(self, contexts: Tensor, items: Tensor) -> Tensor:
        """Compute `similarity` to each of N items, [B, K, N].

        Each context is folded into the first layer's weights, which avoids concatenating every context and item.
        """
        first, rest = cast(nn.Linear, self.dist[0]), self.dist[1:]
        of_context, of_item, of_product = first.weight.T.chunk(3)
        hidden = items @ (of_item + contexts[..., None] * of_product) + (contexts @ of_context + first.bias)[:, :, None]
        return self._to_similarity(rest(hidden)[..., 0], contexts @ items.T, contexts[:, :, None], items)

    def _to_similarity(self, learned: Tensor, inner_product: Tensor, contexts: Tensor, items: Tensor) -> Tensor:
        if self.settings.cosine_prior:
            # This groups similar items from the first update on. `dist` alone takes many epochs to learn that.
            cosine = inner_product * (squared_length(contexts) * squared_length(items)).rsqrt()
            learned = learned + COSINE_WEIGHT * (cosine - COSINE_OFFSET)
        return learned.sigmoid()

    def logits(self, similarity: Tensor, tau: Tensor, active: Tensor) -> Tensor:
        """Return the logits [B, K + 1, N] of the paper's ε-softmax for N items."""
        settings = self.settings
        joining = torch.where(active, self._of_slots(similarity) * tau / settings.zeta, NEVER)
        if settings.fixed_threads:
            opening = torch.where(active[:, -1:], NEVER, similarity[:, -1:] / settings.zeta)
        else:
            opening = torch.full_like(joining[:, :1], settings.epsilon / settings.zeta)
        return torch.cat([joining, opening], 1)

    def _of_slots(self, similarity: Tensor) -> Tensor:
        """Drop the empty thread's column, if there is one. In an exported graph even a full slice is a copy."""
        slots = self.settings.max_threads
        return similarity[:, :slots] if similarity.shape[1] > slots else similarity

    def slot(self, state: State, action: Tensor) -> Tensor:
        """Return the slot [B] that an action fills. A new thread takes a free slot, or that of a short and idle one."""
        counters = state.counters[:, :-1]
        counts = torch.where(counters[..., COUNT] < RETAINING_EVENTS, counters[..., COUNT], RETAINING_EVENTS)
        weakest = torch.where(state.active, counters[..., LAST_STEP] + self.retention_steps * counts, -1).argmin(1)
        return torch.where(action == self.settings.max_threads, weakest, action)
