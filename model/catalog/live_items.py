"""Live items: those that the shop has described and the bundle lacks, with their vectors.

Workers give them different rows, so stored states know one by its *code*: a hash of its id, under a stamp of what its
vector was made from. A state that holds an outdated code was made with another vector, and is replayed.
"""

import zlib
from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.content import ContentModel
from splitrec.model.catalog.item_rows import ITEM_LENGTH, LIVE_ROWS, ItemRows

KEY_BITS = 48
KEY_MASK = 2**KEY_BITS - 1
_STAMP_MASK = 0x7FFF
_TIE_BREAK = 1e-3  # a live item's bias has up to this much of its key added, so that rounding decides few ties


def key_of(item: str) -> int:
    """The low bits of an item's code. The highest of them is set, which tells it from a row of the bundle."""
    return int.from_bytes(blake2b(item.encode(), digest_size=KEY_BITS // 8).digest()) | 1 << KEY_BITS - 1


class LiveItems:
    def __init__(self, rows: ItemRows, content: ContentModel, unit_vectors: bool) -> None:
        self.rows, self.content, self._unit_vectors = rows, content, unit_vectors
        self.row_of: dict[str, int] = {}
        self.row_of_key: dict[int, int] = {}
        self.codes = np.zeros(LIVE_ROWS + 1, np.int64)  # these two are by row, less the bundle's
        self.lacks_content = np.zeros(LIVE_ROWS + 1, bool)
        self.current_codes: set[int] = set()
        # Those that have come, gone or been described anew, until `LiveCounts` has seen it.
        self.changed: set[str] = set()
        self._free: list[int] = []

    @property
    def is_full(self) -> bool:
        return len(self.row_of) >= LIVE_ROWS

    def code_of(self, item: str) -> int | None:
        row = self.row_of.get(item)
        return None if row is None else self.codes.item(row - self.rows.trained)

    def add(self, item: str) -> int:
        """Gives the item a row, if it has none."""
        if item not in self.row_of:
            self.rows.live += not self._free
            row = self._free.pop() if self._free else self.rows.trained + self.rows.live - 1
            self.row_of[item] = self.row_of_key[key := key_of(item)] = row
            self.codes[row - self.rows.trained] = key
            self.rows.tie_breaks[row] = key >> 16 & 0xFFFFFFFF
        return self.row_of[item]

    def remove(self, item: str) -> None:
        self._free.append(row := self.row_of.pop(item))
        self.current_codes.discard(code := self.codes.item(row - self.rows.trained))
        del self.row_of_key[code & KEY_MASK]
        self.lacks_content[row - self.rows.trained] = False
        self.changed.add(item)

    def describe(self, item: str, title: str | None, categories: Sequence[str], of_attributes: Sequence[str]) -> None:
        at = self.row_of[item] - self.rows.trained
        embedding = self.content.embed(title, categories, of_attributes)
        self.lacks_content[at] = embedding is None
        self.changed.add(item)
        if embedding is None:
            self.place_among(at, np.empty(0, np.int64))
        else:
            source = repr((title, sorted(categories), *of_attributes)).encode()
            self._set(at, embedding[:-1], float(embedding[-1]), source)

    def embedding_of(self, title: str | None, categories: Sequence[str], of_attributes: Sequence[str]) -> Floats | None:
        """The vector and the bias that a description gives, or None if the model knows nothing in it."""
        embedding = self.content.embed(title, categories, of_attributes)
        return None if embedding is None else np.append(self._scaled(embedding[:-1]), embedding[-1])

    def place_among(self, at: int, companions: Ints) -> None:
        """Gives an item without content the mean vector of these trained items. With none, it has zeros."""
        vector = self.rows.event_vectors(companions).sum(0) / max(1, len(companions))
        self._set(at, vector, 0.0, companions.astype("<i4").tobytes())

    def _set(self, at: int, vector: Floats, bias: float, source: bytes) -> None:
        """The stamp is of the vector's source, because processors may round the vector itself differently."""
        self.current_codes.discard(old := self.codes.item(at))
        self.codes[at] = code = old & KEY_MASK | (zlib.crc32(source) & _STAMP_MASK) << KEY_BITS
        self.current_codes.add(code)
        self.rows.live_vectors[at] = self._scaled(vector)
        self.rows.biases[self.rows.trained + at] = bias + _TIE_BREAK * (code & 0xFFFF) / 2**16

    def _scaled(self, vector: Floats) -> Floats:
        return vector * (ITEM_LENGTH / max(float(vector @ vector) ** 0.5, 1e-4)) if self._unit_vectors else vector
