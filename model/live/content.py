"""An item's features, which are its categories and title words, and the vector that they give a new item."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from splitrec.model.arrays import Floats

_CATEGORY, _WORD = "category:", "word:"


def title_words(title: str | None) -> list[str]:
    return re.findall(r"\w{2,}", (title or "").casefold())


def feature_groups(title: str | None, categories: Sequence[str]) -> list[list[str]]:
    """Categories are normalized as one group, and title words as another."""
    words = title_words(title)
    return [sorted({_CATEGORY + name.casefold() for name in categories}), sorted({_WORD + word for word in words})]


class ContentModel:
    def __init__(self, features: Sequence[str], embeddings: Floats) -> None:
        """An embedding is a vector followed by a bias."""
        self.features, self.embeddings = features, embeddings

    def embed(self, title: str | None, categories: Sequence[str]) -> Floats | None:
        """The sum of the features' embeddings, or None if the model knows none of them."""
        groups = [rows for group in feature_groups(title, categories) if len(rows := self._embeddings_of(group))]
        return np.sum([rows.sum(0) * len(rows) ** -0.5 for rows in groups], 0) if groups else None

    def _embeddings_of(self, features: Sequence[str]) -> Floats:
        return self.embeddings.take([self._index[name] for name in features if name in self._index], 0)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.features)}


NO_CONTENT = ContentModel([], np.empty((0, 0), np.float32))
