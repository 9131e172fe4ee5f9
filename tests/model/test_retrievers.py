"""The contract that every retriever keeps, and the lists drawn with each. It needs neither FastAPI nor Redis."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.catalogs import grown
from splitrec.model.attributes.masks import Boosts, Mask
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.catalog.tables import BIAS
from splitrec.model.entries import Entries
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.retrieval import sources
from splitrec.model.retrieval.gpu import GpuRetriever
from splitrec.model.retrieval.indexed import IndexedRetriever
from splitrec.model.retrieval.scan import Scan
from splitrec.model.retrieval.search import MAX_RANK, Search
from splitrec.training.export.refresh import write_with_items
from tests.support.data import T0
from tests.support.reference import queries_for, ranker_scores

SIZE = 9001
seeds = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def bundles(bundle, tmp_path_factory):
    """One catalog, without an index and with one."""
    catalog, tables = grown(bundle.tables, SIZE)
    catalog = replace(catalog, categories=(bundle.catalog.categories * SIZE)[:SIZE])  # each item has its parent's
    paths = []
    for threshold in (SIZE + 1, SIZE):
        paths.append(tmp_path_factory.mktemp("grown"))
        write_with_items(bundle, catalog, tables, paths[-1], threshold)
    return list(map(open_bundle, paths))


@pytest.fixture(scope="module", params=["scan", "indexed", "cpu tensors", "cuda"])
def pipeline(request, bundles):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    pipeline = Pipeline.of(bundles[request.param == "indexed"], "cuda" if request.param == "cuda" else "cpu")
    if request.param == "cpu tensors":
        pipeline.ranker.sources.retrievers = [GpuRetriever(pipeline.runtime.tables, "cpu", products_at_once=15 * SIZE)]
    return pipeline


def queries_of(runtime, rng, users, longest=40):
    """Histories of trained items, which have neighbors, and of others."""
    lengths = rng.integers(1, longest, users)
    items = [rng.choice([*rng.integers(120, size=6), *rng.integers(SIZE, size=3)], length) for length in lengths]
    histories = [History(own, (T0 + 60 * np.arange(len(own))) * 10**6) for own in items]
    states, _ = runtime.advance(runtime.start([""] * users), histories)
    return queries_for(runtime, states, histories, np.full(users, (T0 + 10**4) * 10**6))


def mask_of(rng, size):
    return Mask(np.append(rng.permutation(SIZE) < size, False))


def any_search(rng, length):
    boosts = Boosts([mask_of(rng, rng.choice([5, 3000]))], [rng.choice([-3, 1, 9])]) if rng.integers(2) else None
    hidden = rng.integers(200, size=rng.choice([0, 150]))
    return Search(length, mask_of(rng, rng.choice([0, 12, 300, 2500, 5000, SIZE])), hidden, boosts)


def plain_top(scores, search):
    items = np.setdiff1d(search.mask.items, search.hidden)
    return items[np.argsort(-(scores + (search.boosts.by_row[:SIZE] if search.boosts else 0))[items])[: search.length]]


def test_a_bundle_gets_the_retrievers_for_its_size(bundles):
    found = [list(map(type, Pipeline.of(bundle).ranker.sources.retrievers)) for bundle in bundles]
    assert found == [[Scan], [IndexedRetriever, Scan]]
    assert bundles[1].index.depth < SIZE / 2


@pytest.mark.parametrize("size", [SIZE, 4500, 90])
def test_a_retriever_finds_the_items_nearest_to_the_threads(pipeline, size):
    rng, tables = np.random.default_rng(0), pipeline.runtime.tables
    batch = queries_of(pipeline.runtime, rng, 40, longest=15)
    search = Search(10, mask_of(rng, size), np.arange(50), Boosts([mask_of(rng, 900)], [2]))
    found = pipeline.ranker.sources.retrievers[0].nearest(batch, [search] * 40, 32)
    scores = np.logaddexp.reduce(batch.queries @ tables.vectors.T + batch.gates[..., None], 1) + tables.terms[:, BIAS]
    assert search.mask.has(found.items).all()
    np.testing.assert_allclose(found.scores, scores[found.rows, found.items] + search.boosts.of(found.items), atol=0.25)
    recall = np.mean([np.isin(plain_top(scores[row], search), found.items[found.rows == row]) for row in range(40)])
    assert recall >= 0.97


@given(seeds)
def test_lists_are_full_and_eligible_with_the_rankers_scores(pipeline, seed):
    rng = np.random.default_rng(seed)
    batch = queries_of(pipeline.runtime, rng, 3)
    searches = [any_search(rng, length) for length in (10, MAX_RANK, 1)]
    for row, (top, search) in enumerate(zip(pipeline.ranker.top(batch, searches), searches, strict=True)):
        eligible = np.setdiff1d(search.mask.items, search.hidden)
        assert np.isin(top.items, eligible).all()
        assert len(set(top.items)) == len(top.items) == min(search.length, len(eligible))
        assert (np.diff(top.scores) <= 0).all()
        first = top.take(slice(10))
        gains = search.boosts.of(first.items) if search.boosts else 0
        np.testing.assert_allclose(
            first.scores, pipeline.ranker.scored(batch.take([row]), first.items).scores + gains, atol=1e-3
        )


@given(seeds, st.integers(1, 200))
def test_a_longer_list_extends_a_shorter(pipeline, seed, count):
    rng = np.random.default_rng(seed)
    batch, search = queries_of(pipeline.runtime, rng, 1), any_search(rng, count)
    (short,), (long,) = (pipeline.ranker.top(batch, [search._replace(length=n)]) for n in (count, MAX_RANK))
    assert short.items.tolist() == long.items[:count].tolist()


@pytest.mark.parametrize(("size", "gain"), [(SIZE, 0), (4500, 0), (90, 0), (SIZE, 30)])
def test_the_top_ten_is_nearly_that_of_ranking_every_eligible_item(pipeline, size, gain):
    """Twenty near copies of each item make this harder than a real catalog, on which benchmarks measure it."""
    rng = np.random.default_rng(0)
    batch = queries_of(pipeline.runtime, rng, 20, longest=15)
    search = Search(10, mask_of(rng, size), boosts=Boosts([mask_of(rng, 30)], [gain]))
    pairs = zip(ranker_scores(pipeline, batch), pipeline.ranker.top(batch, [search] * 20), strict=True)
    assert np.mean([np.isin(plain_top(scores, search), top.items) for scores, top in pairs]) >= 0.85


def test_a_source_that_is_added_in_one_place_nominates_under_the_rules(pipeline, monkeypatch):
    rng = np.random.default_rng(0)
    context = pipeline.ranker.scorer.context(queries_of(pipeline.runtime, rng, 1))
    searches = [Search(10, mask_of(rng, SIZE), np.array([8001]))]
    others = np.setdiff1d(np.arange(8002, SIZE), pipeline.ranker.sources.candidates(context, searches, 128))
    nominated = Entries(np.zeros(2, np.int64), np.array([others[0], 8001]), np.ones(2, np.float32))
    monkeypatch.setitem(sources.SOURCES, "new", lambda _: nominated)
    assert np.isin(nominated.items, pipeline.ranker.sources.candidates(context, searches, 128)).tolist() == [
        True,
        False,
    ]
