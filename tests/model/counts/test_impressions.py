"""Clicks on shown lists, their counts, and the counts for each value of a context."""

import numpy as np
import pytest

from splitrec.model.context_values import labels_of, parse_context
from splitrec.model.counts import contexts, item_table
from splitrec.model.counts.clicks import CLICKS, EXPECTED
from splitrec.model.counts.counting import (
    CountBatch,
    CountedClick,
    CountedEvent,
    CountedList,
    ImpressionBatch,
    unpack_batch,
)
from splitrec.model.counts.trends import Trends
from splitrec.model.impressions import Impression, insert, note_clicks
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import NO_HISTORY, RecommendRequest
from tests.support.data import SHOP_ITEMS, T0
from tests.support.pipelines import NOW_US, with_counts


def add(trends, batch):
    trends.add(unpack_batch(batch.pack()))


def add_events(trends, pairs, goal=""):
    events = [CountedEvent(T0, item, [], goal=goal, labels=labels_of(context)) for item, context in pairs]
    for start in range(0, len(events), 500):
        add(trends, CountBatch.of(events[start : start + 500]))


def listed(pipeline, user=None, **fields):
    pipeline.live.catch_up()
    ((row,),) = pipeline.recommend([RecommendRequest(user, NOW_US, **fields)], pipeline.runtime.blank, [NO_HISTORY])
    return row.items


def test_a_click_goes_to_the_newest_list_once_and_a_user_adds_few_showings():
    lists = []
    counted = [insert(lists, Impression(str(s), s * 10**6, ["a", f"b{s}"]), {}) for s in range(10, 60, 10)]
    assert [shown.items for shown in counted] == [["a", "b10"], ["a", "b20"], ["a", "b30"], ["b40"], ["b50"]]
    assert counted[4].positions == [2]
    events = [(s * 10**6, item) for s, item in [(9, "a"), (25, "a"), (35, "a"), (50, "b40"), (1851, "b50")]]
    assert list(note_clicks(lists, events)) == [(1, 1, (25, "a", 1)), (2, 2, None), (3, 3, (50, "b40", 2))]
    assert not any(click.counted for click in note_clicks(lists, events))


@pytest.mark.parametrize("seed", range(2))
def test_an_item_is_not_judged_by_where_it_stood(seed):
    rng, trends, looked_at = np.random.default_rng(seed), Trends(), 1 / np.arange(1, 11) ** 1.3
    appeals = {"first": 0.2, "last": 0.6} | {str(number): 0.4 for number in range(30)}
    for _ in range(30):
        batch = ImpressionBatch([], [])
        for _ in range(200):
            items = [str(number) for number in rng.permutation(30)[:10]]
            if rng.random() < 0.5:
                items[0], items[-1] = "first", "last"
            batch.shown.append(CountedList(T0, items, list(range(1, 11)), []))
            is_clicked = rng.random(10) < looked_at * [appeals[item] for item in items]
            batch.clicks.extend(CountedClick(T0, items[at], at + 1) for at in np.flatnonzero(is_clicked).tolist())
        add(trends, batch)
    table = Trends.unpack(trends.pack()).clicks
    first, usual, last = (table.amounts[table.rows[item]] for item in ("first", "7", "last"))
    assert first[CLICKS] > 4 * last[CLICKS]
    assert last[CLICKS] / last[EXPECTED] > usual[CLICKS] / usual[EXPECTED] > first[CLICKS] / first[EXPECTED]


@pytest.mark.parametrize("seed", range(3))
def test_only_a_key_that_means_something_changes_a_list(bundle, seed):
    rng, pipeline, pairs = np.random.default_rng(seed), Pipeline.of(with_counts(bundle)), []
    for user in range(600):
        country = rng.integers(2)
        context = {"country": "DJ"[country], "device": str(rng.integers(3)), "email": str(user), "site": "web"}
        pairs += [(SHOP_ITEMS[20 * country + at], context) for at in rng.permutation(20)[:3]]
    add_events(pipeline.live.trends, pairs, goal="purchase")
    pipeline.live.start_from(Trends.unpack(pipeline.live.trends.pack()))
    assert set(pipeline.live.trends.contexts.priors) == {"country"}
    for fields in ({}, {"goal": "purchase"}, {"strategy": "trending"}):
        for country, items in (("D", SHOP_ITEMS[:20]), ("J", SHOP_ITEMS[20:40])):
            assert {entry.item for entry in listed(pipeline, context={"country": country}, **fields)} <= set(items)
        meaningless = {"country": "never met", "device": "1", "email": "7", "site": "web"}
        assert listed(pipeline, context=meaningless, **fields) == listed(pipeline, **fields)


def test_ids_sent_as_context_fill_no_memory_and_push_out_no_real_value(monkeypatch):
    monkeypatch.setattr(contexts, "MAX_VALUES", 1000)
    monkeypatch.setattr(item_table, "MAX_ITEMS", 1200)
    trends, rng = Trends(), np.random.default_rng(0)
    items = [f"best-{n % 2}" if n % 3 == 0 else f"rare-{rng.integers(10**6)}" for n in range(9000)]
    add_events(trends, [(item, {"country": str(n % 2), "visit": str(n)}) for n, item in enumerate(items)])
    table = Trends.unpack(trends.pack()).contexts
    assert len(table.labels) <= 1001
    assert len(table.ids) <= 1201
    ((row, _),) = table.telling(labels_of({"country": "1", "visit": "8999"}))
    counts = table.columns.counts[row, :, contexts.LASTING]
    assert (table.ids[table.columns.members[row, counts.argmax()]], counts.max()) == ("best-1", 1500)


def test_an_item_that_is_shown_often_and_never_clicked_is_explored_no_more(bundle):
    pipeline = Pipeline.of(with_counts(bundle))
    for item in ("ignored", "clicked"):
        pipeline.catalog.put(item, None, ["Camping"], available=True)

    def explored():
        return {entry.item for entry in listed(pipeline, k=500, explore=1) if entry.reason in ("new", "explore")}

    assert {entry.item for entry in listed(pipeline, k=2, explore=1)} == {"ignored", "clicked"}
    shown = [CountedList(T0, ["ignored", "clicked"], [1, 2], [])] * 60
    add(pipeline.live.trends, ImpressionBatch(shown, [CountedClick(T0, "clicked", 2)] * 9))
    assert "ignored" not in {entry.item for entry in listed(pipeline, k=100, explore=1)}
    assert "clicked" in explored()


@pytest.mark.parametrize(
    "given", [[], {"a": {}}, {"a": 1.5}, {"": "x"}, {"a": "x" * 129}, dict.fromkeys("abcdefghijk")]
)
def test_a_context_is_a_small_flat_object_of_texts(given):
    assert parse_context({"age": 30, "city": "", "country": None}) == {"age": "30"}
    with pytest.raises(ValueError, match=r"must|characters|more than"):
        parse_context(given)


@pytest.mark.parametrize("damaged", [b"[", b"[[], 1]", b'[[[1, ["a"], [], []]], []]'])
def test_a_damaged_batch_is_refused(damaged):
    with pytest.raises(ValueError, match="damaged"):
        unpack_batch(damaged)
