"""The retriever for a GPU, in torch. It needs neither FastAPI nor Redis, and runs on CPU tensors too.

One half-precision product gives each item's score under its best slot alone, which is within log(K + 1) of the true
one. The items that lead by that measure get their true score, and only the best of those leave the device.
"""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from splitrec.model.attributes.masks import Boosts, Mask
from splitrec.model.catalog.tables import BIAS, Tables
from splitrec.model.entries import Entries
from splitrec.model.inference.query import NEVER, QueryBatch
from splitrec.model.retrieval.scan import leaning
from splitrec.model.retrieval.search import Search, by_rules, hidden_entries

_SHORTLIST = 4  # times as many as are wanted
_GROUP = 32
_PRODUCTS_AT_ONCE = 2**30  # 2 GiB in half precision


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
    """It has the bundle's items."""

    def __init__(self, tables: Tables, device: str, products_at_once: int = _PRODUCTS_AT_ONCE) -> None:
        self.device = device
        self._products_at_once = products_at_once
        self._size, self._width = tables.vectors.shape
        # Each row is [vector, bias, 1 for the gate]. Tensor cores want multiples of 8.
        shape = (-(-self._size // _GROUP) * _GROUP, -(-(self._width + 2) // 8) * 8)
        self._matrix = torch.zeros(shape, dtype=torch.float16, device=device)
        self._matrix[: self._size, : self._width] = self._upload(tables.vectors)
        self._matrix[: self._size, self._width] = self._upload(tables.terms[:, BIAS])
        self._matrix[:, self._width + 1] = 1
        self._uploaded: WeakKeyDictionary[Mask | Boosts, Tensor] = WeakKeyDictionary()

    @torch.inference_mode()
    def nearest(self, batch: QueryBatch, searches: Sequence[Search], count: int) -> Entries:
        queries, gates, bias_weight = leaning(batch)
        sides = np.zeros((*gates.shape, self._matrix.shape[1]), np.float32)
        sides[..., : self._width] = queries
        sides[..., self._width] = bias_weight
        sides[..., self._width + 1] = gates - gates.max(1, keepdims=True)
        sides = sides[:, (gates > NEVER).any(0)]
        step = max(1, self._products_at_once // (sides.shape[1] * len(self._matrix)))
        found = []
        for (mask, boosts), rows in by_rules(searches).items():
            for users in (rows[start : start + step] for start in range(0, len(rows), step)):
                hidden = hidden_entries([searches[row] for row in users])
                scores, items = self._best(self._upload(sides[users]), mask, boosts, hidden, count)
                at, places = np.isfinite(scores).nonzero()
                chosen = np.array(users).take(at)
                found.append(Entries(chosen, items[at, places], scores[at, places] + gates.max(1).take(chosen)))
        return Entries.join(found)

    def _best(
        self, sides: Tensor, mask: Mask, boosts: Boosts | None, hidden: Entries, count: int
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        peaks = (sides.half().flatten(0, 1) @ self._matrix.T).unflatten(0, sides.shape[:2]).amax(1)
        peaks[:, self._size :] = -torch.inf
        if boosts:
            peaks[:, : self._size] += self._on_device(boosts, lambda: boosts.by_row[: self._size].astype(np.float16))
        if not mask.has_all_below(self._size):
            peaks[:, : self._size].masked_fill_(self._on_device(mask, lambda: ~mask.array[: self._size]), -torch.inf)
        hidden = hidden.take(hidden.items < self._size)
        peaks.view(-1)[self._upload(hidden.rows * len(self._matrix) + hidden.items)] = -torch.inf
        peaks, items = _leaders(peaks, _SHORTLIST * count)
        by_slot = sides @ self._matrix[items].float().mT
        scores, places = (peaks.float() + by_slot.logsumexp(1) - by_slot.amax(1)).topk(min(count, items.shape[1]))
        return scores.cpu().numpy(), items.gather(1, places).cpu().numpy()

    def _on_device(self, rule: Mask | Boosts, array: Callable[[], NDArray[Any]]) -> Tensor:
        if rule not in self._uploaded:
            self._uploaded[rule] = self._upload(array())
        return self._uploaded[rule]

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
