"""The pipeline's rules and the live catalog, against plain statements of both."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.history import History
from splitrec.model.policy import DEFAULT_POLICY
from splitrec.model.ranking import rules
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.placing import Listing, place
from splitrec.model.ranking.request import NO_HISTORY, Filters, RecommendRequest, ThreadedHistory
from splitrec.model.ranking.top_k import TopK
from splitrec.model.retrieval.ordering import Ordering
from splitrec.model.retrieval.search import Search

names = st.lists(st.sampled_from("abcd"), max_size=3)


def context(catalog, **fields):
    return rules.RuleContext(RecommendRequest(None, 0, **fields), catalog, NO_HISTORY, DEFAULT_POLICY)


def spread(whole, by_thread, diversity, length):
    def source(top):
        return SimpleNamespace(top=lambda params: top.take(slice(params.length)))

    asked = context(LiveCatalog(Catalog([], [], [])), diversity=diversity, k=length)
    sources = [(slot, source(top)) for slot, top in by_thread.items()]
    return place(Listing(asked, Search(length, None), source(whole), sources))


def search(catalog, categories):
    return rules.search_for(context(catalog, filters=Filters(categories=categories)))


@given(st.integers(0, 10**6))
def test_masks_and_the_order_of_popular_items_stay_exact_through_small_and_large_changes(seed):
    rng, size, kinds = np.random.default_rng(seed), 3000, [["a"], ["a", "a"], ["a", "b"], ["b", "c"], [], ["a"]]
    categories, available = [kinds[kind] for kind in rng.integers(6, size=size)], [True] * size
    catalog = LiveCatalog(Catalog(list(map(str, range(size))), [None] * size, list(categories)))
    popularity = rng.integers(50, size=size).astype(np.float32)
    popular = Ordering(np.arange(size), popularity, catalog.rows)
    ranked = np.argsort(-popularity, kind="stable").tolist()
    for changes in rng.choice([0, 1, 5, 60, 400], 6):
        for item in rng.choice(ranked[:400], changes).tolist():
            categories[item], available[item] = [*kinds, ["d"]][rng.integers(7)], bool(rng.integers(2))
            catalog.put(str(item), None, categories[item], available[item])
        for asked in ({"a"}, {"d"}, {"a", "c"}, {"b", "d", "none"}, set())[rng.integers(3) :]:
            expected = [at for at in ranked if available[at] and not (asked and asked.isdisjoint(categories[at]))]
            mask, count = search(catalog, list(asked)).mask, rng.choice([3, 2000])
            assert popular.first(count, mask).tolist() == expected[:count]
            assert (mask.items.tolist(), mask.count) == (sorted(expected), len(expected))


@given(st.lists(st.tuples(st.integers(0, 11), names, st.sampled_from([None, 1, 10, 100])), max_size=30))
def test_lookalikes_are_the_items_of_one_category_in_the_order_of_their_prices(steps):
    catalog, prices = LiveCatalog(Catalog(list("0123"), [None] * 4, [["a"], ["a"], ["b"], []])), {}
    for item, categories, price in steps:
        catalog.put(str(item), None, categories[:1], True, {"price": price})
        prices[at := catalog.find(str(item))] = price or 0
        if categories:
            by_price, shelves = (
                catalog.lookalikes.descriptions().by_price,
                catalog.lookalikes.shelves(np.array([at]), 24),
            )
            found = by_price[shelves.starts[0] :][: shelves.longest].tolist()
            assert found[shelves.places[0]] == at
            assert sorted(found) == [other for other, own in enumerate(catalog.categories) if own == categories[:1]]
            assert [prices.get(other, 0) for other in found] == sorted(prices.get(other, 0) for other in found)


def test_a_mask_is_made_again_only_when_it_changes():
    catalog = LiveCatalog(Catalog(list("012"), [None] * 3, [["a"], ["b"], ["b"]]))
    catalog.put("1", None, ["b"], available=False)

    def current():
        return [search(catalog, asked).mask for asked in ([], ["a"], ["b"])]

    before = current()
    assert current() == before
    catalog.put("2", None, ["b"], available=False)
    assert [now is then for now, then in zip(current(), before, strict=True)] == [False, True, False]


@given(st.lists(st.permutations(range(12)), min_size=1, max_size=4), st.floats(0, 1), st.integers(0, 12))
def test_a_longer_spread_list_extends_a_shorter_and_repeats_nothing(orders, diversity, length):
    def listed(length):
        whole, *by_thread = (
            TopK(np.array(order), np.zeros(12), np.full(12, slot), np.zeros(12)) for slot, order in enumerate(orders)
        )
        return spread(whole, dict(enumerate(by_thread, 1)), diversity, length).items.tolist()

    assert sorted(listed(12)) == list(range(12))
    assert listed(length) == listed(12)[:length]


@given(st.integers(0, 10**6), st.sampled_from([0.1, 0.5, 0.7, 1]))
def test_a_spread_list_follows_a_plain_reading_of_the_rule(seed, diversity):
    rng = np.random.default_rng(seed)
    threads = rng.permutation(5)[: rng.integers(5)].tolist()
    whole = TopK(rng.permutation(40)[:25], rng.random(25), rng.integers(6, size=25), np.zeros(25))
    by_thread = {
        slot: TopK(rng.permutation(40)[:length], rng.random(length), np.full(length, slot), np.zeros(length))
        for slot in threads
        for length in [rng.choice([0, 3, 25])]
    }
    expected = []
    for at in range(25):
        is_spread = int((at + 1) * diversity + 1e-9) > int(at * diversity + 1e-9)
        turns = sorted(threads, key=[slot for *_, slot in expected].count) if is_spread else []
        offered = [entry for top in (*map(by_thread.get, turns), whole) for entry in zip(*top[:3], strict=True)]
        expected.append(next(entry for entry in offered if entry[0] not in [item for item, *_ in expected]))
    found = spread(whole, by_thread, diversity, 25)
    assert list(zip(found.items, found.slots, strict=True)) == [(item, slot) for item, _, slot in expected]


def test_a_rule_that_is_added_in_one_place_reaches_every_kind_of_list(bundle, monkeypatch):
    pipeline, runtime = Pipeline.of(bundle), bundle.runtime
    histories = [History(pipeline.catalog.indexes(items), np.arange(len(items))) for items in (["tent"], [])]
    states, allocations = runtime.advance(runtime.start(["", ""]), histories)
    threaded = [ThreadedHistory(history, own.threads) for history, own in zip(histories, allocations, strict=True)]
    request = RecommendRequest(None, 1, k=500)

    def lists_with_tarp():
        kinds = [request, request._replace(in_rows=True), request._replace(diversity=1)]
        kinds.append(request._replace(strategy="similar", items=["tent"]))
        rows = [rows[0] for kind in kinds for rows in pipeline.recommend([kind] * 2, states, threaded)]
        return sum(entry.item == "tarp" for row in rows for entry in row.items)

    assert lists_with_tarp() == 8
    monkeypatch.setattr(rules, "EXCLUSIONS", [*rules.EXCLUSIONS, lambda context: context.catalog.indexes(["tarp"])])
    assert lists_with_tarp() == 0
