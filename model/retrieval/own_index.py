"""The index that a worker builds itself, of the items that no stored index has. It follows their vectors."""

from functools import cached_property

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.item_rows import ITEM_LENGTH, ItemRows
from splitrec.model.catalog.tables import BIAS
from splitrec.model.retrieval.index import CODE_OF_ZERO, centers_of, cluster_centers, coded, nearest_centers, points_of
from splitrec.model.retrieval.inverted_file import InvertedFile

_STEP = ITEM_LENGTH / (CODE_OF_ZERO - 1)
_LISTS, _SAMPLE, _ROUNDS = 512, 8192, 2
_ITEMS_AT_ONCE = 16_384
_LEAST_DEPTH, _DEPTH_PER_ROOT = 1000, 12


class OwnIndex:
    """Its clusters come from the bundle's items alone, so the order in which the others came makes no difference."""

    def __init__(self, rows: ItemRows, with_trained: bool, sharpness: float) -> None:
        self._rows = rows
        self._sharpness = sharpness
        self._first = 0 if with_trained else rows.trained
        self._codes = np.zeros((len(rows), rows.tables.vectors.shape[1]), np.uint8)  # these two are by item
        self._lists = np.zeros(len(rows), np.int16)
        self._file: InvertedFile | None = None

    @property
    def size(self) -> int:
        return self._rows.trained - self._first + self._rows.own_size - 1

    @property
    def depth(self) -> int:
        return max(_LEAST_DEPTH, int(_DEPTH_PER_ROOT * self.size**0.5))

    @property
    def is_useful(self) -> bool:
        """Whether it is quicker than a scan, and has enough trained items to make clusters from."""
        return self.size > 2 * _LEAST_DEPTH and self._rows.trained >= _LISTS // 4

    def file(self) -> InvertedFile:
        rows = self._rows
        if self._file is None or rows.changed:
            own = rows.own_items[: rows.own_size]
            items = np.concatenate(
                [rows.bundled_items[self._first :], own[own >= rows.trained], own[own < rows.trained]]
            )
            items = items[items < rows.blank]
            self._encode(np.fromiter(rows.changed, np.int64) if self._file else items)
            rows.changed.clear()
            self._file = self._file_of(items)
        return self._file

    @cached_property
    def _centers(self) -> Floats:
        tables = self._rows.tables
        sample = np.random.default_rng(0).permutation(len(tables.vectors))[:_SAMPLE]
        points = points_of(coded(tables.vectors[sample], _STEP), tables.terms[sample, BIAS], _STEP)
        return cluster_centers(points, _LISTS, _ROUNDS)

    def _encode(self, items: Ints) -> None:
        for start in range(0, len(items), _ITEMS_AT_ONCE):
            some = items[start : start + _ITEMS_AT_ONCE]
            self._codes[some] = codes = coded(self._rows.vectors(some), _STEP)
            self._lists[some] = nearest_centers(points_of(codes, self._rows.biases.take(some), _STEP), self._centers)

    def _file_of(self, items: Ints) -> InvertedFile:
        lists = self._lists.take(items)
        items = items.take(lists.argsort(kind="stable"))
        sizes = np.bincount(lists)
        starts = np.append(0, sizes[sizes > 0].cumsum())
        codes, biases = self._codes.take(items, 0), self._rows.biases.take(items)
        centers = centers_of(codes, biases, starts, _STEP, self._sharpness)
        return InvertedFile(starts, *centers, items.astype(np.int32), codes, biases, _STEP, CODE_OF_ZERO)
