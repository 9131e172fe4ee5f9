"""The lists of a shop's pages: best sellers, the user's own items, and rules about the page's item."""

import numpy as np
import pytest
from fastapi import HTTPException

from splitrec.model.attributes.filters import FilterError, parse_filter
from splitrec.model.attributes.matching import Boost
from splitrec.model.attributes.weighing import Weighing
from splitrec.model.bundle.starter import starter_bundle
from splitrec.model.counts.counting import CountBatch, CountedEvent
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import Filters, Pin, RecommendRequest, ThreadedHistory
from splitrec.model.ranking.top_k import NEW, TopK
from splitrec.service.http.token_rules import checked_request
from tests.support.data import T0
from tests.support.pipelines import NOW_US, with_counts

STOCK = {
    "a": (["Shop", "Cups"], {"price": 10, "stock": ("DE",)}),
    "b": (["Shop", "Cups"], {"price": 13, "stock": ("DE", "FR")}),
    "c": (["Shop", "Cups"], {"price": 14, "stock": ("FR",)}),
    "d": (["Shop", "Pots"], {"price": 11}),
    "e": (["Shop", "Pots"], {}),
}
SAME_KIND = {"category": {"$eq": {"$item": "category"}}}
NO_DEARER = {"price": {"$lte": {"$item": "price", "$times": 1.3}}}
IN_STOCK = {"stock": {"$eq": {"$context": "country"}}}


@pytest.fixture
def pipeline(bundle):
    pipeline = Pipeline.of(with_counts(bundle))
    for item, (categories, fields) in STOCK.items():
        pipeline.catalog.put(item, None, categories, True, fields)
    pipeline.live.catch_up()
    return pipeline


def rows_of(pipeline, had=(), **fields):
    events = History(pipeline.catalog.indexes(had), NOW_US - np.arange(len(had), 0, -1))
    states, (allocated,) = pipeline.runtime.advance(pipeline.runtime.blank, [events])
    request = RecommendRequest("u", NOW_US, **fields)
    return pipeline.recommend([request], states, [ThreadedHistory(events, allocated.threads)])[0]


def entries(pipeline, had=(), **fields):
    (row,) = rows_of(pipeline, had, **fields)
    return row.items


def listed(pipeline, had=(), **fields):
    return [entry.item for entry in entries(pipeline, had, **fields)]


@pytest.mark.parametrize(
    ("rule", "items", "context", "expected"),
    [
        (SAME_KIND | NO_DEARER, "a", {}, "b"),
        (SAME_KIND | NO_DEARER, "e", {}, "d"),
        (NO_DEARER, "ad", {}, "bc"),
        ({"category": {"$ne": {"$item": "category"}}}, "a", {}, "de"),
        ({"stock": {"$eq": {"$item": "stock"}}}, "b", {}, "ac"),
        (IN_STOCK, "", {"country": "FR"}, "bc"),
        ({"$not": IN_STOCK}, "", {}, "abcde"),
        ({"$or": [IN_STOCK, {"price": 11}]}, "", {}, "d"),
        ({"price": {"$gt": 10, "$lt": {"$context": "budget"}}}, "", {"budget": "13"}, "d"),
        ({"price": {"$lt": {"$context": "budget"}}}, "", {"budget": "nan"}, "abcde"),
    ],
)
def test_a_filter_takes_its_values_from_the_page_and_the_context(pipeline, rule, items, context, expected):
    filters = Filters(categories=["Shop"], where=parse_filter(rule))
    assert sorted(listed(pipeline, ["tent"], items=list(items), context=context, filters=filters)) == list(expected)


def test_a_boost_may_refer_and_a_token_is_checked_for_what_it_refers_to(pipeline):
    boosts = [Boost(parse_filter(IN_STOCK), 1e6)]
    assert set(listed(pipeline, ["tent"], k=2, boosts=boosts, context={"country": "DE"})) == {"a", "b"}
    assert listed(pipeline, ["tent"], boosts=boosts) == listed(pipeline, ["tent"])
    filters = Filters(where=parse_filter({"price": {"$lt": {"$item": "cost"}}}))
    assert RecommendRequest("u", 0, filters=filters).field_names() == ["price", "cost"]


@pytest.mark.parametrize("operand", [{}, {"$user": "a"}, {"$item": 1}, {"$item": "a", "$times": 2}])
def test_a_bad_reference_is_refused(operand):
    with pytest.raises(FilterError, match="takes a"):
        parse_filter({"price": {"$eq": operand}})


@pytest.mark.parametrize("strategy", ["similar", "together"])
@pytest.mark.parametrize("item", ["tent", "a"])
def test_a_deleted_items_page_still_gets_a_list(pipeline, item, strategy):
    pipeline.catalog.delete(item)
    pipeline.live.catch_up()
    found = listed(pipeline, strategy=strategy, items=[item], filters=Filters(where=parse_filter(SAME_KIND)))
    assert len(set(found) - {item}) == 10


def test_recent_gives_the_users_own_items_under_the_rules(pipeline):
    had = ["a", "tent", "b", "c", "a"]
    assert listed(pipeline, had, strategy="recent") == ["a", "c", "b", "tent"]
    assert listed(pipeline, had, strategy="recent", items=["a"], pins=[Pin("d", 2)], k=3) == ["c", "d", "b"]
    assert listed(pipeline, strategy="recent") == []


