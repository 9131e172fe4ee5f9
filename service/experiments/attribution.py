"""A user's recent clicks, goals and returns: which list each goal is owed to, and which goal each return takes back.

They may arrive in any order, so both are worked out again whenever one is added.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from splitrec.model.times import DAY_US
from splitrec.service.experiments.notes import Kind

WINDOW_US = 7 * DAY_US  # a click is credited with its product's goals for so long


class Fact(NamedTuple):
    time_us: int
    kind: Kind
    product: str  # a hash
    value: float | None = None  # of a goal, net of returns. Of a return, what it has yet to take back
    source: Sequence[Any] | None = None  # the `ListSource` of a click, or of the click that a goal is owed to
    clicked_us: int = 0  # when that was
    entries: Sequence[str] = ()  # the experiments that it counts in


def settled(facts: Mapping[str, Fact]) -> dict[str, Fact]:
    found = dict(facts)
    by_product = defaultdict[str, list[str]](list)
    for key in sorted(facts, key=lambda key: facts[key][:2]):  # of one time: clicks, then goals, then returns
        by_product[facts[key].product].append(key)
    for keys in by_product.values():
        click, goals = None, list[str]()
        for key in keys:
            fact = found[key]
            if fact.kind == "click":
                click = fact
            elif fact.kind == "return":
                _take_back(key, goals, found)
            else:
                goals.append(key)
                if click and fact.clicked_us < click.time_us and fact.time_us - click.time_us <= WINDOW_US:
                    found[key] = fact._replace(source=click.source, clicked_us=click.time_us)
    return found


def _take_back(key: str, goals: Sequence[str], facts: dict[str, Fact]) -> None:
    """From the newest of the earlier goals first, and never more than they were worth."""
    for goal in reversed(goals):
        wanted, worth = facts[key].value, facts[goal].value or 0
        if wanted != 0 and worth > 0:
            taken = worth if wanted is None else min(wanted, worth)
            facts[goal] = facts[goal]._replace(value=round(worth - taken, 6))
            facts[key] = facts[key]._replace(value=0 if wanted is None else round(wanted - taken, 6))
