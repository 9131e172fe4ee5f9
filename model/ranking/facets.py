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
from splitrec.model.retrieval.search import Search

Value = str | float | bool


@dataclass
class ValueRow(Row):
    value: Value = ""


def for_values(context: RuleContext) -> RuleContext:
    """The context of the list that the values are taken from."""
    facet = context.request.facet
    assert facet
    request = context.request._replace(k=context.policy.facet_items, include_seen=True, caps={}, variety=0)
    return context._replace(request=request).narrowed(Filter("exists", facet.field))


def best_values(context: RuleContext, order: Order, search: Search) -> Iterator[tuple[Value, float]]:
    """Each with its score.

    It takes what `for_values` gives, and its search. When a list runs out of values, the other values' are ranked.
    """
    assert context.request.facet
    field, found, lowest = context.request.facet.field, set[object](), 1.0
    top = order.top(search)
    total = np.logaddexp.reduce(top.scores, initial=-np.inf)
    for _ in range(2 * context.request.facet.values):
        chances = dict[object, float]()
        for item, chance in zip(top.items.tolist(), np.exp(np.minimum(top.scores - total, 0)).tolist(), strict=True):
            for key in keys_of(context.catalog.fields.get(item, field)):
                chances[key] = chances.get(key, 0) + chance
        for key in sorted(chances, key=lambda key: (-chances[key], str(key))):
            yield value_of_key(key), (lowest := min(lowest, chances[key]))
        if len(top.items) < search.length:
            return
        found.update(chances)
        top = order.top(search_for(context.narrowed(negated(among(field, map(value_of_key, found))))))
