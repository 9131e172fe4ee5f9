"""The sparse operations, against plain loops."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.entries import Columns, Entries, Lists
from splitrec.model.topk import best, near_top

ITEMS = st.sampled_from([0, 1, 2, 4096, 4097, 10**6])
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
    by_row = sorted(expected, key=lambda cell: cell[0])
    assert list(zip(found.rows, found.items, strict=True)) == by_row
    np.testing.assert_allclose(found.scores, [expected[cell] for cell in by_row], atol=1e-6)


@given(CELLS, st.integers(1, 5))
def test_the_best_of_each_row_are_in_order_and_ties_go_by_the_tie_breaks(cells, count):
    found, ranks = entries_of(sorted(cells)).best(count, np.arange(10**6 + 1)[::-1])
    for row in range(3):
        finite = [(score, item) for at, item, score in cells if at == row and score > -np.inf]
        expected = sorted(finite, reverse=True)[:count]
        assert found.items[found.rows == row].tolist() == [item for _, item in expected]
        assert ranks[found.rows == row].tolist() == list(range(len(expected)))


@given(st.lists(st.lists(ITEMS, min_size=3, max_size=3, unique=True), min_size=3, max_size=3), CELLS)
def test_a_join_finds_exactly_the_candidates(candidates, cells):
    wanted = entries_of(cells)
    places, columns = Columns(np.array(candidates)).find(wanted.rows, wanted.items)
    expected = [(at, candidates[row].index(item)) for at, (row, item, _) in enumerate(cells) if item in candidates[row]]
    assert list(zip(places, columns, strict=True)) == expected


@given(st.integers(0, 10**6), st.sampled_from([1, 40, 3000]))
def test_a_crowded_hash_table_loses_nothing(seed, size):
    rng = np.random.default_rng(seed)
    items = rng.choice(rng.integers(2**27, size=size), 3 * size)
    found = Entries(np.zeros_like(items), items, np.ones(len(items), np.float32)).summed()
    assert dict(zip(found.items, found.scores, strict=True)) == Counter(items)
    places, columns = Columns(found.items[None]).find(np.zeros_like(items), items)
    assert (places.tolist(), found.items[columns].tolist()) == (list(range(len(items))), items.tolist())


@given(st.integers(0, 10**6))
def test_lists_give_their_scaled_amounts_as_entries_and_for_candidates(seed):
    rng = np.random.default_rng(seed)
    rows, places, table_rows = np.array([0, 0, 2]), np.array([0, 1, 1]), rng.integers(4, size=3)
    items, candidates = np.array([rng.permutation(9)[:5] for _ in rows]), rng.permutation(9)[None, :4].repeat(3, 0)
    table, scales, weights = (rng.standard_normal(shape, np.float32) for shape in [(4, 5, 2), (3, 2), 3])
    lists, amounts = Lists(rows, places, items, table, table_rows, scales), table[table_rows] * scales[:, None]
    expected = Entries.of(rows, items[:, :3], amounts.sum(2)[:, :3] * weights[:, None])
    for found, wanted in zip(lists.entries(weights, 3), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    dense = np.zeros((3, 2, 2, 9), np.float32)
    dense[rows[:, None], :, places[:, None], items] = amounts
    np.testing.assert_allclose(Columns(candidates).amounts(lists, 2), dense[..., candidates[0]], atol=1e-6)


@given(st.integers(0, 10**6), st.sampled_from([0, 5, 200, 20_000]), st.sampled_from([0, 1, 10, 128]))
def test_the_highest_scores_are_found_among_ties_infinities_and_any_magnitude(seed, size, k):
    rng = np.random.default_rng(seed)
    scores = (rng.standard_normal(size).round(rng.choice([0, 9])) * 10.0 ** rng.integers(-30, 30)).astype(np.float32)
    scores[rng.random(size) < rng.choice([0, 0.5, 0.999])] = -np.inf
    expected = (-scores).argsort(kind="stable")[: min(k, np.isfinite(scores).sum())]
    assert best(scores, k).tolist() == expected.tolist()


def test_few_more_than_the_highest_are_found():
    assert 128 <= len(near_top(np.random.default_rng(0).standard_normal(50_000), 128)) <= 160
