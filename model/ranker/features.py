"""The ranker's features. Training and serving both compute them here, and a new one needs no change elsewhere.

A group is a function that gives named arrays, each [B, C] or, for a fact about the user, [B, 1]. Zero stands for
nothing known, so a feature that does not apply is left out. A feature depends on one user and one item, and never on
the other candidates, so an item has the same score under any rules. A ranker has weights only for the names that it
was fitted on: when a feature's meaning changes, so must its name.
"""

from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.tables import BIAS, LOG_COUNT, Tables
from splitrec.model.counts.trends import HALF_LIVES_S, PAIR_KINDS
from splitrec.model.history import SAME_VISIT_S, VISIT_GAP_S
from splitrec.model.inference.context import Context
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.state_layout import COUNT, LAST_STEP, LAST_TIME_US
from splitrec.model.times import SECOND_US

Features = dict[str, NDArray[Any]]

_HALF_LIVES = ("5m", "30m", "2h", "12h", "7d", "60d")
_COVISITS = [f"{way} {kind}" for way in ("after", "before") for kind in PAIR_KINDS]
_VIEWS = ("last", "recent", "visit", "all")
_DECAY_RATES = (-np.log(2) / HALF_LIVES_S[:, None]).astype(np.float32)
_AGES_COMPARED = 8
_TYPES = 5  # the commonest types have features of their own


def user(candidates: Candidates) -> Features:
    """These move all of a user's candidates alike, but tell the ranker which other features to rely on."""
    context = candidates.context
    batch, recent = context.batch, context.recent
    gap_s = recent.age_s[:, :1]
    features = {
        "gap": _log(gap_s / 60),
        "is back": gap_s > VISIT_GAP_S,
        "events": _log(np.minimum(batch.counters[:, -1:, COUNT], 300)),
        "recent items": _log(np.count_nonzero(recent.weights, 1, keepdims=True)),
        "visit items": _log(context.in_last_visit.sum(1, keepdims=True)),
        "last weight": recent.weights[:, :1],
        "last log count": context.rows.log_counts.take(recent.items[:, :1]),
        "has model": np.full((1, 1), context.rows.trained > 0),
    }
    if context.runtime.types and len(batch.history.types):
        last_types = batch.history.types.take(batch.bounds()[1:, None] - 1)
        features |= {f"last type {kind}": last_types == kind for kind in range(1, _TYPES)}
    if batch.goals.any():
        features["has goal"] = batch.goals[:, None] > 0
        features |= {f"goal {kind}": batch.goals[:, None] == 1 + kind for kind in range(_TYPES)}
    return features


def popularity(candidates: Candidates) -> Features:
    """How common the item was in the training log, and whether it was rising or falling at the end."""
    context, items = candidates.context, candidates.items
    rows, log_end = context.rows, context.runtime.log_end
    log_counts = rows.log_counts.take(items)
    features = {"bias": rows.biases.take(items), "log count": log_counts, "is trained": log_counts > 0}
    if context.runtime.settings.trend:
        half_lives = (context.batch.at_s[:, None] - log_end.time_us / SECOND_US) / log_end.half_life_s
        passed = np.maximum(-half_lives, half_lives / context.policy.log_trend_half_lives)
        features["trend"] = rows.trends.take(items) * np.exp2(-passed.clip(max=60)).astype(np.float32)
    return features


