"""Finding the items nearest to users' threads on a GPU, by scoring them all.

One half-precision product gives each item's score under its best slot alone, which is within log(K + 1) of the true
one. The items that lead by that measure get their true score.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from splitrec.model.gpu import kernels
from splitrec.model.gpu.arrays import take

_SHORTLIST = 4  # times as many as are wanted
_GROUP = 32
_PRODUCTS_AT_ONCE = 2**30  # 2 GiB in half precision


def half_matrix(vectors: Tensor, multiple: int = _GROUP) -> Tensor:
    """Each row is a vector and then a 1, for the gate. Tensor cores want multiples of 8."""
    matrix = pad(vectors.half(), (0, 1), value=1)
    return pad(matrix, (0, -matrix.shape[1] % 8, 0, -len(matrix) % multiple))


class Scan:
    """A *position* is a row of the bundle's matrix or, after those, of the worker's own. The facts hold tensors."""

    def __init__(self, facts: Any, bundled: Tensor) -> None:
        self._facts = facts
        self._matrices = bundled, half_matrix(facts.vectors.own)
        parts = zip((facts.bundled_items.long(), facts.own_items), self._matrices, strict=True)
        self._items = torch.cat(
            [pad(items, (0, len(matrix) - len(items)), value=facts.blank) for items, matrix in parts]
        )
        self._biases = take(facts.biases, self._items).half()

    def find(self, queries: Tensor, gates: Tensor, bias_weight: float, rules: Any, count: int) -> Tensor:
        """As `Nearest.find` gives them."""
        facts, items = self._facts, self._items
        sides = half_matrix(queries.flatten(0, 1), 1)
        sides[:, queries.shape[2]] = (gates - gates.amax(1, keepdim=True)).flatten()
        has = (rules.bits[:, (items >> 3).clamp(max=rules.bits.shape[1] - 1)] >> (items & 7).byte() & 1).bool()
        step = max(1, _PRODUCTS_AT_ONCE // (gates.shape[1] * len(items)))
        shortlist = torch.cat(
            [
                _leaders(self._peaks(sides, bias_weight, rules, has, start, step), _SHORTLIST * count)
                for start in range(0, len(gates), step)
            ]
        )
        shortlist = items[shortlist]
        by_slot = queries @ kernels.gathered(shortlist, facts.vectors, 0).mT + gates[..., None]
        scores = by_slot.logsumexp(1) + bias_weight * take(facts.biases, shortlist) + kernels.gains_of(shortlist, rules)
        return kernels.best_of_rows(scores, shortlist, facts.tie_breaks, count, facts.blank)[0]

    def _peaks(self, sides: Tensor, bias_weight: float, rules: Any, has: Tensor, start: int, step: int) -> Tensor:
        """[users, positions] for so many users from `start` on, with the gains."""
        masks, boost_gains = rules.masks[start : start + step], rules.boost_gains[start : start + step].half()
        sides = sides.unflatten(0, (len(rules.masks), -1))[start : start + step]
        peaks = torch.cat([(sides @ matrix.T).amax(1) for matrix in self._matrices], 1)
        peaks.add_(self._biases, alpha=bias_weight).masked_fill_(~has[masks[:, 0]], -torch.inf)
        for boost in range(boost_gains.shape[1]):
            peaks += has[masks[:, 1 + boost]] * boost_gains[:, boost, None]

        users, own = kernels.own_rows(rules) - start, take(self._facts.vectors.own_rows, rules.own_items)
        is_own = (own > 0) | (rules.own_items >= self._facts.trained)
        positions = torch.where(is_own, len(self._matrices[0]) + own, rules.own_items)
        gains = torch.where((users >= 0) & (users < len(peaks)), rules.own_gains, 0).half()
        return peaks.index_put_((users.clamp(0, len(peaks) - 1), positions), gains, accumulate=True)


def _leaders(scores: Tensor, count: int) -> Tensor:
    """The columns of each row's highest scores. They all lie in the best `count` groups."""
    groups = scores.shape[1] // _GROUP
    best = scores.unflatten(1, (_GROUP, groups)).amax(1).topk(min(count, groups), sorted=False).indices
    columns = (best[..., None] + groups * torch.arange(_GROUP, device=scores.device)).flatten(1)
    return columns.gather(1, scores.gather(1, columns).topk(min(count, columns.shape[1]), sorted=False).indices)
