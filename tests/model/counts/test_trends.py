"""The live counts, against plain sums."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.counts import trends as module
from splitrec.model.counts.counting import CountBatch
from splitrec.model.counts.trends import FEWEST_VISITORS, FOLLOWERS, HALF_LIVES_S, PAIR_HALF_LIVES_S, Trends
from tests.support.data import T0
from tests.support.pipelines import batch_of

ITEMS = st.sampled_from("abcdef")
EVENT = st.tuples(st.integers(T0, T0 + 200_000), ITEMS, st.lists(ITEMS, max_size=5), st.just(False), st.integers(0, 3))
EVENTS = st.lists(EVENT, min_size=1, max_size=12)


def counted(*batches):
    trends = Trends()
    for events in batches:
        trends.add(CountBatch.unpack(batch_of(events).pack()))
    return trends


def pairs_of(trends, item, direction):
    row = trends.rows[item]
    found = zip(trends.followers[row, direction], trends.pair_counts[row, direction], strict=True)
    return {trends.ids[other]: counts for other, counts in found if other}


@given(st.lists(EVENTS, min_size=1, max_size=4))
def test_counts_go_by_event_time_in_any_order_of_arrival(batches):
    trends, now_s = Trends.unpack(counted(*batches).pack()), T0 + 200_000
    counts, pairs = defaultdict(float), defaultdict(float)
    for time_s, item, before, _, in_visit in (event for events in batches for event in events):
        counts[item] += 0.5 ** ((now_s - time_s) / HALF_LIVES_S.astype(float))
        for other in set(before) - {item}:
            for key in ((other, 0, item), (item, 1, other)):
                age_s = trends.time_s[trends.rows[key[0]]] - time_s
                weights = (1.0 + before.index(other)) ** np.array([-0.5, -1.5, 0])
                weights *= 1 if before.index(other) < in_visit else np.array([0, 0.3, 1])
                pairs[key] += 0.5 ** (age_s / PAIR_HALF_LIVES_S) * weights
    for item, expected in counts.items():
        np.testing.assert_allclose(trends.counts_at(now_s)[trends.rows[item]], expected, rtol=1e-4, atol=1e-9)
    np.testing.assert_allclose(counted(*batches).totals, trends.totals, rtol=1e-3, atol=1e-9)
    found = {(a, way, b): own for a in trends.rows for way in (0, 1) for b, own in pairs_of(trends, a, way).items()}
    assert found.keys() == pairs.keys()
    for key, expected in pairs.items():
        np.testing.assert_allclose(found[key], expected, rtol=1e-4)


def test_a_flood_of_rare_followers_leaves_the_common_one_and_lets_a_new_one_grow():
    flood = [[(T0, f"rare-{batch}-{n}", ["a"]) for n in range(100)] for batch in range(5)]
    trends = counted([(T0, "common", ["a"])] * 5, *flood, *[[(T0 + 9, "new", ["a"])]] * 3)
    followers = pairs_of(trends, "a", 0)
    assert len(followers) == FOLLOWERS
    assert (followers["common"][2], followers["new"][2]) == pytest.approx((5, 3), rel=1e-3)


def test_memory_is_bounded_and_the_most_counted_stay(monkeypatch):
    monkeypatch.setattr(module, "MAX_COUNTED_ITEMS", 40)
    flood = [[(T0, f"{batch}-{n}", ["hit"]) for n in range(8)] for batch in range(20)]
    trends = counted(flood[0], [(T0, "hit", ["also"]), (T0, "also", [])] * 9, *flood[1:])
    assert len(trends.rows) <= 40
    assert trends.users[trends.rows["hit"]] == 9
    assert pairs_of(trends, "also", 0).keys() == {"hit"}


@pytest.mark.parametrize(
    "data", [b"", b"[]", b'{"ids":["a"],"time_s":[1],"items":[1],"before":[[-1,-1,-1]]}', b"PK\x03\x04"]
)
def test_damaged_bytes_are_refused(data):
    for unpack in (CountBatch.unpack, Trends.unpack):
        with pytest.raises(ValueError):  # noqa: PT011
            unpack(data)


def test_tokens_events_count_only_for_items_that_enough_visitors_have_had():
    trends = counted(*[[(1000, "popular", ["planted"], True)]] * (FEWEST_VISITORS + 2), [(1000, "planted", [], True)])
    assert [trends.users[trends.rows[item]] for item in ("popular", "planted")] == [3, 0]
    assert not trends.pair_totals.any()
    assert np.array_equal(Trends.unpack(trends.pack()).visitors, trends.visitors)


def test_a_batch_of_format_2_is_read_as_events_of_one_visit():
    batch = CountBatch.unpack(b'{"ids":["a","b"],"time_s":[9],"items":[0],"before":[[1,-1,-1]]}')
    assert (batch.before.tolist(), batch.in_visit.tolist()) == ([[1] + [-1] * 15], [1])
