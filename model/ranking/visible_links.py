"""Whether a shopper would see what one item has to do with another.

The model's vectors also bring together items that merely suit the same people. "Because of" would then puzzle.
"""

from collections.abc import Sequence
from functools import lru_cache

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
        self._followers = lru_cache(64)(self._find_followers)
        self._neighbor_rows = self._catalog.rows.neighbor_rows.data  # a memoryview gives plain integers quickly

    def to(self, cause: int, items: Sequence[int]) -> list[bool]:
        """Whether each is often had with the cause, or has much of its title. With no title, nothing looks odd."""
        return [self._is_visible(cause, item, by_kind=False) for item in items]

    def checked(self, top: TopK) -> TopK:
        """The list without the causes that a shopper would not see. A shared kind is a link too."""
        causes = top.causes
        for place, (item, cause) in enumerate(zip(top.items.tolist(), causes.tolist(), strict=True)):
            if cause >= 0 and not self._is_visible(cause, item, by_kind=True):
                causes = causes.copy() if causes is top.causes else causes
                causes[place] = TASTE if item < self._catalog.trained else NEW
        return top if causes is top.causes else top._replace(causes=causes)

    def _is_visible(self, cause: int, item: int, by_kind: bool) -> bool:
        """The cheapest tests come first."""
        catalog = self._catalog
        if not (title := catalog.titles[cause]) or item in self._neighbors(self._neighbor_rows[cause]):
            return True
        names = catalog.categories[cause]
        if by_kind and names and names == catalog.categories[item] and _is_readable(names[-1]):
            return True
        if (
            not (other := catalog.titles[item])
            or catalog.lexicon().likeness(title, other) > self._policy.visible_likeness
        ):
            return True
        return item in self._followers(cause, self._counts.version)

    def _find_neighbors(self, row: int) -> frozenset[int]:
        tables = self._catalog.rows.tables
        return frozenset(tables.neighbors[row][tables.neighbor_weights[row] > self._weakest_neighbor].tolist())

    def _find_followers(self, item: int, version: int) -> list[int]:
        """Those that several users have lately had just after it, or just before."""
        if not (row := self._counts.trend_rows.item(item)):
            return []
        trends = self._counts.trends
        followers = trends.followers[row][trends.pair_counts[row, ..., _BY_USER] > self._policy.visible_users]
        return self._counts.trend_links.items.take(followers).tolist()


@lru_cache(4096)
def _is_readable(category: str) -> bool:
    return bool(READABLE.search(category))
