"""The model that serves until one is trained. It has no items of its own and nothing learned, but runs like any other.

An item's vector is a random projection of its features, and a thread is the mean of items that resemble each other.
"""

from collections.abc import Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints, unit
from splitrec.model.bundle.bundle import Bundle
from splitrec.model.bundle.manifest import FORMAT, Manifest
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import ContentModel
from splitrec.model.catalog.item_rows import ITEM_LENGTH
from splitrec.model.catalog.tables import blank_tables
from splitrec.model.inference.graphs import Graphs
from splitrec.model.inference.query import NEVER
from splitrec.model.inference.runtime import Runtime
from splitrec.model.settings import Settings
from splitrec.model.state_layout import COUNT, FIELDS, FIRST_STEP, LAST_STEP

UNTRAINED = "untrained"  # its model id

_SETTINGS = Settings(width=256, max_threads=4, epsilon=0.25, tau="none", sharpness=8.0, memory_events=10)
_IDLE_PENALTY = 0.2  # off a thread's gate, for each event that has gone elsewhere since its last


class _HashedContent(ContentModel):
    def _rows_of(self, features: Sequence[str]) -> tuple[Floats, Ints]:
        rows = {name: row for row, name in enumerate(dict.fromkeys(features))}
        digests = b"".join(blake2b(name.encode(), digest_size=_SETTINGS.width // 8).digest() for name in rows)
        table = np.zeros((len(rows), _SETTINGS.width + 1), np.float32)
        table[:, :-1] = np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(-1, _SETTINGS.width) - 0.5
        return table, np.array([rows[name] for name in features], np.int64)


def starter_bundle() -> Bundle:
    graphs: Graphs = {"init": _init, "step": _step, "query": _query, "recall": _recall}
    tables = blank_tables(width=_SETTINGS.width)
    manifest = Manifest.model_construct(format=FORMAT, id=UNTRAINED, sha256={}, settings=_SETTINGS, training={})
    runtime = Runtime(graphs, tables, Catalog([], [], []), _SETTINGS)
    return Bundle(Path(), manifest, runtime, None, 0, _HashedContent([], tables.vectors), None)


def _init(user_rows: Ints) -> list[NDArray[Any]]:
    users, slots, width = len(user_rows), _SETTINGS.max_threads, _SETTINGS.width
    counters = np.zeros((users, slots + 1, FIELDS), np.int64)
    return [np.zeros((users, width), np.float32), np.zeros((users, slots, width), np.float32), counters]


def _step(
    user: Floats, threads: Floats, counters: Ints, item: Floats, index: Ints, time_us: Ints
) -> list[NDArray[Any]]:
    rows, slots, steps = np.arange(len(user)), counters[:, :-1], counters[:, -1, COUNT]
    is_active = slots[..., COUNT] > 0
    similarity = np.vecdot(unit(threads), item[:, None] / ITEM_LENGTH) * is_active
    opens = similarity.max(1) < _SETTINGS.epsilon
    slot = np.where(opens, np.where(is_active, slots[..., LAST_STEP], -1).argmin(1), similarity.argmax(1))
    count = np.where(opens, 0, slots[rows, slot, COUNT])
    first = np.where(opens, steps, slots[rows, slot, FIRST_STEP])
    weighings = np.stack([np.where(is_active, slots[..., FIRST_STEP], -1), similarity, np.ones_like(similarity)], -1)
    threads, counters = threads.copy(), counters.copy()
    threads[rows, slot] = _running_mean(threads[rows, slot], item, count)
    counters[rows, slot] = np.stack([count + 1, time_us, index, steps, first], -1)
    counters[:, -1, :FIRST_STEP] = np.stack([steps + 1, time_us, index, steps], -1)
    return [
        _running_mean(user, item, steps),
        threads,
        counters,
        first,
        np.ones(len(user), "f4"),
        weighings.astype("f4"),
    ]


def _query(user: Floats, threads: Floats, counters: Ints, *_: NDArray[Any]) -> list[NDArray[Any]]:
    queries = unit(np.concatenate([threads, user[:, None]], 1)) * (float(_SETTINGS.sharpness) / ITEM_LENGTH)
    idle = (counters[:, -1:, LAST_STEP] - counters[..., LAST_STEP]).clip(max=20)
    gates = np.where(counters[..., COUNT] > 0, -_IDLE_PENALTY * idle, NEVER).astype(np.float32)
    gates[:, -1] = -2  # general taste counts for little beside a thread
    return [queries, gates]


def _recall(age_us: Ints, *_: NDArray[Any]) -> list[NDArray[Any]]:
    return [np.zeros(len(age_us), np.float32)]


def _running_mean(mean: Floats, item: Floats, count: Ints) -> Floats:
    return mean + (item - mean) / np.minimum(count[:, None] + 1, _SETTINGS.memory_events).astype(np.float32)
