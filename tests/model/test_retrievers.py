"""The contract that every retriever keeps, against a plain reading of the score. It needs neither FastAPI nor Redis."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.catalogs import grown
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.history import History
from splitrec.model.inference import score as scoring
from splitrec.model.inference.query import QueryBatch
from splitrec.model.ranking.pipeline import Pipeline, Ranker
from splitrec.model.retrieval.base import MAX_RANK, SearchParams
from splitrec.model.retrieval.exact import ExactRetriever, numpy_scan
from splitrec.model.retrieval.exhaustive import ExhaustiveRetriever
from splitrec.model.retrieval.gpu import GpuRetriever
from splitrec.model.retrieval.index import QuantizedQuery
from splitrec.model.retrieval.indexed import IndexedRetriever
from splitrec.model.retrieval.selection import EditedSelection, Selection
from splitrec.training.export.refresh import write_with_items
from tests.support.data import T0
from tests.support.reference import graph_scores

SIZE = 9001
seeds = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def bundles(bundle, tmp_path_factory):
    """One catalog, without an index and with one."""
    catalog, tables = grown(bundle.tables, SIZE)
    paths = []
    for threshold in (SIZE + 1, SIZE):
        paths.append(tmp_path_factory.mktemp("grown"))
        write_with_items(bundle, catalog, tables, paths[-1], threshold)
    return list(map(open_bundle, paths))


@pytest.fixture(scope="module")
def runtime(bundles):
    return bundles[0].runtime


@pytest.fixture(scope="module", params=["exhaustive", "exact", "exact in numpy", "indexed", "cpu tensors", "cuda"])
def make_ranker(request, bundles, runtime):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    make = {
        "exhaustive": ExhaustiveRetriever,
        "exact": lambda score: ExactRetriever(score, bundles[0].scan),
        "exact in numpy": lambda score: ExactRetriever(score, numpy_scan(runtime.tables.vectors)),
        "indexed": lambda score: IndexedRetriever(score, bundles[1].scan, bundles[1].index),
        "cpu tensors": lambda score: GpuRetriever(score, "cpu", products_at_once=15 * SIZE),
        "cuda": lambda score: GpuRetriever(score, "cuda"),
    }[request.param]
    return lambda: Ranker(score := scoring.Score(runtime.tables), make(score))


@pytest.fixture(scope="module")
def ranker(make_ranker):
    return make_ranker()


def queries_of(runtime, rng, users, longest=40):
    """Histories of trained items, which have neighbors, and of others. One of them is empty."""
    lengths = [*rng.integers(1, longest, users - 1), 0]
    items = [rng.choice([*rng.integers(120, size=6), *rng.integers(SIZE, size=3)], length) for length in lengths]
    histories = [History(own, (T0 + 60 * np.arange(len(own))) * 10**6) for own in items]
    states, _ = runtime.advance(runtime.start([""] * users), histories)
    return runtime.query(states, histories, np.full(users, (T0 + 10**4) * 10**6))


def any_search(rng, user, count):
    """Its parameters, and whether it includes seen items."""
    size, include_seen = rng.choice([0, 12, 300, 2500, 5000, SIZE + 1]), bool(rng.integers(2))
    allowed = Selection(np.sort(rng.permutation(SIZE)[:size])) if size <= SIZE else None
    hidden = np.concatenate([rng.integers(200, size=rng.choice([0, 150])), user.seen[: 0 if include_seen else None]])
    return SearchParams(count, hidden, allowed), include_seen


def eligible(params):
    return np.setdiff1d(np.arange(SIZE) if params.allowed is None else params.allowed.items, params.hidden)


def plain_top(scores, params):
    items = eligible(params)
    return items[np.argsort(-scores[items])[: params.length]]


def test_the_two_gains_that_the_reference_shares_with_the_score_have_known_values():
    assert scoring.neighbor_gain(np.array([-4, 0, 4, 12])).tolist() == [-2, 0, 2, 3]
    np.testing.assert_allclose(scoring.repeat_gain(np.array([0, np.exp(-2), np.e])), [0, -2, 1])


def test_a_bundle_gets_the_retriever_for_its_size(bundles):
    assert [type(Pipeline.of(bundle).ranker.retriever) for bundle in bundles] == [ExactRetriever, IndexedRetriever]
    assert bundles[1].index.depth < SIZE / 2


@given(seeds)
def test_lists_are_full_and_eligible_with_the_plain_scores_and_threads(ranker, runtime, seed):
    rng = np.random.default_rng(seed)
    batch = queries_of(runtime, rng, 3)
    searches = [any_search(rng, *pair) for pair in zip(batch.users(), (10, MAX_RANK, 1), strict=True)]
    scores, parts = graph_scores(runtime, batch)
    for row, top in enumerate(ranker.top(batch, *zip(*searches, strict=True))):
        params = searches[row][0]
        assert np.isin(top.items, eligible(params)).all()
        assert len(set(top.items)) == len(top.items) == min(params.length, len(eligible(params)))
        assert (np.diff(top.scores) <= 0).all()
        np.testing.assert_allclose(top.scores, scores[row, top.items], atol=1e-4)
        np.testing.assert_allclose(parts[row, top.slots, top.items], parts[row][:, top.items].max(0), atol=1e-4)


@given(seeds)
def test_one_thread_and_one_vector_rank_as_they_would_plainly(ranker, runtime, seed):
    rng, vectors = np.random.default_rng(seed), runtime.tables.vectors
    whole = queries_of(runtime, rng, 2).take([0])
    slot = int(rng.choice(next(whole.users()).slots))
    params = SearchParams(10, allowed=Selection(np.arange(0, SIZE, 30)))
    batch = whole.of_threads(0, [slot], [rng.random(len(whole.pulls)) < 0.5])
    (top,), ((scores,), _) = ranker.top(batch, [params], [True]), graph_scores(runtime, batch)
    assert set(top.slots) == {slot}
    np.testing.assert_allclose(top.scores, scores[plain_top(scores, params)], atol=1e-4)
    vector = vectors[rng.integers(SIZE)]
    (top,) = ranker.top(QueryBatch.toward(vector), [params], [False])
    np.testing.assert_allclose(top.scores, np.sort(vectors[::30] @ vector)[:-11:-1], atol=1e-4)


@given(seeds, st.integers(1, 60))
def test_a_longer_list_extends_a_shorter(ranker, runtime, seed, count):
    rng = np.random.default_rng(seed)
    batch = queries_of(runtime, rng, 2).take([0])
    params, include_seen = any_search(rng, next(batch.users()), count)
    (short,), (long,) = (ranker.top(batch, [params._replace(length=n)], [include_seen]) for n in (count, MAX_RANK))
    assert short.items.tolist() == long.items[:count].tolist()


@given(seeds, st.sampled_from([12, 2500, "at the edge of narrow", 5000, SIZE]))
def test_an_edited_selection_gives_the_lists_of_a_new_one(ranker, bundles, runtime, seed, size):
    """Workers make new bases at different moments, and their pages must agree all the same."""
    rng, index = np.random.default_rng(seed), bundles[1].index
    size = size if isinstance(size, int) else index.depth + len(index.arrays.center_codes)
    batch = queries_of(runtime, rng, 2).take([0])
    base = Selection(np.sort(rng.permutation(SIZE)[:size]))
    params, include_seen = any_search(rng, next(batch.users()), MAX_RANK)
    (likely,) = ranker.top(batch, [SearchParams(MAX_RANK)], [include_seen])
    edits = np.union1d(*(rng.choice(items, base.max_edits // 2) for items in (likely.items, base.items)))
    edited = EditedSelection(base, np.setdiff1d(edits, base.items), np.intersect1d(edits, base.items))
    new = Selection(np.setxor1d(base.items, edits))
    if rng.integers(2) and size < SIZE:  # it may also grow
        edited = EditedSelection(base, edited.added, edited.removed[:0])
        new = Selection(np.union1d(base.items, edits))
    (found,), (expected,) = (ranker.top(batch, [params._replace(allowed=of)], [include_seen]) for of in (edited, new))
    assert found.items.tolist() == expected.items.tolist()


@pytest.mark.parametrize("share", [1, 0.5, 0.01])
@pytest.mark.parametrize("include_seen", [False, True])
def test_the_top_ten_is_the_plain_one(ranker, runtime, share, include_seen):
    rng = np.random.default_rng(0)
    allowed = Selection(np.flatnonzero(rng.random(SIZE) < share)) if share < 1 else None
    batch = queries_of(runtime, rng, 40, longest=15)
    params = [SearchParams(10, user.seen[: 0 if include_seen else None], allowed) for user in batch.users()]
    expected = map(plain_top, graph_scores(runtime, batch)[0], params)
    pairs = zip(expected, ranker.top(batch, params, [include_seen] * 40), strict=True)
    recall = np.mean([np.isin(plain, top.items) for plain, top in pairs])
    assert recall >= (0.95 if isinstance(ranker.retriever, IndexedRetriever) and share > 0.1 else 0.99)


def test_a_term_that_is_added_in_one_place_reaches_every_retriever(make_ranker, runtime, monkeypatch):
    rng, first_lists = np.random.default_rng(0), np.argsort(runtime.tables.vectors[:, 0])
    values, followers = np.zeros(SIZE, np.float32), np.array([8000, 8000, 8001])
    values[first_lists[:900]] = 1
    batch = queries_of(runtime, rng, 8)
    item_term = scoring.ItemTerm(lambda _: values, lambda batch: np.full(len(batch.gates), 20, np.float32))
    history_term = scoring.HistoryTerm(lambda *_: (followers, np.ones(3, np.float32)), lambda total: 40 * total)
    monkeypatch.setattr(scoring, "ITEM_TERMS", [*scoring.ITEM_TERMS, item_term])
    monkeypatch.setattr(scoring, "HISTORY_TERMS", [*scoring.HISTORY_TERMS, history_term])
    expected = graph_scores(runtime, batch)[0] + 20 * values + 40 * np.bincount(followers, minlength=SIZE)
    for scores, top in zip(expected, make_ranker().top(batch, [SearchParams(10)] * 8, [True] * 8), strict=True):
        assert top.items[:2].tolist() == [8000, 8001]
        assert values[top.items[2:]].all()
        np.testing.assert_allclose(top.scores, scores[top.items], atol=1e-3)


@given(seeds)
def test_an_estimate_is_within_its_stated_error(bundles, runtime, seed):
    index, vectors = bundles[1].index, runtime.tables.vectors
    order = index.arrays.lists.argsort(kind="stable")
    for user in queries_of(runtime, np.random.default_rng(seed), 2).users():
        query = QuantizedQuery(index, bundles[1].scan, user)
        exact = np.logaddexp.reduce(vectors @ user.queries.T + user.gates, 1)
        assert np.abs(query.estimate(index.arrays.codes) - exact[order]).max() <= query.error
