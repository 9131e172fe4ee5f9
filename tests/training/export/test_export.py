"""The exported graphs equal the torch modules, for every encoder, τ and preset."""

import re
from dataclasses import replace

import numpy as np
import pytest

from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.catalog.tables import BIAS
from splitrec.model.history import History
from splitrec.model.network.time_scales import time_encoding_in
from splitrec.model.ranker.weights import network_alone
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest, ThreadedHistory
from splitrec.model.settings import make_settings
from splitrec.training.export.onnx_export import write_bundle
from splitrec.training.fit import Fitting
from tests.support.data import T0
from tests.support.pipelines import similar_to
from tests.support.reference import all_scores
from tests.support.workers import Worker

VARIANTS = {
    "lstm-linear": ("default", {"encoder": "lstm", "tau": "linear", "fixed_threads": True, "repeats": False}),
    "transformer-none": ("default", {"encoder": "transformer", "tau": "none"}),
    "paper-gru": ("paper", {}),
    "paper-transformer": ("paper", {"encoder": "transformer", "attention_events": 3}),
}


@pytest.fixture(
    scope="module", params=["gru-exponential", *(pytest.param(name, marks=pytest.mark.slow) for name in VARIANTS)]
)
def pair(request, split, tmp_path_factory):
    """A model in torch, and its bundle."""
    if request.param not in VARIANTS:
        return request.getfixturevalue("trained").runtime, request.getfixturevalue("bundle")
    preset, changes = VARIANTS[request.param]
    trained = Fitting(split.early, make_settings(preset, width=16, epochs=1, **changes)).run()
    path = tmp_path_factory.mktemp("export") / "bundle"
    write_bundle(trained, path)
    return trained.runtime, open_bundle(path)


def outputs(runtime, users, histories):
    states, allocations = runtime.advance(runtime.start(users), histories)
    at_us = np.array([history.time_us[-1] + 10**6 for history in histories])
    return states, allocations, all_scores(runtime, states, histories, at_us)


@pytest.mark.parametrize("batch", [1, 64])
def test_graphs_equal_modules(pair, batch):
    eager, bundle = pair
    assert ("replay" in bundle.runtime.graphs) == (bundle.manifest.settings.encoder == "gru")
    rng = np.random.default_rng(batch)
    lengths = [40, *rng.integers(1, 30, batch - 1)]
    gaps_s = [rng.choice([0, 1, 3600, 10**5, 10**7], length) for length in lengths]
    histories = [History(rng.integers(60, size=len(gaps)), (T0 + np.cumsum(gaps)) * 10**6) for gaps in gaps_s]
    users = [f"shopper-{number}" for number in range(batch)]
    (state, allocations, scores), expected = (outputs(r, users, histories) for r in (bundle.runtime, eager))
    for got, wanted in zip(state, expected[0], strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4, rtol=0)
    for got, wanted in zip(allocations, expected[1], strict=True):
        assert got.threads.tolist() == wanted.threads.tolist()
        np.testing.assert_allclose(got.probabilities, wanted.probabilities, atol=1e-4)
        np.testing.assert_allclose(got.weighings, wanted.weighings, atol=1e-4)
    np.testing.assert_allclose(scores, expected[2], atol=1e-3, equal_nan=False)


def test_a_refresh_finds_the_time_scales_in_the_step_graph(trained, bundle):
    found, wanted = time_encoding_in((bundle.folder / "step.onnx").read_bytes()), trained.network.tracker.time_encoding
    assert (found.scale_s, found.cap_s) == pytest.approx((wanted.scale_s, wanted.cap_s))


def test_a_model_is_exported_to_the_same_bytes_with_no_paths(trained, bundle, tmp_path):
    write_bundle(trained, tmp_path / "again")
    assert open_bundle(tmp_path / "again").id == bundle.id
    graphs = list((tmp_path / "again").glob("*.onnx"))
    assert len(graphs) >= 5
    assert not any(re.search(rb"\w{3}\.py\b", graph.read_bytes()) for graph in graphs)


def test_vectors_of_zeros_give_finite_numbers(pair):
    """A free slot has them, and so may a new item of which nothing is known."""
    runtime = pair[1].runtime
    state, item = [np.zeros_like(part) for part in runtime.blank], np.zeros_like(runtime.tables.vectors[:1])
    stepped = runtime.graphs["step"](*state, item, np.array([0]), np.array([T0 * 10**6]))
    assert all(np.isfinite(output).all() for output in stepped)


def test_gaps_of_one_second_are_exact_in_2026(pair):
    """A float32 time would round to the nearest two minutes."""
    eager, bundle = pair
    for runtime in (eager, bundle.runtime):

        def threads(start_s, gap_s, runtime=runtime):
            history = History(np.array([0, 0, 0]), (start_s + gap_s * np.arange(3)) * 10**6)
            return np.concatenate([part.ravel() for part in outputs(runtime, [""], [history])[0][:2]])

        assert np.array_equal(threads(T0, 1), threads(0, 1))
        assert not np.array_equal(threads(T0, 1), threads(T0, 0))


def test_every_kind_of_model_is_served_by_the_same_code(pair, sqlite_url, user):
    with Worker(pair[1], sqlite_url) as worker:
        for number, item in enumerate(["tent", "capo", "lantern"]):
            assert worker.send(user, [(number, item, number)])[0].status == "allocated"
        reply = worker.recommend(user)
        assert (reply.source, len(reply.items)) == ("threads", 10)
        assert {item.thread for item in reply.items} <= {
            None,
            *(thread.id for thread in worker.threads(user).threads),
        }


def test_every_kind_of_model_ranks_by_its_score_graph_and_finds_similar_items_by_cosine(pair):
    bundle, history = pair[1], History(np.array([0, 20, 1]), (T0 + np.arange(3)) * 10**6)
    pipeline = Pipeline.of(replace(bundle, ranker=network_alone()))
    request = RecommendRequest(None, int(history.time_us[-1]) + 10**6, include_seen=True)
    states, (allocations,), (scores,) = outputs(bundle.runtime, [""], [history])
    if bundle.manifest.settings.scoring == "paper":  # its score has no bias
        scores = scores - bundle.tables.terms[:, BIAS]
    ((row,),) = pipeline.recommend([request], states, [ThreadedHistory(history, allocations.threads)])
    found, expected = np.array([entry.score for entry in row.items]), np.sort(scores)[:-11:-1]
    assert found - found[0] == pytest.approx(expected - expected[0], abs=1e-4)
    units = bundle.tables.vectors / np.linalg.norm(bundle.tables.vectors, axis=1, keepdims=True)
    cosines = [
        entry.score / bundle.runtime.policy.similar_sharpness for entry in similar_to(pipeline, bundle.catalog.ids[0])
    ]
    assert cosines == pytest.approx(np.sort(units @ units[0])[-2:-12:-1], abs=1e-4)
