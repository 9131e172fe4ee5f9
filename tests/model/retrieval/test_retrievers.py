"""The contract that every retriever keeps, and the lists drawn with each. It needs neither FastAPI nor Redis."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.catalogs import grown
from splitrec.model.attributes.filters import AVAILABLE
from splitrec.model.attributes.masks import Boosts, Mask
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.entries import Entries
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.retrieval import sources
from splitrec.model.retrieval.batch_rules import BatchRules
from splitrec.model.retrieval.ordering import Ordering
from splitrec.model.retrieval.search import MAX_RANK, Search
from splitrec.training.export.refresh import write_with_items
from tests.support.data import T0
from tests.support.pipelines import on_cpu_tensors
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


@pytest.fixture(scope="module", params=["scan", "own index", "stored index", "cpu tensors", "cuda"])
def pipeline(request, bundles):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    pipeline = Pipeline.of(bundles[request.param == "stored index"])
    pipeline.ranker.nearest.is_exhaustive = request.param == "scan"
    if request.param in ("cpu tensors", "cuda"):
        on_cpu_tensors(pipeline, bundles[0], request.param.split()[0])
    return pipeline


def queries_of(runtime, rng, users, longest=40):
    """Histories of trained items, which have neighbors, and of others."""
    lengths = rng.integers(1, longest, users)
    items = [rng.choice([*rng.integers(120, size=6), *rng.integers(SIZE, size=3)], length) for length in lengths]
    histories = [History(own, (T0 + 60 * np.arange(len(own))) * 10**6) for own in items]
    states, _ = runtime.advance(runtime.start([""] * users), histories)
    return queries_for(runtime, states, histories, np.full(users, (T0 + 10**4) * 10**6))


def mask_of(rng, size):
    return Mask.of(rng.permutation(SIZE) < size)


def any_search(rng, length):
    boosts = Boosts([mask_of(rng, rng.choice([5, 3000]))], [rng.choice([-3, 1, 9])]) if rng.integers(2) else None
    hidden = rng.integers(200, size=rng.choice([0, 150]))
    lowered = np.unique(rng.integers(200, size=rng.choice([0, 60])))
    mask = mask_of(rng, rng.choice([0, 12, 300, 2500, 5000, SIZE]))
    return Search(length, mask, hidden, boosts, lowered=lowered, penalties=rng.random(len(lowered), np.float32))


def plain_top(scores, search):
    items = np.setdiff1d(search.mask.items, search.hidden)
    return items[np.argsort(-scores[items] - search.gains_of(items))[: search.length]]


def nearest_recall(pipeline, batch, search, scores):
    searches = [search] * batch.size
    found = pipeline.ranker.nearest.find(batch, searches, BatchRules.of(searches), 32)
    assert search.is_eligible(found.ravel()).all()
    return np.mean([np.isin(plain_top(own, search), items) for own, items in zip(scores, found, strict=True)])


def network_scores(pipeline, batch):
    rows = pipeline.runtime.rows
    items = np.arange(rows.used)
    return np.logaddexp.reduce(batch.queries @ rows.vectors(items).T + batch.gates[..., None], 1) + rows.biases[items]


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(("size", "gain"), [(SIZE, 2), (4500, 2), (90, 2), (SIZE, 12), (SIZE, -12)])
def test_an_index_finds_the_items_nearest_to_the_threads(bundles, is_stored, size, gain):
    rng, pipeline = np.random.default_rng(0), Pipeline.of(bundles[is_stored])
    batch = queries_of(pipeline.runtime, rng, 40, longest=15)
    search = Search(10, mask_of(rng, size), np.arange(50), Boosts([mask_of(rng, 900), mask_of(rng, 9)], [gain, 5]))
    assert nearest_recall(pipeline, batch, search, network_scores(pipeline, batch)) >= 0.97
    assert bundles[1].index.depth < SIZE / 2


@pytest.mark.parametrize("is_stored", [False, True])
def test_live_items_are_indexed_alike_whatever_order_they_came_and_went_in(bundles, is_stored):
    def with_live_items(seed):
        pipeline, trained = Pipeline.of(bundles[is_stored]), bundles[0].tables.vectors
        rows, catalog = pipeline.runtime.rows, pipeline.catalog
        batch = queries_of(pipeline.runtime, np.random.default_rng(0), 20, longest=15)
        for done, number in enumerate(np.random.default_rng(seed).permutation(2600).tolist()):
            catalog.put(f"live-{number}", None, [], True)
            rows.set_vectors(catalog.indexes([f"live-{number}"]), trained[number], 1 + number / 1000)
            if number % 10 == 0:
                catalog.delete(f"live-{number}")
            if done % 1200 == 0:
                pipeline.ranker.top(batch, [Search(1, catalog.matches.of(AVAILABLE))] * 20)
        rows.set_vectors(np.array([7]), -trained[7], 0)  # its id has gone to another product
        search = Search(10, catalog.matches.of(AVAILABLE))
        assert nearest_recall(pipeline, batch, search, network_scores(pipeline, batch)) >= 0.97
        found = pipeline.ranker.nearest.find(batch, [search] * 20, BatchRules.of([search] * 20), 32)
        return [catalog.ids[item] for item in found.ravel()]

    listed = with_live_items(0)
    assert listed == with_live_items(1)
    assert any(item.startswith("live") for item in listed)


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
        gains = search.gains_of(first.items)
        np.testing.assert_allclose(
            first.scores, pipeline.ranker.scored(batch.take([row]), first.items).scores + gains, atol=1e-3
        )


@given(seeds, st.integers(1, 200))
def test_a_longer_list_extends_a_shorter(pipeline, seed, count):
    rng = np.random.default_rng(seed)
    batch, search = queries_of(pipeline.runtime, rng, 1), any_search(rng, count)
    (short,), (long,) = (pipeline.ranker.top(batch, [search._replace(length=n)]) for n in (count, MAX_RANK))
    assert short.items.tolist() == long.items[:count].tolist()


@pytest.mark.parametrize(("size", "gain", "share"), [(SIZE, 0, 0.7), (4500, 0, 0.85), (90, 0, 0.85), (SIZE, 30, 0.85)])
def test_the_top_ten_is_nearly_that_of_ranking_every_eligible_item(pipeline, size, gain, share):
    """Twenty near copies of each item make this harder than a real catalog, on which benchmarks measure it."""
    rng = np.random.default_rng(0)
    batch = queries_of(pipeline.runtime, rng, 20, longest=15)
    search = Search(10, mask_of(rng, size), boosts=Boosts([mask_of(rng, 30)], [gain]))
    found, lost = [], []
    for scores, top in zip(ranker_scores(pipeline, batch), pipeline.ranker.top(batch, [search] * 20), strict=True):
        best = plain_top(scores, search)
        found.append(np.isin(best, top.items))
        lost.append(scores[best] + search.gains_of(best) - top.scores)
    assert np.mean(found) >= share
    assert np.mean(lost) < 0.12  # what takes a missed item's place is nearly as good


def test_a_source_that_is_added_in_one_place_nominates_under_the_rules(pipeline, monkeypatch):
    rng = np.random.default_rng(0)
    context = pipeline.ranker.context(queries_of(pipeline.runtime, rng, 1))
    searches = [Search(10, mask_of(rng, SIZE), np.array([8001]))]
    others = np.setdiff1d(np.arange(8002, SIZE), pipeline.ranker.candidates(context, searches, 128))
    nominated = Entries(np.array([[others[0], 8001]]), np.ones((1, 2), np.float32))
    monkeypatch.setitem(sources.SOURCES, "new", lambda *_: nominated)
    assert np.isin(nominated.items[0], pipeline.ranker.candidates(context, searches, 128)).tolist() == [True, False]


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_narrow_masks_items_are_found_alike_alone_and_among_other_masks(bundles, is_stored):
    rng, pipeline = np.random.default_rng(0), Pipeline.of(bundles[is_stored])
    batch, find = queries_of(pipeline.runtime, rng, 5), pipeline.ranker.nearest.find
    searches = [Search(10, mask_of(rng, size)) for size in (200, SIZE, 0, 40)]
    searches.append(searches[0])
    for row, together in enumerate(find(batch, searches, BatchRules.of(searches), 32)):
        own = searches[row : row + 1]
        assert together.tolist() == find(batch.take([row]), own, BatchRules.of(own), 32)[0].tolist()
        assert own[0].mask.has(together).sum() == min(32, own[0].mask.count)


@given(seeds, st.sampled_from([-9, -0.01, 2]), st.sampled_from([5, 4000, SIZE]))
def test_an_ordering_gives_the_first_by_their_boosted_scores(bundles, seed, gain, boosted):
    rng, rows = np.random.default_rng(seed), bundles[0].runtime.rows
    items, scores = rng.permutation(SIZE)[:3000], rng.random(3000, np.float32)
    ordering, boosts = Ordering(items, scores, rows), Boosts([mask_of(rng, boosted)], [gain])
    best_first = items[np.lexsort((rows.tie_breaks[items], -(scores + boosts.of(items))))]
    for mask in (mask_of(rng, size) for size in (SIZE, 900, 30)):
        assert ordering.first(20, mask, boosts).tolist() == best_first[mask.has(best_first)][:20].tolist()
