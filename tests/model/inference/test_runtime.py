import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.history import History
from splitrec.model.topk import best
from tests.support.data import T0
from tests.support.reference import all_scores

sequences = st.lists(st.tuples(st.integers(0, 119), st.integers(0, 10**6)), max_size=25)


def history_of(events):
    items, gaps_s = np.array(events, np.int64).reshape(-1, 2).T
    return History(items, (T0 + np.cumsum(gaps_s)) * 10**6)


@given(st.lists(sequences, min_size=1, max_size=6))
def test_a_batch_gives_each_user_what_they_get_alone(bundle, users):
    runtime, histories = bundle.runtime, [history_of(events) for events in users]
    together, allocations = runtime.advance(runtime.start([""] * len(users)), histories)
    for row, history in enumerate(histories):
        alone, (own,) = runtime.advance(runtime.blank, [history])
        assert own.threads.tolist() == allocations[row].threads.tolist()
        assert np.array_equal(alone.counters[0], together.counters[row])
        np.testing.assert_allclose(alone.threads[0], together.threads[row], atol=1e-4)


@given(sequences, sequences)
def test_a_later_event_never_changes_an_earlier_allocation(bundle, early, late):
    runtime = bundle.runtime
    _, (short,) = runtime.advance(runtime.blank, [history_of(early)])
    _, (long,) = runtime.advance(runtime.blank, [history_of(early + late)])
    assert long.threads[: len(early)].tolist() == short.threads.tolist()


@given(
    st.lists(st.sampled_from([-np.inf, 0.0, 1.0, 2.0]), min_size=1, max_size=30),
    st.integers(1, 40),
    st.sampled_from([1, 200]),
)
def test_best_equals_a_stable_sort(scores, k, copies):
    scores = np.random.default_rng(k).permutation(scores * copies + [3.0] * (k // 2)).tolist()
    expected = sorted((at for at, score in enumerate(scores) if score > -np.inf), key=lambda at: -scores[at])
    assert best(np.array(scores), k).tolist() == expected[:k]


def test_a_time_before_the_newest_event_does_not_rewind(bundle):
    runtime, history = bundle.runtime, history_of([(1, 0), (30, 10**5), (2, 10**5)])
    states, _ = runtime.advance(runtime.blank, [history])
    early, at_newest = (all_scores(runtime, states, [history], history.time_us[[at]]) for at in (0, -1))
    assert np.array_equal(early, at_newest)
