"""Intervals and checks that stay valid however often they are looked at. docs/experiments.md has the method."""

import math
from collections.abc import Sequence
from typing import NamedTuple

ERROR_RATE = 0.05  # for all of an experiment's intervals together
FEWEST_USERS = 30  # with a figure that is not zero, in each of two variants
_LIKELY_LIFT = 0.1  # intervals close in soonest on a lift of about this size
_SPLIT_ODDS = 1000  # so a sound split is warned of in one experiment of a thousand, at most


class Sums(NamedTuple):
    """One figure, such as clicks, over a variant's users."""

    users: float
    nonzero: float  # how many users have any
    total: float
    squares: float  # the sum of the square of each user's figure

    @property
    def relative_variance(self) -> float:
        """The variance of a user's figure, over the square of its mean."""
        return max(self.users * self.squares / self.total**2 - 1, 1 / self.users)


class Interval(NamedTuple):
    estimate: float | None
    low: float | None = None
    high: float | None = None


def lift(first: Sums, other: Sums, error_rate: float) -> Interval:
    """The other's mean for a user, relative to the first's, less 1. It has no bounds until there is enough data.

    It is the confidence sequence of the mixture sequential probability ratio test (Johari et al., 2017), for the
    logarithm of the ratio.
    """
    if not (first.nonzero and other.users and first.total > 0):
        return Interval(None)
    ratio = other.total / other.users / (first.total / first.users)
    if min(first.nonzero, other.nonzero) < FEWEST_USERS or ratio <= 0:
        return Interval(ratio - 1)
    # A small variant may not have met the rare big spender yet, so it is taken to vary at least as much as both do.
    pooled = Sums(*map(sum, zip(first, other, strict=True))).relative_variance
    variance = sum(max(own.relative_variance, pooled) / own.users for own in (first, other))
    growth = 1 + _LIKELY_LIFT**2 / variance
    radius = math.sqrt(variance * growth / (growth - 1) * (math.log(growth) - 2 * math.log(error_rate)))
    return Interval(ratio - 1, ratio * math.exp(-radius) - 1, ratio * math.exp(min(radius, 50)) - 1)


def is_split_wrong(users: Sequence[float], shares: Sequence[float]) -> bool:
    """A sequential test of the counts against the shares, by a Dirichlet mixture (Lindon and Malek, 2022)."""
    pairs = [(count, share) for count, share in zip(users, shares, strict=True) if share]
    prior = [100 * share for _, share in pairs]
    mixture = _log_beta([count + weight for (count, _), weight in zip(pairs, prior, strict=True)]) - _log_beta(prior)
    return mixture - sum(count * math.log(share) for count, share in pairs) > math.log(_SPLIT_ODDS)


def _log_beta(weights: Sequence[float]) -> float:
    return sum(map(math.lgamma, weights)) - math.lgamma(sum(weights))
