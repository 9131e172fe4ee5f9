"""The weights with which live counts enter the score. docs/method.md has the equations."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import orjson

from splitrec.model.live.trends import DAYS_60, HALF_LIVES_S, HOURS_12, MINUTES_30, PAIR_HALF_LIVES_S

FEATURES = len(HALF_LIVES_S) + 1  # the logarithm of each count, and whether the item is new to the model
HIDDEN = 8
RECENT_EVENTS = 5  # the followers of so many of a user's newest events gain
PAIR_PRIOR = 2  # added to the total that a pair's count is a share of, so that one pair of one is not a certainty


def _zeros(*shape: int) -> Callable[[], Any]:
    return lambda: np.zeros(shape, np.float32)


@dataclass(frozen=True)
class LiveWeights:
    """Training gives the arrays as tensors, and the methods torch as their library."""

    # A small network turns an item's counts into two numbers: a shift of the model's score, and the crowd's score.
    linear: Any = field(default_factory=_zeros(FEATURES, 2))
    hidden: Any = field(default_factory=_zeros(FEATURES, HIDDEN))
    hidden_bias: Any = field(default_factory=_zeros(HIDDEN))
    output: Any = field(default_factory=_zeros(HIDDEN, 2))
    crowd_bias: Any = field(default_factory=_zeros(1))
    # The logarithm of each kind of pair's weight, by direction and half-life.
    pairs: Any = field(default_factory=_zeros(2, len(PAIR_HALF_LIVES_S)))
    # How an event's weight falls with its place in the history, and with its age.
    recency: Any = field(default_factory=_zeros(2))
    follower_power: Any = field(default_factory=_zeros(1))
    # The total of all items' counts, by half-life, when the weights were fitted. It is zero if they were not.
    usual_totals: Any = field(default_factory=_zeros(len(HALF_LIVES_S)))

    @property
    def is_fitted(self) -> bool:
        return bool(self.usual_totals.any())

    def of_items(self, counts: Any, is_new: Any, library: ModuleType = np) -> tuple[Any, Any]:
        """The shifts and the crowd's scores [...] of items with these counts [..., half-lives].

        As an item's counts decay to nothing, its shift goes to zero, and the crowd's score to minus infinity.
        """
        logs, is_new = library.log1p(counts), is_new[..., None]
        blank = is_new * self.hidden[-1] + self.hidden_bias
        outputs = logs @ self.linear[:-1] + library.tanh(logs @ self.hidden[:-1] + blank) @ self.output
        presence = (2 * counts[..., DAYS_60]).clip(1e-30, 1)
        of_kind = is_new * self.linear[-1]
        shifts = outputs[..., 0] - library.tanh(blank) @ self.output[:, 0] + presence * of_kind[..., 0]
        return shifts, outputs[..., 1] + of_kind[..., 1] + self.crowd_bias + library.log(presence)

    def of_events(self, events_ago: Any, age_s: Any, library: ModuleType = np) -> Any:
        """How much the followers of each past event count."""
        return 10 * library.exp(
            self.recency[0] * library.log(events_ago) + self.recency[1] * library.log1p(age_s / 600)
        )

    def follower_gain(self, amounts: Any, library: ModuleType = np) -> Any:
        return abs(self.follower_power) * library.log1p(amounts)

    def pack(self) -> bytes:
        return orjson.dumps(asdict(self), option=orjson.OPT_SERIALIZE_NUMPY)

    @staticmethod
    def unpack(data: bytes) -> "LiveWeights":
        return LiveWeights(**{name: np.array(values, np.float32) for name, values in orjson.loads(data).items()})


def cautious_weights() -> LiveWeights:
    """The weights of a model whose log could not teach better ones. They leave its own scores as they are.

    The crowd's score is roughly a log-probability: 1 in 700 for an item that one user has just had, and 1 in 13 for one
    that twenty have.
    """
    weights = LiveWeights()
    weights.hidden[[MINUTES_30, HOURS_12], 0], weights.output[0, 1], weights.crowd_bias[0] = 0.15, 7.5, -8
    weights.pairs[:], weights.recency[:], weights.follower_power[0] = -1, (-1, -0.3), 1
    return weights
