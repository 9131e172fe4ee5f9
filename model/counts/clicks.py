"""How often each item was shown and clicked, and how many clicks its positions would give an average item.

A click's chance is taken for the product of its position's rate and its item's appeal. Each of the two is estimated
given the other, so neither a top position nor the good items that stand there are overrated.
"""

from itertools import chain

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.counts.counting import CountedClick, CountedList, ImpressionBatch
from splitrec.model.counts.item_table import Arrays, ItemTable

VIEWS, EXPECTED, CLICKS = range(3)  # a showing is a whole view at the first position, and less further down
POSITIONS = 100  # later ones count as this
# How the clicks fall with the position, until a shop's own tell. The first entry is for an unknown position.
_USUAL_SHAPE = np.r_[0.3, np.arange(1.0, 1 + POSITIONS) ** -0.7].astype(np.float32)
_SHAPE_CLICKS = 10  # so many clicks at a position weigh as much as that shape
_APPEAL_CLICKS = 3  # and so many of an item's as much as the average appeal


def usual_views(positions: Ints) -> Floats:
    return _USUAL_SHAPE.take(positions, mode="clip")


class ClickCounts(ItemTable):
    half_lives_s = np.full(3, 30 * 86_400, np.float32)

    def __init__(self) -> None:
        super().__init__()
        self._shown = np.zeros(1 + POSITIONS)  # by position: the sum of the appeals of what stood there
        self._clicks = np.zeros(1 + POSITIONS)

    def add(self, batch: ImpressionBatch) -> None:
        lists = [shown for shown in batch.shown if shown.time_s > self.trained_until_s]
        clicks = [click for click in batch.clicks if click.time_s > self.trained_until_s]
        entries: list[CountedList | CountedClick] = [*lists, *clicks]
        if not entries:
            return
        lengths = [len(shown.items) for shown in lists] + [1] * len(clicks)
        weights = self._weights(np.array([entry.time_s for entry in entries]))[:, 0].repeat(lengths)
        rows = self._rows_for([*chain.from_iterable(shown.items for shown in lists), *(click.item for click in clicks)])
        positions = [*chain.from_iterable(shown.positions for shown in lists), *(click.position for click in clicks)]
        places = np.array(positions, np.int64).clip(0, POSITIONS)
        showings, clicked = slice(len(rows) - len(clicks)), slice(len(rows) - len(clicks), None)

        known = self.amounts[rows[showings]]
        appeals = (known[:, CLICKS] + _APPEAL_CLICKS) / (known[:, EXPECTED] + _APPEAL_CLICKS)
        self._shown += np.bincount(places[showings], weights[showings] * appeals, 1 + POSITIONS)
        self._clicks += np.bincount(places[clicked], weights[clicked], 1 + POSITIONS)
        np.add.at(self.amounts[:, VIEWS], rows[showings], weights[showings] * usual_views(places[showings]))
        np.add.at(self.amounts[:, EXPECTED], rows[showings], weights[showings] * self.rates(places[showings]))
        np.add.at(self.amounts[:, CLICKS], rows[clicked], weights[clicked])

    def rates(self, positions: Ints) -> Floats:
        """The chance that an average item is clicked at each."""
        usual = _USUAL_SHAPE * (self._clicks.sum() + 1) / (self._shown @ _USUAL_SHAPE + 10)
        rates = usual * (self._clicks + _SHAPE_CLICKS) / (usual * self._shown + _SHAPE_CLICKS)
        return rates.astype(np.float32).take(positions, mode="clip")

    def _decay(self, left: Floats) -> None:
        super()._decay(left)
        self._shown *= left[0]
        self._clicks *= left[0]

    def _stored(self) -> Arrays:
        return super()._stored() | {"shown": self._shown, "clicks": self._clicks}

    def _load(self, stored: Arrays) -> None:
        super()._load(stored)
        self._shown[:] = stored["shown"]
        self._clicks[:] = stored["clicks"]
