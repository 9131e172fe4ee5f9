"""Live items: those that the shop has described and the bundle lacks, with their vectors.

Workers give them different rows, so stored states know one by its *code*: a hash of its id, under a stamp of what its
vector was made from. A state that holds an outdated code was made with another vector, and is replayed.
"""

import zlib
from collections.abc import Mapping, Sequence
from hashlib import blake2b

import numpy as np

from splitrec.model.arrays import Bools, Floats, Ints
from splitrec.model.catalog.content import ContentModel, Description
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
        self._sorted_ids: list[str] | None = None
        self.codes = np.zeros(LIVE_ROWS + 1, np.int64)  # these two are by row, less the bundle's
        self.lacks_content = np.zeros(LIVE_ROWS + 1, bool)
        self.current_codes: set[int] = set()
        # Those that have come, gone or been described anew, until `LiveCounts` has seen it.
        self.changed: set[str] = set()
        self._free: list[int] = []

    @property
    def sorted_ids(self) -> list[str]:
        if self._sorted_ids is None:
            self._sorted_ids = sorted(self.row_of)
        return self._sorted_ids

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
            self._sorted_ids = None
            self.codes[row - self.rows.trained] = key
            self.rows.tie_breaks[row] = key >> 16 & 0xFFFFFFFF
        return self.row_of[item]

    def remove(self, item: str) -> None:
        self._free.append(row := self.row_of.pop(item))
        self._sorted_ids = None
        self.current_codes.discard(code := self.codes.item(row - self.rows.trained))
        del self.row_of_key[code & KEY_MASK]
        self.lacks_content[row - self.rows.trained] = False
        self.rows.unset_vector(row)
        self.changed.add(item)

    def describe(self, descriptions: Mapping[str, Description]) -> None:
        """Gives these items the vectors of their descriptions, or zeros where the model knows nothing in one."""
        places = np.array([self.row_of[item] for item in descriptions]) - self.rows.trained
        vectors, biases, is_known = self.embeddings_of(list(descriptions.values()))
        self.lacks_content[places] = ~is_known
        self.changed.update(descriptions)
        sources = [
            repr((title, sorted(categories), *of_attributes)).encode() if known else b""
            for (title, categories, of_attributes), known in zip(descriptions.values(), is_known.tolist(), strict=True)
        ]
        self._set(places, vectors, biases, sources)

    def embeddings_of(self, descriptions: Sequence[Description]) -> tuple[Floats, Floats, Bools]:
        """Their vectors and biases, and whether the model knows anything in each."""
        embeddings, is_known = self.content.embed(descriptions)
        if not is_known.any():  # a model without content has embeddings of no width
            embeddings = np.zeros((len(descriptions), self.rows.tables.vectors.shape[1] + 1), np.float32)
        return self._scaled(embeddings[:, :-1]), embeddings[:, -1], is_known

    def place_among(self, places: Ints, companions: Sequence[Ints]) -> None:
        """Gives each of some items without content the mean vector of its trained companions, or zeros."""
        means = [self.rows.event_vectors(own).sum(0) / max(1, len(own)) for own in companions]
        sources = [own.astype("<i4").tobytes() for own in companions]
        self._set(places, self._scaled(np.array(means)), np.zeros(len(places), np.float32), sources)

    def _set(self, places: Ints, vectors: Floats, biases: Floats, sources: Sequence[bytes]) -> None:
        """A stamp is of the vector's source, because processors may round the vector itself differently."""
        self.current_codes.difference_update((old := self.codes[places]).tolist())
        stamps = np.fromiter(map(zlib.crc32, sources), np.int64, len(sources)) & _STAMP_MASK
        self.codes[places] = codes = old & KEY_MASK | stamps << KEY_BITS
        self.current_codes.update(codes.tolist())
        self.rows.set_vectors(self.rows.trained + places, vectors, biases + _TIE_BREAK * (codes & 0xFFFF) / 2**16)

    def _scaled(self, vectors: Floats) -> Floats:
        if not self._unit_vectors:
            return vectors
        return vectors * (ITEM_LENGTH / np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-4))[:, None]
