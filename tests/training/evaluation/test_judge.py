"""The judge of reasons, and the baskets that partners come from."""

from dataclasses import replace

import numpy as np

from splitrec.model.catalog.catalog import Catalog
from splitrec.model.event_types import type_code
from splitrec.model.ranking.presenting import Presenter
from splitrec.training.evaluation import judge
from splitrec.training.evaluation.reason_metrics import reason_metrics
from splitrec.training.features.baskets import find_partners
from tests.support.data import histories_from


def test_an_item_fits_by_its_words_or_by_its_users(monkeypatch):
    titles = ["Red tent", "Red mug", "TENT pegs", "Red hat", "XL 42", "XL 42"]
    catalog = Catalog([f"i{number}" for number in range(6)], titles, [[]] * 6)
    histories = histories_from([[0, 4], [1], [2], [3], [5]])
    assert judge.Judge(catalog, histories).fitting("i0") == {"i1", "i2", "i3", "i4"}
    assert judge.Judge(catalog, histories).fitting("i5") == set()
    monkeypatch.setattr(judge, "NEAREST", 1)  # the rarer word counts for more
    assert judge.Judge(catalog, histories).fitting("i0") == {"i2", "i4"}


def test_planted_interests_are_judged_to_fit_and_a_judge_of_nothing_finds_no_fit(trained, split):
    cases = split.cases_for(trained.catalog.ids)[::4]
    found = reason_metrics(trained.pipeline, judge.Judge(trained.catalog, split.early), cases)
    assert min(found.rows_that_fit, found.with_because, found.because_fits) > 0.8
    assert found.falls_without > 0.7  # a planted interest's other events lead to much the same items
    assert found.rows_recall > 0.7
    blank = Catalog(trained.catalog.ids, [None] * len(trained.catalog), [[]] * len(trained.catalog))
    blind = reason_metrics(trained.pipeline, judge.Judge(blank, split.early.where(np.arange(1))), cases)
    assert (blind.rows_that_fit, blind.because_fits) == (0, 0)


def test_a_model_that_gives_no_rows_still_has_a_chance_to_compare_with(trained, split, monkeypatch):
    monkeypatch.setattr(Presenter, "_by_thread", lambda *_: ())
    cases = split.cases_for(trained.catalog.ids)[::40]
    found = reason_metrics(trained.pipeline, judge.Judge(trained.catalog, split.early), cases)
    assert found.rows_that_fit is None
    assert 0 < found.fit_by_chance < 1


def partners_of(item, histories, goals=()):
    rows, items, weights = find_partners(histories, goals)
    return items[rows[item]][weights[rows[item]] > 0].tolist()


def test_partners_share_baskets_and_a_pause_ends_one():
    baskets = [[0, 1], [0, 1], [0, 2], [3, 4]]
    assert partners_of(0, histories_from(baskets, gap_s=60)) == [1, 2]
    assert find_partners(histories_from(baskets, gap_s=3600), ()) is None


def test_what_is_only_looked_at_makes_no_basket():
    types = np.array(list(map(type_code, ["view", "view", "view", "buy", "buy", "like"])), np.uint32)
    histories = replace(histories_from([[0, 1, 4, 0, 2, 3]], gap_s=60), types=types, values=np.zeros(6, np.float16))
    assert sorted(partners_of(0, histories)) == [2, 3]
    assert partners_of(0, histories, ["buy"]) == [2]
