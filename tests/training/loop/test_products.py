"""The fast products of training give the values and the gradients of the plain ones."""

import pytest
import torch

from splitrec.model.network import products
from splitrec.training.loop.logsumexp import LogSumExp


def assert_same(found, expected, inputs, tolerance):
    direction = torch.rand_like(expected)
    gradients = (torch.autograd.grad(result, inputs, direction) for result in (found, expected))
    for own, plain in [(found, expected), *zip(*gradients, strict=True)]:
        assert own.dtype == torch.float32
        assert (own - plain).norm() < tolerance * plain.norm()


@pytest.mark.parametrize(
    ("bfloat16", "bounded", "tolerance"), [(False, True, 1e-5), (False, False, 1e-4), (True, True, 0.02)]
)
def test_the_softmax_sum(monkeypatch, bfloat16, bounded, tolerance):
    monkeypatch.setattr(products, "_CPU_HAS_BFLOAT16", bfloat16)
    torch.manual_seed(0)
    queries = torch.randn(1100, 8) * (0.5 if bounded else 30)
    inputs = [part.requires_grad_() for part in (queries, torch.randn(70, 8), torch.randn(70), torch.randn(300))]
    queries, items, offsets, gains = inputs
    row, column = torch.unravel_index(torch.randperm(1100 * 70)[:300], (1100, 70))
    expected = (queries @ items.T + offsets).index_put((row, column), gains, accumulate=True).logsumexp(1)
    assert_same(LogSumExp.apply(queries, items, offsets, row, column, gains, bounded), expected, inputs, tolerance)


def test_a_linear_layer_rounds_only_in_training(monkeypatch):
    monkeypatch.setattr(products, "_CPU_HAS_BFLOAT16", True)
    torch.manual_seed(0)
    layer, rows = products.Linear(9, 5), torch.randn(1100, 9, requires_grad=True)
    expected = torch.nn.functional.linear(rows, layer.weight, layer.bias)
    assert not torch.equal(layer(rows), expected)
    assert_same(layer(rows), expected, [rows, layer.weight, layer.bias], 0.01)
    assert torch.equal(layer.eval()(rows), expected)
