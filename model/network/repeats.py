"""The bonus or penalty for an item that the user has already had."""

import math

import torch
from torch import Tensor, nn

from splitrec.model.history import SAME_VISIT_S
from splitrec.model.network.time_encoding import TimeEncoding
from splitrec.model.times import DAY_US, SECOND_US

_DAY_S = DAY_US / SECOND_US
_HIDDEN = 16


class Repeats(nn.Module):
    """Each past event gets a mass, and an item's bonus is the logarithm of its events' total."""

    def __init__(self, time_encoding: TimeEncoding, types: int = 0) -> None:
        super().__init__()
        self.time_encoding = time_encoding
        self.net = nn.Sequential(nn.Linear(7, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1))
        # For each type of past event and each goal, what is added to the hidden layer and, last, to the output.
        self.of_pair = nn.Parameter(torch.zeros(types, 1 + types, _HIDDEN + 1)) if types else None
        self.of_goal = nn.Parameter(torch.zeros(1 + types, _HIDDEN + 1)) if types else None
        self.of_value = nn.Parameter(torch.zeros(types, _HIDDEN + 1)) if types else None

    def forward(self, age_s: Tensor, events_ago: Tensor, length: Tensor, log_count: Tensor, *typed: Tensor) -> Tensor:
        """[H] masses, from each event's age, the history's length and how common the event's item is.

        A model with types also takes each event's type and value, and the goal of its user's request.
        """
        turn = age_s * (2 * math.pi / _DAY_S)
        features = [
            4 * self.time_encoding.level(age_s) - 2,
            (age_s < SAME_VISIT_S).float(),
            events_ago.log() / 2,
            length.log() / 2,
            log_count / 2,
            turn.cos(),  # habits keep their hour of the day and day of the week
            (turn / 7).cos(),
        ]
        first, activation, last = self.net
        hidden = first(torch.stack(features, -1))
        if self.of_pair is None or self.of_goal is None or self.of_value is None:
            output = last(activation(hidden))
        else:
            rows, values, goals = typed
            by_pair = (self.of_pair + self.of_goal).flatten(0, 1).index_select(0, rows * self.of_goal.shape[0] + goals)
            shift, offset = (by_pair + values[:, None] * self.of_value.index_select(0, rows)).split([_HIDDEN, 1], -1)
            output = last(activation(hidden + shift)) + offset
        return (4 * output[:, 0]).clamp(-20, 20).exp()
