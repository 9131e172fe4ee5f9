"""The rival knows nothing of a case's future, and a saved result says which code it is of."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import results
from benchmarks.rival import rankers
from benchmarks.rival.cases import fitted_and_judged
from benchmarks.rival.timeline import Postings
from splitrec.training.data.histories import Histories
from splitrec.training.data.splits import live_start_us, split_at
from tests.support.data import T0

ITEMS, LENGTH = 200, 5


def visits(users, is_planted):
    """Each user has one visit. In a planted one, each item is followed by the next."""
    rng, steps = np.random.default_rng(0), np.arange(LENGTH)
    items = (rng.integers(ITEMS, size=(users, 1 if is_planted else LENGTH)) + steps) % ITEMS
    time_us = 10**6 * (T0 + 100 * np.arange(users)[:, None] + 70 * steps)
    ids = [list(map(str, range(count))) for count in (users, ITEMS)]
    return Histories(*ids, np.arange(users).repeat(LENGTH), items.ravel(), time_us.ravel(), np.arange(users * LENGTH))


def test_postings_give_only_the_newest_entries_before_a_turn():
    postings = Postings(keys=np.array([7, 3, 7, 7, 3, 7]), turns=np.array([5, 4, 0, 2, 1, 3]))
    entries, sources = postings.newest(np.array([7, 5, 3]), before_turn=4, most=2)
    assert (entries.tolist(), sources.tolist()) == ([3, 5, 4], [0, 0, 2])


@pytest.mark.parametrize("number", [0, 7, 19])
def test_a_cases_candidates_and_features_depend_on_neither_its_event_nor_a_later_one(number):
    histories = visits(100, is_planted=False)
    split = split_at(histories, live_start_us(histories))
    event = split.targets[histories.time_us[split.targets].argsort()[number]]
    is_future = histories.time_us >= histories.time_us[event]
    other = replace(histories, items=np.where(is_future, (histories.items + 17) % ITEMS, histories.items))
    judged, changed = (fitted_and_judged(replace(split, whole=whole), None)[1] for whole in (histories, other))
    assert judged.answers[number] == histories.items[event] != changed.answers[number]
    assert (judged.candidates[number] >= 0).sum() > 50
    np.testing.assert_array_equal(judged.candidates[: number + 1], changed.candidates[: number + 1])
    np.testing.assert_array_equal(judged.features[: number + 1], changed.features[: number + 1])


@pytest.mark.slow
@pytest.mark.parametrize(("is_planted", "lowest", "highest"), [(True, 0.9, 1), (False, 0, 0.06)])
def test_both_rankers_learn_a_planted_pattern_and_nothing_from_noise(is_planted, lowest, highest):
    histories = visits(600, is_planted)
    figures = rankers.replay(split_at(histories, live_start_us(histories)), None)["ndcg"]
    assert [lowest <= figure <= highest for figure in figures.values()] == [True, True], figures


def test_a_result_is_measured_again_only_when_asked_and_of_another_commit(tmp_path, monkeypatch):
    def saved(commit, figure, again):
        monkeypatch.setattr(results, "current_commit", lambda: commit)
        result = results.Results(tmp_path, again).get_or_run("set", "name", lambda: {"figure": figure})
        return result["commit"], result["figure"]

    runs = [saved("a", 1, False), saved("b", 2, False), saved("b", 3, True), saved("b", 4, True)]
    assert runs == [("a", 1), ("a", 1), ("b", 3), ("b", 3)]
    assert (tmp_path / "set.jsonl").read_text().count("\n") == 1


def test_a_commit_is_marked_if_code_has_changed_since(tmp_path):
    assert results.current_commit(tmp_path) == "unknown"
    for command in ("init -q", "-c user.name=test -c user.email=test@example.com commit -q --allow-empty -m first"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True)
    commit = results.current_commit(tmp_path)
    (tmp_path / "result.jsonl").touch()
    assert results.current_commit(tmp_path) == commit
    (tmp_path / "code.py").touch()
    assert results.current_commit(tmp_path) == commit + "+"


def test_every_saved_result_has_its_commit():
    saved = [results.Results(results.SAVED).of(path.stem) for path in results.SAVED.iterdir()]
    assert saved
    assert all(result["commit"].isalnum() for of_set in saved for result in of_set.values())
