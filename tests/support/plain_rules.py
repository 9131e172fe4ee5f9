"""A slow, plain reading of filters, caps and pins, and random ones to try. An item's fields are a dict."""

import operator
from collections import Counter

BOUNDS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
VALUES = {
    "price": [1, 5, 5.5, 20, 50, "5", None],
    "brand": ["a", "b", "c", "d", "e", "f", None],
    "stock": [("DE",), ("DE", "FR"), ("FR", "IT", "FR"), (), "IT", None],
    "sale": [True, False, 1, 0, None],
    "group": [*(f"g{number}" for number in range(25)), *[None] * 8],
}


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_fields(rng):
    return {name: value for name, options in VALUES.items() if (value := pick(rng, options)) is not None}


def random_filter(rng, ids, depth=0):
    if depth < 2 and rng.random() < 0.4:
        parts = [random_filter(rng, ids, depth + 1) for _ in range(rng.integers(1, 4))]
        return pick(rng, [{"$and": parts}, {"$or": parts}, {"$not": parts[0]}, parts[0] | parts[-1]])
    options = VALUES | {"category": ["Camping", "Coffee"], "item": ids, "absent": ["x", 1], "stock": ["DE", "FR", "IT"]}
    name = pick(rng, list(options))
    one, *many = (pick(rng, [each for each in options[name] if each is not None]) for _ in range(rng.integers(1, 9)))
    forms = [one, {"$eq": one}, {"$ne": one}, {"$in": many}, {"$nin": many}, {"$exists": bool(rng.integers(2))}]
    if name not in ("category", "item", "group"):
        bounds = {pick(rng, list(BOUNDS)): pick(rng, [0, 1, 5, 5.5, 20]) for _ in range(2)}
        forms += [bounds, bounds, {"$not": bounds}, bounds | {"$ne": one}]
    return {name: pick(rng, forms)}


def entries_of(value):
    """With their kinds, so that true is not 1."""
    values = () if value is None else value if isinstance(value, tuple | list) else [value]
    return {(isinstance(each, bool), each) for each in values}


def holds(value, test):
    def by_operator(name, operand):
        if name in BOUNDS:
            return type(value) in (int, float) and BOUNDS[name](value, operand)
        if name == "$not":
            return not holds(value, operand)
        if name == "$exists":
            return (value is not None) == operand
        return bool(entries_of(value) & entries_of(operand)) == (name in ("$eq", "$in"))

    return all(by_operator(*pair) for pair in (test if isinstance(test, dict) else {"$eq": test}).items())


def matches(fields, source):
    def by_key(key, operand):
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(matches(fields, part) for part in operand)
        return not matches(fields, operand) if key == "$not" else holds(fields.get(key), operand)

    return all(by_key(*pair) for pair in source.items())


def placed(ranked, fields, caps, pins):
    """The whole list, given the eligible items from the best down, and the pinned item at each position."""
    caps, counts, listed = {"group": 1} | caps, Counter(), []

    def keys(item):
        return [(name, entry) for name in caps for entry in entries_of(fields[item].get(name))]

    counts.update(key for item in pins.values() for key in keys(item))
    for item in ranked:
        if item not in pins.values() and all(counts[key] < caps[key[0]] for key in keys(item)):
            counts.update(keys(item))
            listed.append(item)
    for position in sorted(pins):
        listed.insert(position - 1, pins[position])
    return listed
