"""An item's features (its categories, title words and attributes), and the vector that they give a new item."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from splitrec.model.arrays import Floats
from splitrec.model.attributes.values import RESERVED_NAMES, is_number

_CATEGORY, _WORD = "category:", "word:"
_ATTRIBUTE = "attribute"  # it, a name and a value are joined by tabs, which no name can have
_LONGEST_VALUE = 64  # longer text is a description, and no label


def title_words(title: str | None) -> list[str]:
    return re.findall(r"\w{2,}", (title or "").casefold())


def feature_groups(title: str | None, categories: Sequence[str]) -> list[list[str]]:
    """Categories are normalized as one group, and title words as another."""
    words = title_words(title)
    return [sorted({_CATEGORY + name.casefold() for name in categories}), sorted({_WORD + word for word in words})]


def attribute_features(fields: Mapping[str, Any]) -> list[str]:
    """The third group of features. An item's own fields, such as its URL, give none."""
    found = {
        f"{_ATTRIBUTE}\t{name}\t{label}"
        for name, value in fields.items()
        if value is not None and name not in RESERVED_NAMES
        for label in _labels(value)
    }
    return sorted(found)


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
        features = attribute_features({name: fields.get(name) for name in self.attribute_names})
        return [feature for feature in features if feature in self._index]

    def embed(self, title: str | None, categories: Sequence[str], of_attributes: Sequence[str] = ()) -> Floats | None:
        """The sum of the features' embeddings, or None if the model knows none of them."""
        features = [*feature_groups(title, categories), of_attributes]
        groups = [rows for group in features if len(rows := self._embeddings_of(group))]
        return np.sum([rows.sum(0) * len(rows) ** -0.5 for rows in groups], 0) if groups else None

    def _embeddings_of(self, features: Sequence[str]) -> Floats:
        return self.embeddings.take([self._index[name] for name in features if name in self._index], 0)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.features)}


NO_CONTENT = ContentModel([], np.empty((0, 0), np.float32))
