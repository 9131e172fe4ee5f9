"""The sources of candidates, and how their nominations are merged. To add one, put its function in `SOURCES`.

A source gives entries, whose scores only order its own nominations, or None if it has none.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.lookalikes import Shelves
from splitrec.model.counts.contexts import MEMBERS
from splitrec.model.counts.trends import FOLLOWERS
from splitrec.model.elementwise import log1p
from splitrec.model.entries import Entries, list_entries, marks_for
from splitrec.model.inference.context import COVISITED_ITEMS, Context
from splitrec.model.retrieval.batch_rules import BatchRules, leaders
from splitrec.model.topk import best_of_rows

_CERTAIN = 10**4  # a source with this weight has all of its items among the candidates


class Draw(NamedTuple):
    """How many candidates to draw for each of a batch's users, and what the worker has looked up for that."""

    size: int
    shelves: Shelves | None  # of the newest items
    trending: Entries | None  # the boosts are already in their order
    longest_history: int
    matches: Ints | None = None  # [B, size] the best matches of each user's query, and then blanks


def covisits(context: Context, _: Draw) -> Entries | None:
    """What other users have lately had just after and just before the recent items."""
    if not context.traffic:
        return None
    by_direction = np.array(context.policy.covisit_weights, np.float32)[:, None]
    weights = context.recent.recency[:, None, :COVISITED_ITEMS] * by_direction
    return Entries(*list_entries(weights.reshape(len(weights), -1), context.covisits, FOLLOWERS))


def neighbors(context: Context, _: Draw) -> Entries | None:
    """What the users of the recent items also had, in the training log."""
    if not context.facts.neighbors.size:
        return None
    return Entries(*list_entries(context.recent.recency, context.neighbors, context.policy.neighbor_nominees))


def category(context: Context, draw: Draw) -> Entries | None:
    """Items of the newest items' categories at about their prices: the popular ones, and those of the same brand."""
    if not (draw.shelves and draw.shelves.longest):
        return None
    facts, policy, (_, brands, _, by_price) = context.facts, context.policy, context.facts.descriptions
    starts, lengths, places = (part.reshape(-1, 1) for part in draw.shelves[:3])
    steps = np.arange(draw.shelves.longest, dtype=np.int32)
    items = by_price.take(starts + steps, mode="clip").astype(np.int64)
    scores = 1 + facts.log_counts.take(items)
    if context.traffic:
        scores += log1p(context.counts.users_of(items))
    if brands is not None:
        wanted = brands.take(context.recent.items[:, : policy.category_items]).reshape(-1, 1)
        scores += scores * (brands.take(items) == wanted - (wanted == 0))
    apart = np.abs(steps.astype(np.float32) - places.astype(np.float32))
    scores *= (steps < lengths) / (1 + apart * (4 / policy.category_reach))
    if len(steps) > policy.category_nominees:
        items, scores, _ = best_of_rows(scores, items, facts.tie_breaks, policy.category_nominees, facts.blank)
    scores *= context.recent.recency[:, : policy.category_items].reshape(-1, 1)
    return Entries(items.reshape(context.batch.size, -1), scores.reshape(context.batch.size, -1))


def own_items(context: Context, draw: Draw) -> Entries | None:
    """What the user has had, for a list that may repeat it."""
    batch, events = context.batch, context.batch.history
    if not (draw.longest_history and batch.may_repeat.any()):
        return None
    events_ago = np.arange(draw.longest_history, 0, -1)
    places = context.bounds[1:, None] - events_ago
    is_event = places >= context.bounds[:-1, None]
    masses = events.masses.take(places, mode="clip") * is_event
    scores = is_event / events_ago.astype(np.float32) + masses / (masses.sum(1, keepdims=True) + 1e-30)
    return Entries(events.items.take(places, mode="clip"), scores)


def by_context(context: Context, _: Draw) -> Entries | None:
    """What leads for the values of the request's context."""
    if not (lists := context.by_value):
        return None
    return Entries(*list_entries((lists.rows > 0).astype(np.float32), lists, MEMBERS))


def focus(context: Context, _: Draw) -> Entries | None:
    return context.batch.focus and context.batch.focus.gains


SOURCES: dict[str, Callable[[Context, Draw], Entries | None]] = {
    "covisits": covisits,
    "neighbors": neighbors,
    "category": category,
    "own items": own_items,
    "context": by_context,
    "focus": focus,
}


def candidates_for(context: Context, draw: Draw, rules: BatchRules, nearest: Ints, is_learned: bool = True) -> Ints:
    """[B, count] eligible items, the most promising first. Blanks pad them only where there are no more.

    Besides `SOURCES` there are two that search the whole catalog: the threads, whose items are `nearest`, and the
    trends. Unless the ranker `is_learned`, it knows only the threads and the user's own items, so only those nominate.
    A query's best matches are always taken.
    """
    policy, count = context.policy, draw.size
    by_item = context.facts.tie_breaks, context.facts.blank, marks_for(context.facts.blank)
    ranked = {"threads": nearest}
    for name, source in SOURCES.items():
        if (is_learned or name in ("own items", "focus")) and (entries := source(context, draw)):
            ranked[name] = leaders(entries.items, entries.scores, rules, True, count, *by_item)
    if draw.trending:
        ranked["trending"] = leaders(draw.trending.items, draw.trending.scores, rules, False, count, *by_item)
    if draw.matches is not None:
        ranked["text"] = draw.matches
    if len(ranked) == 1:
        return nearest
    weights = tuple(_CERTAIN if name == "text" else policy.source_weights.get(name, 1) for name in ranked)
    votes = _votes(weights, count, policy.fusion_offset * count / policy.tiers[0][1])
    items = np.concatenate(list(ranked.values()), 1)
    return leaders(items, votes * (items < context.facts.blank), rules, False, count, *by_item)


@cache
def _votes(weights: tuple[float, ...], count: int, offset: float) -> Floats:
    """Reciprocal rank fusion (Cormack, Clarke and Büttcher, 2009)."""
    return np.divide.outer(weights, np.arange(count) + offset).astype(np.float32).ravel()
