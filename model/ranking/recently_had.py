"""The list of the user's own items, the newest first."""

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.ranking.request import ThreadedHistory
from splitrec.model.ranking.top_k import REPEAT, TopK
from splitrec.model.retrieval.search import Search


class RecentlyHad:
    """An item's odds are 1 / its place, which is what a boost multiplies."""

    def __init__(self, history: ThreadedHistory) -> None:
        newest_first = dict.fromkeys(history.events.items[::-1].tolist())
        self._places = {item: place for place, item in enumerate(newest_first)}

    def top(self, search: Search) -> TopK:
        items = search.mask.items
        return self.scored(items[search.is_eligible(items)]).with_gains(search).first(search.length)

    def scored(self, items: Ints) -> TopK:
        places = np.array([self._places.get(item, len(self._places)) for item in items.tolist()], np.float32)
        return TopK.without_threads(items, 0 - np.log1p(places), REPEAT)

    def parts(self, item: int) -> dict[str, float]:
        return {"age": self.scored(np.array([item])).scores.item()}