def trend(candidates: Candidates) -> Features:
    """The item's live counts, and whether it appeared while the user was away."""
    context = candidates.context
    if not context.is_live:
        return {}
    trends, clock_s = context.counts.trends, context.clock_s[:, None]
    rows = context.counts.trend_rows.take(candidates.items)
    idle_s = (clock_s - trends.time_s.take(rows)).clip(min=0).astype(np.float32)
    left = np.exp(np.maximum(idle_s[:, None] * _DECAY_RATES, -40))  # [B, half-lives, C]
    counts = trends.counts.take(rows, 0).mT * left
    totals = context.totals[:, :, None]
    features = _named("count", _HALF_LIVES, _log(10 * counts * context.count_scales[:, :, None]))
    features |= _named("share", _HALF_LIVES, _log(counts * (300 / (totals + 10))))
    features |= _named("total", _HALF_LIVES[1::2], _log(totals * context.count_scales[:, :, None])[:, 1::2])
    is_counted = rows > 0
    features["is counted"] = is_counted
    features["activity"] = _newness(clock_s - trends.last_s.take(rows))

    age_s = _age_s(context, candidates.items)
    features |= _ages_compared(context, age_s)
    features["youth"] = youth = _newness(age_s)
    recent = context.recent
    away_s = recent.age_s[:, :1]
    is_earlier = (context.in_last_visit == 0) & (recent.weights > 0)
    earlier_visit_s = np.where(is_earlier, recent.age_s, 1e9).min(1, keepdims=True)
    for name, since_s in {"event": away_s, "visit": np.where(away_s > VISIT_GAP_S, away_s, earlier_visit_s)}.items():
        features[f"newer than last {name}"] = (youth > 0) * np.tanh(np.log((since_s + 60) / (age_s + 60)))

    # Some items are what users come for, and others are found on the way.
    openings = (trends.openings.take(rows, 0).mT * left)[:, 1::2]
    opening_odds = np.log((openings + 1) / ((counts[:, 1::2] - openings).clip(min=0) + 1))
    features |= _named("opens visits", _HALF_LIVES[1::2], opening_odds)
    features |= _named("opens this visit", _HALF_LIVES[1::2], opening_odds * (away_s > VISIT_GAP_S)[:, None])
    return features


def _ages_compared(context: Context, age_s: Floats) -> Features:
    """How the items' ages [B, C] relate to those of the user's newest items. A feed shows items of one age together."""
    recent, newest = context.recent, slice(_AGES_COMPARED)
    views = context.views[:, :2, newest]
    recent_age_s = _age_s(context, recent.items[:, newest])
    younger = np.log(recent_age_s + 600)[:, :, None] - np.log(age_s + 600)[:, None]
    apart_s = np.abs(recent_age_s[:, :, None] - age_s[:, None])
    features = _named("younger than", _VIEWS[:2], views @ np.tanh(younger))
    features |= _named("as old as", _VIEWS[:2], views @ (1 / (1 + 16 * younger * younger)))
    features |= _named("appeared with", _VIEWS[:2], views @ _newness(apart_s))
    features |= _named("user's youth", _VIEWS[:2], views @ _newness(recent_age_s - recent.age_s[:, newest])[..., None])
    return features


def _age_s(context: Context, items: Ints) -> Floats:
    """[B, N] the time since each item's first event."""
    first_counted_s = context.counts.trends.first_s.take(context.counts.trend_rows.take(items))
    first_s = context.catalog.first_seen_s(items, first_counted_s)
    return np.maximum(context.clock_s[:, None] - first_s, 0).astype(np.float32)


def interests(candidates: Candidates) -> Features:
    """The item's affinities to the user's threads, what its nearest thread is like, and its likeness to their items."""
    context, affinities = candidates.context, candidates.affinities
    batch, slots = context.batch, candidates.slots
    highest = affinities.max(1)
    affinity = highest + np.log(np.exp((affinities - highest[:, None]).clip(min=-60)).sum(1))
    if not context.runtime.has_logit_gates:
        return {"affinity": affinity}

    total_gate = np.logaddexp.reduce(batch.gates, 1, keepdims=True)
    gates = batch.gates - total_gate
    features = {"affinity": affinity - total_gate}
    users = np.arange(batch.size)[:, None]
    fits = (affinities - batch.gates[:, :, None]) / float(context.runtime.settings.sharpness)
    counters = batch.counters
    features["thread fit"] = fits[users, slots, np.arange(slots.shape[1])]
    features["taste fit"] = fits[:, -1]
    features["latest thread fit"] = fits[users[:, 0], context.recent.slots[:, 0]]
    features["thread gate"] = gates.clip(min=-10)[users, slots]
    features["thread events"] = _log(np.minimum(counters[..., COUNT], 100))[users, slots]
    events_since = counters[:, -1:, LAST_STEP] - counters[..., LAST_STEP]
    features["thread idle"] = _log(np.minimum(events_since, 100))[users, slots]
    since_us = counters[:, -1:, LAST_TIME_US] - counters[..., LAST_TIME_US]
    features["thread age"] = _log(since_us[users, slots] / (60 * SECOND_US))
    features["is taste"] = slots == gates.shape[1] - 1

    cosines = candidates.cosines
    near = np.square(np.square(cosines.clip(min=0)))
    features |= _named("cosine", _VIEWS[:2], context.views[:, :2] @ cosines)
    features |= _named("near", _VIEWS[1:], _log(10 * (context.views[:, 1:] @ near)))
    features["nearest"] = (cosines * context.presence).max(1, initial=0)
    return features


