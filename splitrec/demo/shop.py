"""A synthetic shop. Its shoppers pursue a few interests at once, and work through each in a loose order.

In a visit they compare brands and variants of a product or two, put some in the cart, and mostly buy those.
"""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splitrec.demo.catalog import DEPARTMENTS, Item, offers, products

_OFFERS = {name: [offers(name, product) for product in products(name)] for name in DEPARTMENTS}
_BRAND_SHARES = (0.5, 0.3, 0.2)
_LOYALTY, _COMPARING, _CARTING, _BUYING = 0.6, 0.5, 0.6, 0.85  # each is a probability
_DAYS_BETWEEN_VISITS = 4

_Action = tuple[Item, str]  # and the event's type


@dataclass(frozen=True)
class Shop:
    events: Path
    items: Path


def write_shop(folder: Path, end_s: int, shoppers: int = 500, seed: int = 0) -> Shop:
    """Write the events and the items as CSV files. Each shopper's last event is in the days before `end_s`."""
    shop, rng = Shop(folder / "events.csv", folder / "items.csv"), np.random.default_rng(seed)
    with shop.items.open("w", newline="", encoding="utf-8") as file:
        items = (item for own in _OFFERS.values() for brands in own for variants in brands for item in variants)
        csv.writer(file).writerows([Item._fields, *items])
    with shop.events.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["user", "item", "timestamp", "id", "type", "value", "true_thread"])
        for shopper in range(1, shoppers + 1):
            visits = _visits(rng, interests=3 if shopper == 1 else int(rng.integers(1, 4)))
            actions = [action for visit in visits for action in visit]
            gaps_s = rng.integers(10, 90, len(actions))  # after each event
            pauses_s = 3600 + rng.exponential(_DAYS_BETWEEN_VISITS * 86_400, len(visits))
            gaps_s[np.cumsum(list(map(len, visits))) - 1] = pauses_s
            times_s = end_s - gaps_s[::-1].cumsum()[::-1]
            for number, ((item, kind), time_s) in enumerate(zip(actions, times_s, strict=True), 1):
                paid = item.price if kind == "purchase" else ""
                writer.writerow([f"shopper-{shopper}", item.item, time_s, f"e{number}", kind, paid, item.category])
    return shop


def _visits(rng: np.random.Generator, interests: int) -> list[list[_Action]]:
    """The visits for each interest keep their order, and are interleaved with the others'."""
    brand, by_interest = int(rng.choice(len(_BRAND_SHARES), p=_BRAND_SHARES)), []
    for department in rng.choice(list(_OFFERS), interests, replace=False).tolist():
        own = _OFFERS[department]
        places = rng.integers(len(own)) + np.cumsum(rng.choice([1, 2, 3], rng.integers(3, 7), p=[0.7, 0.2, 0.1]))
        wanted = [own[place] for place in dict.fromkeys(places % len(own))]
        half = int(rng.integers(2, len(wanted) + 1))
        by_interest.append([list(_visit(rng, part, brand)) for part in (wanted[:half], wanted[half:]) if part])
    turns = rng.permutation([at for at, visits in enumerate(by_interest) for _ in visits])
    return [by_interest[at].pop(0) for at in turns]


def _visit(rng: np.random.Generator, wanted: list[list[list[Item]]], usual_brand: int) -> Iterator[_Action]:
    def pick(brands: list[list[Item]]) -> Item:
        variants = brands[usual_brand if rng.random() < _LOYALTY else rng.integers(len(brands))]
        return variants[rng.integers(len(variants))]

    cart = []
    for brands in wanted:
        viewed = list(dict.fromkeys(pick(brands) for _ in range(1 + rng.binomial(3, _COMPARING))))
        yield from ((item, "view") for item in viewed)
        if rng.random() < _CARTING:
            cart.append(viewed[-1])
            yield viewed[-1], "cart"
    if rng.random() < _BUYING:
        yield from ((item, "purchase") for item in cart)
