"""Figures and splits, against answers worked out on paper."""

import math

import numpy as np
import pytest

from splitrec.training.data.splits import split_for_test
from splitrec.training.evaluation import metrics
from splitrec.training.evaluation.baselines import baseline_lists, baselines
from splitrec.training.evaluation.thread_metrics import adjusted_rand_index
from splitrec.training.features.cooccurrence import Ease
from tests.support.data import histories_from


def test_metrics():
    top = np.arange(10)
    figures = metrics.means(metrics.target_ranks([top, top, top, top, np.array([-1])], [0, 2, 6, 50, -1]))
    assert figures == pytest.approx(
        {
            "precision@5": 2 / 25,
            "recall@5": 2 / 5,
            "ndcg@5": (1 + 1 / 2) / 5,
            "mrr@5": (1 + 1 / 3) / 5,
            "precision@10": 3 / 50,
            "recall@10": 3 / 5,
            "ndcg@10": (1 + 1 / 2 + 1 / 3) / 5,
            "mrr@10": (1 + 1 / 3 + 1 / 7) / 5,
        }
    )
    assert metrics.margin(np.array([0.0, 1, 0, 1])) == pytest.approx(1.96 * math.sqrt(1 / 3) / 2)


@pytest.mark.parametrize(
    ("found", "expected"), [([5, 5, 9, 9], 1), ([0, 0, 1, 2], 4 / 7), ([0, 0, 0, 0], 0), ([0, 1, 0, 1], -0.5)]
)
def test_adjusted_rand_index(found, expected):
    assert adjusted_rand_index(np.array(found), np.array([0, 0, 1, 1])) == pytest.approx(expected)


def test_the_last_split_keeps_test_events_out_of_training():
    split = split_for_test(histories_from([[0, 1, 2], [1, 0], [3]]), "last")
    assert split.early.item_ids == ["i0", "i1", "i3"]
    assert split.early.items.tolist() == [0, 1, 1, 2]
    assert [(c.user, c.history.items.tolist(), c.target) for c in split.cases] == [
        ("u0", [0, 1], -1),
        ("u1", [1], 0),
    ]


def test_the_time_split_trains_on_nothing_as_late_as_a_test_event():
    split = split_for_test(histories_from([list(range(20))] * 5), "time")
    assert (len(split.early), len(split.cases)) == (90, 5)
    assert split.early.time_us.max() < min(case.at_us for case in split.cases)
    assert all(case.history.time_us.max() < case.at_us for case in split.cases)


def test_a_case_has_as_much_history_as_the_service_keeps():
    split = split_for_test(histories_from([[0] * 1250, [0] * 1251]), "last")
    assert [len(case.history) for case in split.cases] == [1249, 1000]


def test_baselines():
    split = split_for_test(
        histories_from([[3, 2, 3, 0], [0, 1, 9], [0, 1, 9], [0, 9], [2, 4, 9], [2, 4, 9], [0, 9]]), "last"
    )
    scorers, case = baselines(split.early), split.cases[:1]
    assert baseline_lists(scorers["popularity"], case, True)[0].tolist() == [0, 2, 1, 3, 4]
    assert baseline_lists(scorers["own counts"], case, True)[0].tolist()[:3] == [3, 2, 0]
    assert baseline_lists(scorers["item-to-item"], case, False)[0].tolist() == [4, 0, 1]


def test_neighbors_are_ridge_regressions_of_each_item_on_the_others():
    had = np.random.default_rng(0).random((40, 6)) < 0.5
    had[:, 0] |= ~had.any(1)
    rows, neighbors, weights = Ease(histories_from([np.flatnonzero(row) for row in had]), ridge=3).neighbors(6)
    matrix = np.zeros((6, 6))
    np.put_along_axis(matrix, neighbors[rows], weights[rows], 1)
    others = had[:, 1:].astype(float)
    expected = np.linalg.solve(others.T @ others + 3 * np.eye(5), others.T @ had[:, 0])
    np.testing.assert_allclose(matrix[:, 0], [0, *expected], atol=1e-5)
