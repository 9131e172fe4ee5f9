"""The sequential intervals and the check of the split, on simulated experiments."""

import numpy as np
import pytest

from benchmarks.experiments import false_verdicts, planted
from splitrec.service.experiments.statistics import Sums, is_split_wrong, lift


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.9, 0.1]])
def test_equal_variants_are_seldom_told_apart_however_often_one_looks(shares):
    assert false_verdicts(shares, sigma=2, runs=150, users=5000, looks=40)["share"] <= 0.05


def test_a_planted_lift_is_covered_and_found():
    found = planted(runs=20, users=20_000, looks=30, lift=0.3)
    assert min(own["covered"] for own in found.values()) >= 0.95
    assert found["clicks"]["most"] < 10_000


def test_an_interval_worked_out_on_paper():
    """Each arm's variance of the log mean is 0.005, so the radius is √(0.01 · 2 · (ln 2 − 2 ln 0.05)) = 0.3656."""
    half = Sums(users=200, nonzero=100, total=100, squares=100)
    assert lift(half, half, 0.05) == pytest.approx((0, np.exp(-0.3656) - 1, np.exp(0.3656) - 1), abs=1e-3)


def test_few_users_or_none_give_no_interval():
    few, none = Sums(1000, 29, 29, 29), Sums(1000, 0, 0, 0)
    assert lift(few, Sums(1000, 290, 290, 290), 0.05) == (pytest.approx(9), None, None)
    assert (lift(none, few, 0.05), lift(few, none, 0.05)) == ((None, None, None), (-1, None, None))


def test_a_skewed_split_is_noticed_and_a_fair_one_is_not():
    assert is_split_wrong([10_000, 9000], [0.5, 0.5])
    for first in (np.random.default_rng(0).random((50, 20_000)) < 0.2).cumsum(1):
        assert not any(
            is_split_wrong([first[at], at + 1 - first[at], 0], [0.2, 0.8, 0]) for at in range(0, 20_000, 400)
        )
