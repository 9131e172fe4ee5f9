"""What a retriever is asked, and what it answers."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from splitrec.model.arrays import Bools, Ints
from splitrec.model.retrieval.boosts import Boosts
from splitrec.model.retrieval.selection import Selection

if TYPE_CHECKING:
    from splitrec.model.inference.score import UserTerms

MAX_RANK = 500  # no request looks further down a list
NO_ITEMS: Ints = np.empty(0, np.int64)
NO_LIVE_ITEMS: Bools = np.empty(0, bool)


class SearchParams(NamedTuple):
    """How many items are wanted, and which are eligible: those that are allowed and not hidden."""

    length: int
    hidden: Ints = NO_ITEMS
    allowed: Selection | None = None  # of the bundle's items. None allows them all
    allowed_live: Bools = NO_LIVE_ITEMS  # a mask of the live items
    boosts: Boosts | None = None

    def is_allowed(self, items: Ints, trained: int) -> Bools:
        found = self.allowed.contains(items) if self.allowed else items < trained
        if len(self.allowed_live):
            (live,) = ((items >= trained) & (items < trained + len(self.allowed_live))).nonzero()
            found[live] = self.allowed_live[items[live] - trained]
        return found

    def is_eligible(self, items: Ints, trained: int) -> Bools:
        return self.is_allowed(items, trained) & ~np.isin(items, self.hidden)


class Retriever(Protocol):
    device: str

    def retrieve(self, users: Sequence["UserTerms"], params: Sequence[SearchParams]) -> Iterable[Ints]:
        """For each user, eligible items in ascending order, among which are the best `length` by the model and boosts.

        A retriever has only the bundle's items, and is told of no others.

        An approximate retriever may miss some of those. So that pages agree, its misses must not depend on `length`.
        """
