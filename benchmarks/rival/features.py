"""The rival's candidates for one case, and their features."""

from typing import NamedTuple

import numpy as np

from benchmarks.rival.content import Content
from benchmarks.rival.counters import Counters, Scores
from benchmarks.rival.timeline import VISIT_GAP_S, Timeline
from splitrec.model.arrays import Bools, Floats, Ints

CANDIDATES = 150
_RECENT_ITEMS, _NEWEST_ITEMS = 20, 8  # transitions and sessions look only at the newest
# How many candidates each score may nominate, in this order. The last fills the places that are left.
_QUOTAS = {
    "session votes": 35,
    "after recent 60d": 25,
    "count 30m": 25,
    "after recent 12h": 20,
    "cosine to recent": 25,
    "after recent 2h": 10,
    "before recent 60d": 10,
    "popular lookalike": 30,
    "count 12h": 30,
    "count 7d": 40,
    "count 60d": CANDIDATES,
}


class Case(NamedTuple):
    event: int  # the one to foresee
    asked_s: float  # on the timeline's clock


class Candidates(NamedTuple):
    items: Ints  # [C]
    features: Floats  # [C, F]


def candidates_for(case: Case, timeline: Timeline, counters: Counters, content: Content) -> Candidates:
    """Items that the user has interacted with are left out, as are those that nobody has yet."""
    histories = timeline.histories
    past = np.arange(case.event - 1, case.event - 1 - histories.steps[case.event], -1)  # the newest first
    recent_events = past[np.sort(np.unique(histories.items[past], return_index=True)[1])[:_RECENT_ITEMS]]
    recent = histories.items[recent_events]
    in_last_visit = timeline.visits[recent_events] == timeline.visits[past[0]]
    weights = np.where(in_last_visit, 1, 0.5) / np.arange(1, len(recent) + 1) ** 0.7

    newest = slice(_NEWEST_ITEMS)
    cosines = counters.cosines(recent)
    recent_terms = content.terms[recent].toarray()
    scores = counters.transitions(recent[newest], weights[newest])
    scores |= {f"count {name}": counts for name, counts in counters.counts.items()}
    scores["session votes"] = counters.session_votes(recent[newest], weights[newest], histories.users[case.event])
    scores["cosine to recent"] = (weights.astype(np.float32) @ cosines).astype(np.float64)
    scores["like recent"] = content.terms @ (weights @ recent_terms)
    scores["popular lookalike"] = scores["like recent"] * np.log(counters.users + 2)

    is_eligible = timeline.first_turns < timeline.turns[case.event]
    is_eligible[histories.items[past]] = False
    items = _nominated(scores, is_eligible)

    features = {name: values[items] for name, values in scores.items()}
    features |= {f"share {name}": counts[items] / (counts.sum() + 1e-9) for name, counts in counters.counts.items()}
    for name in ("count 30m", "session votes", "cosine to recent", "after recent 60d", "like recent"):
        features[f"{name}, to the best"] = features[name] / features[name].max(initial=1e-9)
    features["users"] = counters.users[items]
    features["events for a user"] = (counters.events[items] + 1) / (counters.users[items] + 1)
    features["session lift"] = features["session votes"] / (counters.users[items] + 3)
    features["cosine to last"] = cosines[0, items]
    features["highest cosine"] = cosines[:, items].max(0)
    features |= _by_content(items, recent, recent_terms, content)
    features |= _by_time(items, past, case.asked_s, timeline, counters)
    return Candidates(items, np.stack(np.broadcast_arrays(*features.values()), 1, dtype=np.float32))


def _nominated(scores: dict[str, Scores], is_eligible: Bools) -> Ints:
    nominees = []
    for name, quota in _QUOTAS.items():
        items = np.flatnonzero((scores[name] > 0) & is_eligible)
        if len(items) > quota:
            items = items[np.argpartition(-scores[name][items], quota)[:quota]]
        nominees += items[np.argsort(-scores[name][items])].tolist()
    return np.array(list(dict.fromkeys(nominees))[:CANDIDATES], np.int64)


def _by_content(items: Ints, recent: Ints, recent_terms: Scores, content: Content) -> dict[str, Scores]:
    likeness = content.terms[items] @ recent_terms.T
    prices = content.log_prices[items]
    recent_prices = content.log_prices[recent]
    return {
        "like last": likeness[:, 0],
        "most like": likeness.max(1),
        "price to last": prices - recent_prices[0],
        "price to mean": prices - recent_prices.mean(),
        "price from last": abs(prices - recent_prices[0]),
        "price from mean": abs(prices - recent_prices.mean()),
    }


def _by_time(items: Ints, past: Ints, asked_s: float, timeline: Timeline, counters: Counters) -> dict[str, Scores]:
    """An item that appeared while the user was away is one that they cannot have passed over."""
    appeared_s = timeline.time_s[timeline.in_order[timeline.first_turns[items]]]
    past_s = timeline.time_s[past]
    in_this_visit = (timeline.visits[past] == timeline.visits[past[0]]) & (asked_s - past_s[0] <= VISIT_GAP_S)
    last_visit_s = past_s[~in_this_visit].max(initial=-1e9)
    return {
        "age": asked_s - appeared_s,
        "idle": asked_s - counters.last_seen_s[items],
        "appeared since last event": appeared_s - past_s[0],
        "appeared since last visit": appeared_s - last_visit_s,
        "gap": asked_s - past_s[:1],
        "history length": np.array([len(past)], np.float64),
        "place in visit": in_this_visit.sum(keepdims=True, dtype=np.float64),
        "last type": timeline.types[past[:1]].astype(np.float64),
    }
