"""The sequential intervals and the check of the split, on simulated experiments."""

from collections import Counter

import numpy as np
import pytest

from benchmarks.experiments import Shop, false_verdicts, planted
from splitrec.service.experiments.activity import Activity, Entry
from splitrec.service.experiments.results import results_of
from splitrec.service.experiments.scenario import Experiment
from splitrec.service.experiments.statistics import Sums, is_split_wrong, lift
from splitrec.service.experiments.totals import total_name


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.9, 0.1]])
def test_equal_variants_are_seldom_told_apart_however_often_one_looks(shares):
    assert false_verdicts(Shop(shares, sigma=2, is_dirty=True), runs=40, users=5000, looks=12)["share"] <= 0.05


def test_a_planted_lift_is_covered_and_found_and_a_broken_variant_soon():
    found = planted(Shop(sigma=1, lift=0.3), runs=10, users=20_000, looks=25)
    assert min(figure["covered"] for figure in found.values()) >= 0.9
    assert found["clicks"]["most"] < 10_000
    assert planted(Shop(lift=-1), runs=10, users=600, looks=15)["clicks"]["most"] < 400


def test_an_interval_worked_out_on_paper():
    """The difference over the mean has a variance of 0.01, so the radius is √(0.01 · 2 · (ln 2 − 2 ln 0.04)) = 0.3776.

    The wider mixture's is √(0.01 · 1.01 · (ln 101 − 2 ln 0.01)) = 0.3737, which is the less.
    """
    half = Sums(users=200, nonzero=100, total=100, squares=100)
    assert lift(half, half, 0.05) == pytest.approx((0, -0.3737 / 1.18685, 0.3737 / 0.81315), abs=1e-3)


def test_few_users_give_no_interval_but_a_variant_with_nothing_does():
    few, many, none = Sums(1000, 14, 14, 14), Sums(1000, 300, 300, 300), Sums(1000, 0, 0, 0)
    assert (lift(none, few, 0.05), lift(few, none, 0.05)) == ((None, None, None), (-1, None, None))
    assert lift(many, none, 0.05).high < -0.5 < 1 < lift(none, many, 0.05).low


@pytest.mark.parametrize("variant", [0, 1])
def test_no_one_user_decides_or_undoes_a_verdict(variant):
    def finding(clicking, extreme):
        totals = Counter()
        entries = [Entry(0, at, 1, int(user < clicking[at]), is_banded=True) for at in (0, 1) for user in range(1000)]
        for entry in [*entries, Entry(0, variant, 1, extreme, is_banded=True)]:
            totals.update({total_name(*name): amount for name, amount in Activity({"": entry}).totals().items()})
        return results_of(Experiment("", 0, [("a", 0.5), ("b", 0.5)]), totals).variants[1].lift["clicks"].finding

    assert [finding(clicking, 3000) for clicking in ((200, 200), (200, 400), (400, 200))] == [
        "unclear",
        "better",
        "worse",
    ]


def test_a_skewed_split_is_noticed_and_a_fair_one_is_not():
    assert is_split_wrong([10_000, 9000], [0.5, 0.5])
    for first in (np.random.default_rng(0).random((50, 20_000)) < 0.2).cumsum(1):
        assert not any(
            is_split_wrong([first[at], at + 1 - first[at], 0], [0.2, 0.8, 0]) for at in range(0, 20_000, 400)
        )
