"""The ranker's examples, and what it learns from them."""

from dataclasses import replace

import numpy as np
import pytest

from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.settings import Settings
from splitrec.training.data.splits import split_at, tail_start_us
from splitrec.training.evaluation.live_replay import LiveReplay
from splitrec.training.fit import Fitting
from splitrec.training.ranker import cases
from splitrec.training.ranker.examples import Collector, Examples
from splitrec.training.ranker.learning import fit_ranker, learn
from tests.support.data import histories_from
from tests.support.pipelines import with_counts


def made_up(rng, count, signal):
    """The answer's first feature is higher by `signal`, and the second is noise."""
    features = rng.standard_normal((count, 20, 2))
    features[:, 0, 0] += signal
    names = ["content: planted", "content: noise"]
    return Examples(
        names, features.astype("f2"), np.zeros((count, 20), "f4"), np.ones(count, bool), np.zeros((count, 6), "f4")
    )


@pytest.mark.parametrize(("signal", "lowest", "highest"), [(3, 0.8, 1), (0, 0, 0.1)])
def test_a_planted_feature_is_learned_and_noise_stays_at_chance(signal, lowest, highest):
    rng = np.random.default_rng(0)
    weights, unseen = learn([made_up(rng, 2000, signal)]), made_up(rng, 500, signal)
    scores = weights.layers.scores(unseen.with_features(weights.names).features.astype("f4"))
    assert lowest < np.mean(scores.argmax(1) == 0) < highest


def test_too_few_cases_leave_the_built_in_weights():
    assert fit_ranker(made_up(np.random.default_rng(0), 9, 3), None, None) is None


def test_an_answer_has_the_features_that_serving_gives_it(bundle, split):
    pipeline = Pipeline.of(with_counts(bundle))
    collector, served = Collector(pipeline), []
    tail = split_at(split.whole, tail_start_us(split.whole), most=60)
    for found in LiveReplay(pipeline, tail).cases(RecommendRequest(None, 0)):
        collector.add(*found[2:5], found.targets)
        scorer = pipeline.ranker.scorer
        matrix = scorer.features(
            Candidates(pipeline.ranker.context(pipeline.queries(*found[2:5])), found.targets[:, None])
        )
        served.append(matrix.values.mT)
        is_unborn = [
            pipeline.catalog.ids[at] in own.filters.exclude
            for at, own in zip(found.targets, found.requests, strict=True)
        ]
        served[-1] = served[-1][~np.array(is_unborn)]
    examples = collector.examples().with_features(matrix.layout.names)
    np.testing.assert_allclose(examples.features[:, 0], np.concatenate(served)[:, 0], atol=0.02)


def test_no_example_knows_of_its_own_event_or_of_a_later_one(bundle):
    rng = np.random.default_rng(0)
    histories = histories_from([rng.permutation(30)[:6] for _ in range(60)], gap_s=600)
    histories = replace(histories, time_us=histories.time_us + 10**9 * histories.users)
    last = histories.time_us.argsort()[-40:]
    items = histories.items.copy()
    items[last] = [
        np.setdiff1d(np.arange(30), histories.items[histories.users == histories.users[at]])[histories.steps[at]]
        for at in last
    ]
    before, after = (
        cases.earlier_examples(Pipeline.of(with_counts(bundle)), own, None)
        for own in (histories, replace(histories, items=items))
    )
    same = before.size - np.count_nonzero(histories.steps[last])
    assert np.array_equal(before.features[:same], after.with_features(before.names).features[:same])
    assert not np.array_equal(before.features[same], after.with_features(before.names).features[same])


def test_the_network_has_not_learned_from_the_tail_when_the_ranker_is_fitted_on_it():
    histories = histories_from([(user + np.arange(20)) % 50 for user in range(1100)])
    histories = replace(histories, time_us=histories.time_us + 10**9 * histories.users)
    assert Fitting(histories, Settings()).validation.early.time_us.max() <= tail_start_us(histories)
