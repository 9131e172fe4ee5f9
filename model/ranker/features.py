"""The ranker's features. Training and serving both compute them here, and a new one needs no change elsewhere.

A group is a function that gives named arrays, each [B, C] or, for a fact about the user, [B, 1]. Several features may
come as one array [B, n, C], under a tuple of their names. Zero stands for nothing known, so a feature that does not
apply is left out. A feature depends on one user and one item, and never on the other candidates, so an item has the
same score under any rules. A ranker has weights only for the names that it was fitted on: when a feature's meaning
changes, so must its name.
"""

from collections.abc import Callable, Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.lookalikes import log_prices
from splitrec.model.catalog.tables import BIAS, LOG_COUNT, Tables
from splitrec.model.counts.trends import HALF_LIVES_S, PAIR_KINDS
from splitrec.model.elementwise import log1p, rectified
from splitrec.model.history import SAME_VISIT_S, VISIT_GAP_S
from splitrec.model.inference.context import Context
from splitrec.model.ranker import context_features
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.impression_features import clicks, order, shown
from splitrec.model.ranker.names import Features, named
from splitrec.model.state_layout import COUNT, LAST_STEP, LAST_TIME_US
from splitrec.model.times import SECOND_US

_HALF_LIVES = ("5m", "30m", "2h", "12h", "7d", "60d")
_VIEWS = ("last", "recent", "visit", "all")
_COVISITS = tuple(f"{view} {way} {kind}" for kind in PAIR_KINDS for way in ("after", "before") for view in _VIEWS[:2])
_DECAY_RATES = (-np.log(2) / HALF_LIVES_S[:, None]).astype(np.float32)
_AGES_COMPARED = 8
_TYPES = np.arange(5)  # the commonest types have features of their own
_TYPE_NAMES = tuple(map(str, _TYPES))
_PER_MINUTE = 1 / 60


def user(candidates: Candidates) -> Features:
    """These move all of a user's candidates alike, but tell the ranker which other features to rely on."""
    context = candidates.context
    batch, recent = context.batch, context.recent
    gap_s = recent.age_s[:, :1]
    features: Features = {
        "gap": log1p(gap_s, _PER_MINUTE),
        "is back": gap_s > VISIT_GAP_S,
        "events": log1p(np.minimum(batch.counters[:, -1:, COUNT], 300)),
        "recent items": log1p((recent.weights > 0).sum(1, keepdims=True)),
        "visit items": log1p(recent.in_last_visit.sum(1, keepdims=True)),
        "last weight": recent.weights[:, :1],
        "last log count": context.facts.log_counts.take(recent.items[:, :1]),
        "has model": np.array([[context.facts.trained > 0]]),
    }
    if batch.values or batch.given:  # only then can a user have no history
        features["is new"] = ~context.has_history
    if context.facts.has_types and len(batch.history.types):
        last_types = (batch.history.types.take(context.bounds[1:, None] - 1) * context.has_history)[:, None]
        features[named("last type", _TYPE_NAMES[1:])] = last_types == _TYPES[1:, None]
    if batch.goals.any():
        features["has goal"] = batch.goals[:, None] > 0
        features[named("goal", _TYPE_NAMES)] = batch.goals[:, None, None] == 1 + _TYPES[:, None]
    return features


