"""Telling ratings from other values. A low rating is a dislike, while a low price or quantity is not."""

import numpy as np

from splitrec.training.data.readers.events import Log

_LOW_SHARE = 0.4  # of the top of the scale: up to 2 of 5, and 4 of 10
_MOST_TYPES = 100
_FEWEST_RATINGS = 20


def low_ratings_of(log: Log) -> dict[str, float]:
    """For each type whose values are ratings, the highest that means a dislike. Events with no type are under "".

    Ratings run in halves up to exactly 5 or 10, and most are not low. Quantities may have that range, but most are 1.
    """
    if log.values is None:
        return {}
    names, is_given, found = [*log.types.values, ""], ~np.isnan(log.values), {}
    kinds, values = log.types.index[is_given] % len(names), log.values[is_given]
    for kind in np.argsort(-np.bincount(kinds), kind="stable")[:_MOST_TYPES]:
        own = values[kinds == kind]
        is_scale = len(own) >= _FEWEST_RATINGS and own.min() >= 0 and own.max() in (5, 10) and not (own % 0.5).any()
        if is_scale and own.mean() >= own.max() / 2 and own.min() <= (low := _LOW_SHARE * float(own.max())):
            found[names[kind]] = low
    return found
