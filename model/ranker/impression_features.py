"""The features that only impressions can teach: an item's rate of clicks, what a user has passed over, and order."""

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.lookalikes import log_prices
from splitrec.model.counts.clicks import CLICKS, EXPECTED
from splitrec.model.elementwise import log1p, rectified
from splitrec.model.history import VISIT_GAP_S
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.names import Features

_DAY_S = 86_400


def clicks(candidates: Candidates) -> Features:
    """The item's clicks beside those that its positions would give an average item, with a weak and a strong prior.

    How often it was shown is no feature, or what has been shown would be shown again for that alone.
    """
    counts = candidates.context.facts.clicks
    if not counts:
        return {}
    amounts = counts.of(candidates.items)
    found, expected = amounts[..., CLICKS], amounts[..., EXPECTED]
    return {"rate": log1p(found) - log1p(expected), "sure rate": log1p(found, 1 / 8) - log1p(expected, 1 / 8)}


def shown(candidates: Candidates) -> Features:
    """How often, how lately and how high up this user has been shown the item."""
    lists = candidates.context.batch.shown
    if not lists:
        return {}
    cells, views, age_s = candidates.cells_of_padded(lists.items), lists.views.ravel(), lists.age_s.ravel()
    return {
        "times": log1p(candidates.total(cells)),
        "views": log1p(candidates.total(cells, views), 3),
        "views in a day": log1p(candidates.total(cells, views * (age_s < _DAY_S)), 3),
        "views in this visit": log1p(candidates.total(cells, views * (age_s < VISIT_GAP_S)), 3),
        "in the last list": candidates.total(cells, lists.is_latest.ravel()),
    }


def order(candidates: Candidates) -> Features:
    """The item's place in the caller's own order, beside those of the user's recent items and the others' prices."""
    context, given = candidates.context, candidates.context.batch.given
    if not given:
        return {}
    steps = np.arange(1, 1 + given.items.shape[1], dtype=np.float32)
    numbers = steps * (given.items < context.facts.blank)
    places = candidates.total(candidates.cells_of_padded(given.items), numbers.ravel())
    features = {
        "place": log1p(places),
        "top": 1 / np.maximum(places, 1),
        "is first": places == 1,
        "is last": places == given.lengths,
        "length": log1p(given.lengths),
        **_beside_recent(candidates, given.items, numbers, places),
        **_beside_prices(candidates, given.items, places),
    }
    return {name: values * (places > 0) for name, values in features.items()}


def _beside_recent(candidates: Candidates, given: Ints, numbers: Floats, places: Floats) -> dict[str, Floats]:
    """Someone who goes down a list takes it up again near where they were."""
    recent, users = candidates.context.recent, candidates.context.users
    had = ((recent.items[:, :, None] == given[:, None]) * numbers[:, None]).max(2)  # [B, E] their places, or 0
    is_listed = (had > 0).astype(np.float32)
    latest = had.take(users * had.shape[1] + is_listed.argmax(1)[:, None])
    further = (places - latest) * (latest > 0)
    below, above = rectified(further), rectified(-further)
    return {
        "gap": log1p(recent.age_s[:, :1]),
        "last is listed": is_listed[:, :1],
        "recent listed": log1p(is_listed.sum(1, keepdims=True)),
        "latest place": log1p(latest),
        "below latest": log1p(below),
        "above latest": log1p(above),
        "just below latest": (below > 0) / np.maximum(below, 1),
        "just above latest": (above > 0) / np.maximum(above, 1),
        "is passed": (places < had.max(1, keepdims=True)).astype(np.float32),
    }


def _beside_prices(candidates: Candidates, given: Ints, places: Floats) -> dict[str, Floats]:
    prices = candidates.context.facts.descriptions.prices
    if prices is None:
        return {}
    listed, price = log_prices(prices, given), log_prices(prices, candidates.items)
    sums, counts = listed.cumsum(1), (listed > 0).astype(np.float32).cumsum(1)
    cells = candidates.context.users * given.shape[1] + rectified(places - 1).astype(np.int64)
    return {
        "dearer than all": (price - sums[:, -1:] / np.maximum(counts[:, -1:], 1)) * (price > 0),
        "dearer than those above": (price - sums.take(cells) / np.maximum(counts.take(cells), 1)) * (price > 0),
    }
