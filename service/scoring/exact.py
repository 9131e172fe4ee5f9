"""Every item of a small catalog, without the work that the `score` graph spends on free slots and zeros."""

from collections.abc import Sequence

from model.runtime.graphs import Graph
from model.runtime.outlook import Outlook, Taste
from model.runtime.tables import Tables
from service.scoring.base import Top, Want
from service.scoring.boosts import Boosts
from service.scoring.plain import best_eligible


class ExactScorer:
    def __init__(self, tables: Tables, scan: Graph) -> None:
        self._vectors, self._scan, self._boosts = tables.vectors, scan, Boosts(tables)

    def top(self, outlook: Outlook, wants: Sequence[Want]) -> list[Top]:
        return list(map(self._top, outlook.tastes(), wants))

    def _top(self, taste: Taste, want: Want) -> Top:
        (scores,) = self._scan(taste.queries, taste.gates, taste.term_weights)
        pulled, pulls = self._boosts.pulls(taste)
        scores[pulled] = scores.take(pulled) + pulls
        if want.keep_seen:
            scores[taste.seen] += self._boosts.repeats(taste)
        items = best_eligible(scores, taste.seen, want)
        parts = self._vectors.take(items, 0) @ taste.queries.T + taste.gates
        return Top(items, scores[items], taste.slots[parts.argmax(1)])
