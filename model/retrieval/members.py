"""Finding where an index has the items of narrow masks, such as one category's."""

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from splitrec.model.arrays import Codes
from splitrec.model.attributes.masks import Mask
from splitrec.model.retrieval.inverted_file import InvertedFile, Members

_NARROW = 32  # with under one in so many of the rows, going through a mask's items is quicker than through the lists
_NOWHERE = np.empty((2, 0), np.int32)


class MemberFinder:
    """It serves one file, and remembers each mask's members."""

    def __init__(self, file: InvertedFile, blank: int) -> None:
        self.file = file
        self._blank = blank
        self._by_mask: WeakKeyDictionary[Mask, Codes] = WeakKeyDictionary()

    def of(self, masks: Sequence[Mask], rows: int) -> Members:
        """For each user's mask, in a catalog of so many rows."""
        spans, parts, end = dict.fromkeys(masks, (-1, -1)), [_NOWHERE], 0
        for mask in spans:
            if mask.count * _NARROW < rows:
                parts.append(self._members(mask))
                spans[mask] = end, (end := end + parts[-1].shape[1])
        return Members(np.array(list(map(spans.__getitem__, masks))), *np.concatenate(parts, 1))

    def _members(self, mask: Mask) -> Codes:
        """[2, any] their positions and their lists."""
        if mask not in self._by_mask:
            places = self._places.take(mask.items, 0, mode="clip")
            self._by_mask[mask] = places[places[:, 0] >= 0].T.copy()
        return self._by_mask[mask]

    @cached_property
    def _places(self) -> Codes:
        """[any, 2] each item's position and list, or -1 if the file lacks it. The last row is of all later items."""
        file = self.file
        (positions,) = (file.items < self._blank).nonzero()
        items, lists = file.items[positions], np.arange(len(file.centers)).repeat(np.diff(file.starts))
        places = np.full((items.max(initial=0) + 2, 2), -1, np.int32)
        places[items, 0], places[items, 1] = positions, lists[positions]
        return places
