"""Every item through the `score` graph, as the evaluator does it. It suits any model, and is the others' twin."""

from collections.abc import Sequence

import numpy as np

from model.arrays import Floats, Ints
from model.runtime.outlook import Outlook
from model.runtime.recommender import Recommender
from model.runtime.top import best
from service.scoring.base import Top, Want


class PlainScorer:
    device = "cpu"

    def __init__(self, recommender: Recommender) -> None:
        self._recommender = recommender

    def top(self, outlook: Outlook, wants: Sequence[Want]) -> list[Top]:
        """One user at a time, which bounds the memory."""
        return [self._top(outlook.of_users(row, row + 1), want) for row, want in enumerate(wants)]

    def _top(self, outlook: Outlook, want: Want) -> Top:
        (scores,), (parts,) = self._recommender.score(outlook)
        items = best_eligible(scores, outlook.past.items, want)
        return Top(items, scores[items], parts[:, items].argmax(0))


def best_eligible(scores: Floats, seen: Ints, want: Want) -> Ints:
    """From the whole catalog's scores, in which it strikes out the hidden items."""
    if not want.keep_seen:
        scores[seen] = -np.inf
    scores[want.excluded] = -np.inf
    if want.allowed is None:
        return best(scores, want.length)
    return want.allowed.items[best(scores[want.allowed.items], want.length)]
