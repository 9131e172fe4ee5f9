"""What the network learns of events' types and values. A model of a log without them has none of this."""

import torch
from torch import Tensor, nn


class EventEmbedding(nn.Module):
    """Scales and shifts an item's vector. At first it changes nothing, so every event starts out alike."""

    def __init__(self, width: int, types: int) -> None:
        super().__init__()
        # The first column is the change of scale, and the rest is the shift.
        self.of_type = nn.Parameter(torch.zeros(types, 1 + width))
        self.of_value = nn.Parameter(torch.zeros(types, 1 + width))

    def forward(self, items: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        change = self.of_type.index_select(0, rows) + values[:, None] * self.of_value.index_select(0, rows)
        return items * (1 + change[:, :1]) + change[:, 1:]
