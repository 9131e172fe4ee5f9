"""Functions of each of an array's values, for which numpy is slow. Logarithms are read off a float's bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints
from splitrec.model.compiling import FloatMatrix, inlined, kernel

_BITS_OF_ONE, _LEAST_BITS = np.float32(127 * 2**23), np.float32(2**23)
_BITS_PER_NAT, _NATS_PER_BIT = np.float32(2**23 / np.log(2)), np.float32(np.log(2) / 2**23)
_BITS_OF_ROOT_HALF = np.float32(0.5**0.5).view(np.int32)
_ZERO, _ONE, _LOG_2 = np.float32(0), np.float32(1), np.float32(np.log(2))
_NO_BIAS, _REPEATS = np.zeros(32, np.float32), 8
_SERIES = tuple(np.float32(2 / power) for power in (1, 3, 5, 7))


def log1p(values: NDArray[Any], scale: float = 1.0) -> Floats:
    """log(1 + scale × value), or 0 for a negative value. It is as exact as numpy's, in a fraction of the time."""
    return flat_log1p(values.ravel(), scale).reshape(values.shape)


@kernel
def flat_log1p(values: Floats, scale: float) -> Floats:
    """A power of two is split off. The rest is near 1, where the series for 2 artanh((x - 1) / (x + 1)) is short."""
    found = np.empty(len(values), np.float32)
    for at in range(len(values)):
        bits = np.float32(_ONE + (values[at] * scale if values[at] > _ZERO else _ZERO)).view(np.int32)
        power = np.int32(np.int32(bits - _BITS_OF_ROOT_HALF) >> 23)
        rest = np.int32(bits - np.int32(power << 23)).view(np.float32)
        ratio = (rest - _ONE) / (rest + _ONE)
        square = ratio * ratio
        series = _SERIES[0] + square * (_SERIES[1] + square * (_SERIES[2] + square * _SERIES[3]))
        found[at] = np.float32(power) * _LOG_2 + ratio * series
    return found


def rectified(values: Floats, biases: Floats = _NO_BIAS) -> Floats:
    """max(value + bias, 0), with a bias for each place along the last axis."""
    return flat_rectified(values.ravel(), biases).reshape(values.shape)


@kernel
def flat_rectified(values: Floats, biases: Floats) -> Floats:
    found = np.empty(len(values), np.float32)
    repeated = np.empty(len(biases) * _REPEATS, np.float32)  # so that the inner loop is long
    for at in range(len(repeated)):
        repeated[at] = biases[at] if at < len(biases) else repeated[at - len(biases)]
    for start in range(0, len(values), max(len(repeated), 1)):
        some, own = values[start : start + len(repeated)], found[start : start + len(repeated)]
        for at in range(len(some)):
            total = some[at] + repeated[at]
            own[at] = total if total > _ZERO else _ZERO
    return found


@inlined
def rough_exp(value: Any) -> Any:
    """A float's bits, read as an integer, are about a linear function of its logarithm (Schraudolph, 1999)."""
    return np.int32(max(value * _BITS_PER_NAT + _BITS_OF_ONE, _LEAST_BITS)).view(np.float32)


@inlined
def rough_log(value: Any) -> Any:
    """The inverse of `rough_exp`."""
    return (np.float32(np.float32(value).view(np.int32)) - _BITS_OF_ONE) * _NATS_PER_BIT


@kernel
def rough_logsumexp(products: FloatMatrix, gates: Floats, bounds: Ints, offsets: Floats) -> Floats:
    """[users, N] over each user's rows of the products, plus their gates; and then plus the offsets.

    It is right to within 0.07. No product exceeds the sharpness, so nothing overflows.
    """
    scores = np.zeros((len(bounds) - 1, len(offsets)), np.float32)
    for user in range(len(scores)):
        peak = np.float32(-np.inf)
        for slot in range(bounds[user], bounds[user + 1]):
            peak = max(peak, gates[slot])
        sums = scores[user]
        for slot in range(bounds[user], bounds[user + 1]):
            own, shift = products[slot], gates[slot] - peak
            for item in range(len(sums)):
                sums[item] += rough_exp(own[item] + shift)
        for item in range(len(sums)):
            sums[item] = rough_log(sums[item]) + peak + offsets[item]
    return scores
