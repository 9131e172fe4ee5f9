"""Time features for the network. Times stay 64-bit integers, and only the gaps between them become floats."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from splitrec.model.settings import Settings
from splitrec.model.times import SECOND_US

GAP_KNOTS = 12


def gap_s(later_us: Tensor, earlier_us: Tensor) -> Tensor:
    return (later_us - earlier_us).clamp(min=0).float() / SECOND_US


@dataclass(frozen=True)
class TimeEncoding:
    """The time scales of a training log. Gaps are measured against them, so one default suits any pace of events."""

    scale_s: float  # τ's unit: the median span of a history
    cap_s: float  # longer gaps than training saw are treated as this one

    def level(self, gap_s: Tensor) -> Tensor:
        """Map a gap to a logarithmic scale from 0 to 1."""
        return torch.log1p(gap_s.clamp(max=self.cap_s)) / math.log1p(self.cap_s)

    def knots(self, gap_s: Tensor) -> Tensor:
        """Encode a gap as interpolation weights [..., GAP_KNOTS], so that a linear layer can be nonlinear in it."""
        places = torch.arange(GAP_KNOTS, device=gap_s.device)
        return torch.relu(1 - (self.level(gap_s)[..., None] * (GAP_KNOTS - 1) - places).abs())

    def tau(self, gap_s: Tensor, settings: Settings) -> Tensor:
        delta = gap_s / self.scale_s
        if settings.tau == "exponential":
            return torch.exp(-float(settings.kappa3) * delta)
        if settings.tau == "linear":
            return (settings.kappa2 - float(settings.kappa1) * delta).clamp(0, 1)
        return torch.ones_like(delta)
