"""Learning `Habits` from a log: which kinds of thing are bought several at a time, and which are bought again."""

from collections import Counter
from collections.abc import Collection
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Ints
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.habits import Habits, Kind, kind_among
from splitrec.model.event_types import type_code
from splitrec.model.times import HOUR_US, SECOND_US
from splitrec.training.data.histories import Histories
from splitrec.training.features.baskets import basket_events

Numbers = NDArray[np.float64]

_PRIOR_CASES = 10  # so many of a kind's or an item's own cases weigh as much as what is usual
_ORDER_US = 60 * SECOND_US  # the lines of one order are no further apart
_LATER_WEIGHT = 0.2  # of a later order. One of the same kind often replaces an order that was cancelled
_RETRY_US = 20 * HOUR_US  # the same thing is bought again so soon only as a correction or a retry
_FEWEST_RETURNING = 5  # buyers, to tell after how long a thing is bought again
_RETURNING_SHARE = 0.2  # of its buyers must have come back for it
_TIME_ENOUGH = 1.25  # times the median gap


def find_habits(histories: Histories, catalog: Catalog, goal_types: Collection[str]) -> Habits:
    """The catalog has the histories' items, in their order."""
    sizes, numbers = Counter(chain.from_iterable(catalog.categories)), dict[str | None, int]({None: 0})
    kinds = np.array([numbers.setdefault(kind_among(names, sizes), len(numbers)) for names in catalog.categories])
    is_in_basket = basket_events(histories, goal_types)
    later_weight = 1 if is_in_basket.all() else _LATER_WEIGHT
    bought_next = _same_kind_next(histories.where(is_in_basket), kinds, later_weight)
    had_next = _same_kind_next(histories, kinds, 1)

    purchases = histories.where(np.isin(histories.events.types_and_values()[0], list(map(type_code, goal_types))))
    items, of_items = purchases.items, kinds[purchases.items]
    end_us = int(histories.time_us.max())
    cycles_s = _returns(purchases, of_items, of_items, len(had_next), end_us).cycles_s()
    by_kind = _returns(purchases, items, of_items, len(had_next), end_us)
    refills_s = by_kind.cycles_s()
    cycles_s[0] = refills_s[0] = 0  # the items with no kind have nothing in common
    by_item = _returns(purchases, items, items, len(kinds), end_us)
    item_refills_s = by_item.leaning_on(by_kind, kinds).cycles_s()

    usual, *others = map(Kind._make, np.c_[bought_next, had_next, cycles_s, refills_s].round(4).tolist())
    (differing,) = (item_refills_s != refills_s[kinds]).nonzero()
    return Habits(
        goal_types=sorted(goal_types) if len(purchases) else [],
        kinds={name: kind for name, kind in zip(filter(None, numbers), others, strict=True) if kind != usual},
        usual=usual,
        refills_s={catalog.ids[item]: item_refills_s.item(item) for item in differing.tolist()},
    )


def _same_kind_next(histories: Histories, kinds: Ints, later_weight: float) -> Numbers:
    """For each kind, how often its user's next new item is of that kind too. Kind 0 has the usual share."""
    firsts = histories.where(~histories.is_repeat)
    is_followed = (firsts.steps[1:] > 0) & (kinds[firsts.items[:-1]] > 0)
    before, after = kinds[firsts.items[:-1][is_followed]], kinds[firsts.items[1:][is_followed]]
    weights = np.where(np.diff(firsts.time_us)[is_followed] > _ORDER_US, later_weight, 1)
    cases, same = (np.bincount(before, some, kinds.max() + 1) for some in (weights, weights * (before == after)))
    usual = (same.sum() + 0.5) / (cases.sum() + 1)
    return (same + _PRIOR_CASES * usual) / (cases + _PRIOR_CASES)


class _Returns(NamedTuple):
    """Each field is by group."""

    returning: Numbers  # how many of the buyers did
    buyers: Numbers  # how many have had time to buy a thing again
    gaps_s: Numbers  # the median time between their first two purchases, or 0 if too few have two

    def cycles_s(self) -> Numbers:
        return self.gaps_s * (self.returning > _RETURNING_SHARE * self.buyers)

    def leaning_on(self, wider: "_Returns", groups: Ints) -> "_Returns":
        """Each of these belongs to one of the wider groups, or to none, which is 0."""
        prior = _PRIOR_CASES * (groups > 0)
        shares = (wider.returning / wider.buyers.clip(min=1))[groups]
        gaps_s = np.where(self.gaps_s > 0, self.gaps_s, wider.gaps_s[groups] * (groups > 0))
        return _Returns(self.returning + prior * shares, self.buyers + prior, gaps_s)


def _returns(purchases: Histories, things: Ints, groups: Ints, size: int, end_us: int) -> _Returns:
    """Each purchase has a thing, which is its item or its kind, and a group that it is counted in."""
    _, firsts, pairs = np.unique(purchases.users * (things.max(initial=0) + 1) + things, True, True)
    first_us, groups = purchases.time_us[firsts], groups[firsts]
    since_us = purchases.time_us - first_us[pairs]
    gaps_us = np.full(len(firsts), np.inf)
    np.minimum.at(gaps_us, pairs[since_us > _RETRY_US], since_us[since_us > _RETRY_US])

    has_returned = gaps_us < np.inf
    counts = np.bincount(groups[has_returned], minlength=size)
    in_order = gaps_us[has_returned][np.lexsort((gaps_us[has_returned], groups[has_returned]))]
    medians_us = np.append(in_order, 0)[counts.cumsum() - (counts + 1) // 2] * (counts >= _FEWEST_RETURNING)
    has_had_time = end_us - first_us > _TIME_ENOUGH * medians_us[groups]
    returning, buyers = (np.bincount(groups, some, size) for some in (has_had_time & has_returned, has_had_time))
    return _Returns(returning.astype(float), buyers.astype(float), (medians_us / SECOND_US).round())
