"""Filters and the table of fields, against a plain reading of both."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splitrec.model.attributes.column import Column
from splitrec.model.attributes.filters import FilterError, parse_filter
from splitrec.model.attributes.masks import Mask
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.live_catalog import LiveCatalog
from tests.support.plain_rules import matches, pick, random_fields, random_filter


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_kept_filters_and_groups_follow_every_change(seed):
    rng, ids = np.random.default_rng(seed), [f"i{number}" for number in range(600)]
    fields = {item: random_fields(rng) for item in ids[:200]}
    stored = Catalog(ids[:200], [None] * 200, [[]] * 200).with_fields(list(fields.values())).stored()
    catalog = LiveCatalog(Catalog.from_stored(stored))
    sources = [random_filter(rng, ids) for _ in range(6)]
    for changes in rng.choice([0, 1, 5, 40, 500], 5):
        for item in rng.choice(ids, changes).tolist():
            fields[item], categories = random_fields(rng), pick(rng, [[], ["Camping"], ["Coffee", "Camping"]])
            catalog.put(item, None, categories, True, fields[item])
            fields[item] |= {"category": tuple(categories)} if categories else {}
        for source in sources:
            found = catalog.matches.of(parse_filter(source)).items
            expected = {item for item, own in fields.items() if matches(own | {"item": item}, source)}
            assert {item for item in fields if catalog.find(item) in found} == expected, source
        some = rng.choice(list(fields), 3).tolist()
        groups = {fields[item].get("group") for item in some} - {None}
        found = {catalog.ids[at] for at in catalog.fields.groups.with_variants(catalog.indexes(some))}
        assert found == {*some, *(item for item, own in fields.items() if own.get("group") in groups)}
    assert {item: repr(sorted(catalog.fields.of_item(catalog.find(item)).items())) for item in fields} == {
        item: repr(sorted(own.items())) for item, own in fields.items()
    }


@given(st.integers(0, 10**6), st.integers(1, 130))
def test_masks_combine_as_sets_do(seed, rows):
    rng = np.random.default_rng(seed)
    (first, second), some = rng.random((2, rows)) < 0.5, rng.integers(rows, size=9)
    cases = [
        (Mask.of(first) & ~Mask.of(second), first & ~second),
        (Mask.of(first) | Mask.of(second), first | second),
        (Mask.of(first).among(np.append(some, 999)), first & np.isin(np.arange(rows), some)),
        (Mask.of(first).toggled(second.nonzero()[0]), first ^ second),
    ]
    for mask, expected in cases:
        assert (mask.count, mask.items.tolist()) == (expected.sum(), expected.nonzero()[0].tolist())
        assert mask.has(np.arange(1000)).nonzero()[0].tolist() == mask.items.tolist()


def test_values_that_no_item_has_any_longer_are_freed():
    column = Column(64, ["kept", ("a", "b")])
    for number in range(5000):
        column.set(np.array([2]), [(f"text {number}",)])
    assert [column.get(row) for row in range(4)] == ["kept", ("a", "b"), ("text 4999",), None]
    assert column.among(slice(4), {"b", "text 4999"}, ()).tolist() == [False, True, True, False]
    assert len(column._values) < 20


def nested(depth):
    return {"a": 1} if depth == 1 else {"$not": nested(depth - 1)}


@pytest.mark.parametrize(
    ("source", "place", "message"),
    [
        ([], (), "must be an object"),
        ({"price": {"lte": 5}}, ("price", "lte"), r"Did you mean \$lte"),
        ({"$or": [{"a": 1}, {"b": {"$where": "1"}}]}, ("$or", 1, "b", "$where"), "is no operator"),
        ({"$lte": 5}, ("$lte",), "goes under a field"),
        ({"price": {"$lte": "50"}}, ("price", "$lte"), "takes a number"),
        ({"price": {"$gt": True}}, ("price", "$gt"), "takes a number"),
        ({"price": 10**400}, ("price",), "within"),
        ({"price": {}}, ("price",), "needs an operator"),
        ({"stock": ["DE"]}, ("stock",), r"\$in"),
        ({"stock": {"$in": "DE"}}, ("stock", "$in"), "takes a list"),
        ({"stock": {"$in": ["DE", {}]}}, ("stock", "$in", 1), "takes text"),
        ({"brand": None}, ("brand",), r"\$exists"),
        ({"group": {"$gt": 1}}, ("group", "$gt"), "is text"),
        ({"$and": []}, ("$and",), "list of 1 to"),
        (nested(9), ("$not",) * 8, "8 deep"),
        ({f"a{number}": 1 for number in range(101)}, ("a100",), "100 conditions"),
        ({"a": {"$in": list(range(1001))}}, ("a", "$in", 1000), "1,000 values"),
    ],
)
def test_a_mistake_is_named_with_its_place(source, place, message):
    with pytest.raises(FilterError, match=message) as caught:
        parse_filter(source)
    assert caught.value.place == place
