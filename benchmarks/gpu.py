"""Times retrieval on a GPU: alone, with the ranking on the host that follows it, and against a plain scan in torch.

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
from splitrec.model.attributes.filters import AVAILABLE
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.catalog.tables import BIAS, Tables
from splitrec.model.inference.query import NEVER, HistoryBatch, QueryBatch
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.retrieval.gpu import GpuRetriever
from splitrec.model.retrieval.scan import Retriever
from splitrec.model.retrieval.search import Search
from splitrec.model.state_layout import FIELDS

_THREADS, _SLOTS, _EVENTS = 4, 7, 20
_QUERY_LENGTH = 6
_PLAIN_USERS_AT_ONCE = 128
_CANDIDATES = 128


def made_up_queries(tables: Tables, users: int) -> QueryBatch:
    """Gives each user 20 events on items that have neighbors, and four threads, each aimed at one of those items."""
    rng = np.random.default_rng(0)
    items = rng.choice(tables.neighbor_rows.nonzero()[0], (users, _EVENTS))
    queries = tables.vectors[items[:, :_SLOTS]]
    queries[:, -1] = tables.vectors[items].mean(1)
    queries *= _QUERY_LENGTH / np.linalg.norm(queries, axis=-1, keepdims=True)
    gates = rng.standard_normal((users, _SLOTS), np.float32)
    gates[:, _THREADS:-1] = NEVER
    zeros, ones = np.zeros(items.size, np.int64), np.ones(items.size, np.float32)
    history = HistoryBatch(np.arange(users).repeat(_EVENTS), items.ravel(), ones, zeros, zeros, ones, ones)
    counters = np.zeros((users, _SLOTS, FIELDS), np.int64)
    return QueryBatch(queries, gates, counters, zeros[:users], zeros[:users], np.zeros(users, bool), history)


class Plain:
    """The baseline, which scores every item in torch at one precision and takes the best."""

    def __init__(self, tables: Tables, device: str, precision: torch.dtype) -> None:
        self._like = torch.empty(0, device=device, dtype=precision)
        self._vectors = torch.tensor(tables.vectors).to(self._like)
        self._biases = torch.tensor(tables.terms[:, BIAS]).to(self._like)

    def top(self, batch: QueryBatch, count: int) -> np.ndarray:
        in_use, found = batch.gates[0] > NEVER, []
        queries, gates = (torch.tensor(array[:, in_use]).to(self._like) for array in (batch.queries, batch.gates))
        for some, some_gates in zip(
            queries.split(_PLAIN_USERS_AT_ONCE), gates.split(_PLAIN_USERS_AT_ONCE), strict=True
        ):
            scores = (some @ self._vectors.T + some_gates[..., None]).logsumexp(1) + self._biases
            found.append(scores.topk(count).indices)
        return torch.cat(found).cpu().numpy()


def recall(retriever: Retriever, tables: Tables, batch: QueryBatch, search: Search) -> float:
    """The share of the top ten by 32-bit scoring of every item that are among a retriever's candidates."""
    found = retriever.nearest(batch, [search] * batch.size, _CANDIDATES)
    expected = Plain(tables, retriever.device, torch.float32).top(batch, 10)
    return float(np.mean([np.isin(items, found.items[found.rows == row]) for row, items in enumerate(expected)]))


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
    bundle = open_bundle(flags.bundle)
    catalog, tables = grown(bundle.tables, flags.items)
    pipeline = Pipeline(bundle.runtime.with_items(tables, catalog), bundle.ranker)
    retriever, plain = GpuRetriever(tables, flags.device), Plain(tables, flags.device, torch.float16)
    pipeline.ranker.sources.retrievers = [retriever]
    batch, search = made_up_queries(tables, flags.users), Search(10, pipeline.catalog.matches.of(AVAILABLE))
    timed: dict[str, Callable[[], object]] = {
        "retrieved users/s": lambda: retriever.nearest(batch, [search] * batch.size, _CANDIDATES),
        "ranked users/s": lambda: pipeline.ranker.top(batch, [search] * batch.size),
        "plain users/s": lambda: plain.top(batch, _CANDIDATES),
    }
    figures = {
        "device": torch.cuda.get_device_name() if flags.device == "cuda" else flags.device,
        "items": flags.items,
        **{name: round(flags.users * _calls_per_s(call)) for name, call in timed.items()},
        "recall@10": recall(retriever, tables, batch.take(range(min(256, flags.users))), search),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
