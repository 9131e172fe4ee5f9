"""The GPU retriever, without a bundle. On a bare machine: pytest --noconftest tests/model/test_gpu.py"""

import numpy as np
import pytest
import torch

from benchmarks.gpu import made_up_queries, recall
from splitrec.model.attributes.masks import Boosts, Mask
from splitrec.model.catalog.tables import Tables
from splitrec.model.retrieval.gpu import GpuRetriever, why_kernels_fail
from splitrec.model.retrieval.search import Search

SIZE = 40_001  # enough that only some groups of items are looked into
EVERYTHING = Search(10, Mask(np.arange(SIZE + 1) < SIZE))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return request.param


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(0)
    vectors, terms, weights = (rng.standard_normal(shape, np.float32) for shape in [(SIZE, 16), (SIZE, 3), (99, 20)])
    rows, neighbors = rng.integers(99, size=SIZE, dtype=np.int32), rng.integers(SIZE, size=(99, 20), dtype=np.int32)
    return Tables(2 * vectors / np.linalg.norm(vectors, axis=1)[:, None], terms, terms[:, 0], rows, neighbors, weights)


def test_half_precision_finds_the_top_ten_of_full_precision(tables, device):
    retriever = GpuRetriever(tables, device, products_at_once=40 * SIZE)
    assert recall(retriever, tables, made_up_queries(tables, 30), EVERYTHING) >= 0.99


def test_the_trial_kernel_runs(device):
    assert why_kernels_fail(device) is None


def test_rules_are_uploaded_once_and_a_batch_uploads_nothing_as_large_as_the_catalog(tables, device, monkeypatch):
    retriever, batch = GpuRetriever(tables, device), made_up_queries(tables, 1)
    mask = EVERYTHING.mask.among(np.arange(1, SIZE))
    search = Search(10, mask, boosts=Boosts([mask.among(np.arange(99))], [1]))
    before = retriever.nearest(batch, [search], 10)
    sizes, upload = [], torch.tensor
    monkeypatch.setattr(torch, "tensor", lambda array, **options: sizes.append(array.size) or upload(array, **options))
    assert retriever.nearest(batch, [search.hiding(before.items[:1])], 9).items.tolist() == before.items[1:].tolist()
    assert 0 < sum(sizes) < SIZE / 10


def test_filters_are_applied_on_the_device(tables, device):
    retriever, batch = GpuRetriever(tables, device), made_up_queries(tables, 1)
    whole = retriever.nearest(batch, [EVERYTHING], 40).items
    part = retriever.nearest(batch, [Search(40, EVERYTHING.mask.among(whole[20:]), whole[:25])], 40)
    assert part.items.tolist() == whole[25:].tolist()
