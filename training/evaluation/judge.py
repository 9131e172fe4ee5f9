"""An independent judge of whether one item fits another. It only measures: nothing that ranks or explains may use it.

An item is described twice: by the words of three or more letters in its title and categories, and by the users who had
it. Each word or user is weighted by its inverse frequency. Item b fits item a if it is among a's 30 nearest, by cosine,
in either description.
"""

import re

import numpy as np
from scipy import sparse

from splitrec.model.arrays import Ints
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.topk import best
from splitrec.training.data.histories import Histories

NEAREST = 30


class Judge:
    def __init__(self, catalog: Catalog, histories: Histories) -> None:
        """The catalog must have every item of the histories."""
        numbers: dict[str, int] = {}
        texts = (
            " ".join([title or "", *names]) for title, names in zip(catalog.titles, catalog.categories, strict=True)
        )
        words = [
            (item, numbers.setdefault(word, len(numbers)))
            for item, text in enumerate(texts)
            for word in re.findall(r"[^\W\d_]{3,}", text.casefold())
        ]
        items = np.array([catalog.index[item] for item in histories.item_ids])[histories.items]
        pairs = np.array(words, np.int64).reshape(-1, 2)
        by_words = _described(pairs[:, 0], pairs[:, 1], size=len(catalog))
        by_users = _described(items, histories.users, size=len(catalog))
        self._descriptions = [(rows, rows.T.tocsr()) for rows in (by_words, by_users)]
        self._catalog, self._fitting = catalog, dict[str, set[str]]()

    def fits(self, item: str, named: str) -> bool:
        return item in self.fitting(named)

    def fitting(self, named: str) -> set[str]:
        """The items that fit this one. An item that shares nothing with it never does."""
        if named not in self._fitting:
            at, found = self._catalog.index[named], []
            for rows, columns in self._descriptions:
                cosines = (rows[[at]] @ columns).toarray()[0]
                cosines[at] = 0
                found += best(np.where(cosines > 0, cosines, -np.inf), NEAREST).tolist()
            self._fitting[named] = {self._catalog.ids[item] for item in found}
        return self._fitting[named]


def _described(items: Ints, features: Ints, size: int) -> sparse.csr_array:
    """A row of unit length for each item, given pairs of an item and a word or a user."""
    has = sparse.csr_array((np.ones(len(items)), (items, features)), shape=(size, features.max(initial=0) + 1)).sign()
    weighted = has.multiply(np.log(size / has.sum(axis=0).clip(min=1)))
    lengths = np.sqrt(weighted.power(2).sum(axis=1)).clip(min=1e-9)
    return sparse.csr_array(weighted.multiply(1 / lengths[:, None]))
