"""Random catalogs and rules, on every retriever and strategy, against a plain reading of the rules."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splitrec.model.attributes.filters import parse_filter
from splitrec.model.attributes.matching import Boost
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import NO_HISTORY, Filters, Pin, RecommendRequest, ThreadedHistory
from tests.support.data import SHOP_ITEMS
from tests.support.pipelines import NEW, NOW_US, RETRIEVERS, live_pipeline
from tests.support.plain_rules import entries_of, matches, pick, placed, random_fields, random_filter

POOL = SHOP_ITEMS + NEW
STRATEGIES = ["personal", "personal", "personal", "trending", "newest", "similar", "together"]
seeds = given(st.integers(0, 10**6))


class Market:
    """Only the pool's items are available, so that one list can hold them all."""

    def __init__(self, pipeline):
        self.pipeline, self.fields, self.available = pipeline, {}, set()
        for item in set(pipeline.catalog.ids) - set(POOL):
            pipeline.catalog.put(item, None, [], available=False)
        self.change(np.random.default_rng(0), POOL)

    def change(self, rng, items):
        catalog = self.pipeline.catalog
        for item in items:
            own, categories = random_fields(rng), catalog.categories[catalog.find(item)]
            own["added_at"], is_available = NOW_US / 10**6 - rng.random() * 10**7, rng.random() < 0.9
            catalog.put(item, None, categories, is_available, own)
            self.fields[item] = own | {"item": item, "category": categories or None}
            (self.available.add if is_available else self.available.discard)(item)
        self.pipeline.live.catch_up()

    def meet(self, rng):
        self.change(rng, rng.choice(POOL, pick(rng, [0, 3, 100])).tolist())
        self.seen = rng.choice(POOL, rng.integers(6)).tolist()
        events = History(self.pipeline.catalog.indexes(self.seen), NOW_US - 10**8 * np.arange(len(self.seen), 0, -1))
        self.states, (allocations,) = self.pipeline.runtime.advance(self.pipeline.runtime.blank, [events])
        self.history = ThreadedHistory(events, allocations.threads)

    def rows(self, request):
        return self.pipeline.recommend([request], self.states, [self.history])[0]

    def ask(self, request, **changes):
        return [entry.item for entry in self.rows(request._replace(**changes))[0].items]

    def with_variants(self, items):
        groups = {self.fields[item].get("group") for item in items} - {None}
        return {*items, *(item for item, own in self.fields.items() if own.get("group") in groups)}

    def random_request(self, rng):
        """The request, its filter and its boosts as JSON."""
        where = random_filter(rng, POOL) if rng.random() < 0.6 else {}
        boosts = [(random_filter(rng, POOL), pick(rng, [1e-4, 0.5, 1.5, 30, 1e5])) for _ in range(rng.integers(3))]
        names = rng.permutation(["brand", "category", "stock", "sale", "price", "group"])[: rng.integers(3)].tolist()
        pins = zip(rng.permutation(POOL)[: rng.integers(4)].tolist(), (1 + rng.permutation(40)).tolist(), strict=False)
        strategy = pick(rng, STRATEGIES)
        request = RecommendRequest(
            "u",
            NOW_US,
            k=500,
            strategy=strategy,
            items=["tent"] * (strategy in ("similar", "together")),
            filters=Filters(where=parse_filter(where) if where else None),
            boosts=[Boost(parse_filter(source), factor) for source, factor in boosts],
            caps={name: int(rng.integers(1, 9)) for name in names},
            pins=[Pin(*pin) for pin in pins],
        )
        return request, where, boosts


@pytest.fixture(scope="module", params=RETRIEVERS)
def market(request, bundle, tmp_path_factory):
    return Market(live_pipeline(request.param, bundle, tmp_path_factory))


@settings(max_examples=40)
@seeds
def test_a_list_and_its_pages_follow_a_plain_reading_of_the_rules(market, seed):
    market.meet(rng := np.random.default_rng(seed))
    request, where, boosts = market.random_request(rng)
    unruled = request._replace(filters=Filters(), boosts=(), pins=(), caps={"group": 500})
    scores = {entry.item: entry.score for entry in market.rows(unruled)[0].items}
    assert scores.keys() == market.available - market.with_variants([*market.seen, *request.items])
    scores = {
        item: score + sum(math.log(factor) for source, factor in boosts if matches(market.fields[item], source))
        for item, score in scores.items()
        if matches(market.fields[item], where)
    }
    ranked = market.rows(request._replace(pins=(), caps={"group": 500}))[0].items
    assert {entry.item: entry.score for entry in ranked} == pytest.approx(scores, abs=1e-3)
    assert [entry.score for entry in ranked] == pytest.approx(sorted(scores.values(), reverse=True), abs=1e-3)

    may_be_pinned = market.available - market.with_variants(request.items)
    pins = {at: item for item, at in request.pins if item in may_be_pinned and matches(market.fields[item], where)}
    expected = placed([entry.item for entry in ranked], market.fields, request.caps, pins)
    assert market.ask(request) == expected
    for offset, k in rng.integers([0, 1], [30, 12], (pick(rng, [2, 2, 14]), 2)).tolist():  # a retriever may then copy
        assert market.ask(request, offset=offset, k=k) == expected[offset : offset + k]

    for item in rng.choice(POOL, 3).tolist():
        verdict = market.pipeline.why_not(item, request._replace(k=5), market.states, market.history)
        assert verdict.listed == (item in expected[:5])
        if item in expected:
            assert (verdict.rank, verdict.removed_by) == (expected.index(item) + 1, None)
        elif item in scores:
            assert verdict.removed_by == "caps" or (verdict.removed_by is None and verdict.rank > 5)
        else:
            assert verdict.removed_by not in (None, "caps")
        assert sum(verdict.parts.values()) == pytest.approx(scores.get(item, verdict.score), abs=1e-3)


