"""An item's features (its categories, title words and attributes), and the vector that they give a new item."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, repeat
from typing import Any

import numpy as np

from splitrec.model.arrays import Bools, Floats, Ints
from splitrec.model.attributes.values import RESERVED_NAMES, is_number
from splitrec.model.compiling import FloatMatrix, kernel

_CATEGORY, _WORD = "category:", "word:"
_ATTRIBUTE = "attribute"  # it, a name and a value are joined by tabs, which no name can have
_LONGEST_VALUE = 64  # longer text is a description, and no label
_GROUPS = 3
_TITLE_WORD = re.compile(r"\w{2,}")

Description = tuple[str | None, Sequence[str], Sequence[str]]  # a title, categories and `known_attribute_features`


def title_words(title: str | None) -> list[str]:
    return _TITLE_WORD.findall(title.casefold()) if title else []


def feature_groups(title: str | None, categories: Sequence[str]) -> list[list[str]]:
    """Categories are normalized as one group, and title words as another."""
    words = title_words(title)
    return [sorted({_CATEGORY + name.casefold() for name in categories}), sorted({_WORD + word for word in words})]


def attribute_features(fields: Mapping[str, Any]) -> list[str]:
    """The third group of features. An item's own fields, such as its URL, give none."""
    return sorted({feature for name, value in fields.items() for feature in _features_of(name, value)})


def _features_of(name: str, value: Any) -> Sequence[str]:
    if value is None or name in RESERVED_NAMES:
        return ()
    return [f"{_ATTRIBUTE}\t{name}\t{label}" for label in _labels(value)]


def is_another_product(
    old_title: str | None, old_categories: Sequence[str], title: str | None, categories: Sequence[str]
) -> bool:
    """Whether an id has been given to something else. A new title alone, or a move to another category, is not that."""
    old_words, words = set(title_words(old_title)), set(title_words(title))
    if old_words and words:
        has_moved = set(old_categories) != set(categories) or not categories
        return has_moved and 4 * len(old_words & words) < min(len(old_words), len(words))
    return bool(old_categories and categories) and set(old_categories).isdisjoint(categories)


def attribute_names_in(features: Sequence[str]) -> set[str]:
    return {feature.split("\t")[1] for feature in features if feature.startswith(f"{_ATTRIBUTE}\t")}


def _labels(value: Any) -> Iterator[str]:
    """A number lies in two overlapping ranges, each a doubling wide, so that near numbers share at least one."""
    if is_number(value):
        level = math.copysign(math.log2(1 + abs(value)), value)
        yield f"from {math.floor(level)}"
        yield f"around {math.floor(level + 0.5)}"
    else:
        entries = value if isinstance(value, tuple | list) else [str(value)]
        yield from (entry.casefold() for entry in entries if 0 < len(entry) <= _LONGEST_VALUE)


class ContentModel:
    def __init__(self, features: Sequence[str], embeddings: Floats) -> None:
        """An embedding is a vector followed by a bias."""
        self.features, self.embeddings = features, embeddings

    @cached_property
    def attribute_names(self) -> set[str]:
        """Those of the attributes that the model has learned from."""
        return attribute_names_in(self.features)

    def known_attribute_features(self, fields: Mapping[str, Any]) -> list[str]:
        index = self._index
        return sorted(
            {own for name in self.attribute_names for own in _features_of(name, fields.get(name)) if own in index}
        )

    def embed(self, descriptions: Sequence[Description]) -> tuple[Floats, Bools]:
        """The sum of each one's features' embeddings, and whether the model knows any of its features."""
        groups = [
            group
            for title, categories, of_attributes in descriptions
            for group in (*feature_groups(title, categories), of_attributes)
        ]
        table, rows = self._rows_of([feature for group in groups for feature in group])
        sums, counts = _sums_of_groups(rows, np.array([0, *accumulate(map(len, groups))]), table, _GROUPS)
        return sums, counts > 0

    def _rows_of(self, features: Sequence[str]) -> tuple[Floats, Ints]:
        """A table of embeddings, and each feature's row in it, or -1."""
        return self.embeddings, np.fromiter(map(self._index.get, features, repeat(-1)), np.int64, len(features))

    @cached_property
    def _index(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.features)}


@kernel
def _sums_of_groups(rows: Ints, bounds: Ints, table: FloatMatrix, groups: int) -> tuple[Floats, Ints]:
    """For each item's groups, the sum of their known rows, each divided by the root of its group's count of those."""
    sums = np.zeros(((len(bounds) - 1) // groups, table.shape[1]), np.float32)
    counts = np.zeros(len(sums), np.int64)
    for group in range(len(bounds) - 1):
        own, total, known = rows[bounds[group] : bounds[group + 1]], sums[group // groups], 0
        for row in own:
            known += row >= 0
        counts[group // groups] += known
        for row in own:
            for axis in range(len(total) if row >= 0 else 0):
                total[axis] += table[row, axis] * np.float32(1 / np.sqrt(known))
    return sums, counts


NO_CONTENT = ContentModel([], np.empty((0, 0), np.float32))
