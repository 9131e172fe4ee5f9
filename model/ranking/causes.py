"""Why each item is listed: the past item that did most for it, or else the largest part of its score.

Replaying a history without each of its events would be exact, and far too slow. An item's link to a past one is
estimated from the features that compare the two. `evaluate` checks the estimate by removing the event.
"""

import math

import numpy as np

from splitrec.model.arrays import Bools, Floats, Ints
from splitrec.model.inference.knowledge import Facts
from splitrec.model.inference.query import NEVER, NO_SLOT
from splitrec.model.inference.recent import RECENT_ITEMS
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.scoring import PARTS, FeatureMatrix
from splitrec.model.ranking.top_k import NEW, POPULAR, REPEAT, TASTE, TRENDING

_POPULARITY, _TREND, _CONTENT, _HISTORY, _COVISITATION = map(
    PARTS.index, ("popularity", "trend", "content", "history", "covisitation")
)
_LOG_ITEMS_AGO = np.log(np.arange(1, 1 + 2 * RECENT_ITEMS, dtype=np.float32))


def causes_of(candidates: Candidates, features: FeatureMatrix, columns: Ints, best_sellers: Ints) -> tuple[Ints, Ints]:
    """The slots and the causes [B, N], as `TopK` has them, of the candidates in these columns.

    `best_sellers` [2, any] lead the training log, and the live counts.
    """
    context = candidates.context
    recent, policy, cells = context.recent, context.policy, context.users * candidates.items.shape[1] + columns
    items, totals = candidates.items.take(cells), features.totals(columns)
    parts, weakest = totals[1:] - totals[:-1], _weakest_link(context.facts)

    # A best seller would be listed anyway, and is had along with everything. So only a close link is its cause.
    leading = best_sellers[(context.traffic.trust > 1 / 2).astype(np.int64)] if context.traffic else best_sellers[:1]
    is_best_seller = (items[:, None] == leading[:, :, None]).sum(1) > 0
    impersonal, personal = totals[1 + _TREND] - totals[0], totals[-1] - totals[1 + _TREND]
    is_for_everyone = (impersonal > policy.telling_part) & (is_best_seller | (impersonal > personal))
    if context.batch.values or context.batch.given:
        is_for_everyone = is_for_everyone | ~context.has_history
    links = _links(candidates, features, columns, (parts >= policy.telling_part) & ~is_for_everyone, weakest)
    places = context.users * links.shape[2] + links.argmax(2)
    has_cause = links.max(2) >= weakest + (policy.certain_cause - 1) * weakest * is_for_everyone

    is_trending = is_for_everyone & (parts[_TREND] > np.maximum(parts[_POPULARITY], policy.telling_part))
    otherwise = np.where(items < context.facts.trained, np.where(is_for_everyone, POPULAR, TASTE), NEW)
    causes = np.where(has_cause, recent.items.take(places), np.where(is_trending, TRENDING, otherwise))
    # A list for one thread has no general taste, and all of its items serve that thread.
    nearest = candidates.slots.take(cells)
    slots = np.where(is_for_everyone & (context.batch.gates[:, -1:] > NEVER), NO_SLOT, nearest)
    slots = np.where(has_cause, recent.slots.take(places), slots)
    if not context.batch.may_repeat.any():
        return slots, causes
    is_own = candidates.is_own.take(cells)
    return np.where(is_own, nearest, slots), np.where(is_own, REPEAT, causes)


def _links(candidates: Candidates, features: FeatureMatrix, columns: Ints, is_telling: Bools, weakest: float) -> Floats:
    """[B, N, E] how strongly each item is linked to each recent one."""
    context, users = candidates.context, candidates.context.users
    links = candidates.cosines[users, :, columns]
    links -= context.policy.link_decline * _LOG_ITEMS_AGO[: links.shape[2]]
    if features.has(_HISTORY):
        scale = context.policy.neighbor_link * context.facts.typical_neighbor_weight
        links += scale * candidates.neighbor_weights[users, :, columns]

    def link_by(amounts: Floats, part: int) -> None:
        """Where this part of the score tells, the item that gave most to it is a cause."""
        events = slice(amounts.shape[2])
        amounts = amounts * context.recent.recency[:, None, events]
        shares = amounts / (amounts.max(2, keepdims=True) + 1e-30) * is_telling[part, :, :, None]
        links[..., events] = np.maximum(links[..., events], 0) + weakest * shares

    if features.has(_COVISITATION) and is_telling[_COVISITATION].any():
        shares = candidates.covisit_shares
        link_by(shares.reshape(len(shares), -1, *shares.shape[3:])[users, :, :, columns].sum(2), _COVISITATION)
    if features.has(_CONTENT) and is_telling[_CONTENT].any():
        link_by(candidates.same_category[users, :, columns], _CONTENT)
    return np.where(context.recent.weights[:, None] > 0, links, -np.inf)


def _weakest_link(facts: Facts) -> float:
    """A sharper model makes more of the same cosine, and in a larger catalog more items reach it by chance."""
    if not facts.trained:
        return facts.policy.weakest_untrained_cause
    by_sharpness = (8 / float(facts.settings.sharpness)) ** 0.3
    return facts.policy.weakest_cause * by_sharpness + 0.05 * math.log(min(max(facts.trained / 1000, 1), 20))
