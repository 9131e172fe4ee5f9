"""Times retrieval on a GPU, with the scoring on the host that follows it, against a plain product, logsumexp and topk.

It needs neither FastAPI nor Redis.

python -m benchmarks.gpu BUNDLE [--items N] [--users N] [--device D]
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.catalogs import grown
from splitrec.model.bundle.tables import Tables
from splitrec.model.inference.query import NEVER, HistoryBatch, QueryBatch
from splitrec.model.inference.score import Score, neighbor_gain
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.ranking.top_k import TopK
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.retrieval.gpu import GpuRetriever

_THREADS, _SLOTS, _EVENTS = 4, 7, 20
_QUERY_LENGTH = 6
_PLAIN_USERS_AT_ONCE = 128


def made_up_queries(tables: Tables, users: int) -> QueryBatch:
    """Gives each user 20 events on items that have neighbors, and four threads, each aimed at one of those items."""
    rng = np.random.default_rng(0)
    items = rng.choice(tables.neighbor_rows.nonzero()[0], (users, _EVENTS))
    queries = tables.vectors[items[:, :_SLOTS]]
    queries[:, -1] = tables.vectors[items].mean(1)
    queries *= _QUERY_LENGTH / np.linalg.norm(queries, axis=-1, keepdims=True)
    gates = rng.standard_normal((users, _SLOTS), np.float32)
    gates[:, _THREADS:-1] = NEVER
    ago = np.tile(np.arange(_EVENTS, 0, -1), users)
    history = HistoryBatch(np.arange(users).repeat(_EVENTS), items.ravel(), ago, ago, np.full_like(ago, _EVENTS))
    weights = np.tile(np.array([1, 0, 0.2], np.float32), (users, 1))
    return QueryBatch(queries, gates, weights, history, np.ones(len(ago), np.float32), (10 / ago).astype(np.float32))


class Plain:
    """The baseline, which scores every item in torch at one precision and takes the top ten."""

    def __init__(self, tables: Tables, device: str, precision: torch.dtype) -> None:
        self._tables, self._like = tables, torch.empty(0, device=device, dtype=precision)
        self._vectors, self._terms = (torch.tensor(table).to(self._like) for table in tables[:2])

    def top(self, batch: QueryBatch, with_history: bool) -> np.ndarray:
        users = range(len(batch.gates))
        starts = users[::_PLAIN_USERS_AT_ONCE]
        parts = (batch.take(users[start : start + _PLAIN_USERS_AT_ONCE]) for start in starts)
        return torch.cat([self._scores(part, with_history).topk(10).indices for part in parts]).cpu().numpy()

    def _scores(self, batch: QueryBatch, with_history: bool) -> torch.Tensor:
        live = batch.gates[0] > NEVER
        arrays = (batch.queries[:, live], batch.gates[:, live], batch.term_weights)
        queries, gates, weights = (torch.tensor(array).to(self._like) for array in arrays)
        scores = (queries @ self._vectors.T + gates[..., None]).logsumexp(1) + weights @ self._terms.T
        if with_history:
            tables, history = self._tables, batch.history
            pull, rows = np.zeros(scores.shape, np.float32), tables.neighbor_rows[history.items]
            strengths = batch.pulls[:, None] * tables.neighbor_weights[rows]
            np.add.at(pull, (history.rows[:, None], tables.neighbors[rows]), strengths)
            gains = neighbor_gain(pull)
            gains[history.rows, history.items] = -np.inf
            scores += torch.tensor(gains).to(scores)
        return scores


def gpu_ranker(tables: Tables, device: str, **options: int) -> Ranker:
    score = Score(tables)
    return Ranker(score, GpuRetriever(score, device, **options))


def top_tens(ranker: Ranker, batch: QueryBatch) -> list[TopK]:
    return ranker.top(batch, [SearchParams(10, user.seen) for user in batch.users()], [False] * len(batch.gates))


def recall(ranker: Ranker, tables: Tables, batch: QueryBatch, device: str) -> float:
    """The ranker's recall@10 against 32-bit scoring of every item."""
    found = top_tens(ranker, batch)
    expected = Plain(tables, device, torch.float32).top(batch, with_history=True)
    return float(np.mean([np.isin(items, top.items) for items, top in zip(expected, found, strict=True)]))


def _calls_per_s(call: Callable[[], object]) -> float:
    """No synchronization is needed, because each call ends by copying its answer to the host."""
    call()
    calls, started_s = 0, time.monotonic()
    while time.monotonic() < started_s + 3:
        call()
        calls += 1
    return calls / (time.monotonic() - started_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle", type=Path, help="a trained bundle, from which the catalog is grown")
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=1024, help="in a batch")
    parser.add_argument("--device", default="cuda")
    flags = parser.parse_args()
    _, tables = grown(Tables(*(np.load(flags.bundle / f"{name}.npy") for name in Tables._fields)), flags.items)
    batch = made_up_queries(tables, flags.users)
    ranker, plain = gpu_ranker(tables, flags.device), Plain(tables, flags.device, torch.float16)
    figures = {
        "device": torch.cuda.get_device_name() if flags.device == "cuda" else flags.device,
        "items": flags.items,
        "users/s": round(flags.users * _calls_per_s(lambda: top_tens(ranker, batch))),
        "plain users/s": round(flags.users * _calls_per_s(lambda: plain.top(batch, with_history=False))),
        "recall@10": recall(ranker, tables, batch.take(range(min(256, flags.users))), flags.device),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
