"""The brands, categories or other values of a field that a user is likeliest to turn to next.

A value's score is the sum of its items' chances. Items that the user has had count too, though they are not listed.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from splitrec.model.attributes.filters import Filter, among, negated
from splitrec.model.ranking.caps import keys_of, value_of_key
from splitrec.model.ranking.explain import Row
from splitrec.model.ranking.rules import RuleContext, search_for
from splitrec.model.ranking.strategies import Order
from splitrec.model.ranking.top_k import TopK

Value = str | float | bool

_MOST_ROUNDS = 6  # of looking further for values, each of which costs a list


@dataclass
class ValueRow(Row):
    value: Value = ""


def for_values(context: RuleContext) -> RuleContext:
    """The context of the list that the values are taken from."""
    facet = context.request.facet
    assert facet
    request = context.request._replace(k=context.policy.facet_items, include_seen=True, caps={}, variety=0, rotate=0)
    return context._replace(request=request).narrowed(Filter("exists", facet.field))


def best_values(context: RuleContext, order: Order, first: TopK) -> Iterator[tuple[Value, float]]:
    """Takes what `for_values` gives, and its list. When that runs out of values, the other values' items are ranked."""
    assert context.request.facet
    field, top, found = context.request.facet.field, first, set[object]()
    total, lowest = np.logaddexp.reduce(first.scores, initial=-np.inf), 1.0
    for _ in range(_MOST_ROUNDS):
        chances = dict[object, float]()
        for item, chance in zip(top.items.tolist(), np.exp(top.scores - total).tolist(), strict=True):
            for key in keys_of(context.catalog.fields.get(item, field)):
                if key not in found:
                    chances[key] = chances.get(key, 0) + chance
        for key in sorted(chances, key=lambda key: (-chances[key], str(key))):
            yield value_of_key(key), (lowest := min(lowest, chances[key]))
        if len(top.items) < context.request.k:
            return
        found.update(chances)
        top = order.top(search_for(context.narrowed(negated(among(field, map(value_of_key, found))))))
