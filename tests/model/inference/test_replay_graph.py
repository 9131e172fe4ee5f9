"""The `replay` graph gives what stepping gives, and the runtime picks between them."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from harness import ROOT
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.tables import blank_tables
from splitrec.model.history import History
from splitrec.model.inference.graphs import GRAPH_INPUTS, load_graph
from splitrec.model.inference.runtime import Runtime
from splitrec.model.network.network import Network
from splitrec.model.network.operations import eager_graphs
from splitrec.model.network.time_encoding import TimeEncoding
from splitrec.model.settings import make_settings
from splitrec.training.export.refresh import refresh_bundle
from splitrec.training.export.replay import replay_graph
from tests.support.data import T0

ITEMS = 30
VARIANTS = {
    "default": ("default", {}),
    "paper": ("paper", {"epsilon": 0.47}),
    "linear": ("default", {"tau": "linear", "kappa2": 1.2, "thread_vector": "mean", "memory_events": 3}),
    "no decay": ("default", {"tau": "none", "epsilon": 0.7, "zeta": 0.5, "max_threads": 3}),
    "one slot": ("default", {"max_threads": 1, "memory_events": 1, "width": 10}),
    "many slots": ("default", {"max_threads": 32, "user_vector": "id", "epsilon": 0.8}),
}


def random_history(rng, length, start_s=T0):
    gaps_s = rng.choice([0, 1, 60, 3600, 10**5, 10**7], length, p=[0.2, 0.2, 0.3, 0.2, 0.08, 0.02])
    return History(rng.integers(ITEMS, size=length), (start_s + np.cumsum(gaps_s, dtype=np.int64)) * 10**6)


def cut(history, span):
    return History(history.items[span], history.time_us[span])


def with_graphs(runtime, graphs):
    return Runtime(graphs, runtime.tables, runtime.catalog, runtime.settings)


def stepping(runtime):
    return with_graphs(runtime, {name: runtime.graphs[name] for name in GRAPH_INPUTS})


def counting(runtime):
    """The same runtime, and how many events each of its graphs has taken."""
    taken = Counter()

    def counted(name):
        return lambda *arrays: taken.update({name: len(arrays[-1])}) or runtime.graphs[name](*arrays)

    return with_graphs(runtime, {**runtime.graphs, "step": counted("step"), "replay": counted("replay")}), taken


def assert_same(found, expected):
    for arrays in zip([found[0], *found[1]], [expected[0], *expected[1]], strict=True):
        for got, wanted in zip(*arrays, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if got.dtype == np.int64:
                assert np.array_equal(got, wanted)
            else:
                np.testing.assert_allclose(got, wanted, atol=1e-4, rtol=0, equal_nan=False)


@pytest.fixture(scope="module")
def runtime(next_bundle_path):
    return open_bundle(next_bundle_path).runtime


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_graph_equals_the_modules_from_any_state(variant):
    preset, changes = VARIANTS[variant]
    settings, rng = (
        make_settings(preset, **{"width": 16, "kappa1": 0.2, "kappa3": 0.2, "sharpness": 8, "dropout": 0} | changes),
        np.random.default_rng(0),
    )
    torch.manual_seed(0)
    network = Network(settings, TimeEncoding(scale_s=10**5, cap_s=10**6), users=0, items=ITEMS, features=0).eval()
    weights = {name: weight.numpy() for name, weight in network.state_dict().items()}
    replay = load_graph(replay_graph(weights, settings, network.tracker.time_encoding), GRAPH_INPUTS["step"])
    vectors = rng.normal(size=(ITEMS, settings.width)).astype(np.float32) / 2
    vectors[0] = 0  # an item of which nothing is known
    eager = Runtime(eager_graphs(network), blank_tables(len(vectors))._replace(vectors=vectors), None, network.settings)
    fast, taken = counting(with_graphs(eager, {**eager.graphs, "replay": replay}))
    history, states, threads = random_history(rng, 120), eager.blank, []
    for span in (slice(4), slice(4, 80), slice(80, 85), slice(85, None)):
        found = fast.advance(states, [cut(history, span)])
        states, allocations = eager.advance(states, [cut(history, span)])
        assert_same(found, (states, allocations))
        threads.extend(allocations[0].threads)
    assert taken == {"replay": 120}
    assert settings.max_threads < len(set(threads)) < 110, "events should join, open and evict threads"


def test_a_mixed_batch_replays_only_the_long_histories_that_are_in_time_order(runtime):
    rng, (fast, taken) = np.random.default_rng(1), counting(runtime)
    states, _ = runtime.advance(
        runtime.start([""] * 7), [random_history(rng, n, T0 - 10**9) for n in (0, 3, 0, 9, 1, 40, 5)]
    )
    histories = [random_history(rng, length) for length in (2, 1100, 0, 90, 1, 300)]
    histories[3] = cut(histories[3], slice(None, None, -1))
    histories.append(random_history(rng, 80, T0 - 10**9 - 10**8))  # it starts before its state's last event
    assert_same(fast.advance(states, histories), stepping(runtime).advance(states, histories))
    assert taken == {"replay": 1400, "step": 173}


@pytest.mark.parametrize(("users", "events", "graph"), [(1, 1, "step"), (1, 16, "replay"), (64, 16, "step")])
def test_few_users_are_replayed_and_many_are_stepped_together(runtime, users, events, graph):
    fast, taken = counting(runtime)
    fast.advance(fast.start([""] * users), [random_history(np.random.default_rng(0), events)] * users)
    assert taken == {graph: users * events}


def test_threads_can_replay_at_once(runtime):
    histories = [random_history(np.random.default_rng(seed), 100 + seed % 3) for seed in range(24)]

    def replay(history):
        return runtime.advance(runtime.blank, [history])

    with ThreadPoolExecutor(4) as pool:
        for found, history in zip(pool.map(replay, histories), histories, strict=True):
            assert_same(found, replay(history))


def test_a_bundle_of_the_first_release_gains_the_graph_in_a_refresh(tmp_path):
    source = ROOT / "tests/formats/1/models/210a4001e951"
    assert refresh_bundle(source, Catalog([], [], []), tmp_path / "new") == (0, 0)
    old, (new, taken) = open_bundle(source).runtime, counting(open_bundle(tmp_path / "new").runtime)
    history = random_history(np.random.default_rng(2), 200)
    found, expected = (runtime.advance(runtime.blank, [history]) for runtime in (new, old))
    for _, (allocations,) in (found, expected):
        allocations.weighings[allocations.weighings[..., 0] < 0, 1] = 0  # that release's free slots have NaN here
    assert_same(found, expected)
    assert taken == {"replay": 200}