def popularity(candidates: Candidates) -> Features:
    """How common the item was in the training log, and whether it was rising or falling at the end."""
    context, items = candidates.context, candidates.items
    facts, log_end = context.facts, context.facts.log_end
    log_counts = facts.log_counts.take(items)
    features: Features = {"bias": facts.biases.take(items), "log count": log_counts, "is trained": log_counts > 0}
    if facts.settings.trend:
        since_s = (context.batch.at_s[:, None] - log_end.time_us // SECOND_US).astype(np.float32)
        passed_s = np.maximum(-since_s, since_s / context.policy.log_trend_half_lives)
        features["trend"] = facts.log_trends.take(items) * np.exp2(-np.minimum(passed_s / log_end.half_life_s, 60))
    return features


def trend(candidates: Candidates) -> Features:
    """The item's live counts, and whether it appeared while the user was away."""
    context = candidates.context
    if not context.traffic:
        return {}
    live, recent, (clock_s, totals, scales, *_) = context.counts, context.recent, context.traffic
    rows = live.rows.take(candidates.items)
    idle_s = (clock_s - live.time_s.take(rows)).astype(np.float32)
    left = np.exp(np.maximum(idle_s[:, None] * _DECAY_RATES, -40))  # [B, half-lives, C]
    counts = left * live.counts.take(rows, 0).mT
    age_s = _age_s(context, candidates.items, rows, clock_s)
    youth = _newness(age_s)

    away_s = recent.age_s[:, :1]
    is_back = away_s > VISIT_GAP_S
    is_earlier = (recent.in_last_visit == 0) & (recent.weights > 0)
    earlier_visit_s = np.where(is_earlier, recent.age_s, 1e9).min(1, keepdims=True)
    since_s = np.concatenate([away_s, np.where(is_back, away_s, earlier_visit_s)], 1)
    newer = _tanh_of_log(since_s[:, :, None] + 60, age_s[:, None] + 60) * (youth > 0)[:, None]

    # Some items are what users come for, and others are found on the way.
    openings = left[:, 1::2] * live.openings.take(rows, 0).mT[:, 1::2]
    opening_odds = log1p(openings) - log1p(counts[:, 1::2] - openings)
    return {
        named("count", _HALF_LIVES): log1p(counts * scales, 10),
        named("share", _HALF_LIVES): log1p(counts / (totals + 10), 300),
        named("total", _HALF_LIVES[1::2]): log1p((totals * scales)[:, 1::2]),
        "is counted": rows > 0,
        "activity": _newness(clock_s - live.last_s.take(rows)),
        "youth": youth,
        named("newer than last", ("event", "visit")): newer,
        named("opens visits", _HALF_LIVES[1::2]): opening_odds,
        named("opens this visit", _HALF_LIVES[1::2]): opening_odds * is_back[:, None],
        **_ages_compared(context, age_s, clock_s),
    }


def _ages_compared(context: Context, age_s: Floats, clock_s: Ints) -> Features:
    """How the items' ages [B, C] relate to those of the user's newest items. A feed shows items of one age together."""
    recent, newest = context.recent, slice(_AGES_COMPARED)
    views = recent.views[:, :2, newest]
    recent_s = _age_s(context, recent.items[:, newest], context.recent_rows[:, newest], clock_s)[:, :, None]
    own_s = age_s[:, None]
    younger = log1p(recent_s, 1 / 600) - log1p(own_s, 1 / 600)
    return {
        named("younger than", _VIEWS[:2]): views @ _tanh_of_log(recent_s + 600, own_s + 600),
        named("as old as", _VIEWS[:2]): (views / 16) @ (1 / (younger * younger + 1 / 16)),
        named("appeared with", _VIEWS[:2]): views @ _newness(np.abs(recent_s - own_s)),
        named("user's youth", _VIEWS[:2]): views @ _newness(recent_s - recent.age_s[:, newest, None]),
    }


def _age_s(context: Context, items: Ints, rows: Ints, clock_s: Ints) -> Floats:
    """[B, N] the time since each item's first event, given its row of the counts.

    Counts may begin long after a trained item's.
    """
    facts, first_s = context.facts, context.counts.first_s.take(rows)
    if facts.added_s is not None:
        first_s = np.where(items < facts.trained, facts.added_s.take(items).astype(np.int64), first_s)
    return np.maximum(clock_s - first_s, 0).astype(np.float32)


def interests(candidates: Candidates) -> Features:
    """The item's affinities to the user's threads, what its nearest thread is like, and its likeness to their items."""
    context, affinities = candidates.context, candidates.affinities
    batch, own = context.batch, candidates.slot_rows
    highest = candidates.of_own_slot(affinities)
    affinity = highest + np.log(np.exp(np.maximum(affinities - highest[:, None], -60)).sum(1))
    if context.facts.paper_affinities:
        return {"affinity": affinity}

    total_gate = np.logaddexp.reduce(batch.gates, 1, keepdims=True)
    fits = (affinities - batch.gates[:, :, None]) / float(context.facts.settings.sharpness)
    counters, behind = batch.counters, batch.counters[:, -1:] - batch.counters
    cosines = candidates.cosines
    near = np.square(np.square(rectified(cosines)))
    return {
        "affinity": affinity - total_gate,
        "thread fit": candidates.of_own_slot(fits),
        "taste fit": fits[:, -1],
        "latest thread fit": fits[context.users[:, 0], context.recent.slots[:, 0]],
        "thread gate": np.maximum(batch.gates - total_gate, -10).take(own),
        "thread events": log1p(np.minimum(counters[..., COUNT], 100)).take(own),
        "thread idle": log1p(np.minimum(behind[..., LAST_STEP], 100)).take(own),
        "thread age": log1p(behind[..., LAST_TIME_US], _PER_MINUTE / SECOND_US).take(own),
        "is taste": candidates.slots == batch.gates.shape[1] - 1,
        named("cosine", _VIEWS[:2]): context.recent.views[:, :2] @ cosines,
        named("near", _VIEWS[1:]): log1p(context.recent.views[:, 1:] @ near, 10),
        "nearest": rectified((cosines * context.recent.presence).max(1)),
    }


def content(candidates: Candidates) -> Features:
    """Whether the item has the category, the brand and about the price of the user's recent items."""
    context = candidates.context
    (categories, brands, prices, _), views = context.facts.descriptions, context.recent.views[:, :3]
    features: Features = {}
    if categories is not None:
        features[named("category", _VIEWS[:3])] = views @ candidates.same_category
        features["any category"] = (candidates.same_category * context.recent.presence).max(1)
        features["last has category"] = categories.take(context.recent.items[:, :1]) > 0
    if brands is not None:
        features[named("brand", _VIEWS[:2])] = views[:, :2] @ candidates.same_brand
        features["category and brand"] = (views[:, 1:2] @ (candidates.same_brand * candidates.same_category))[:, 0]
    if prices is not None:
        recent, own = log_prices(prices, context.recent.items), log_prices(prices, candidates.items)[:, None]
        views, is_priced = views[:, :2] * (recent > 0)[:, None], own > 0
        dearer = np.minimum(np.maximum(own - recent[:, :, None], -3), 3)
        closeness = (1 / 16) / (dearer * dearer + 1 / 16)
        features[named("dearer", _VIEWS[:2])] = (views @ dearer) * is_priced
        features[named("price", _VIEWS[:2])] = (views @ closeness) * is_priced
        features["price gap",] = (views[:, 1:] @ np.abs(dearer)) * is_priced
        features["category and price",] = (views[:, 1:] @ (closeness * candidates.same_category)) * is_priced
    return features


def history(candidates: Candidates) -> Features:
    """Whether the users of the recent items also had this one, in the training log."""
    context = candidates.context
    if not context.facts.neighbors.size:
        return {}
    weights = candidates.neighbor_weights
    totals = context.recent.views @ weights
    return {
        named("neighbors", _VIEWS): np.copysign(log1p(np.abs(totals), 10), totals),
        "strongest neighbor": log1p((weights * context.recent.presence).max(1), 5),
        "thread neighbors": log1p(candidates.of_own_slot(context.recent.by_slot @ weights), 5),
    }


def covisitation(candidates: Candidates) -> Features:
    """Whether other users have lately had this item just after or just before the recent items."""
    context = candidates.context
    if not context.traffic:
        return {}
    shares = candidates.covisit_shares
    users, events, count = shares.shape[0], *shares.shape[3:]
    totals = context.recent.views[:, None, None, :2, :events] @ shares
    either = shares[:, -1, 0] + shares[:, -1, 1]
    # A share says less of an item that has few users, and more of a candidate that has few.
    recent_users = context.counts.users.take(context.recent_rows[:, :events]).astype(np.float32)
    own_users = context.counts.users_of(candidates.items).astype(np.float32)
    weights = context.recent.recency[:, :events] * context.recent.presence[:, :events, 0] * np.sqrt(recent_users + 1)
    return {
        _COVISITS: log1p(totals.reshape(users, len(_COVISITS), count), 100),
        "items in common": log1p((either > 0).sum(1, np.uint8)),
        "thread": log1p(candidates.of_own_slot(context.recent.by_slot[..., :events] @ either), 30),
        "last users": log1p(recent_users[:, :1] * context.traffic.scales[:, -1]),
        "cosine": log1p((weights[:, None] @ either)[:, 0] / np.sqrt(own_users + 3), 30),
    }


def repeat(candidates: Candidates) -> Features:
    """When, how often and with which types the user has had this very item."""
    context = candidates.context
    batch, events = context.batch, context.batch.history
    if not (len(events.items) and batch.may_repeat.any()):
        return {}
    cells, is_own = candidates.event_cells, candidates.is_own
    newest: Ints = np.zeros(candidates.items.size + 1, np.int64, like=cells)
    np.maximum.at(newest, cells, np.arange(len(cells), like=cells))
    newest = newest[:-1].reshape(is_own.shape)
    masses = candidates.total(cells, events.masses)
    is_recent = context.recent.items[:, :, None] == candidates.items[:, None]
    features: Features = {
        "is own": is_own,
        "events": log1p(candidates.own_events),
        "mass": np.log(masses + (masses <= 0)),
        "age": log1p(events.age_s.take(newest) * is_own, _PER_MINUTE),
        "just now": log1p(candidates.total(cells, events.age_s < SAME_VISIT_S)),
        "events ago": log1p((context.bounds[1:, None] - newest) * is_own),
        "is last": is_recent[:, 0],
        "place": (is_recent / np.arange(1, is_recent.shape[1] + 1, dtype=np.float32)[:, None]).max(1),
    }
    if context.facts.has_types:
        is_goal = events.types == batch.goals.take(events.rows) - 1
        for kind in range(1, len(_TYPES)):
            features[f"type {kind}"] = log1p(candidates.total(cells, events.types == kind))
        features["with goal"] = log1p(candidates.total(cells, is_goal))
        features["last with goal"] = is_goal.take(newest) & is_own
        features["last is rare"] = (events.types.take(newest) > 0) & is_own
    return features


# In the order in which a score's parts are taken. Those up to `trend` know nothing of what the user likes.
GROUPS: dict[str, Callable[[Candidates], Features]] = {
    group.__name__: group
    for group in (
        *(user, popularity, context_features.context, clicks, trend),
        *(interests, content, history, covisitation, repeat, shown, order),
    )
}
LIVE_GROUPS = ("trend", "covisitation")  # from the live counts
LOG_GROUPS = ("popularity", "interests", "history")  # from the training log
OPTIONAL_GROUPS = ("context", "clicks", "shown", "order")  # only for a shop that sends a context or impressions
# These features are the same for all of a user's candidates, so they are in no group's part of a score.
ABOUT_USER = ("user:", "trend: total", "trend: user", "content: last has", "covisitation: last users", "context: trust")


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


def by_name(groups: dict[str, Features]) -> dict[str, NDArray[Any]]:
    """Each feature apart, as "group: name"."""
    return {
        f"{group}: {name}": values
        for group, features in groups.items()
        for names, block in features.items()
        for name, values in (
            [(names, block)] if isinstance(names, str) else zip(names, block.swapaxes(0, 1), strict=True)
        )
    }


def _newness(passed_s: NDArray[Any]) -> Floats:
    """It falls with the logarithm of the time, to zero after about four months."""
    return rectified(12 - log1p(passed_s, _PER_MINUTE))


def _tanh_of_log(above: Floats, below: Floats) -> Floats:
    """tanh(log(above / below)), which takes neither function."""
    above, below = above * above, below * below
    return (above - below) / (above + below)
