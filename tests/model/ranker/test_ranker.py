"""The ranker's features, its weights and its lists, with live items and counts."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.bundle.starter import starter_bundle
from splitrec.model.counts.trends import HALF_LIVES_S, PAIR_HALF_LIVES_S
from splitrec.model.history import History
from splitrec.model.ranker import features
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.weights import Layers, RankerWeights, built_in_weights
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import NO_HISTORY, Filters, RecommendRequest, ThreadedHistory
from splitrec.model.times import DAY_US
from tests.support.data import SHOP_ITEMS, T0
from tests.support.pipelines import NEW, NOW_US, RETRIEVERS, batch_of, fill, live_pipeline, with_counts
from tests.support.reference import ranker_scores

histories = st.lists(st.sampled_from(SHOP_ITEMS[:50] + NEW[:20]), min_size=1, max_size=8)


def ask(pipeline, seen, at_us=NOW_US, **fields):
    history = History(pipeline.catalog.indexes(seen), NOW_US - 10**8 * np.arange(len(seen), 0, -1))
    states, (allocations,) = pipeline.runtime.advance(pipeline.runtime.blank, [history])
    asked = [RecommendRequest("u", at_us, **fields)], states, [ThreadedHistory(history, allocations.threads)]
    ((row,),) = pipeline.recommend(*asked)
    return row.items, pipeline.queries(*asked)


def candidates_for(pipeline, history, items, **fields):
    context = pipeline.ranker.context(ask(pipeline, history, **fields)[1])
    return Candidates(context, pipeline.catalog.indexes(items)[None])


def named(group, candidates):
    found = features.by_name(features.features_of(candidates, [group]))
    return {name.partition(": ")[2]: values for name, values in found.items()}


@pytest.fixture(scope="module")
def pipeline(bundle):
    return fill(Pipeline.of(with_counts(bundle)), np.random.default_rng(0))


@pytest.fixture(scope="module", params=RETRIEVERS)
def drawing(request, bundle, tmp_path_factory):
    """A catalog this small is ranked whole, unless the tiers are smaller too."""
    return live_pipeline(request.param, bundle, tmp_path_factory, tiers=((10, 96), (40, 160), (1100, 1536)))


@given(histories, st.sampled_from([[], ["Camping"], ["Coffee", "Guitar"]]), st.booleans(), st.integers(1, 60))
def test_a_list_is_full_of_eligible_items_and_begins_with_the_best(drawing, history, categories, include_seen, k):
    filters, catalog = Filters(exclude=NEW[1:4], categories=categories), drawing.catalog
    listed, batch = ask(drawing, history, k=k, filters=filters, include_seen=include_seen)
    eligible = {
        item: score
        for at, (item, score) in enumerate(zip(catalog.ids, ranker_scores(drawing, batch)[0], strict=True))
        if catalog.available[at] and item not in filters.exclude and (include_seen or item not in history)
        if not categories or set(categories) & set(catalog.categories[at])
    }
    assert len({each.item for each in listed} & eligible.keys()) == len(listed) == min(k, len(eligible))
    assert listed[0].score == pytest.approx(max(eligible.values()), abs=1e-3)
    assert [each.score for each in listed[:10]] == pytest.approx(
        [eligible[each.item] for each in listed[:10]], abs=1e-3
    )


@given(histories)
def test_counts_and_covisits_reach_the_features_as_a_plain_reading_has_them(pipeline, history):
    items, trends = SHOP_ITEMS[:45] + NEW[:9], pipeline.live.trends
    candidates = candidates_for(pipeline, history, items)
    expected = np.zeros_like(candidates.covisit_shares[0])
    for ago, past in enumerate(dict.fromkeys(history[::-1])):
        row = trends.rows.get(past, 0)
        left = 0.5 ** ((T0 - trends.time_s[row]) / PAIR_HALF_LIVES_S)
        for way, place in zip(*trends.followers[row].nonzero(), strict=True):
            if (other := trends.ids[trends.followers[row, way, place]]) in items:
                share = trends.pair_counts[row, way, place] * left / (trends.pair_totals[row, way] * left + 2)
                expected[:, way, ago, items.index(other)] = share
    np.testing.assert_allclose(candidates.covisit_shares[0], expected, atol=1e-5)
    counts = trends.counts_at(T0)[:, list(HALF_LIVES_S).index(7200)]
    shares = counts[[trends.rows.get(item, 0) for item in items]] / (counts.sum() + 10)
    np.testing.assert_allclose(named("trend", candidates)["share 2h"][0], np.log1p(300 * shares), atol=1e-4)


def test_content_and_repeat_features_worked_by_hand(bundle):
    pipeline = Pipeline.of(bundle)
    described = {"a": ("Drills", "Nord", 99), "b": ("Drills", "Sud", 99), "c": ("Saws", "Nord", 9), "d": (None,) * 3}
    for item, (category, brand, price) in described.items():
        pipeline.catalog.put(item, None, [category] if category else [], True, {"brand": brand, "price": price})
    candidates = candidates_for(pipeline, ["a", "d", "a"], list("abcd"), include_seen=True)
    content, repeat = named("content", candidates), named("repeat", candidates)
    assert [content[name][0].tolist() for name in ("category last", "brand last")] == [[1, 1, 0, 0], [1, 0, 1, 0]]
    np.testing.assert_allclose(content["dearer last"][0], [0, 0, np.log(0.1), 0], atol=1e-6)
    np.testing.assert_allclose(repeat["events"][0], np.log([3, 1, 1, 2]), atol=1e-6)
    assert repeat["place"][0].tolist() == [1, 0, 0, 0.5]


def test_items_ages_are_compared_with_that_of_the_users_last_item(bundle):
    pipeline, ages_s = Pipeline.of(with_counts(bundle)), {"read": 3000, "twin": 3000, "young": 1200, "old": 6600}
    for item in ages_s:
        pipeline.catalog.put(item, None, [], True)
    pipeline.live.trends.add(batch_of([(T0 - age_s, item, []) for item, age_s in ages_s.items()]))
    pipeline.live.catch_up()
    found = named("trend", candidates_for(pipeline, ["read"], ["twin", "young", "old"]))
    # With ten minutes added to each, the last two are half and twice as old.
    np.testing.assert_allclose(found["younger than last"][0], [0, 0.6, -0.6], atol=1e-5)
    np.testing.assert_allclose(found["appeared with last"][0], 12 - np.log([1, 31, 61]), atol=1e-5)


def test_the_built_in_weights_name_only_features_that_exist(pipeline):
    pipeline.catalog.put(NEW[0], None, ["Camping"], False, {"brand": "Nord", "price": 5})
    found = features.features_of(candidates_for(pipeline, ["tent", NEW[0]], NEW, include_seen=True))
    missing = set(built_in_weights().names) - features.by_name(found).keys()
    assert [name for name in missing if not any(word in name for word in ("goal", "type", "rare"))] == []


def test_a_feature_that_is_added_in_one_place_changes_nothing_until_it_has_a_weight(bundle, monkeypatch):
    before, _ = ask(Pipeline.of(bundle), ["tent"])
    usual, varnish = features.content, bundle.catalog.index["varnish"]
    monkeypatch.setitem(features.GROUPS, "content", lambda found: usual(found) | {"is varnish": found.items == varnish})
    assert ask(Pipeline.of(bundle), ["tent"])[0] == before
    weights = (bundle.ranker or built_in_weights()).with_features([*built_in_weights().names, "content: is varnish"])
    weights.layers.linear[-1] = 50
    assert ask(Pipeline.of(replace(bundle, ranker=weights)), ["tent"])[0][0].item == "varnish"


def test_torch_and_numpy_give_one_score_and_weights_survive_storing():
    weights = RankerWeights.unpack(built_in_weights().pack())
    values = np.random.default_rng(0).random((2, 5, len(weights.names)), np.float32)
    in_torch = Layers(*map(torch.tensor, built_in_weights().layers)).scores(torch.tensor(values))
    np.testing.assert_allclose(weights.layers.scores(values), in_torch, atol=1e-4)


def test_a_model_without_live_counts_keeps_its_own_items_in_their_order(bundle):
    before, _ = ask(Pipeline.of(bundle), ["tent", "capo"], k=500, filters=Filters(exclude=["tarp"]))
    after, _ = ask(fill(Pipeline.of(bundle), np.random.default_rng(0)), ["tent", "capo"], k=500)
    assert [each.item for each in after if each.item not in NEW] == [each.item for each in before]
    assert len(after) == len(before) + 81


def test_old_counts_and_the_logs_trends_fade(pipeline, bundle):
    def parts(at_us):
        return pipeline.ranker.parts(ask(pipeline, ["tent"], at_us)[1], bundle.catalog.index["lantern"])

    now, later = parts(NOW_US), parts(NOW_US + 3650 * DAY_US)
    assert min(abs(now["trend"]), abs(now["covisitation"])) > 0.01
    assert (later["trend"], later["covisitation"]) == pytest.approx((0, 0), abs=1e-4)
    sizes = [
        abs(named("popularity", candidates_for(pipeline, ["tent"], SHOP_ITEMS, at_us=at_us))["trend"]).max()
        for at_us in (NOW_US, NOW_US + 3650 * DAY_US)
    ]
    assert sizes[1] < 1e-6 < 0.1 < sizes[0]


def test_a_request_for_another_time_leaves_the_others_their_order(pipeline, monkeypatch):
    def lists():
        return [ask(pipeline, ["tent"], strategy=strategy)[0] for strategy in ("personal", "trending")]

    before = lists()
    for strategy in ("personal", "trending"):
        ask(pipeline, ["tent"], NOW_US + 99 * DAY_US, strategy=strategy)
    monkeypatch.setattr("splitrec.model.retrieval.ordering.Ordering.__init__", None)  # making another would fail
    assert lists() == before


@pytest.mark.parametrize("strategy", ["personal", "trending", "newest", "similar"])
def test_ties_break_alike_whatever_order_a_worker_learned_of_its_items_in(strategy):
    lists = []
    for seed in (0, 1):
        pipeline = Pipeline.of(starter_bundle())
        for number in np.random.default_rng(seed).permutation(900):
            pipeline.catalog.put(f"item-{number}", None, [f"kind-{number % 2}"], True, {"price": 5})
        pipeline.live.catch_up()
        items = ["item-2"] * (strategy == "similar")
        lists.append([each.item for each in ask(pipeline, ["item-0"], k=50, strategy=strategy, items=items)[0]])
    assert lists[0] == lists[1]


def test_a_trained_item_follows_its_new_description(bundle):
    pipeline, camping, coffee = Pipeline.of(bundle), set(SHOP_ITEMS[:12]), set(SHOP_ITEMS[12:24])

    def related(item, strategy):
        return {each.item for each in ask(pipeline, [], strategy=strategy, items=[item], k=5)[0]}

    before = related("tent", "similar")
    pipeline.catalog.put("tent", "Tent for two", ["Outdoors"], True)
    assert related("tent", "similar") == before < camping
    pipeline.catalog.put("tent", "Espresso machine", ["Coffee"], True)
    assert related("tent", "similar") < coffee
    assert not related("tent", "together") & camping
    assert "tent" not in related("sleeping-bag", "similar")
    assert sum(each.item in coffee for each in ask(pipeline, ["tent"])[0]) > 5
    pipeline.catalog.put("tent", "Tent", ["Camping"], True)
    assert related("tent", "similar") == before


@pytest.mark.parametrize("strategy", ["similar", "together"])
def test_an_item_of_which_nothing_is_known_gets_a_full_list_that_claims_no_link(bundle, strategy):
    pipeline = Pipeline.of(bundle)
    pipeline.catalog.put("mystery", None, [], True)
    pipeline.live.catch_up()
    request = RecommendRequest(None, NOW_US, strategy=strategy, items=["mystery"])
    ((row,),) = pipeline.recommend([request], pipeline.runtime.blank, [NO_HISTORY])
    assert [(each.reason, each.because) for each in row.items] == [("popular", None)] * 10


def test_what_everyone_is_having_is_trending_and_not_because_of_something_unrelated(bundle):
    pipeline = Pipeline.of(with_counts(bundle))
    pipeline.live.trends.add(batch_of([(T0 - second, "filler-7", []) for second in range(200)]))
    pipeline.live.catch_up()
    reasons = {each.item: (each.reason, each.because) for each in ask(pipeline, ["capo"], k=13)[0]}
    assert (reasons["filler-7"], reasons["guitar-strap"]) == (("trending", None), ("history", "capo"))


@pytest.mark.parametrize("strategy", ["personal", "trending"])
def test_explore_gives_its_share_to_the_least_known_items_and_its_pages_agree(bundle, strategy):
    pipeline, unknown = Pipeline.of(bundle), NEW[:20]
    for item in unknown:
        pipeline.catalog.put(item, None, ["Dogs"], available=True)
    pipeline.live.catch_up()

    def listed(**fields):
        return [each.item for each in ask(pipeline, ["tent"], strategy=strategy, **fields)[0]]

    whole = listed(k=20, explore=0.25)
    assert set(whole[3::4]) < set(unknown)
    assert [item for item in whole if item not in whole[3::4]] == listed(k=15, filters=Filters(exclude=whole[3::4]))
    assert listed(k=7, offset=6, explore=0.25) == whole[6:13]
    assert not set(listed(explore=1, filters=Filters(categories=["Coffee"]))) & set(unknown)


@given(st.lists(histories, min_size=2, max_size=4))
def test_a_list_does_not_depend_on_who_else_is_in_the_batch(drawing, users):
    events = [History(drawing.catalog.indexes(own), NOW_US - 10**8 * np.arange(len(own), 0, -1)) for own in users]
    states, allocations = drawing.runtime.advance(drawing.runtime.start([""] * len(users)), events)
    threaded = [ThreadedHistory(history, own.threads) for history, own in zip(events, allocations, strict=True)]
    odd = RecommendRequest("u", NOW_US + 999 * DAY_US, 50, include_seen=True, filters=Filters(exclude=SHOP_ITEMS[40:]))
    requests = [RecommendRequest("u", NOW_US, k=40), *[odd] * (len(users) - 1)]
    ((alone,),) = drawing.recommend(requests[:1], states.take(slice(1)), threaded[:1])
    (together,) = drawing.recommend(requests, states, threaded)[0]
    assert [each.score for each in together.items] == pytest.approx([each.score for each in alone.items], abs=1e-3)
    assert Counter(each.reason for each in together.items) == Counter(each.reason for each in alone.items)
