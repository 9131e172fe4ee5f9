"""The weights of the two count-based terms in the score: item-to-item neighbors, and popularity trends.

They are fitted on validation events, because on training events the counts would include the target.
"""

import torch
from torch import Tensor, nn

from splitrec.model.history import SAME_VISIT_S
from splitrec.model.inference.query import PULLING_EVENTS
from splitrec.model.network.time_encoding import TimeEncoding, gap_s

PULL_KINDS = 4


class Blend(nn.Module):
    pull_weights: Tensor
    trend_weight: Tensor
    end_us: Tensor  # when the training log ends
    half_life_s: Tensor

    def __init__(self, time_encoding: TimeEncoding) -> None:
        super().__init__()
        self.time_encoding = time_encoding
        self.register_buffer("pull_weights", torch.zeros(PULL_KINDS))
        self.register_buffer("trend_weight", torch.zeros(()))
        self.register_buffer("end_us", torch.zeros((), dtype=torch.long))
        self.register_buffer("half_life_s", torch.ones(()))

    def pull_kinds(self, age_s: Tensor, events_ago: Tensor, length: Tensor) -> Tensor:
        """Return four weightings of each past event, [H, PULL_KINDS]: uniform, by order, by age, and same visit."""
        share = length.clamp(max=PULLING_EVENTS).rsqrt()
        by_age = share / (1 + age_s * (20 / self.time_encoding.scale_s))
        return torch.stack([share, 1 / events_ago, by_age, share * (age_s < SAME_VISIT_S)], -1)

    def freshness(self, time_us: Tensor) -> Tensor:
        """Return the trends' decay factor [B]. It is 1 from the end of the training log on, and less before."""
        return torch.pow(0.5, gap_s(self.end_us, time_us) / self.half_life_s)

    def term_weights(self, time_us: Tensor) -> Tensor:
        """Return the weights [B, 3] of an item's bias, log count and trend in its score."""
        trend = self.trend_weight * self.freshness(time_us)
        return torch.stack([torch.ones_like(trend), torch.zeros_like(trend), trend], 1)
