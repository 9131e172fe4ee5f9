"""What training learns, and what it must not."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from splitrec.model.errors import SplitrecError
from splitrec.model.history import History
from splitrec.model.ranker.weights import network_alone
from splitrec.model.settings import make_settings
from splitrec.model.times import DAY_US
from splitrec.training.auto_settings import with_auto_values
from splitrec.training.data.readers.events import read_log
from splitrec.training.data.splits import Case, split_for_test
from splitrec.training.evaluation.evaluate import evaluate
from splitrec.training.evaluation.metrics import margin, margin_by_user
from splitrec.training.evaluation.ranking import top_lists
from splitrec.training.fit import Fitting
from splitrec.training.progress import Progress
from tests.support.data import T0, histories_from


def chains(users=150, items=40):
    return [(start + np.arange(6)) % items for start in np.random.default_rng(0).integers(items, size=users)]


def small(preset="default", **changes):
    return make_settings(preset, **{"width": 16, "lanes": 8, "epochs": 4} | changes)


def recall(sequences, settings):
    split = split_for_test(histories_from(sequences), "last")
    return evaluate(Fitting(split.early, settings).run(), split, False).models["splitrec"].figures["recall@5"]


def test_interleaved_interests_are_learned_and_told_apart(trained, split, shop):
    result = evaluate(trained, split, False, read_log(shop.events).known_threads)
    figures = {name: scored.figures["ndcg@10"] for name, scored in result.models.items()}
    assert figures.pop("splitrec") > 1.2 * max(figures.values())
    assert result.threads.adjusted_rand_index > 0.85
    assert result.threads.same_category_within > 0.9 > 0.1 > result.threads.same_category_across


@pytest.mark.parametrize(
    "settings",
    [
        small(neighbors=0),
        small(neighbors=0, negatives=8),
        small(neighbors=0, negatives=8, sparse_updates=True),
        small("paper", epsilon=0, dropout=0, negatives=8, learning_rate=0.1, epochs=15),
    ],
    ids=["whole softmax", "sampled softmax", "sparse updates", "paper"],
)
@pytest.mark.slow
def test_the_network_learns_a_chain(settings):
    assert recall(chains(), settings) > 0.8


@pytest.mark.slow
def test_pure_noise_stays_at_chance():
    rng = np.random.default_rng(0)
    assert recall([rng.permutation(55)[:6] for _ in range(400)], small(epochs=3)) == pytest.approx(5 / 50, abs=0.05)


@pytest.mark.slow
def test_a_habit_of_repeating_is_learned():
    rng = np.random.default_rng(0)
    split = split_for_test(histories_from([np.tile(rng.permutation(200)[:3], 3) for _ in range(150)]), "last")
    result = evaluate(Fitting(split.early, small(epochs=2)).run(), split, keep_seen=True)
    assert result.models["splitrec"].figures["recall@5"] > 0.95


@pytest.mark.slow
def test_the_model_learns_from_the_newest_events_too():
    """Item 40 is only ever a user's last event, which validation holds out."""
    settings = small(epochs=10, neighbors=0, trend=False)
    trained = Fitting(histories_from(chains() + [[5, 6, 7, 40]] * 60), settings).run()
    history = History(np.array([5, 6, 7]), (T0 + 3600 * np.arange(3)) * 10**6)
    case = Case("", history, None, (T0 + 3 * 3600) * 10**6, 40)
    assert 40 in top_lists(trained.pipeline, [case], False)[0][:2]


