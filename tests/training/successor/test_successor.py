"""What the nightly job decides: which events are new, how to start, and whether the result may serve."""

from dataclasses import replace

import numpy as np
import pytest

from splitrec.model.errors import SplitrecError
from splitrec.model.times import DAY_US
from splitrec.training.config import fresh_settings, warm_settings
from splitrec.training.data.dataset import DataFiles, read_dataset
from splitrec.training.data.histories import TooFewEventsError
from splitrec.training.data.learned import is_in_filter, learned_filter, unseen_events
from splitrec.training.features.content import describe
from splitrec.training.successor.choice import why_afresh
from splitrec.training.successor.gate import Comparison, hold_out
from splitrec.training.successor.warm_start import WarmFitting, lineage_of
from tests.support.data import T0, histories_from
from tests.support.streams import write_log


def random_histories(seed, users=300):
    rng = np.random.default_rng(seed)
    histories = histories_from([rng.integers(30, size=length) for length in rng.integers(1, 20, users)])
    return replace(histories, time_us=histories.time_us + rng.integers(100 * DAY_US, size=users)[histories.users])


@pytest.fixture(scope="module")
def dataset(shop):
    return read_dataset(DataFiles(shop.events, shop.items))


@pytest.mark.parametrize("seed", range(3))
def test_learned_events_are_told_from_others_of_any_date_whatever_the_users_are_called(seed):
    histories = random_histories(seed)
    is_learned = histories.users % 2 == 0
    learned = histories.where(is_learned).compacted()
    found = is_in_filter(learned_filter(replace(learned, user_ids=learned.user_ids[::-1])), histories)
    assert found[is_learned].all()
    assert found[~is_learned].mean() < 0.04


def test_the_filters_bytes_never_change():
    assert learned_filter(histories_from([[0, 1, 2], [1, 0]])).tolist() == [20, 192, 145, 174, 97]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("unseen", ["the newest", "the oldest"])
def test_only_unseen_events_are_held_out_and_no_repeat_is_judged(seed, unseen):
    histories = random_histories(seed, 600)
    is_unseen = (histories.time_us > np.median(histories.time_us)) == (unseen == "the newest")
    found = hold_out(histories, is_unseen)
    is_held_out, replay = ~np.isin(histories.rows, found.learnable.rows), found.replay
    assert is_held_out.sum() == pytest.approx(is_unseen.sum() / 4, rel=0.05)
    assert is_unseen[is_held_out].all()
    assert set(replay.whole.rows[replay.targets]) <= set(histories.rows[is_held_out & ~histories.is_repeat])
    with pytest.raises(TooFewEventsError, match="30 users"):
        hold_out(histories, is_unseen & (histories.users < 40))


def test_an_equal_model_passes_and_a_worse_one_does_not():
    rng, users = np.random.default_rng(0), np.arange(2000) // 2

    def passes(share_kept):
        usual = rng.random(len(users)) < 0.2
        old, new = (np.where(rng.random(len(users)) < 0.05, rng.random(len(users)) < 0.2, usual) for _ in "ab")
        return Comparison.of(old * 1.0, new * (rng.random(len(users)) < share_kept), users).is_no_worse

    assert np.mean([passes(1) for _ in range(200)]) > 0.95
    assert not any(passes(0.85) for _ in range(200))


def test_one_busy_user_does_not_decide():
    users = np.r_[np.arange(100), np.full(5000, 100)]
    assert not Comparison.of(1.0 * (users < 50), 1.0 * ((users < 25) | (users == 100)), users).is_no_worse


def with_report(bundle, **report):
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"training": bundle.manifest.training | report}))


def test_each_change_that_the_weights_cannot_follow_is_named(bundle, dataset):
    histories, items = dataset.histories, dataset.items

    def reason(serving=bundle, changes=None, **data):
        return why_afresh(serving, replace(dataset, **data), fresh_settings(bundle.manifest.settings, changes or {}))

    assert reason() is None
    assert "width has changed" in reason(changes={"width": 128})
    assert "roles" in reason(changes={"ignore_types": ["cart"]})
    assert "grown from 100 events" in reason(with_report(bundle, fresh_events=100))
    assert "the last 90 models" in reason(with_report(bundle, warm_starts=90))
    assert "are new to the serving model" in reason(histories=replace(histories, time_us=histories.time_us - 1))
    is_late = (histories.steps > 3) & (histories.users % 3 == 0)
    returning = replace(histories, time_us=histories.time_us + 9999 * DAY_US * is_late)
    assert "longer gaps" in reason(histories=returning)
    assert "new titles" in reason(items=replace(items, titles=[f"New {title}" for title in items.titles]))
    aisles = items.fields | {"aisle": [own[0] if own else None for own in items.categories]}
    aisle_of = dict(zip(items.ids, aisles["aisle"], strict=True))
    visited = np.array([str(aisle_of.get(item)) for item in histories.item_ids])[histories.items]
    in_one_aisle = histories.where(visited == visited[np.arange(len(histories)) - histories.steps]).compacted()
    assert "new attribute 'aisle'" in reason(histories=in_one_aisle, items=replace(items, fields=aisles))
    older = {name: own for name, own in bundle.manifest.sha256.items() if name != "learned.npy"}
    assert "earlier release" in reason(replace(bundle, manifest=bundle.manifest.model_copy(update={"sha256": older})))


def test_a_warm_start_follows_a_corrected_item_and_drops_one_that_has_gone(bundle, dataset):
    histories, items, old = dataset.histories, dataset.items, bundle.catalog.index
    by_count = (histories.item_ids[at] for at in histories.counts.argsort())
    rarest, gone, *others = [item for item in by_count if item in items.index]
    histories = histories.where(histories.items != histories.item_ids.index(gone)).compacted()
    other = next(
        item for item in others if items.categories[items.index[item]] != items.categories[items.index[rarest]]
    )
    categories = list(items.categories)
    categories[items.index[rarest]] = items.categories[items.index[other]]
    corrected = describe([item for item in items.ids if item != gone], replace(items, categories=categories))
    settings = warm_settings(bundle.manifest.settings, {"learning_rate": 1e-9, "ranker": False})
    assert unseen_events(bundle, histories).any()
    trained = WarmFitting(bundle, histories, settings, corrected, is_whole=True).run()
    before, after, new = bundle.tables.vectors, trained.tables.vectors, trained.catalog.index
    assert gone not in new
    np.testing.assert_allclose(after[new[other]], before[old[other]], atol=1e-3)
    assert after[new[rarest]] @ after[new[other]] > before[old[rarest]] @ before[old[other]] + 0.01
    assert (trained.report["fresh_events"], trained.report["warm_starts"]) == (lineage_of(bundle).fresh_events, 1)


def test_a_row_dated_in_the_future_is_left_out_and_a_log_of_them_is_refused(tmp_path):
    rows = [("u", "a", T0), ("u", "b", T0 + 1), ("u", "c", 6_058_972_800)]
    assert read_dataset(DataFiles(write_log(tmp_path / "log.csv", rows))).histories.item_ids == ["a", "b"]
    with pytest.raises(SplitrecError, match="most rows are dated in the future: line 2 has 2162"):
        read_dataset(DataFiles(write_log(tmp_path / "log.csv", rows[2:])))