def test_bestsellers_add_up_every_goal_and_no_view(pipeline):
    counts = {("a", "purchase"): 300, ("a", "order"): 300, ("b", "purchase"): 500, ("c", ""): 900}
    for (item, goal), count in counts.items():
        pipeline.live.trends.add(CountBatch.of([CountedEvent(T0, item, [], goal=goal)] * count))
    pipeline.live.catch_up()
    assert listed(pipeline, strategy="bestsellers", k=2) == ["a", "b"]
    assert listed(pipeline, strategy="bestsellers", goal="purchase", k=2) == ["b", "a"]


def test_weighing_adds_the_power_of_the_price_and_follows_a_change(pipeline):
    def gains():
        plain, weighed = (
            {
                entry.item: entry.score
                for entry in entries(pipeline, ["tent"], filters=Filters(categories=["Shop"]), **own)
            }
            for own in ({}, {"weighing": Weighing("price", 0.5)})
        )
        return {item: weighed[item] - plain[item] for item in plain}

    for price in (11, 9000):
        pipeline.catalog.put("d", None, STOCK["d"][0], True, {"price": price})
        prices = {"a": 10, "b": 13, "c": 14, "d": price, "e": 10}
        assert gains() == pytest.approx({item: np.log(own / 10) / 2 for item, own in prices.items()}, abs=0.005)
    assert listed(pipeline, ["tent"], weighing=Weighing("stock", 1)) == listed(pipeline, ["tent"])


def test_a_token_learns_no_value_of_a_field_that_its_scenario_weighs_by(pipeline):
    plain = RecommendRequest("u", NOW_US)
    scenario = plain._replace(weighing=Weighing("price", 1))
    allowed = checked_request(plain, scenario, scenario, frozenset())
    found = entries(pipeline, ["tent"], k=3, weighing=allowed.weighing, public_fields=allowed.public_fields)
    assert [entry.score for entry in found] == [0, -1, -2]
    boosted = plain._replace(boosts=[Boost(parse_filter({"item": "a"}), 2)])
    for asked, whole in (
        (scenario, scenario),
        (boosted, scenario),
        (plain, plain._replace(weighing=Weighing("price", 0.5))),
    ):
        with pytest.raises(HTTPException, match="403"):
            checked_request(asked, scenario, whole, frozenset())


def test_with_no_model_a_cart_gets_what_goes_with_its_kind_and_a_page_its_kind():
    pipeline = Pipeline.of(starter_bundle())
    for kind in ("Webcams", "Microphones", "Lamps"):
        pipeline.catalog.put_all({f"{kind} {n}": (None, [kind], True, {}) for n in range(6)})
    compared = [CountedEvent(T0, f"Webcams {n}", ["Webcams 0"]) for n in range(1, 6)] * 9
    pipeline.live.trends.add(CountBatch.of([*compared, CountedEvent(T0, "Microphones 3", ["Webcams 1"])]))
    pipeline.live.catch_up()
    cart = entries(pipeline, strategy="together", items=["Webcams 0"], k=5)
    assert [(entry.item, entry.reason) for entry in cart[:1]] == [("Microphones 3", "together")]
    assert not [entry for entry in cart[1:] if entry.item.startswith("Webcams") or entry.reason == "together"]
    page = entries(pipeline, strategy="similar", items=["Lamps 0"], k=6)
    assert [(entry.item[:5] == "Lamps", entry.reason) for entry in page] == [(True, "similar")] * 5 + [
        (False, "related")
    ]


def test_because_is_given_only_for_a_link_that_a_shopper_would_see(pipeline):
    titles = {"lamp": "Owl night light", "torch": "Owl night light, small", "sponge": "Bath sponge", "bare": None}
    pipeline.catalog.put_all({item: (title, [], True, {}) for item, title in titles.items()})
    pipeline.live.catch_up()
    lamp, *others = pipeline.catalog.indexes(list(titles)).tolist()
    top = TopK.without_threads(np.array(others), np.zeros(3, np.float32), lamp)
    assert pipeline.planner.links.checked(top).causes.tolist() == [lamp, NEW, lamp]
    pipeline.live.trends.add(CountBatch.of([CountedEvent(T0, "sponge", ["lamp"])] * 3))
    pipeline.live.catch_up()
    assert pipeline.planner.links.checked(top).causes.tolist() == [lamp] * 3


def test_a_row_that_is_named_by_titles_holds_only_that_thing():
    pipeline = Pipeline.of(starter_bundle())
    things = {"mug": 6, "night light": 6, "clock": 2}
    patterns = ["Owl rose", "Owl star", "Owl dot", "Owl fox", "Paisley", "Hanging"]
    titles = [f"{pattern} {thing}" for thing, count in things.items() for pattern in patterns[:count]]
    pipeline.catalog.put_all({title: (title, [], True, {}) for title in titles})
    pipeline.live.catch_up()
    (row,) = rows_of(pipeline, ["Owl rose mug"], in_rows=True)
    assert row.name == "Mug"
    assert sorted(entry.item for entry in row.items[:3]) == ["Owl dot mug", "Owl fox mug", "Owl star mug"]
    assert sorted(entry.item for entry in row.items[3:]) == ["Hanging mug", "Paisley mug"]
    (row,) = rows_of(pipeline, ["Owl rose mug"], in_rows=True, filters=Filters(exclude=titles[1:4]))
    assert (row.thread, row.name, len(row.items)) == (None, None, 10)
