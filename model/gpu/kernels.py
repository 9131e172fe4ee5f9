"""The twins in torch of the kernels that ranking calls. Each kernel's own docstring says what they give.

Where a kernel notes items in `marks`, its twin sorts them and searches. Their arguments hold tensors.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from splitrec.model import elementwise, entries, topk
from splitrec.model.catalog import item_rows
from splitrec.model.gpu.arrays import DeviceArray, Function, take
from splitrec.model.retrieval import batch_rules

_ITEM_BITS = 32  # a key is a row and then an item


def _twin_of(kernel: Function) -> Callable[[Function], Function]:
    return lambda twin: DeviceArray.twins.setdefault(kernel, twin)


def _steps(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


@_twin_of(elementwise.flat_log1p)
def _log1p(values: Tensor, scale: float) -> Tensor:
    return (values.float() * scale).clamp_(min=0).log1p_()


@_twin_of(elementwise.flat_rectified)
def _rectified(values: Tensor, biases: Tensor) -> Tensor:
    return (values + biases.repeat(-(-len(values) // max(len(biases), 1)))[: len(values)]).relu_()


@_twin_of(item_rows.gathered)
def gathered(items: Tensor, vectors: Any, bundled_below: int) -> Tensor:
    rows = take(vectors.own_rows, items)
    is_own = (items >= len(vectors.bundled)) | ((rows > 0) & (items >= bundled_below))
    return torch.where(is_own[..., None], take(vectors.own, rows), take(vectors.bundled, items))


@_twin_of(topk.best_of_rows)
def best_of_rows(scores: Tensor, items: Tensor, tie_breaks: Tensor, k: int, blank: int) -> tuple[Tensor, ...]:
    items, bits = items.expand_as(scores), scores.float().contiguous().view(torch.int32).long()
    keys = torch.where(bits < 0, bits + 2**31, -1 - bits) * 2**32 + take(tie_breaks, items)
    columns = keys.topk(min(k, keys.shape[1]), largest=False).indices
    best = torch.nn.functional.pad(scores.gather(1, columns), (0, k - columns.shape[1]), value=-torch.inf)
    columns = torch.nn.functional.pad(columns, (0, k - columns.shape[1])) * (best > -torch.inf)
    return torch.where(best > -torch.inf, items.gather(1, columns), blank), best, columns


def _members(lists: Any, most: int) -> tuple[Tensor, Tensor]:
    """The items [B, L, M] of each list's first members, and their scaled amounts [B, L, M, kinds]."""
    items = take(lists.items, lists.members[:, :most][lists.rows]).long()
    return items, lists.amounts[:, :most][lists.rows] * lists.scales[:, :, None]


@_twin_of(entries.list_entries)
def _list_entries(weights: Tensor, lists: Any, most: int) -> tuple[Tensor, Tensor]:
    items, amounts = _members(lists, most)
    return items.flatten(1), (amounts.sum(3) * weights[..., None]).flatten(1)


def _look_up(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The first place of each wanted key among the keys of its row, which ascend, and whether it is there."""
    places = torch.searchsorted(keys, wanted.contiguous()).clamp_(max=keys.shape[-1] - 1)
    return places, keys.gather(-1, places) == wanted


@_twin_of(entries.list_amounts)
def _list_amounts(candidates: Tensor, lists: Any) -> Tensor:
    items, amounts = _members(lists, lists.members.shape[1])
    ascending, columns = candidates.sort()
    places, is_found = _look_up(ascending, items.flatten(1))
    amounts = (amounts * (is_found.view_as(items) & (items < lists.blank))[..., None]).permute(0, 3, 1, 2)
    found = amounts.new_zeros(*amounts.shape[:3], candidates.shape[1])
    return found.scatter_add_(3, columns.gather(1, places).view_as(items)[:, None].expand_as(amounts), amounts)


def _keys(items: Tensor) -> Tensor:
    return (_steps(len(items), items)[:, None] << _ITEM_BITS | items).flatten()


@_twin_of(entries.cells_of)
def _cells_of(candidates: Tensor, rows: Tensor, items: Tensor, blank: int) -> Tensor:
    keys, cells = _keys(candidates).sort()
    places, is_found = _look_up(keys, rows << _ITEM_BITS | items)
    return torch.where(is_found & (items < blank), cells[places], candidates.numel())


def own_rows(rules: Any) -> Tensor:
    """The user of each of the rules' own items."""
    return torch.searchsorted(rules.own_bounds, _steps(len(rules.own_items), rules.own_items), right=True) - 1


@_twin_of(batch_rules.gains_of)
def gains_of(items: Tensor, rules: Any) -> Tensor:
    items = items.expand(len(rules.masks), -1)
    places = (items >> 3).clamp(max=rules.bits.shape[1] - 1)
    has = rules.bits[rules.masks[:, :, None], places[:, None]] >> (items & 7)[:, None] & 1
    gains = torch.where(has[:, 0] > 0, (has[:, 1:] * rules.boost_gains[..., None]).sum(1), -torch.inf)
    if not len(rules.own_items):
        return gains
    keys, order = (own_rows(rules) << _ITEM_BITS | rules.own_items).sort()
    totals = torch.zeros_like(rules.own_gains).index_add_(0, _look_up(keys, keys)[0], rules.own_gains[order])
    places, is_found = _look_up(keys, _keys(items))
    return gains + torch.where(is_found, totals[places], 0).view_as(gains)


@_twin_of(batch_rules.leaders)
def _leaders(items: Tensor, scores: Tensor, rules: Any, boosts: bool, count: int, ties: Tensor, blank: int) -> Tensor:
    items, order = items.sort()
    scores = scores.gather(1, order).clamp(min=0)
    sums, gains = torch.zeros_like(scores).scatter_add_(1, _look_up(items, items)[0], scores), gains_of(items, rules)
    factors = gains.clamp(-batch_rules.MOST_GAIN, batch_rules.MOST_GAIN).exp() if boosts else 1
    sums = torch.where((sums > 0) & (gains > -torch.inf), sums * factors, -torch.inf)
    return best_of_rows(sums, items, ties, count, blank)[0]
