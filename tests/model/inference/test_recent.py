"""A user's recent items, against a plain reading of the history."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.inference.query import NO_SLOT, HistoryBatch, QueryBatch
from splitrec.model.inference.recent import RECENT_ITEMS, Recent
from splitrec.model.state_layout import COUNT, FIELDS, FIRST_STEP, LAST_ITEM

BLANK = 999


@given(st.integers(0, 10**6), st.lists(st.sampled_from([0, 1, 30, 90, 400]), min_size=1, max_size=3))
def test_the_newest_distinct_items_are_kept_and_so_is_each_threads_latest(seed, lengths):
    rng, users = np.random.default_rng(seed), len(lengths)
    rows = np.arange(users).repeat(lengths)
    items, threads = rng.integers(rng.choice([20, 300]), size=len(rows)), rng.integers(4, size=len(rows))
    ages = np.arange(len(rows), 0, -1, dtype=np.float32)
    counters = np.zeros((users, 4, FIELDS), np.int64)
    counters[..., COUNT], counters[..., FIRST_STEP] = [1, 1, 0, 1], [2**16 + 2, 0, 1, 3]
    counters[..., LAST_ITEM] = rng.integers(300, size=(users, 4))
    history = HistoryBatch(rows, items, ages, rows, threads, 2 * ages, ages)
    recent = Recent.of(QueryBatch(None, np.zeros((users, 4)), counters, None, None, None, history), BLANK)
    for row in range(users):
        own = np.flatnonzero(rows == row)
        newest = sorted(dict(zip(items[own], own, strict=True)).values(), reverse=True)
        latest = [event for event in newest if items[event] in counters[row, :3, LAST_ITEM]]
        others = [event for event in newest if event not in latest and own[-1] - event < 3 * RECENT_ITEMS]
        events = sorted((latest + others)[:RECENT_ITEMS], reverse=True)
        expected = [(items[at], ages[at], 2 * ages[at], {2: 0, 0: 1}.get(threads[at], NO_SLOT)) for at in events]
        expected += [(BLANK, 0, 0, NO_SLOT)] * (recent.items.shape[1] - len(events))
        assert list(zip(*(field[row] for field in recent[:4]), strict=True)) == expected


def test_the_recent_items_are_weighed_by_their_places_and_by_the_last_visit():
    ages, weights = np.float32([9000, 4000, 3000, 2000]), np.float32([1, 1, 0.25, 1])
    history = HistoryBatch(
        np.zeros(4, int), np.arange(4), ages, np.zeros(4, int), np.array([0, 1, 0, 5]), weights, ages
    )
    counters = np.zeros((1, 3, FIELDS), np.int64)
    counters[..., COUNT], counters[..., FIRST_STEP] = 1, [1, 0, 0]
    recent = Recent.of(QueryBatch(None, np.zeros((1, 3)), counters, None, None, None, history), BLANK)
    assert recent.in_last_visit.tolist() == [[1, 1, 1, 0]]
    np.testing.assert_allclose(recent.recency[0], [1, 0.25 / 2**0.7, 1 / 3**0.7, 0.5 / 4**0.7], rtol=1e-6)
    assert recent.by_slot[0].tolist() == [[0, 0, 1, 0], [0, 0.5, 0, 1], [0, 0, 0, 0]]
    by_recency = recent.recency[0] / recent.recency.sum()
    expected = [[1, 0, 0, 0], by_recency, np.array([4, 1, 4, 0]) / 9, np.array([4, 1, 4, 4]) / 13]
    np.testing.assert_allclose(recent.views[0], expected, rtol=1e-6)
