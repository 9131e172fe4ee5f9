"""What the network learns of events' types and values. A model of a log without them has none of this."""

import torch
from torch import Tensor, nn

from splitrec.model.inference.own_items import HIDDEN, OwnItemWeights, feature_count


class EventEmbedding(nn.Module):
    """Scales and shifts an item's vector. At first it changes nothing, so every event starts out alike."""

    def __init__(self, width: int, types: int) -> None:
        super().__init__()
        # The first column is the change of scale, and the rest is the shift.
        self.of_type = nn.Parameter(torch.zeros(types, 1 + width))
        self.of_value = nn.Parameter(torch.zeros(types, 1 + width))
        features = feature_count(types)
        shapes = OwnItemWeights((types, features), (types, HIDDEN), (types, HIDDEN), (features, HIDDEN))
        for name, shape in shapes._asdict().items():  # these are fitted apart, after the last epoch
            self.register_buffer(f"own_{name}", torch.zeros(shape))

    def set_own_items(self, weights: OwnItemWeights) -> None:
        for name, weight in weights._asdict().items():
            self.get_buffer(f"own_{name}").copy_(weight)

    def forward(self, items: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        change = self.of_type.index_select(0, rows) + values[:, None] * self.of_value.index_select(0, rows)
        return items * (1 + change[:, :1]) + change[:, 1:]
