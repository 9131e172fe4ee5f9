"""The retriever for a GPU, in torch. It needs neither FastAPI nor Redis, and runs on CPU tensors too.

One half-precision product gives each item's score under its best slot alone, which is within log(K + 1) of the true
one. The items that lead by that measure get a closer estimate, and only the best of those leave the device.
"""

from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from splitrec.model.arrays import Ints
from splitrec.model.inference.query import NEVER
from splitrec.model.inference.score import Score, UserTerms
from splitrec.model.retrieval.base import MAX_RANK, NO_ITEMS, SearchParams
from splitrec.model.retrieval.boosts import Boosts
from splitrec.model.retrieval.selection import Selection

_SHORTLIST = 2 * MAX_RANK  # the same for every request, so that pages agree
_GROUP = 32
_PRODUCTS_AT_ONCE = 2**30  # 2 GiB in half precision
_HALF_PRECISION = 2**-9  # the relative error of a number that has been rounded to half precision four times


def why_kernels_fail(device: str = "cuda") -> str | None:
    """Runs one small product, and returns None if it works or else torch's reason.

    `torch.cuda.is_available` is not enough: it is true of a card that is too old for this build's kernels.
    """
    try:
        ones = torch.ones(8, 8, dtype=torch.float16, device=device)
        (ones @ ones).sum().item()  # kernels fail asynchronously, and reading the result waits for them
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        return f"torch {torch.__version__} cannot run on {device}: {first_line}"
    return None


