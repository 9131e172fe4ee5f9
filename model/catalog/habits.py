"""What a log's purchases tell of each kind of thing: whether people want several, and when they want it again.

An item's *kind* is its narrowest category. Kinds and items are known by their names, so a new item has its kind's.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict


def kind_among(categories: Sequence[str], sizes: Mapping[str, int]) -> str | None:
    """A wider category, such as "Electronics", says little of what an item is."""
    return categories[0] if len(categories) == 1 else min(categories, key=sizes.__getitem__, default=None)


class Kind(NamedTuple):
    bought_next: float  # how often a buyer's next purchase of another product is of this kind too
    had_next: float  # the same, for events of any type
    cycle_s: float = 0  # after how long its buyers buy the kind again. It is 0 if few do
    refill_s: float = 0  # the same, for buying the very same product


class Habits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    goal_types: list[str] = []  # the types of the log's purchases
    kinds: dict[str, Kind] = {}
    usual: Kind = Kind(0.02, 0.02)  # for any other kind. With no log, nobody is taken to put two of a kind in a cart
    refills_s: dict[str, float] = {}  # by id, for the items that differ from their kind

    def of(self, kind: str | None) -> Kind:
        return self.kinds.get(kind, self.usual) if kind else self.usual


NO_HABITS = Habits()
