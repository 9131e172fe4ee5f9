"""Lowering the items that a user was shown and passed over."""

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.ranking.rules import RuleContext
from splitrec.model.ranking.sources import Source
from splitrec.model.ranking.top_k import TopK
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.times import DAY_US

REMEMBERED_US = 7 * DAY_US
_PENALTY, _HALF_LIFE_US = 6, DAY_US  # off the score for each showing, at a `rotate` of 1


def penalties_of(context: RuleContext) -> dict[int, float]:
    """Only lists from before the request's time count, so pages with one `at` agree.

    An event on an item clears the showings before it.
    """
    request, events = context.request, context.history.events
    had_us, found = dict(zip(events.items.tolist(), events.time_us.tolist(), strict=True)), dict[int, float]()
    for time_us, items in request.shown:
        if time_us < request.at_us:
            penalty = _PENALTY * request.rotate * 0.5 ** ((request.at_us - time_us) / _HALF_LIFE_US)
            for item in context.catalog.indexes(items).tolist():
                if had_us.get(item, 0) < time_us:
                    found[item] = found.get(item, 0) + penalty
    return found


class Rotated:
    def __init__(self, source: Source, penalties: dict[int, float]) -> None:
        self._source, self._penalties = source, penalties

    def top(self, params: SearchParams) -> TopK:
        """Each lowered item can make room for one more, so the best are among that many further ones."""
        found = self._lowered(self._source.top(params._replace(length=params.length + len(self._penalties))))
        return found.take((-found.scores).argsort(kind="stable")[: params.length])

    def scored(self, items: Ints) -> TopK:
        return self._lowered(self._source.scored(items))

    def parts(self, item: int) -> dict[str, float]:
        return self._source.parts(item) | {"rotation": -self._penalties.get(item, 0.0)}

    def _lowered(self, top: TopK) -> TopK:
        penalties: Floats = np.array([self._penalties.get(item, 0) for item in top.items.tolist()], np.float32)
        return top._replace(scores=top.scores - penalties)
