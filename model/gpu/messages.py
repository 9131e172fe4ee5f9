"""What a worker sends a card: a model once, and then each job with the changes to its facts. It needs no torch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Bytes, Codes, Floats, Ints
from splitrec.model.inference.knowledge import Facts
from splitrec.model.ranker.scoring import Scorer
from splitrec.model.ranking.job import Job
from splitrec.model.settings import Settings

_ALIGNMENT = 8
_SHARED = ("vectors.bundled", "neighbors", "neighbor_weights")
# These are too large to compare. A row of theirs changes only along with the same row of the totals.
_PAIRS, _PAIR_TOTALS = ("counts.followers", "counts.pair_counts"), "counts.pair_totals"


class Model(NamedTuple):
    """The part of a bundle that a card holds once, for all the workers that serve it."""

    settings: Settings
    type_count: int
    head_weights: dict[str, Floats]
    step_graph: bytes | None  # which has the network's time scales. With None, jobs come with their queries
    vectors: Floats
    neighbors: Codes
    neighbor_weights: Floats


class Opening(NamedTuple):
    model_id: str
    scorer: Scorer
    model: Model | None  # None to ask whether the card has it already


class Span(NamedTuple):
    """In place of an array that is in a message's buffer."""

    start: int
    dtype: str
    shape: tuple[int, ...]


class Patch(NamedTuple):
    """In place of an array of the facts: its length, and those of its rows that have changed."""

    length: int
    rows: Ints
    values: NDArray[Any]


class Message(NamedTuple):
    """Every array of the facts and the job is in the buffer, so that one upload takes them all."""

    facts: Facts | None  # with patches, and None for each array that the model has. None if nothing has changed
    job: Job
    buffer: Bytes


def map_leaves(tree: Any, kind: type, change: Callable[[str, Any], Any], path: str = "") -> Any:
    """Changes each value of a kind in some nested named tuples, given its dotted name."""
    if isinstance(tree, kind):
        return change(path, tree)
    if not hasattr(tree, "_fields"):
        return tree
    names = (f"{path}.{name}" if path else name for name in tree._fields)
    return tree._make(map_leaves(value, kind, change, name) for name, value in zip(names, tree, strict=True))


class Sender:
    """It keeps a copy of the facts that it has sent, and finds the changes by comparing."""

    def __init__(self) -> None:
        self._facts: Facts | None = None
        self._sent: dict[str, NDArray[Any]] = {}
        self._changed: dict[str, Ints] = {}

    def message(self, facts: Facts, job: Job) -> Message:
        parts: list[bytes] = []
        size = 0

        def add(_: str, array: NDArray[Any]) -> Span:
            nonlocal size
            array = array.astype(np.int64) if array.dtype == np.uint32 else array  # torch can do little with those
            parts.append(array.tobytes() + bytes(-array.nbytes % _ALIGNMENT))
            size += len(parts[-1])
            return Span(size - len(parts[-1]), array.dtype.name, array.shape)

        changes = map_leaves(self._changes(facts), np.ndarray, add)
        job = map_leaves(job._replace(searches=()), np.ndarray, add)
        return Message(changes, job, np.frombuffer(bytearray().join(parts), np.uint8))

    def _changes(self, facts: Facts) -> Facts | None:
        before, self._facts = self._facts, facts
        if facts is before:
            return None
        if before and facts.counts.numbering != before.counts.numbering:
            self._sent.pop(_PAIR_TOTALS)
        return map_leaves(facts, np.ndarray, lambda name, array: self._patch(name, array, facts))

    def _patch(self, name: str, array: NDArray[Any], facts: Facts) -> Patch | None:
        if name in _SHARED:
            return None
        if name in _PAIRS:
            return Patch(len(array), self._changed[_PAIR_TOTALS], array[self._changed[_PAIR_TOTALS]])
        if len(array) == facts.blank + 1:
            array = array[: facts.used + 1]  # the first unused row is as the blank one
        sent = self._sent.get(name, array[:0])[: len(array)]
        differs = (array[: len(sent)] != sent).any(tuple(range(1, array.ndim)))
        self._changed[name] = rows = np.concatenate([differs.nonzero()[0], np.arange(len(sent), len(array))])
        if len(rows) or name not in self._sent or len(sent) < len(self._sent[name]):
            self._sent[name] = array.copy()
        return Patch(len(array), rows, array[rows])
