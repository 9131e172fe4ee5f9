"""Why each item is listed: the past item that did most for it, or else the largest part of its score.

Replaying a history without each of its events would be exact, and far too slow. An item's link to a past one is
estimated from the features that compare the two. `evaluate` checks the estimate by removing the event.
"""

import math

import numpy as np

from splitrec.model.arrays import Bools, Floats, Ints
from splitrec.model.inference.context import Context
from splitrec.model.inference.query import NEVER, NO_SLOT
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.scoring import PARTS, Scorer
from splitrec.model.ranking.top_k import NEW, POPULAR, REPEAT, TASTE, TRENDING

_POPULARITY, _TREND, _CONTENT, _COVISITATION = map(PARTS.index, ("popularity", "trend", "content", "covisitation"))


def causes_of(
    scorer: Scorer, candidates: Candidates, features: Floats, columns: Ints, is_best_seller: Bools
) -> tuple[Ints, Ints]:
    """The slots and the causes [B, N], as `TopK` has them, of the candidates in these columns."""
    context, users = candidates.context, np.arange(len(columns))[:, None]
    recent, policy, items = context.recent, context.policy, candidates.items[users, columns]
    parts = np.diff(scorer.totals(features[users, columns]), axis=1)
    weakest = _weakest_link(context)

    # A best seller would be listed anyway, and is had along with everything. So only a close link is its cause.
    impersonal = parts[:, _POPULARITY] + parts[:, _TREND]
    is_for_everyone = impersonal > np.maximum(parts.sum(1) - impersonal, policy.telling_part)
    is_for_everyone |= is_best_seller & (impersonal > policy.telling_part)
    links = _links(scorer, candidates, columns, (parts >= policy.telling_part) & ~is_for_everyone[:, None], weakest)
    places, strongest = links.argmax(2), links.max(2)
    is_trending = parts[:, _TREND] > np.maximum(parts[:, _POPULARITY], policy.telling_part)
    otherwise = np.where(is_for_everyone, np.where(is_trending, TRENDING, POPULAR), TASTE)
    otherwise[(items >= context.rows.trained) & (otherwise != TRENDING)] = NEW
    has_cause = strongest >= np.where(is_for_everyone, policy.certain_cause * weakest, weakest)
    causes = np.where(has_cause, recent.items[users, places], otherwise)
    slots = np.where(has_cause, recent.slots[users, places], candidates.slots[users, columns])
    # A list for one thread has no general taste, and all of its items serve that thread.
    slots[is_for_everyone & ~has_cause & (context.batch.gates[:, -1:] > NEVER)] = NO_SLOT
    if context.batch.may_repeat.any():
        is_own = candidates.is_own[users, columns]
        causes[is_own], slots[is_own] = REPEAT, candidates.slots[users, columns][is_own]
    return slots, causes


def _links(scorer: Scorer, candidates: Candidates, columns: Ints, is_telling: Bools, weakest: float) -> Floats:
    """[B, N, E] how strongly each item is linked to each recent one."""
    context, users = candidates.context, np.arange(len(columns))[:, None]
    items_ago = np.arange(1, 1 + context.recent.items.shape[1], dtype=np.float32)
    links = candidates.cosines[users, :, columns] - context.policy.link_decline * np.log(items_ago)
    if "history" in scorer.groups and context.neighbors.items.size:
        scale = context.policy.neighbor_link * context.runtime.typical_neighbor_weight
        links += scale * candidates.neighbor_weights[users, :, columns]

    def link_by(amounts: Floats, part: int) -> None:
        """Where this part of the score tells, the item that gave most to it is a cause."""
        events = slice(amounts.shape[2])
        amounts = amounts * context.recency[:, None, events] * is_telling[:, part, :, None]
        shares = amounts / (amounts.max(2, keepdims=True) + 1e-30)
        links[..., events] = np.maximum(links[..., events], 0) + weakest * shares

    if is_telling[:, _COVISITATION].any():
        link_by(candidates.covisit_shares[users, :, :, :, columns].sum((2, 3)), _COVISITATION)
    if is_telling[:, _CONTENT].any():
        link_by(candidates.same_category[users, :, columns], _CONTENT)
    return np.where(context.recent.weights[:, None] > 0, links, -np.inf)


def _weakest_link(context: Context) -> float:
    """A sharper model makes more of the same cosine, and in a larger catalog more items reach it by chance."""
    if not (items := context.rows.trained):
        return context.policy.weakest_untrained_cause
    by_sharpness = (8 / float(context.runtime.settings.sharpness)) ** 0.3
    return context.policy.weakest_cause * by_sharpness + 0.05 * math.log(min(max(items / 1000, 1), 20))
