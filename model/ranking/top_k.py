"""A scored list, as it passes from one stage of the pipeline to the next."""

from typing import NamedTuple

from splitrec.model.arrays import Floats, Ints

# These stand in place of a slot, for an item that no slot has put in the list. A follower is there because the crowd
# has had it next to one of the user's newest items.
TRENDING, POPULAR, FOLLOWER, EXPLORED, NEWEST, PINNED = -1, -2, -3, -4, -5, -6


class TopK(NamedTuple):
    items: Ints
    scores: Floats
    slots: Ints  # the slot that contributes most to each item

    def take(self, places: Ints | slice) -> "TopK":
        return TopK(self.items[places], self.scores[places], self.slots[places])