def content(candidates: Candidates) -> Features:
    """Whether the item has the category, the brand and about the price of the user's recent items."""
    context = candidates.context
    lookalikes, views = context.catalog.lookalikes, context.views[:, :3]
    features: Features = {}
    if lookalikes.has_categories:
        features |= _named("category", _VIEWS[:3], views @ candidates.same_category)
        features["any category"] = (candidates.same_category * context.presence).max(1)
        features["last has category"] = lookalikes.categories(context.recent.items[:, :1]) > 0
    if lookalikes.brands(context.recent.items).any():
        features |= _named("brand", _VIEWS[:2], views[:, :2] @ candidates.same_brand)
        features["category and brand"] = (views[:, 1:2] @ (candidates.same_brand * candidates.same_category))[:, 0]
    recent_prices = lookalikes.log_prices(context.recent.items)[:, :, None]
    if recent_prices.any():
        prices = lookalikes.log_prices(candidates.items)[:, None]
        is_priced = (prices > 0) & (recent_prices > 0)
        dearer = (prices - recent_prices).clip(-3, 3) * is_priced
        closeness = is_priced / (1 + 16 * dearer * dearer)
        features |= _named("dearer", _VIEWS[:2], views[:, :2] @ dearer)
        features |= _named("price", _VIEWS[:2], views[:, :2] @ closeness)
        features["price gap"] = (views[:, 1:2] @ np.abs(dearer))[:, 0]
        features["category and price"] = (views[:, 1:2] @ (closeness * candidates.same_category))[:, 0]
    return features


def history(candidates: Candidates) -> Features:
    """Whether the users of the recent items also had this one, in the training log."""
    context = candidates.context
    if not context.neighbors.items.size:
        return {}
    totals = context.views @ candidates.neighbor_weights
    weights = candidates.neighbor_weights * context.presence
    features = _named("neighbors", _VIEWS, np.sign(totals) * _log(10 * np.abs(totals)))
    features["strongest neighbor"] = _log(5 * weights.max(1).clip(min=0))
    features["thread neighbors"] = _log(5 * _in_own_thread(candidates, weights).clip(min=0))
    return features


def covisitation(candidates: Candidates) -> Features:
    """Whether other users have lately had this item just after or just before the recent items."""
    context = candidates.context
    if not context.is_live:
        return {}
    shares = candidates.covisit_shares
    users, events, count = shares.shape[0], *shares.shape[3:]
    totals = _log(100 * (context.views[:, None, None, :2, :events] @ shares)).reshape(users, len(_COVISITS), 2, count)
    features = _named("last", _COVISITS, totals[:, :, 0]) | _named("recent", _COVISITS, totals[:, :, 1])
    either = (shares[:, 0, -1] + shares[:, 1, -1]) * context.presence[:, :events]
    features["items in common"] = _log((either > 0).sum(1))
    features["thread"] = _log(30 * _in_own_thread(candidates, either))
    # A share says less of an item that has few users, and more of a candidate that has few.
    recent_users = context.counts.users_of(context.recent.items[:, :events]).astype(np.float32)
    features["last users"] = _log(recent_users[:, :1] * context.count_scales[:, -1:])
    pairs = (context.recency[:, :events] * np.sqrt(recent_users + 1))[:, None] @ either
    own_users = context.counts.users_of(candidates.items).astype(np.float32)
    features["cosine"] = _log(30 * pairs[:, 0] / np.sqrt(own_users + 3))
    return features


