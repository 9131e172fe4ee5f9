"""Intervals and checks that stay valid however often they are looked at. docs/experiments.md has the method."""

import math
from collections.abc import Sequence
from typing import NamedTuple

ERROR_RATE = 0.05  # for all of an experiment's intervals together
FEWEST_USERS = 15  # with a figure that is not zero, in the smaller of two variants if they were equal
HIGHEST_LIFT = 999  # it stands for any more, as when the first variant has nothing
# Intervals close in soonest on differences of these sizes, each with its share of the error rate: a gain, and a break.
_LIKELY_DIFFERENCES = {0.1: 0.8, 1.0: 0.2}
_FEWEST_CAPPED, _CAPPED_SHARE = 10, 0.01
_SPLIT_ODDS = 1000  # so a sound split is warned of in one experiment of a thousand, at most


class Sums(NamedTuple):
    """One figure, such as clicks, over a variant's users."""

    users: float
    nonzero: float  # how many users have any
    total: float
    squares: float  # the sum of the square of each user's figure

    @property
    def mean(self) -> float:
        return self.total / self.users

    @property
    def variance(self) -> float:
        return self.squares / self.users - self.mean**2


class Interval(NamedTuple):
    estimate: float | None
    low: float | None = None
    high: float | None = None


def most_capped(nonzero: float) -> float:
    """How many of the users who have a figure may have theirs capped."""
    return min(max(_FEWEST_CAPPED, _CAPPED_SHARE * nonzero), nonzero / 2)


def lift(first: Sums, other: Sums, error_rate: float) -> Interval:
    """The other's mean for a user, relative to the first's, less 1. It has no bounds until there is enough data.

    They come from the confidence sequence of the mixture sequential probability ratio test (Johari et al., 2017), for
    the difference of the means.
    """
    both = Sums(*map(sum, zip(first, other, strict=True)))
    if not (first.users and other.users and both.total > 0):
        return Interval(None)

    def as_lift(difference: float) -> float:
        """Given the difference of the two means, over the mean of both."""
        first_mean = 1 - difference * other.users / both.users
        return min(max(difference / first_mean, -1), HIGHEST_LIFT) if first_mean > 0 else HIGHEST_LIFT

    difference = (other.mean - first.mean) / both.mean
    if both.nonzero * min(first.users, other.users) / both.users < FEWEST_USERS:
        return Interval(as_lift(difference) if first.nonzero else None)
    # A small variant may not have met the rare big spender yet, so it is taken to vary at least as much as both do.
    least = max(both.variance, both.mean**2 / both.users)
    variance = sum(max(sums.variance, least) / sums.users for sums in (first, other)) / both.mean**2
    radius = min(_radius(variance, size, share * error_rate) for size, share in _LIKELY_DIFFERENCES.items())
    return Interval(as_lift(difference), as_lift(difference - radius), as_lift(difference + radius))


def _radius(variance: float, likely_difference: float, error_rate: float) -> float:
    growth = 1 + likely_difference**2 / variance
    return math.sqrt(variance * growth / (growth - 1) * (math.log(growth) - 2 * math.log(error_rate)))


def is_split_wrong(users: Sequence[float], shares: Sequence[float]) -> bool:
    """A sequential test of the counts against the shares, by a Dirichlet mixture (Lindon and Malek, 2022)."""
    pairs = [(count, share) for count, share in zip(users, shares, strict=True) if share]
    prior = [100 * share for _, share in pairs]
    mixture = _log_beta([count + weight for (count, _), weight in zip(pairs, prior, strict=True)]) - _log_beta(prior)
    return mixture - sum(count * math.log(share) for count, share in pairs) > math.log(_SPLIT_ODDS)


def _log_beta(weights: Sequence[float]) -> float:
    return sum(map(math.lgamma, weights)) - math.lgamma(sum(weights))
