"""The names of the store's totals: each variant's, and each day's.

A variant's figures are summed by *band*: the users whose own figure lies between two powers of two. So the largest can
be capped when the results are read, and one huge value rounds no other away.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache

from splitrec.model.segment import CAUSES
from splitrec.model.times import DAY_US

FIGURES = ("clicks", "goals", "value")
ATTRIBUTED = ("attributed_goals", "attributed_value")
DAY_FIGURES = ("users", "lists", *FIGURES, *ATTRIBUTED)
OUTCOMES = ("allocated", "stored", "duplicate", "expired")
UNKNOWN_ITEMS = "unknown_items"
FAILURES = ("wrong_key", "invalid", "over_rate", "unavailable")  # of requests that brought events
SEARCHES = ("searches", "token_searches")  # by these, a worker that starts knows which text indexes to build
DEPLOYMENT = ""  # the series of the whole deployment's days. Each scenario has one of its own
DAYS_KEPT = 180

# The sums of a band, over its users: of the figure, of 1, and of its square.
SUMS = ("", "_users", "_squares")
UNBANDED = ""  # users who joined under format 2
NEGATIVE = "@negative"
_POWERS = {"clicks": range(13), "goals": range(13), "value": range(-4, 33)}


def band_of(figure: str, amount: float) -> str:
    powers = _POWERS[figure]
    return NEGATIVE if amount < 0 else f"@{min(max(math.frexp(amount)[1] - 1, powers[0]), powers[-1])}"


@cache
def bands(figure: str) -> Mapping[str, float]:
    """Each with its lowest amount, the highest first."""
    return {f"@{power}": 2.0**power for power in reversed(_POWERS[figure])}


def total_name(experiment: str, variant: int, name: str) -> str:
    return f"{experiment}:{variant}:{name}"


@lru_cache(128)
def total_names(experiment: str, variants: int, parts: tuple[str, ...] = SUMS) -> Sequence[str]:
    """With these sums of each band."""
    names = ["users", "lists", *ATTRIBUTED]
    for figure in FIGURES:
        names += [figure + band + part for band in (UNBANDED, NEGATIVE, *bands(figure)) for part in parts]
    return [total_name(experiment, variant, name) for variant in range(variants) for name in names]


def day_name(series: str, time_us: int, name: str) -> str:
    """Days are those of UTC."""
    return f"{series}:day:{time_us // DAY_US}:{name}"


def day_names(series: str, days: Iterable[int]) -> list[str]:
    names = DAY_FIGURES if series else (*DAY_FIGURES, *OUTCOMES, *CAUSES, UNKNOWN_ITEMS, *FAILURES, *SEARCHES)
    return [day_name(series, day * DAY_US, name) for day in days for name in names]
