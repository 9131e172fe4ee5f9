"""The scoring heads, which turn threads into item scores: the default one and the paper's.

A head computes a query vector and a gate for each thread and for the user, then scores candidates with them.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from splitrec.model.catalog.item_rows import ITEM_LENGTH
from splitrec.model.inference.query import NEVER
from splitrec.model.network.allocator import Allocator
from splitrec.model.network.encoders import halves
from splitrec.model.network.items import with_length
from splitrec.model.network.products import Linear
from splitrec.model.network.time_encoding import GAP_KNOTS, TimeEncoding, gap_s
from splitrec.model.network.tracker import State
from splitrec.model.settings import Settings
from splitrec.model.state_layout import COUNT, LAST_STEP, LAST_TIME_US


def drop(values: Tensor, rate: float, training: bool) -> Tensor:
    """Apply dropout. Random numbers are most of its cost on a CPU, so each one of 64 bits is cut into four."""
    if not (training and rate):
        return values
    bits = values.new_empty(-(-values.numel() // 4), dtype=torch.long).random_(-(2**63), None)
    is_kept = bits.view(torch.int16)[: values.numel()].view_as(values) >= int(2**16 * (rate - 0.5))
    return values * is_kept.to(values.dtype).mul_(1 / (1 - rate))


class SlotFeatures(NamedTuple):
    """What the head is told of a slot besides its vectors. Each field has a last axis of its own."""

    gaps: Tensor  # the time since its last event
    counts: Tensor
    idle: Tensor  # how many of the user's events have gone elsewhere since
    is_user: Tensor


class SoftmaxHead(nn.Module):
    """score(v) = logsumexp_b(q_b · e_v + g_b) + bias_v."""

    def __init__(self, settings: Settings, time_encoding: TimeEncoding, types: int = 0) -> None:
        super().__init__()
        self.settings, self.time_encoding = settings, time_encoding
        self.dropout, self.sharpness = float(settings.dropout), float(settings.sharpness)
        width = settings.width
        self.own = Linear(2 * width + GAP_KNOTS + 3, width)
        self.shared = nn.Linear(width + GAP_KNOTS + 1, width, bias=False)
        self.output = Linear(width, width + 4)
        self.of_goal = nn.Parameter(torch.zeros(1 + types, width)) if types else None

    def query(
        self, state: State, thread_vectors: Tensor, last_items: Tensor, time_us: Tensor, goals: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return queries [B, K + 1, D] and gates [B, K + 1], given the vector of each slot's last item."""
        hidden_user, mean = halves(state.user)
        vectors = torch.cat([thread_vectors, hidden_user[:, None]], 1)
        features = self.features(state.counters, time_us)
        context = self.context(state.user_vector, features, goals)
        queries, gates = self.of_slots(vectors, last_items, features, context[:, None], mean[:, None])
        usable = torch.cat([state.active, features.is_user[:, -1] > 0], 1)
        return queries, torch.where(usable, gates, NEVER)

    def features(self, counters: Tensor, time_us: Tensor) -> SlotFeatures:
        gaps = self.time_encoding.knots(gap_s(time_us[:, None], counters[..., LAST_TIME_US]))
        # The cap keeps a history longer than any in training within the range that the network has seen.
        counts = counters[..., COUNT, None].clamp(max=100).float().log1p()
        idle = (counters[:, -1:, LAST_STEP] - counters[..., LAST_STEP])[..., None].clamp(max=100).float().log1p()
        is_user = torch.cat([torch.zeros_like(idle[:, 1:]), torch.ones_like(idle[:, :1])], 1)
        return SlotFeatures(gaps, counts, idle, is_user)

    def context(self, user_vector: Tensor, features: SlotFeatures, goals: Tensor) -> Tensor:
        """Return what all of a user's slots share, [B, D]."""
        context = self.shared(torch.cat([user_vector, features.gaps[:, -1], features.counts[:, -1]], -1))
        return context if self.of_goal is None else context + self.of_goal.index_select(0, goals)

    def of_slots(
        self, vectors: Tensor, last_items: Tensor, features: SlotFeatures, context: Tensor, mean: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the queries and gates of slots in any arrangement. Training gives it only those that are in use."""
        # The user's slot does not see the latest item. If it did, it would take over most of the threads' work.
        last_items = drop(last_items, self.dropout, self.training) * (1 - features.is_user)
        output = self.output(torch.relu(self.own(torch.cat([vectors, last_items, *features], -1)) + context))
        change, gates, a, b, c = output.split([self.settings.width, 1, 1, 1, 1], -1)
        queries = change + (1 + a) * vectors + (1 + b) * last_items + (1 + c) * mean
        queries = drop(queries, 0.4 * self.dropout, self.training)
        if self.settings.unit_vectors:
            queries = with_length(queries, self.sharpness / ITEM_LENGTH)
        return queries, gates[..., 0]

    def affinities(self, queries: Tensor, gates: Tensor, items: Tensor) -> Tensor:
        """Return each slot's affinity to each item [B, K + 1, N]."""
        return queries @ items.T + gates[..., None]


class PaperHead(nn.Module):
    """score(v) = log Σ_b π_b(v) · sigmoid(x_b · e_v), with π_b(v) the probability of allocating v to b.

    A query is x_b joined to c_b, and a gate is τ, or -1 for a free slot, or NEVER to leave a slot out.
    """

    def __init__(self, allocator: Allocator) -> None:
        super().__init__()
        # In a tuple, so that the allocator's weights are not registered twice.
        self._allocator = (allocator,)

    def query(
        self, state: State, thread_vectors: Tensor, last_items: Tensor, time_us: Tensor, goals: Tensor
    ) -> tuple[Tensor, Tensor]:
        (allocator,) = self._allocator
        user = state.user_vector[:, None]
        contexts = torch.cat([state.threads[..., : allocator.settings.width], user], 1)
        gates = torch.where(state.active, allocator.tau(state, time_us), -1)
        queries = torch.cat([torch.cat([thread_vectors, user], 1), contexts], -1)
        return queries, torch.cat([gates, torch.ones_like(gates[:, :1])], 1)

    def affinities(self, queries: Tensor, gates: Tensor, items: Tensor) -> Tensor:
        (allocator,) = self._allocator
        vectors, contexts = halves(queries)
        tau = gates[:, :-1, None]
        policy = allocator.logits(allocator.similarity_to_all(contexts, items), tau, tau >= 0)
        logits = vectors @ items.T
        parts = policy.log_softmax(1) + logits.clamp(max=0) - torch.log1p(torch.exp(-logits.abs()))
        return torch.where(gates[..., None] > NEVER, parts, NEVER)
