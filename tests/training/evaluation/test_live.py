"""The live replay, and the ranker that is fitted on one."""

from dataclasses import replace

import numpy as np
import pytest

from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.ranker.weights import built_in_weights
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.settings import Settings
from splitrec.training.config import warm_settings
from splitrec.training.data.dataset import DataFiles, read_dataset
from splitrec.training.data.splits import split_at, split_for_test
from splitrec.training.evaluation.live import live_lists
from splitrec.training.evaluation.live_baselines import rival_lists
from splitrec.training.export.onnx_export import write_bundle
from splitrec.training.successor.warm_start import WarmFitting
from splitrec.training.train import evaluate_by_replay
from tests.support.data import T0, histories_from
from tests.support.streams import news_rows, write_log

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def news(tmp_path_factory):
    folder = tmp_path_factory.mktemp("news")
    dataset = read_dataset(DataFiles(write_log(folder / "events.csv", news_rows())))
    model = evaluate_by_replay(dataset, Settings(width=16, epochs=1))
    write_bundle(model.trained, folder / "bundle")
    return dataset, model, open_bundle(folder / "bundle")


def test_on_news_the_model_keeps_up_with_a_counter_though_it_knows_few_of_the_articles(news):
    _, model, bundle = news
    found = model.evaluation
    assert bundle.ranker.usual_totals.all()
    assert found.groups["new item"] > 2 * found.groups["trained item"]
    assert found.models["splitrec"].figures["ndcg@10"] > 0.95 * found.models["trending"].figures["ndcg@10"] > 0.3


@pytest.mark.parametrize("place", [0, 7, 103, 204])
def test_nothing_from_an_event_or_after_it_reaches_its_list(news, place):
    """An event and all that follow get other items, half of them never seen before. No list up to its own moves."""
    _, model, bundle = news
    whole, rng, start_us = model.split.whole, np.random.default_rng(place), int(model.split.early.time_us.max())
    targets = model.split.targets[whole.time_us[model.split.targets].argsort()][: place + 30]
    size = len(whole.item_ids)
    items = np.where(
        whole.time_us >= whole.time_us[targets[place]], rng.integers(size - 20, size + 20, len(whole)), whole.items
    )
    changed = replace(whole, items=items, item_ids=whole.item_ids + [f"other-{n}" for n in range(20)])

    def lists(histories):
        split = replace(split_at(histories.where(np.arange(len(whole))), start_us), targets=targets)
        own = [each.items.tolist() for each in live_lists(Pipeline.of(bundle), split, None, keep_seen=False)]
        rivals = [[top.tolist() for top in each.trending + each.followers] for each in rival_lists(split, False)]
        return list(zip(own, rivals, strict=True))

    before, after = lists(whole), lists(changed)
    assert before[: place + 1] == after[: place + 1]
    assert before[place + 1 :] != after[place + 1 :]


@pytest.mark.parametrize("has_ranker", [True, False])
def test_a_warm_start_moves_the_ranker_a_little_toward_the_new_events(news, has_ranker):
    dataset, _, bundle = news
    own = bundle.ranker if has_ranker else built_in_weights()
    start = replace(bundle, ranker=own if has_ranker else None)
    found = WarmFitting(start, dataset.histories, warm_settings(bundle.manifest.settings, {})).run().ranker
    before = own.with_features(found.names).layers.first
    assert 0 < np.linalg.norm(found.layers.first - before) < 0.2 * np.linalg.norm(before)
    assert 1 < found.usual_totals[-2] / bundle.ranker.usual_totals[-2] < 2  # the week's counts are still filling up


def test_the_counters_lists_worked_by_hand():
    histories = histories_from([[0, 1], [0, 1], [3, 2], [3, 2], [3, 2], [0, 4]])
    histories = replace(histories, time_us=histories.time_us + 10**10 * (histories.users == 5))
    split = split_at(histories, int(histories.time_us[-2]))
    (found,) = rival_lists(split, keep_seen=False)
    assert (found.trending[4].tolist(), found.followers[4].tolist()) == ([2, 3, 1], [1, 2, 3])


@pytest.mark.parametrize(("gap_s", "delay_s", "asked_s"), [(0, 30, 30), (10, 30, 30), (100, 30, 100), (0, 0, 0)])
def test_a_list_is_never_asked_for_at_the_instant_of_the_last_event_unless_told_to(gap_s, delay_s, asked_s):
    (case,) = split_for_test(histories_from([[0, 1]], gap_s), "last", delay_s).cases
    assert case.at_us == (T0 + asked_s) * 10**6


def test_a_replay_over_http_gives_the_same_lists(news, tmp_path):
    from benchmarks.live import against_http

    dataset, model, bundle = news
    start_us = int(model.split.early.time_us.max())
    split = split_at(
        dataset.histories.where(dataset.histories.time_us < start_us + 150 * 60 * 10**6).compacted(), start_us
    )
    found = against_http(bundle.folder, dataset, split, f"sqlite:///{tmp_path}/store.db")
    assert found["shared_items"] > 0.9
    assert found["over_http"] == pytest.approx(found["in_process"], rel=0.15)