@pytest.mark.slow
def test_the_tails_new_items_are_learned_in_short_epochs_that_resume(tmp_path, monkeypatch):
    """Only the newest tenth of the users have the items from 40 on."""
    histories = histories_from(chains(540) + [40 + chain for chain in chains(60, items=20)])
    histories = replace(histories, time_us=histories.time_us + DAY_US * histories.users)
    monkeypatch.setattr(Fitting, "_ranker", lambda *_: network_alone())

    def run(progress, path=None):
        return Fitting(histories, small(epochs=8, neighbors=0, trend=False), None, "cpu", progress, 50).run(path)

    trained = run(Progress())
    at_us = int(histories.time_us.max())
    cases = [
        Case("", History(np.arange(first, first + 3), at_us + np.arange(3)), None, at_us + 3600 * 10**6, first + 3)
        for first in range(40, 57)
    ]
    lists = top_lists(trained.pipeline, cases, False)
    assert np.mean([case.target in top[:3] for case, top in zip(cases, lists, strict=True)]) > 0.8

    with pytest.raises(KeyboardInterrupt):
        run(Interrupted("Learning from every event, epoch 2 of 3"), tmp_path / "checkpoint")
    resumed = run(Progress(), tmp_path / "checkpoint")
    torch.testing.assert_close(resumed.network.state_dict(), trained.network.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
def test_a_seed_gives_one_model():
    first, again, other = (Fitting(histories_from(chains()), small(epochs=1, seed=seed)).run() for seed in (1, 1, 2))
    torch.testing.assert_close(first.network.state_dict(), again.network.state_dict(), rtol=0, atol=0)
    assert not np.allclose(first.tables.vectors, other.tables.vectors)


class Interrupted(Progress):
    """Fails as a stage begins."""

    def __init__(self, at=None):
        self.at, self.stages = at, []

    def stage(self, description):
        self.stages.append(description)
        if description == self.at:
            raise KeyboardInterrupt


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.slow
def test_an_interrupted_run_resumes_and_gives_the_same_model(tmp_path, sparse):
    def run(progress, path=tmp_path / "checkpoint", seed=0):
        settings = small(epochs=3, sparse_updates=sparse, seed=seed)
        return Fitting(histories_from(chains(users=60)), settings, progress=progress).run(path)

    whole = Interrupted()
    expected = run(whole, path=None)
    assert whole.stages[-2] == "Learning from every event, epoch 2 of 2"
    began = whole.stages[0]
    for stage in (whole.stages[1], whole.stages[2], whole.stages[-2]):
        with pytest.raises(KeyboardInterrupt):
            run(progress := Interrupted(stage))
        assert progress.stages[0] == began
        began = stage
    torch.testing.assert_close(run(Progress()).network.state_dict(), expected.network.state_dict(), rtol=0, atol=0)
    with pytest.raises(KeyboardInterrupt):
        run(Interrupted("Epoch 1"), seed=1)


@pytest.mark.parametrize("content", [b"", b"my notes", b"PK\x03\x04cut short"])
def test_a_file_in_the_checkpoints_place_is_named_and_kept(tmp_path, content):
    (tmp_path / "checkpoint").write_bytes(content)
    with pytest.raises(SplitrecError, match="not a checkpoint"):
        Fitting(histories_from(chains()), small()).run(tmp_path / "checkpoint")
    assert (tmp_path / "checkpoint").read_bytes() == content


@pytest.mark.slow
def test_training_stops_early():
    """On noise the validation figure soon peaks, so training runs past its best epoch and then goes back to it."""
    rng, notes, progress = np.random.default_rng(0), [], Progress()
    progress.note = notes.append
    noise = histories_from([rng.permutation(55)[:6] for _ in range(400)])
    settings = small(epochs=40, patience=2, learning_rate=0.03, neighbors=0, trend=False)
    search = Fitting(noise, settings, progress=progress).search()
    figures = [figure for _, figure in search.curve]
    assert search.epochs < len(figures) == sum(note.startswith("Epoch") for note in notes) < 40
    assert search.figures["ndcg@10"] == figures[search.epochs - 1] == max(figures) > figures[-1]


@pytest.mark.slow
def test_reinforce_alone_teaches_the_allocator():
    def threads_opened(w2):
        settings = small(responsibility=0, curriculum="constant", w2=w2, epochs=3, learning_rate=0.03)
        split = split_for_test(histories_from(chains()), "last")
        return evaluate(Fitting(split.early, settings).run(), split, False).threads.per_user

    assert threads_opened(-10) < 1.5 < 4 < threads_opened(10)


def test_a_log_with_one_timestamp_trains():
    trained = Fitting(histories_from(chains(), gap_s=0), small(epochs=2)).run()
    assert trained.report["validation"]["recall@10"] > 0.5


def test_settings_are_suited_to_the_log_unless_given():
    habits, tours = histories_from([[0, 1] * 5] * 10), histories_from([np.arange(40_000)])
    found = [with_auto_values(make_settings(), log) for log in (habits, tours)]
    assert [(s.retiring_margin, s.dropout, s.sparse_updates) for s in found] == [(-4, 0.2, False), (3, 0.5, True)]
    assert with_auto_values(make_settings(retiring_margin=1), habits).retiring_margin == 1


def test_a_card_gets_wider_batches_as_far_as_the_log_is_large():
    logs = [histories_from([np.arange(events) % 50]) for events in (1000, 600_000, 4_000_000)]
    assert [with_auto_values(make_settings(), log, is_on_card=True).lanes for log in logs] == [64, 200, 1024]
    assert with_auto_values(make_settings(), logs[-1]).lanes == 64
    assert with_auto_values(make_settings(lanes=8), logs[-1], is_on_card=True).lanes == 8


def test_too_little_data_is_named():
    with pytest.raises(SplitrecError, match=r"too little data.*There are 9 such users"):
        Fitting(histories_from(chains(users=9) + [[1, 2]] * 50), small())


def test_a_users_many_cases_count_as_one_in_a_margin():
    values = np.random.default_rng(0).normal(size=100)
    assert margin_by_user(values.repeat(9), np.arange(100).repeat(9)) == pytest.approx(margin(values))
