"""What the rival knows of items from their descriptions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from splitrec.model.attributes.values import is_number
from splitrec.model.catalog.catalog import Catalog
from splitrec.training.features.content import describe


class Content(NamedTuple):
    terms: sparse.csr_array  # [V, terms] TF-IDF of title words, categories and the brand, at a length of 1
    log_prices: NDArray[np.float64]  # [V] 0 where there is none


def content_of(ids: Sequence[str], items: Catalog | None) -> Content:
    catalog = describe(ids, items)
    brands = catalog.fields.get("brand", [None] * len(ids))
    prices = catalog.fields.get("price", [None] * len(ids))
    vocabulary = {"": 0}  # so that there is a column
    rows, columns = [], []
    for row, (title, categories, brand) in enumerate(zip(catalog.titles, catalog.categories, brands, strict=True)):
        terms = re.findall(r"\w{2,}", (title or "").lower())
        terms += [f"category:{name}" for name in categories]
        terms += [f"brand:{brand}"] if brand else []
        for term in dict.fromkeys(terms):
            rows.append(row)
            columns.append(vocabulary.setdefault(term, len(vocabulary)))

    counts = np.bincount(np.array(columns, np.int64))[columns]
    weights = np.log(len(ids) / counts) * (counts > 1)
    lengths = np.sqrt(np.bincount(np.array(rows, np.int64), weights**2))[rows]
    matrix = sparse.csr_array((weights / lengths.clip(min=1e-9), (rows, columns)), (len(ids), len(vocabulary)))
    return Content(matrix, np.log1p([max(price, 0) if is_number(price) else 0 for price in prices]))
