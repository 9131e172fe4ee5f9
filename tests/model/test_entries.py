"""The sparse operations, against plain loops."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.entries import Columns, Entries

ITEMS = st.sampled_from([0, 1, 2, 4096, 4097, 10**6])  # some share a place in the table that `Columns` tries first
CELLS = st.lists(st.tuples(st.integers(0, 2), ITEMS, st.sampled_from([-np.inf, -2.5, -1, 1e-9, 1, 3])), max_size=30)


def entries_of(cells):
    rows, items, scores = np.array(cells, float).reshape(-1, 3).T
    return Entries(rows.astype(np.int64), items.astype(np.int64), scores.astype(np.float32))


@given(CELLS)
def test_a_sum_has_each_cell_once(cells):
    expected = Counter()
    for row, item, score in cells:
        expected[row, item] += score
    found = entries_of(cells).summed()
    assert list(zip(found.rows, found.items, strict=True)) == sorted(expected)
    np.testing.assert_allclose(found.scores, [expected[cell] for cell in sorted(expected)], atol=1e-6)


@given(CELLS, st.integers(1, 5))
def test_the_best_of_each_row_are_in_order_and_ties_go_by_the_tie_breaks(cells, count):
    found, ranks = entries_of(cells).best(count, np.arange(10**6 + 1)[::-1])
    for row in range(3):
        expected = sorted(((score, item) for at, item, score in cells if at == row), reverse=True)[:count]
        assert found.items[found.rows == row].tolist() == [item for _, item in expected]
        assert ranks[found.rows == row].tolist() == list(range(len(expected)))


@given(st.lists(st.lists(ITEMS, min_size=3, max_size=3, unique=True), min_size=3, max_size=3), CELLS)
def test_a_join_finds_exactly_the_candidates(candidates, cells):
    wanted = entries_of(cells)
    places, columns = Columns(np.array(candidates)).find(wanted.rows, wanted.items[:, None])
    expected = [(at, candidates[row].index(item)) for at, (row, item, _) in enumerate(cells) if item in candidates[row]]
    assert list(zip(places, columns, strict=True)) == expected
