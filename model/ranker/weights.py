"""The ranker's network: a linear term, and two hidden layers beside it. Training and serving run this one function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import orjson

from splitrec.model.arrays import Floats
from splitrec.model.counts.trends import HALF_LIVES_S

Rectify = Callable[[Any, Any], Any]  # a layer's outputs from its sums and its biases


def _rectify(sums: Any, biases: Any) -> Any:
    return (sums + biases).clip(min=0)


class Layers(NamedTuple):
    """These are torch tensors in training, and numpy arrays in serving."""

    linear: Any  # [F]
    first: Any  # [F, H]
    first_bias: Any
    second: Any  # [H, H']
    second_bias: Any
    output: Any  # [H']

    def scores(self, features: Any, rectify: Rectify = _rectify) -> Any:
        """[...] from features [..., F]."""
        return features @ self.linear + self.of_sums(features @ self.first, rectify)

    def of_sums(self, sums: Any, rectify: Rectify = _rectify) -> Any:
        """[...] what the hidden layers add, given the features' products [..., H] with the first one's weights."""
        return rectify(rectify(sums, self.first_bias) @ self.second, self.second_bias) @ self.output


@dataclass(frozen=True)
class RankerWeights:
    names: list[str]  # of the features, each as "group: name"
    layers: Layers
    # The total of all items' live counts in the cases that it was fitted on, by half-life. Zeros stand for any.
    usual_totals: Floats = field(default_factory=lambda: np.zeros(len(HALF_LIVES_S), np.float32))

    @staticmethod
    def summing(weights: Mapping[str, float]) -> "RankerWeights":
        """A ranker that only adds these features up."""
        hidden = (np.zeros(shape, np.float32) for shape in [(len(weights), 0), 0, (0, 0), 0, 0])
        return RankerWeights(list(weights), Layers(np.array(list(weights.values()), np.float32), *hidden))

    @property
    def is_learned(self) -> bool:
        return len(self.layers.output) > 0

    @cached_property
    def groups(self) -> list[str]:
        """Each feature's group."""
        return [name.partition(":")[0] for name in self.names]

    def with_features(self, names: list[str]) -> "RankerWeights":
        """The same network on these features. One that it lacks gets weights of zero."""
        places = [self.names.index(name) if name in self.names else -1 for name in names]
        linear = np.pad(self.layers.linear, (0, 1))[places]
        first = np.pad(self.layers.first, ((0, 1), (0, 0)))[places]
        return replace(self, names=names, layers=self.layers._replace(linear=linear, first=first))

    def pack(self) -> bytes:
        layers = {name: np.ascontiguousarray(array) for name, array in self.layers._asdict().items()}
        stored = {"features": self.names, "usual_totals": self.usual_totals, **layers}
        return orjson.dumps(stored, option=orjson.OPT_SERIALIZE_NUMPY)

    @staticmethod
    def unpack(data: bytes) -> "RankerWeights":
        stored = orjson.loads(data)
        layers = Layers(*(np.array(stored[name], np.float32) for name in Layers._fields))
        layers = layers._replace(second=layers.second.reshape(len(layers.first_bias), len(layers.second_bias)))
        return RankerWeights(stored["features"], layers, np.array(stored["usual_totals"], np.float32))


@cache
def built_in_weights() -> RankerWeights:
    """For a service with no model, a log that is too small to fit on, and a bundle from before the ranker."""
    return RankerWeights.unpack(resources.files(__package__).joinpath("built_in.json").read_bytes())


def network_alone(with_bias: bool = True) -> RankerWeights:
    """The score that the network is trained on. The paper's has no bias."""
    return RankerWeights.summing({"interests: affinity": 1, "repeat: mass": 1, "popularity: bias": float(with_bias)})
