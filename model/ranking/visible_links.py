"""Whether a shopper would see what one item has to do with another.

The model's vectors also bring together items that merely suit the same people. "Because of" would then puzzle.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from operator import not_

from splitrec.model.catalog.phrases import READABLE
from splitrec.model.counts.trends import PAIR_KINDS
from splitrec.model.inference.knowledge import Knowledge
from splitrec.model.ranking.top_k import NEW, TASTE, TopK

_BY_USER = PAIR_KINDS.index("user")


class VisibleLinks:
    def __init__(self, knowledge: Knowledge) -> None:
        self._catalog = knowledge.catalog
        self._counts = knowledge.counts
        self._policy = knowledge.runtime.policy
        self._weakest_neighbor = self._policy.visible_neighbor * knowledge.runtime.typical_neighbor_weight
        self._neighbors = lru_cache(8192)(self._find_neighbors)

    def to(self, cause: int, items: Sequence[int]) -> list[bool]:
        """Whether each is often had with the cause, or has much of its title. With no title, nothing looks odd."""
        titles = self._catalog.titles
        if not (title := titles[cause]):
            return [True] * len(items)
        likeness, least = self._catalog.lexicon().likeness, self._policy.visible_likeness
        neighbors = self._neighbors(self._catalog.rows.neighbor_rows.item(cause))
        found = [item in neighbors or not titles[item] or likeness(title, titles[item]) > least for item in items]
        if all(found) or not (followers := self._followers(cause)):
            return found
        return [is_visible or item in followers for item, is_visible in zip(items, found, strict=True)]

    def checked(self, top: TopK) -> TopK:
        """The list without the causes that a shopper would not see. A shared kind is a link too."""
        titles, categories = self._catalog.titles, self._catalog.categories
        doubted: dict[int, list[int]] = {}
        for item, cause in zip(items := top.items.tolist(), top.causes.tolist(), strict=True):
            if cause >= 0 and titles[cause]:
                names = categories[cause]
                if not (names and names == categories[item] and _is_readable(names[-1])):
                    doubted.setdefault(cause, []).append(item)
        unseen = [item for cause, some in doubted.items() for item in compress(some, map(not_, self.to(cause, some)))]
        if not unseen:
            return top
        causes = top.causes.copy()
        for item in unseen:
            causes[items.index(item)] = TASTE if item < self._catalog.trained else NEW
        return top._replace(causes=causes)

    def _find_neighbors(self, row: int) -> frozenset[int]:
        tables = self._catalog.rows.tables
        return frozenset(tables.neighbors[row][tables.neighbor_weights[row] > self._weakest_neighbor].tolist())

    def _followers(self, item: int) -> list[int]:
        """Those that several users have lately had just after it, or just before."""
        if not (row := self._counts.trend_rows.item(item)):
            return []
        trends = self._counts.trends
        followers = trends.followers[row][trends.pair_counts[row, ..., _BY_USER] > self._policy.visible_users]
        return self._counts.trend_links.items.take(followers).tolist()


@lru_cache(4096)
def _is_readable(category: str) -> bool:
    return bool(READABLE.search(category))
