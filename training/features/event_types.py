"""Which types a model learns, and how their values are spread."""

from collections import Counter

import numpy as np

from splitrec.model.event_types import type_code
from splitrec.model.inference.event_inputs import KnownTypes
from splitrec.model.settings import Settings
from splitrec.training.data.histories import Histories

MAX_TYPES = 16
_FEWEST_EVENTS = 20  # a rarer type counts as the most common one


def known_types(histories: Histories, settings: Settings) -> KnownTypes:
    """It has no names if the settings allow none, or if types and values tell no two events apart."""
    are_learned = settings.types and settings.scoring == "softmax"
    if not are_learned or histories.types is None or histories.values is None:
        return KnownTypes(low_ratings=histories.low_ratings)
    codes, sizes = np.unique(histories.types, return_counts=True)
    counts = Counter(dict(zip(codes.tolist(), sizes.tolist(), strict=True)))
    common = sorted({type_code(name): name for name in histories.type_names}.items(), key=lambda pair: -counts[pair[0]])
    names, means, deviations = [], [], []
    for code, name in common[:MAX_TYPES]:
        if counts[code] >= _FEWEST_EVENTS:
            levels = histories.values[(histories.types == code) & ~np.isnan(histories.values)].astype(np.float64)
            names.append(name)
            means.append(round(float(levels.mean()), 5) if len(levels) else 0.0)
            deviations.append(round(float(levels.std()), 5) if len(levels) >= _FEWEST_EVENTS else 0.0)
    if len(names) < 2 and not any(deviations):
        return KnownTypes(low_ratings=histories.low_ratings)
    return KnownTypes(names, means, deviations, histories.low_ratings)