def test_why_not_blames_a_cap_only_if_it_keeps_the_item_off_the_page(bundle):
    pipeline = Pipeline.of(bundle)
    request = RecommendRequest("u", NOW_US, k=30, caps={"brand": 2})
    ((row,),) = pipeline.recommend([request], pipeline.runtime.blank, [NO_HISTORY])
    ranked = [entry.item for entry in row.items]
    for rank in (12, 15, 22):
        pipeline.catalog.put(ranked[rank - 1], None, [], True, {"brand": "Nord"})

    def why(rank, **changes):
        verdict = pipeline.why_not(ranked[rank - 1], request._replace(**changes), pipeline.runtime.blank, NO_HISTORY)
        return verdict.rank, verdict.removed_by, verdict.explanation.partition(".")[0]

    assert why(22, k=8) == (22, None, "It would be at rank 22, which is too low for these 8")
    assert why(22, k=15)[:2] == why(22, k=8, offset=8)[:2] == (None, "caps")
    pins = [Pin(ranked[21], 40)]
    assert why(15, k=8, pins=pins)[:2] == (15, None)
    assert "pinned" in why(15, k=16, pins=pins)[2]


@settings(max_examples=15)
@seeds
def test_rules_hold_beside_variety_diversity_and_exploring(market, seed):
    market.meet(rng := np.random.default_rng(seed))
    request, _, _ = market.random_request(rng)
    request = request._replace(
        pins=(), **{name: pick(rng, [0, 0.4, 1]) for name in ("variety", "diversity", "explore")}
    )
    eligible = market.ask(request, caps={"group": 500}, variety=0, diversity=0, explore=0)
    whole, caps = market.ask(request), {"group": 1} | request.caps

    def counts(items):
        return Counter(
            (name, key) for item in items for name in caps for key in entries_of(market.fields[item].get(name))
        )

    def fits(items):
        return all(count <= caps[name] for (name, _), count in counts(items).items())

    assert sorted(set(whole) & set(eligible)) == sorted(whole)
    assert fits(whole)
    assert not any(fits([*whole, item]) for item in set(eligible) - set(whole))
    assert market.ask(request, offset=4, k=7) == whole[4:11]


@settings(max_examples=10)
@seeds
def test_rows_are_filtered_and_have_one_variant_among_them(market, seed):
    market.meet(rng := np.random.default_rng(seed))
    request, where, _ = market.random_request(rng)
    rows = market.rows(request._replace(strategy="personal", items=(), in_rows=True, k=8, pins=(), caps={"brand": 2}))
    listed = [market.fields[entry.item] for row in rows for entry in row.items]
    assert all(matches(fields, where) for fields in listed)
    assert len({fields.get("group", fields["item"]) for fields in listed}) == len(listed)
    for row in rows:
        brands = Counter(market.fields[entry.item].get("brand", entry.item) for entry in row.items)
        assert max(brands.values(), default=0) <= 2


@settings(max_examples=10)
@seeds
def test_every_candidate_comes_back_once_and_the_weight_moves_between_the_two_orders(market, seed):
    market.meet(rng := np.random.default_rng(seed))
    candidates = [*dict.fromkeys([*rng.choice(POOL, 20).tolist(), *market.seen]), "unheard-of"]
    theirs = dict(zip(candidates, (1000 * rng.permutation(len(candidates))).tolist(), strict=True))
    plain = RecommendRequest("u", NOW_US, 99, filters=Filters(candidates=candidates * 2), caps={"group": 99})
    request, usable = plain._replace(keep_candidates=True, candidate_scores=theirs), market.available.__contains__
    assert market.ask(request) == market.ask(plain, include_seen=True) + [
        item for item in candidates if not usable(item)
    ]
    assert market.ask(request, candidate_weight=1) == sorted(theirs, key=lambda item: (not usable(item), -theirs[item]))
    whole = market.ask(request, candidate_weight=0.5, caps={})
    assert sorted(whole) == sorted(candidates)
    assert market.ask(request, candidate_weight=0.5, caps={}, offset=15, k=9) == whole[15:24]
