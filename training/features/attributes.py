"""Choosing the attributes that the network learns from.

A shop's export has dozens of columns, such as a barcode or a tax code, which would drown out its brand and its price.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.attributes.values import OWN_FIELDS
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import attribute_features
from splitrec.training.data.histories import Histories

_MOST_ATTRIBUTES = 8
_SAMPLED_PAIRS = 5000
_LEAST_KAPPA = 0.05
_LEAST_STANDARD_ERRORS = 4


def informative_attributes(catalog: Catalog, histories: Histories) -> list[str]:
    """Those that a user's consecutive items share more often than chance would have it, the most informative first.

    The catalog's rows are the histories' items.
    """
    names = [name for name in catalog.fields if name not in OWN_FIELDS]
    if not names:
        return []
    later = np.flatnonzero((histories.steps > 0) & ~histories.is_repeat)
    # Each pair of items is taken once, or a few best sellers would decide.
    keys = np.unique(histories.items[later - 1] * len(catalog) + histories.items[later])
    pairs = np.column_stack(np.divmod(np.random.default_rng(0).permutation(keys)[:_SAMPLED_PAIRS], len(catalog)))
    kappas = {name: _kappa(name, catalog.fields[name], pairs) for name in names}
    informative = [name for name in names if kappas[name] >= _LEAST_KAPPA]
    return sorted(informative, key=lambda name: -kappas[name])[:_MOST_ATTRIBUTES]


def _kappa(name: str, values: Sequence[Any], pairs: Ints) -> float:
    """Cohen's kappa: 1 if a pair's items always agree, and 0 if they agree no more than noise can explain."""
    features = {item: set(attribute_features({name: values[item]})) for item in np.unique(pairs).tolist()}
    described = [(first, second) for first, second in pairs.tolist() if features[first] and features[second]]
    if not described:
        return 0
    firsts, seconds = zip(*described, strict=True)

    def agreement(others: Sequence[int]) -> float:
        return float(np.mean([bool(features[a] & features[b]) for a, b in zip(firsts, others, strict=True)]))

    observed = agreement(seconds)
    by_chance = agreement([*seconds[1:], seconds[0]])  # the pairs are in a random order
    error = np.sqrt((observed * (1 - observed) + by_chance * (1 - by_chance)) / len(described))
    return (observed - by_chance) / (1 - by_chance) if observed - by_chance > _LEAST_STANDARD_ERRORS * error else 0
