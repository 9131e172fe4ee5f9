"""Lists with live items and counts, from every retriever, against the plain reading of the score that training fits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.history import History
from splitrec.model.inference.score import Score
from splitrec.model.live import items as live_items
from splitrec.model.live.trends import PAIR_HALF_LIVES_S
from splitrec.model.live.weights import PAIR_PRIOR, RECENT_EVENTS
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import Filters, RecommendRequest, ThreadedHistory
from tests.support.data import SHOP_ITEMS, T0
from tests.support.pipelines import NEW, NOW_US, RETRIEVERS, batch_of, fill, live_pipeline


def ask(pipeline, items, **fields):
    history = History(pipeline.catalog.indexes(items), NOW_US - 10**8 * np.arange(len(items), 0, -1))
    states, (allocations,) = pipeline.runtime.advance(pipeline.runtime.blank, [history])
    ((row,),) = pipeline.recommend(
        [RecommendRequest("u", NOW_US, **fields)], states, [ThreadedHistory(history, allocations.threads)]
    )
    return row.items, pipeline.runtime.query(states, [history], np.array([NOW_US]))


def plain_scores(pipeline, batch):
    tables, rows, trends, weights = (
        pipeline.runtime.tables,
        pipeline.runtime.rows,
        pipeline.live.trends,
        pipeline.live.weights,
    )
    ids, plain, scores = pipeline.catalog.ids, Score(rows), {}
    model = plain(plain.prepare(batch, [True])[0], np.arange(len(ids))).total
    seen, amounts = [ids[item] for item in batch.history.items], np.zeros(len(trends.ids))
    for ago, item in enumerate(seen[::-1][:RECENT_EVENTS], 1):
        if row := trends.rows.get(item):
            left = 0.5 ** ((T0 - trends.time_s[row]) / PAIR_HALF_LIVES_S)
            for way in (0, 1):
                shares = trends.pair_counts[row, way] * left / (trends.pair_totals[row, way] * left + PAIR_PRIOR)
                amounts[trends.followers[row, way]] += (
                    shares @ np.exp(weights.pairs[way]) * weights.of_events(ago, 100 * ago)
                )
    counts = trends.counts_at(T0)
    for at, item in enumerate(ids):
        scores[item] = model[at]
        if (row := trends.rows.get(item)) and item not in seen:
            shift, crowd = weights.of_items(counts[row], np.array(at >= len(tables.vectors), "f4"))
            crowd += weights.follower_gain(amounts[row]) + np.logaddexp.reduce(batch.gates[0])
            scores[item] = max(model[at] + shift, crowd.item())
    return scores


@pytest.fixture(scope="module", params=RETRIEVERS)
def pipeline(request, bundle, tmp_path_factory):
    return live_pipeline(request.param, bundle, tmp_path_factory)


@given(
    st.lists(st.sampled_from(SHOP_ITEMS[:50] + NEW[:20]), min_size=1, max_size=8),
    st.sampled_from([[], ["Camping"], ["Coffee", "Guitar"]]),
    st.booleans(),
    st.integers(1, 40),
)
def test_a_list_is_the_best_eligible_items_by_the_plain_score(pipeline, history, categories, include_seen, k):
    filters, catalog = Filters(exclude=NEW[1:4], categories=categories), pipeline.catalog
    listed, batch = ask(pipeline, history, k=k, filters=filters, include_seen=include_seen)
    eligible = {
        item: score
        for at, (item, score) in enumerate(plain_scores(pipeline, batch).items())
        if catalog.available[at] and item not in filters.exclude and (include_seen or item not in history)
        if not categories or set(categories) & set(catalog.categories[at])
    }
    assert [each.score for each in listed] == pytest.approx(sorted(eligible.values())[::-1][:k], abs=1e-3)
    assert [each.score for each in listed] == pytest.approx([eligible[each.item] for each in listed], abs=1e-3)
    assert len({each.item for each in listed}) == len(listed)


def test_a_bundle_without_live_weights_keeps_its_own_items_in_their_order(bundle):
    assert bundle.live_weights is None
    before, _ = ask(Pipeline.of(bundle), ["tent", "capo"], k=500, filters=Filters(exclude=["tarp"]))
    after, _ = ask(fill(Pipeline.of(bundle), np.random.default_rng(0)), ["tent", "capo"], k=500)
    assert [each for each in after if each.item not in NEW] == before
    assert len(after) == len(before) + 81


@pytest.mark.parametrize("strategy", ["personal", "trending"])
def test_explore_gives_its_share_to_the_least_known_items_and_its_pages_agree(bundle, strategy):
    pipeline, unknown = Pipeline.of(bundle), NEW[:20]
    for item in unknown:
        pipeline.catalog.put(item, None, ["Dogs"], available=True)
    pipeline.live.catch_up()

    def listed(**fields):
        return [each.item for each in ask(pipeline, ["tent"], strategy=strategy, **fields)[0]]

    whole = listed(k=20, explore=0.25)
    assert [place for place, item in enumerate(whole, 1) if item in unknown] == [4, 8, 12, 16, 20]
    assert [item for item in whole if item not in unknown] == listed(k=15)
    assert listed(k=7, offset=6, explore=0.25) == whole[6:13]
    assert not set(listed(explore=1, filters=Filters(categories=["Coffee"]))) & set(unknown)


def test_beyond_the_bound_the_item_described_longest_ago_gives_up_its_row(bundle, monkeypatch):
    monkeypatch.setattr(live_items, "MAX_LIVE_ITEMS", 3)
    pipeline = Pipeline.of(bundle)
    pipeline.live.trends.add(batch_of([(T0, "b", [])] * 9))
    for item in "abcad":
        pipeline.catalog.put(item, None, ["Camping"], available=True)
        pipeline.live.catch_up()
    listed, _ = ask(pipeline, ["tent"], k=500, strategy="trending")
    assert {each.item: each.score for each in listed if len(each.item) == 1 and each.item.isalpha()} == dict.fromkeys(
        "acd", 0
    )
    assert pipeline.runtime.rows.live == 3
