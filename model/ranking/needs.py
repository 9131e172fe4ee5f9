"""What a purchase, a cart or a product's page says of the kinds of thing that are wanted.

It is added to the request as boosts on kinds, so candidates are drawn under it, as under the shop's own boosts.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Ints
from splitrec.model.attributes.filters import among, negated
from splitrec.model.attributes.matching import Boost
from splitrec.model.attributes.values import CATEGORY
from splitrec.model.catalog.habits import Habits
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.event_types import type_code
from splitrec.model.history import SAME_VISIT_S, History
from splitrec.model.policy import Policy
from splitrec.model.ranking.request import RecommendRequest, ThreadedHistory
from splitrec.model.times import DAY_US, SECOND_US

_EVENTS_READ, _PURCHASES_READ = 32, 200  # the newest: for the needs that are met, and for the products that are due
_MOST_KINDS = 8  # that are lowered in one list
_SLIGHT = 0.7  # a factor above this is not worth its cost


class Needs:
    def __init__(self, habits: Habits, catalog: LiveCatalog, policy: Policy) -> None:
        self._habits = habits
        self._catalog = catalog
        self._policy = policy
        self._goal_codes = list(map(type_code, habits.goal_types))
        self._has_refills = any(habits.refills_s.values()) or any(kind.refill_s for kind in habits.kinds.values())

    def added_to(self, request: RecommendRequest, history: ThreadedHistory) -> RecommendRequest:
        if request.strategy == "similar":
            return self._for_alternatives(request)
        if request.strategy not in ("personal", "together") or request.keep_candidates or request.query:
            return request
        factors, due, bought = dict[str, float](), request.due, request.just_bought
        if len(purchases := self._purchases(history.events)):
            factors.update(self._met(history, purchases, request.at_us))
            if any(factor < _SLIGHT for factor in factors.values()):
                bought = _last_order(history.events, purchases)
            if self._has_refills:
                due = self._due(history.events.take(purchases[-_PURCHASES_READ:]), request.at_us)
        if request.strategy == "together":
            in_cart = {kind: self._in_cart(kind) for kind in self._kinds_of(request)}
            factors = in_cart | {kind: factor for kind, factor in factors.items() if kind not in in_cart}
        if not (factors or len(due)):
            return request
        lowered = [_boost(kind, factor) for kind, factor in factors.items() if factor < _SLIGHT]
        return request._replace(by_kind=lowered[:_MOST_KINDS], due=due, just_bought=bought)

    def is_one_enough(self, kind: str) -> bool:
        policy, catalog = self._policy, self._catalog
        is_department = catalog.category_sizes[kind] > policy.department * len(catalog.ids)
        return self._habits.of(kind).bought_next < policy.one_is_enough / (2 if is_department else 1)

    def _for_alternatives(self, request: RecommendRequest) -> RecommendRequest:
        if not (kinds := self._kinds_of(request)):
            return request
        others = negated(among(CATEGORY, kinds))
        return request._replace(by_kind=[Boost(others, math.exp(-self._policy.other_kind_penalty))])

    def _kinds_of(self, request: RecommendRequest) -> list[str]:
        kinds = map(self._catalog.kind_of, self._catalog.indexes(request.items).tolist())
        return list(dict.fromkeys(filter(None, kinds)))

    def _in_cart(self, kind: str) -> float:
        if self.is_one_enough(kind):
            return math.exp(-self._policy.other_kind_penalty)
        return (_odds(self._habits.of(kind).bought_next) / _odds(self._policy.cart_own_kind)) ** self._policy.cart_power

    def _purchases(self, events: History) -> Ints:
        if events.types is None or not self._goal_codes:
            return NO_ITEMS
        is_bought = events.types == self._goal_codes[0]
        for code in self._goal_codes[1:]:
            is_bought |= events.types == code
        return is_bought.nonzero()[0]

    def _met(self, history: ThreadedHistory, purchases: Ints, at_us: int) -> Iterator[tuple[str, float]]:
        """The kinds that were bought, the newest first, with what that does to the odds of another of the kind.

        The need is back once the kind is due, the product is returned, or the user looks at another of the kind.
        """
        events, policy = history.events, self._policy
        start = max(0, len(events) - _EVENTS_READ)
        steps = set(purchases[purchases >= start].tolist())
        items, times_us = events.items[start:].tolist(), events.time_us[start:].tolist()
        bought, returned = {items[step - start] for step in steps}, history.turned_down().tolist()
        decided: set[str | None] = {None}
        for step in range(len(events) - 1, min(steps, default=len(events)) - 1, -1):
            item = items[step - start]
            if (kind := self._catalog.kind_of(item)) in decided or (item in bought and step not in steps):
                continue
            decided.add(kind)
            if kind and step in steps and item not in returned:
                habit = self._habits.of(kind)
                lasts_us = policy.due_from * habit.cycle_s * SECOND_US or policy.durable_days * DAY_US
                if at_us - times_us[step - start] < lasts_us:
                    learned = _odds(habit.bought_next) / _odds(habit.had_next)
                    yield kind, learned * (policy.met_need if self.is_one_enough(kind) else 1)

    def _due(self, purchases: History, at_us: int) -> Ints:
        """The products that are about to run out, or lately have. Of too many, it takes those bought most."""
        catalog, policy, due = self._catalog, self._policy, []
        items = purchases.items.tolist()
        for item, time_us in dict(zip(items, purchases.time_us.tolist(), strict=True)).items():
            if item < len(catalog.ids):
                refill_s = self._habits.refills_s.get(catalog.ids[item])
                refill_s = self._habits.of(catalog.kind_of(item)).refill_s if refill_s is None else refill_s
                if policy.due_from * refill_s < (at_us - time_us) / SECOND_US < policy.due_until * refill_s:
                    due.append(item)
        due.sort(key=Counter(items).__getitem__)
        return np.array(due[-policy.most_due :], np.int64)


def _last_order(events: History, purchases: Ints) -> Ints:
    """The items of the user's last purchases, unless they have turned to something else since."""
    items, times_us = events.items[purchases].astype(np.int64), events.time_us[purchases]
    items = items[times_us >= times_us[-1] - SAME_VISIT_S * SECOND_US][-_MOST_KINDS:]
    return np.unique(items) if events.items[-1] in items else NO_ITEMS


@lru_cache(4096)
def _boost(kind: str, factor: float) -> Boost:
    return Boost(among(CATEGORY, [kind]), factor)


def _odds(share: float) -> float:
    return (share + 1e-4) / (1 - share + 1e-4)
