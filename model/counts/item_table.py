"""What the counts of clicks and of contexts share: a bounded numbering of items, a clock, and a way to be stored."""

import io
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints

MAX_ITEMS = 250_000  # when there are more, the quarter with the lowest counts is dropped
_STEP_S = 3600
_LONGEST_PAUSE_S = 7 * 86_400  # a longer one decays the counts no more, so an old log still gives a start

Arrays = dict[str, NDArray[Any]]


class ItemTable:
    """`amounts` has a row for each of `ids`. Row 0 is blank. All counts are decayed together, once an hour."""

    half_lives_s: Floats  # of the columns

    def __init__(self) -> None:
        self.ids = [""]
        self.rows: dict[str, int] = {}
        self.amounts = np.zeros((1 + MAX_ITEMS, len(self.half_lives_s)), np.float32)
        self.version = 0  # it rises with every change
        self.numbering = 0  # it rises when the rows are numbered anew
        self.clock_s = 0
        self.trained_until_s = 0  # the training log is counted up to here, so an import of it is not counted again

    def __bool__(self) -> bool:
        return bool(self.rows)

    def pack(self) -> bytes:
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **self._stored())
        return file.getvalue()

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        table = cls()
        if data:
            table._load(dict(np.load(io.BytesIO(data))))
        return table

    def _stored(self) -> Arrays:
        times_s = np.array([self.clock_s, self.trained_until_s])
        return {"ids": as_array(self.ids), "amounts": self.amounts[: len(self.ids)], "times_s": times_s}

    def _load(self, stored: Arrays) -> None:
        self._set_ids(orjson.loads(stored["ids"].tobytes()))
        self.amounts[: len(self.ids)] = stored["amounts"]
        self.clock_s, self.trained_until_s = stored["times_s"].tolist()

    def _weights(self, time_s: Ints) -> Floats:
        """[N, columns] what something at each of these times counts for. It moves the clock on to the latest."""
        self.version += 1
        latest_s = int(time_s.max()) // _STEP_S * _STEP_S
        if latest_s > self.clock_s:
            self._decay(np.exp2(-min(latest_s - self.clock_s, _LONGEST_PAUSE_S) / self.half_lives_s))
            self.clock_s = latest_s
        half_lives = (self.clock_s - time_s).astype(np.float32)[:, None] / self.half_lives_s
        return np.exp2(-half_lives.clip(0, 40))

    def _decay(self, left: Floats) -> None:
        decay_in_place(self.amounts[: len(self.ids)], left)

    def _rows_for(self, items: Sequence[str]) -> Ints:
        if len(items) > MAX_ITEMS:
            raise ValueError("a batch has more items than can be counted")
        if len(self.ids) + len(items) > MAX_ITEMS:
            self._keep_most_counted(min(3 * MAX_ITEMS // 4, MAX_ITEMS - len(items)))
        for item in items:
            if item not in self.rows:
                self.rows[item] = len(self.ids)
                self.ids.append(item)
        return np.fromiter(map(self.rows.__getitem__, items), np.int64, len(items))

    def _keep_most_counted(self, count: int) -> None:
        size = len(self.ids)
        kept = np.r_[0, 1 + np.sort((-self.amounts[1:size].sum(1)).argsort(kind="stable")[:count])]
        renumbered = np.zeros(size, np.int32)
        renumbered[kept] = np.arange(len(kept))
        keep_rows(self.amounts, kept, size)
        self._set_ids([self.ids[row] for row in kept.tolist()])
        self._renumber(renumbered)
        self.numbering += 1

    def _renumber(self, new_rows: NDArray[np.int32]) -> None:
        """For a table that refers to rows. A dropped item's new row is 0."""

    def _set_ids(self, ids: list[str]) -> None:
        self.ids = ids
        self.rows = {item: row for row, item in enumerate(ids) if row}


def as_array(texts: Sequence[str]) -> NDArray[np.uint8]:
    return np.frombuffer(orjson.dumps(texts), np.uint8)


def keep_rows(table: NDArray[Any], kept: Ints, size: int) -> None:
    table[: len(kept)] = table[kept]
    table[len(kept) : size] = 0


def decay_in_place(counts: NDArray[Any], left: Floats | float) -> None:
    """What is left of a tiny count becomes zero, as far smaller numbers slow a processor down."""
    counts *= left
    counts[np.abs(counts) < 1e-15] = 0
