"""The kernels that ranking calls, and their twins in torch, against plain loops."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.attributes.masks import Boosts, Mask
from splitrec.model.catalog.item_rows import Vectors
from splitrec.model.elementwise import log1p, rectified
from splitrec.model.entries import Lists, cells_of, list_amounts, list_entries, marks_for
from splitrec.model.gpu import kernels
from splitrec.model.gpu.arrays import DeviceArray
from splitrec.model.gpu.messages import map_leaves
from splitrec.model.retrieval.batch_rules import BatchRules, gains_of, leaders
from splitrec.model.retrieval.search import Search
from splitrec.model.topk import best, best_of_rows, descending, near_top

BLANK = 40
TIES = np.arange(BLANK + 1, dtype=np.uint32)[::-1].copy()
generators = st.integers(0, 10**6).map(np.random.default_rng)


@pytest.fixture(scope="module", params=["kernel", "twin"])
def call(request):
    def by_twin(function, *arguments):
        def moved(_, array):
            return DeviceArray(torch.tensor(array.astype(np.int64) if array.dtype == np.uint32 else array))

        found = function(*(map_leaves(argument, np.ndarray, moved) for argument in arguments))
        return [part.tensor.numpy() for part in found] if isinstance(found, tuple) else found.tensor.numpy()

    assert kernels.DeviceArray.twins
    yield by_twin if request.param == "twin" else lambda function, *arguments: function(*arguments)
    assert not marks_for(BLANK).any()


def any_searches(rng):
    def mask(share):
        return Mask.of(rng.random(rng.choice([20, BLANK])) < share)

    def search():
        boosts = Boosts([mask(0.3), mask(0.3)][: (count := rng.integers(1, 3))], [1.5, -2][:count])
        hidden, lowered = (rng.integers(BLANK, size=rng.choice([0, 6])) for _ in range(2))
        lowered = np.unique(lowered)
        penalties = np.full(len(lowered), 0.25, np.float32)
        return Search(0, mask(0.8), hidden, boosts if rng.integers(2) else None, False, lowered, penalties)

    return [search() for _ in range(3)]


def plain_gains(search, items):
    return np.where(search.is_eligible(items), search.gains_of(items), -np.inf)


@given(generators, st.sampled_from([1, 3]))
def test_an_items_gain_is_its_boosts_less_its_penalty_unless_it_is_ruled_out(call, rng, rows):
    searches, items = any_searches(rng), rng.integers(BLANK + 1, size=(rows, 30))
    expected = [plain_gains(search, items[row % rows]) for row, search in enumerate(searches)]
    np.testing.assert_allclose(call(gains_of, items, BatchRules.of(searches), marks_for(BLANK)), expected, atol=1e-6)


@given(generators, st.booleans(), st.sampled_from([1, 5, 70]))
def test_the_leaders_are_the_eligible_items_whose_entries_add_up_to_most(call, rng, boosts, count):
    searches, items = any_searches(rng), rng.integers(BLANK + 1, size=(3, 50))
    scores = rng.choice(np.float32([-1, 0, 1, 2, 16]), items.shape)
    found = call(leaders, items, scores, BatchRules.of(searches), boosts, count, TIES, BLANK, marks_for(BLANK))
    for row, search in enumerate(searches):
        sums = np.bincount(items[row], scores[row].clip(min=0), BLANK + 1)
        gains = plain_gains(search, np.arange(BLANK + 1))
        sums *= np.exp(gains) if boosts else gains > -np.inf
        expected = sorted(sums.nonzero()[0], key=lambda item: (-sums[item], -item))[:count]
        assert found[row].tolist() == expected + [BLANK] * (count - len(expected))


@given(generators, st.sampled_from([1, 4, 50]))
def test_the_best_of_each_row_are_in_order_and_ties_go_by_the_tie_breaks(call, rng, count):
    items = np.array([rng.permutation(BLANK) for _ in range(3)])
    scores = rng.choice(np.float32([-np.inf, -2.5, -1, 1e-9, 3][: rng.integers(1, 6)]), items.shape)
    best_items, best_scores, columns = call(best_of_rows, scores, items, TIES, count, BLANK)
    for row in range(3):
        expected = sorted(
            (pair for pair in zip(scores[row], items[row], strict=True) if pair[0] > -np.inf), reverse=True
        )
        expected = (expected + [(-np.inf, BLANK)] * count)[:count]
        assert list(zip(best_scores[row], best_items[row], strict=True)) == expected
        is_item = best_items[row] < BLANK
        assert items[row, columns[row, is_item]].tolist() == best_items[row, is_item].tolist()
        assert (
            items[row, descending(scores[row], items[row], TIES)][: is_item.sum()].tolist()
            == best_items[row, is_item].tolist()
        )


@given(generators)
def test_a_join_finds_exactly_the_candidates(call, rng):
    candidates = np.array([[*rng.permutation(9)[:4], BLANK, BLANK] for _ in range(3)])
    rows, items = np.sort(rng.integers(3, size=20)), rng.choice([*range(9), BLANK], 20)
    cells = {(row, item): 6 * row + column for (row, column), item in np.ndenumerate(candidates[:, :4])}
    found = call(cells_of, candidates, rows, items, BLANK, marks_for(BLANK))
    assert found.tolist() == [cells.get(cell, 18) for cell in zip(rows, items, strict=True)]


@given(generators)
def test_lists_give_their_scaled_amounts_as_entries_and_for_candidates(call, rng):
    members, items = rng.integers(9, size=(4, 5), dtype=np.int32), np.int32([BLANK, *rng.permutation(8)])
    amounts, scales, weights = (rng.standard_normal(shape, np.float32) for shape in [(4, 5, 2), (3, 2, 2), (3, 2)])
    scales[1, 0] = 0
    lists = Lists(members, amounts, items, rng.integers(4, size=(3, 2)), scales, BLANK)
    candidates, dense, sums = np.array([[3, 1, BLANK, 6]] * 3), np.zeros((3, 2, 2, BLANK + 1)), Counter()
    for (user, place), row in np.ndenumerate(lists.rows):
        for at, item in enumerate(items[members[row]]):
            dense[user, :, place, item] += amounts[row, at] * scales[user, place] * (item < BLANK)
            sums[user, item] += (at < 3) * weights[user, place] * (amounts[row, at] @ scales[user, place])
    found = call(list_amounts, candidates, lists, marks_for(BLANK))
    np.testing.assert_allclose(found, dense[..., candidates[0]], atol=1e-5)
    for user, entries in enumerate(zip(*call(list_entries, weights, lists, 3), strict=True)):
        np.testing.assert_allclose(np.bincount(*entries, BLANK)[:8], [sums[user, item] for item in range(8)], atol=1e-5)


def test_a_vector_is_the_bundles_unless_the_item_has_its_own(call):
    vectors = Vectors(np.float32([[1], [2]]), np.float32([[0], [7], [8]]), np.int32([0, 2, 1, 0]))
    found = [call(Vectors.take, vectors, np.arange(4), below)[:, 0].tolist() for below in (0, 2)]
    assert found == [[1, 8, 7, 0], [1, 2, 7, 0]]


@given(generators, st.sampled_from([0, 3, 48]))
def test_elementwise_functions_agree_with_numpys(call, rng, width):
    values = (rng.standard_normal((37, width)) * 10.0 ** rng.integers(-9, 15, (37, 1))).astype(np.float32)
    np.testing.assert_allclose(call(log1p, values, 10), np.log1p(10.0 * values.clip(min=0)), rtol=1e-6, atol=2e-7)
    biases = rng.standard_normal(width, np.float32)
    np.testing.assert_array_equal(call(rectified, values, biases), np.maximum(values + biases, 0))
    np.testing.assert_array_equal(call(rectified, values), np.maximum(values, 0))


@given(st.integers(0, 10**6), st.sampled_from([0, 5, 200, 20_000]), st.sampled_from([0, 1, 10, 128]))
def test_the_highest_scores_are_found_among_ties_infinities_and_any_magnitude(seed, size, k):
    rng = np.random.default_rng(seed)
    scores = (rng.standard_normal(size).round(rng.choice([0, 9])) * 10.0 ** rng.integers(-30, 30)).astype(np.float32)
    scores[rng.random(size) < rng.choice([0, 0.5, 0.999])] = -np.inf
    expected = (-scores).argsort(kind="stable")[: min(k, np.isfinite(scores).sum())]
    assert best(scores, k).tolist() == expected.tolist()


def test_few_more_than_the_highest_are_found():
    assert 128 <= len(near_top(np.random.default_rng(0).standard_normal(50_000), 128)) <= 160