def repeat(candidates: Candidates) -> Features:
    """When, how often and with which types the user has had this very item."""
    context = candidates.context
    batch, events = context.batch, context.batch.history
    if not batch.may_repeat.any():
        return {}
    found, columns = candidates.own_events
    rows, shape = events.rows.take(found), candidates.items.shape
    cells = rows * shape[1] + columns

    def total(amounts: NDArray[Any] | None) -> Floats:
        return np.bincount(cells, amounts, candidates.items.size).astype(np.float32).reshape(shape)

    def newest(values: NDArray[Any]) -> Floats:
        latest = np.zeros(candidates.items.size, np.float32)
        latest[cells] = values  # of several, the last stays
        return latest.reshape(shape)

    counts, masses, age_s = total(None), total(events.masses.take(found)), events.age_s.take(found)
    is_recent = context.recent.items[:, :, None] == candidates.items[:, None]
    features = {
        "is own": candidates.is_own,
        "events": _log(counts),
        "mass": np.log(np.where(masses > 0, masses, 1)),
        "age": newest(_log(age_s / 60)),
        "just now": _log(total(age_s < SAME_VISIT_S)),
        "events ago": newest(_log(batch.bounds().take(rows + 1) - found)),
        "is last": is_recent[:, 0],
        "place": (is_recent / np.arange(1, is_recent.shape[1] + 1, dtype=np.float32)[:, None]).max(1),
    }
    if context.runtime.types:
        types = events.types.take(found)
        is_goal = types == batch.goals.take(rows) - 1
        features |= {f"type {kind}": _log(total(types == kind)) for kind in range(1, _TYPES)}
        features |= {"with goal": _log(total(is_goal)), "last with goal": newest(is_goal)}
        features["last is rare"] = newest(types > 0)
    return features


# In the order in which a score's parts are taken. The first three know nothing of what the user likes.
GROUPS: dict[str, Callable[[Candidates], Features]] = {
    group.__name__: group for group in (user, popularity, trend, interests, content, history, covisitation, repeat)
}
LIVE_GROUPS = ("trend", "covisitation")  # from the live counts
LOG_GROUPS = ("popularity", "interests", "history")  # from the training log
# These features are the same for all of a user's candidates, so they are in no group's part of a score.
ABOUT_USER = ("user:", "trend: total", "trend: user", "content: last has", "covisitation: last users")


def plain_item(tables: Tables) -> dict[str, float]:
    """What a score's parts are measured from: an item of middling popularity. Its other features are zero."""
    if not len(tables.terms):
        return {}
    middling = np.median(tables.terms, 0).tolist()
    return {
        "popularity: bias": middling[BIAS],
        "popularity: log count": middling[LOG_COUNT],
        "popularity: is trained": middling[LOG_COUNT] > 0,
    }


def features_of(candidates: Candidates, groups: Container[str] = GROUPS) -> dict[str, Features]:
    """By group."""
    return {name: group(candidates) for name, group in GROUPS.items() if name in groups}


def _in_own_thread(candidates: Candidates, values: Floats) -> Floats:
    """[B, C] the sum of values [B, E, C] over the recent items of the thread that each candidate is nearest to."""
    is_in = candidates.context.recent.slots[:, : values.shape[1], None] == candidates.slots[:, None]
    return (values * is_in).sum(1)


def _named(prefix: str, names: Iterable[str], arrays: Floats) -> Features:
    """A feature for each entry of the second axis."""
    return {f"{prefix} {name}": arrays[:, at] for at, name in enumerate(names)}


def _newness(passed_s: NDArray[Any]) -> Floats:
    """It falls with the logarithm of the time, to zero after about four months."""
    return np.maximum(12 - _log(np.maximum(passed_s, 0) / 60), 0)


def _log(values: NDArray[Any]) -> Floats:
    """log(1 + x), which numpy computes several times as quickly as `log1p`."""
    return np.log(values.astype(np.float32, copy=False) + 1)
