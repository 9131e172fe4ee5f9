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

    def to(self, cause: int, items: Sequence[int]) -> list[bool]:
        """Whether each is often had with the cause, or has much of its title. With no title, nothing looks odd."""
        titles, had_with = self._catalog.titles, self._had_with(cause)
        if not (title := titles[cause]):
            return [True] * len(items)
        likeness, least = self._catalog.lexicon().likeness, self._policy.visible_likeness
        return [item in had_with or not titles[item] or likeness(title, titles[item]) > least for item in items]

    def checked(self, top: TopK) -> TopK:
        """The list without the causes that a shopper would not see. A shared kind is a link too."""
        catalog, doubted = self._catalog, dict[int, list[int]]()
        items, categories = top.items.tolist(), catalog.categories
        for place, cause in enumerate(top.causes.tolist()):
            if (
                cause >= 0
                and catalog.titles[cause]
                and not self._is_one_kind(categories[cause], categories[items[place]])
            ):
                doubted.setdefault(cause, []).append(place)
        if not doubted:
            return top
        causes = top.causes.copy()
        for cause, places in doubted.items():
            for place, is_visible in zip(places, self.to(cause, [items[place] for place in places]), strict=True):
                if not is_visible:
                    causes[place] = TASTE if items[place] < catalog.trained else NEW
        return top._replace(causes=causes)

    @staticmethod
    def _is_one_kind(categories: list[str], others: list[str]) -> bool:
        return bool(categories) and categories == others and _is_readable(categories[-1])

    def _had_with(self, item: int) -> set[int]:
        tables, trends, found = self._catalog.rows.tables, self._counts.trends, set[int]()
        if row := self._catalog.rows.neighbor_rows.item(item):
            found.update(tables.neighbors[row][tables.neighbor_weights[row] > self._weakest_neighbor].tolist())
        if row := self._counts.trend_rows.item(item):
            followers = trends.followers[row][trends.pair_counts[row, ..., _BY_USER] > self._policy.visible_users]
            found.update(self._counts.trend_links.items.take(followers).tolist())
        return found


@lru_cache(4096)
def _is_readable(category: str) -> bool:
    return bool(READABLE.search(category))