class GpuRetriever:
    def __init__(self, score: Score, device: str, products_at_once: int = _PRODUCTS_AT_ONCE) -> None:
        self.device, self._products_at_once = device, products_at_once
        vectors, values = score.tables.vectors, score.term_values
        self._size, self._width = vectors.shape
        # Each row is [vector, term values, live shift, 1 for the gate]. Tensor cores want multiples of 8.
        gate_at = self._width + values.shape[1] + 1
        shape = (-(-self._size // _GROUP) * _GROUP, -(-(gate_at + 1) // 8) * 8)
        self._matrix = torch.zeros(shape, dtype=torch.float16, device=self.device)
        self._matrix[: self._size, : self._width] = self._upload(vectors)
        self._matrix[: self._size, self._width : gate_at - 1] = self._upload(values)
        self._matrix[:, gate_at] = 1
        self._longest_row = float(np.sqrt((np.square(vectors).sum(1) + np.square(values).sum(1)).max() + 1))
        self._score, self._shift_at, self._shifts_version, self._most_shift = score, gate_at - 1, 0, 0.0
        self._shifted = self._upload(NO_ITEMS)
        self._uploaded: WeakKeyDictionary[Selection, Tensor] = WeakKeyDictionary()  # the items of base selections
        self._boosts: WeakKeyDictionary[Boosts, Tensor] = WeakKeyDictionary()

    def retrieve(self, users: Sequence[UserTerms], params: Sequence[SearchParams]) -> Iterator[Ints]:
        slots = max(len(user.query.gates) for user in users)
        count = max(1, self._products_at_once // (slots * len(self._matrix)))
        for start in range(0, len(users), count):
            yield from self._retrieve(users[start : start + count], params[start : start + count], slots)

    @torch.inference_mode()
    def _retrieve(self, users: Sequence[UserTerms], params: Sequence[SearchParams], slots: int) -> list[Ints]:
        self._follow_shifts(users[0].shifts_version)
        sides = self._sides(users, slots)
        peaks = (sides.half().flatten(0, 1) @ self._matrix.T).unflatten(0, sides.shape[:2]).amax(1)
        gains = self._upload(np.concatenate([user.gains for user in users]))
        peaks.view(-1)[self._cells([user.moved for user in users])] += gains.half()
        self._boost(peaks, params)
        self._hide(peaks, params)
        peaks, items = _leaders(peaks, _SHORTLIST)

        by_slot = sides @ self._matrix[items].float().mT
        estimates = peaks.float() + by_slot.logsumexp(1) - by_slot.amax(1)
        last = self._upload(np.array([[min(own.length, items.shape[1]) - 1] for own in params]))
        floors = estimates.sort(descending=True).values.gather(1, last)
        # Rounding errors grow with the numbers that were multiplied, and with the sum.
        sizes = (sides.norm(dim=-1) * (sides.amin(-1) > NEVER)).amax(1, keepdim=True) * (
            self._longest_row + self._most_shift
        )
        sizes += max(own.boosts.most if own.boosts else 0 for own in params)
        close = (estimates >= floors - 2 * _HALF_PRECISION * (sizes + floors.abs())) & estimates.isfinite()
        return np.split(items[close].cpu().numpy(), close.sum(1).cumsum(0)[:-1].tolist())

    def _follow_shifts(self, version: int) -> None:
        if version not in (0, self._shifts_version):
            items = self._score.live.shifted
            shifts = self._score.live.shifts[items := items[items < self._size]]
            self._matrix[self._shifted, self._shift_at] = 0
            self._shifted, self._shifts_version = self._upload(items), version
            self._matrix[self._shifted, self._shift_at] = self._upload(shifts).half()
            self._most_shift = float(np.abs(shifts).max(initial=0))

    def _sides(self, users: Sequence[UserTerms], slots: int) -> Tensor:
        """[B, S, columns] what the matrix is multiplied by: each slot's query, the term weights and the gate."""
        sides = np.zeros((len(users), slots, self._matrix.shape[1]), np.float32)
        gate_at = self._shift_at + 1
        sides[..., self._shift_at] = bool(users[0].shifts_version)
        sides[..., gate_at] = NEVER
        for own, (query, weights, *_) in zip(sides, users, strict=True):
            used = own[: len(query.gates)]
            used[:, : self._width], used[:, self._width : self._shift_at] = query.queries, weights
            used[:, gate_at] = query.gates - query.gates.max()
        return self._upload(sides)

    def _cells(self, items: Sequence[Ints]) -> Tensor:
        """Each user's items, as positions in the flattened [B, V] matrix."""
        return self._upload(np.concatenate([own + row * len(self._matrix) for row, own in enumerate(items)]))

    def _boost(self, peaks: Tensor, params: Sequence[SearchParams]) -> None:
        for row, own in enumerate(params):
            if own.boosts:
                if own.boosts not in self._boosts:
                    self._boosts[own.boosts] = self._upload(own.boosts.of_trained()).half()
                peaks[row, : self._size] += self._boosts[own.boosts]

    def _hide(self, peaks: Tensor, params: Sequence[SearchParams]) -> None:
        peaks[:, self._size :] = -torch.inf
        peaks.view(-1)[self._cells([own.hidden for own in params])] = -torch.inf
        rows_of: dict[Selection, list[int]] = {}
        for row, own in enumerate(params):
            if own.allowed:
                rows_of.setdefault(own.allowed, []).append(row)
        for allowed, rows in rows_of.items():
            barred = self._barred(allowed)
            for row in rows:
                peaks[row].masked_fill_(barred, -torch.inf)

    def _barred(self, allowed: Selection) -> Tensor:
        """A mask of the items outside a selection. It is not kept, because one for each category could fill a card."""
        base, is_whole = allowed.base, allowed.base.size == self._size
        barred = torch.full((len(self._matrix),), not is_whole, device=self.device)
        if not is_whole:
            if base not in self._uploaded:
                self._uploaded[base] = self._upload(base.items)
            barred.index_fill_(0, self._uploaded[base], False)
        if allowed is not base:
            barred.index_fill_(0, self._upload(allowed.added), False)
            barred.index_fill_(0, self._upload(allowed.removed), True)
        return barred

    def _upload(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, device=self.device)


def _leaders(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's highest scores and their columns, in the columns' order. They all lie in the best `count` groups."""
    groups = scores.shape[1] // _GROUP
    best = scores.unflatten(1, (_GROUP, groups)).amax(1).topk(min(count, groups), sorted=False).indices
    columns = (best[..., None] + groups * torch.arange(_GROUP, device=scores.device)).flatten(1)
    within = scores.gather(1, columns).topk(min(count, columns.shape[1]), sorted=False).indices
    columns = columns.gather(1, within).sort().values
    return scores.gather(1, columns), columns
