"""Going on from a bundle's weights."""

from dataclasses import replace

import numpy as np
import pytest

from harness import ROOT
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.errors import SplitrecError
from splitrec.model.history import History
from splitrec.model.settings import make_settings
from splitrec.model.times import DAY_US
from splitrec.training.config import warm_settings
from splitrec.training.data.histories import Histories
from splitrec.training.data.splits import Case
from splitrec.training.data.windows import new_spans
from splitrec.training.evaluation.ranking import top_lists
from splitrec.training.export.onnx_export import write_bundle
from splitrec.training.fit import Fitting
from splitrec.training.successor.warm_start import WarmFitting
from tests.support.data import histories_from
from tests.support.pipelines import similar_to

pytestmark = pytest.mark.slow

OLD = [(start + np.arange(6)) % 40 for start in np.random.default_rng(0).integers(40, size=150)]
NEW = [[5, 6, 40, 41]] * 60
FORMAT_1 = ROOT / "tests/formats" / "1" / "models"


def later(histories: Histories, first_user: int, by_us: int = 7 * DAY_US) -> Histories:
    return replace(histories, time_us=histories.time_us + by_us * (histories.users >= first_user))


def go_on(start, histories, **changes):
    return WarmFitting(start, histories, warm_settings(start.manifest.settings, changes)).run()


def next_items(trained, items):
    at_us = trained.log_end.time_us + 3600 * 10**6 * np.arange(len(items) + 1)
    case = Case(
        "", History(np.array([trained.catalog.index[item] for item in items]), at_us[:-1]), None, int(at_us[-1]), 0
    )
    return [trained.catalog.ids[at] for at in top_lists(trained.pipeline, [case], False)[0]]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder, settings = (
        tmp_path_factory.mktemp("warm") / "bundle",
        make_settings(width=16, lanes=8, epochs=6, neighbors=0),
    )
    write_bundle(Fitting(histories_from(OLD), settings).run(), folder)
    return open_bundle(folder)


@pytest.mark.parametrize("old", [OLD, []], ids=["whole log", "new events alone"])
def test_new_items_are_learned_and_old_habits_are_kept(start, old):
    histories = later(histories_from(old + NEW), len(old)).compacted()
    trained, ids = go_on(start, histories, epochs=24), histories_from(OLD + NEW).item_ids
    assert set(trained.catalog.ids) == set(ids)
    assert ids[41] in next_items(trained, [ids[5], ids[6], ids[40]])[:2]
    assert ids[23] in next_items(trained, ids[20:23])[:5]


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in FORMAT_1.glob("*/manifest.json")), ids=lambda p: p.name
)
def test_a_format_1_bundle_gives_its_weights_to_a_log_that_lists_its_items_in_another_order(folder):
    start, rng = open_bundle(folder), np.random.default_rng(0)
    histories = later(histories_from([rng.permutation(12)[:5] for _ in range(30)]), 0, 20 * 365 * DAY_US)
    trained = go_on(start, replace(histories, item_ids=start.catalog.ids[11::-1]), learning_rate=1e-9)
    rows = [trained.catalog.index[item] for item in start.catalog.ids]
    np.testing.assert_allclose(trained.tables.vectors[rows], start.tables.vectors, atol=1e-3)
    events = History(np.arange(5), np.arange(5) * DAY_US)
    (expected, _), (found, _) = (
        model.runtime.advance(model.runtime.start([""]), [History(np.array(own[:5]), events.time_us)])
        for model, own in ((start, range(5)), (trained, rows))
    )
    np.testing.assert_allclose(found.threads, expected.threads, atol=1e-3)


def test_a_log_with_nothing_new_is_refused(start):
    with pytest.raises(SplitrecError, match=r"nothing new to learn.*Train without --from"):
        go_on(start, histories_from(OLD))


def test_a_setting_that_shapes_the_weights_cannot_change(start):
    with pytest.raises(SplitrecError, match="need width=16"):
        warm_settings(start.manifest.settings, {"width": "32"})


@pytest.mark.parametrize("seed", range(5))
def test_the_spans_hold_every_new_event_and_never_cross_into_another_history(seed):
    rng = np.random.default_rng(seed)
    histories = histories_from([rng.integers(9, size=length) for length in rng.integers(1, 300, 20)])
    is_new = rng.random(len(histories)) < 0.02
    starts, lengths = new_spans(histories, is_new, rng)
    assert (histories.users[starts] == histories.users[starts + lengths - 1]).all()
    covered = {at for start, length in zip(starts, lengths, strict=True) for at in range(start, start + length)}
    assert covered >= set(np.flatnonzero(is_new))


def test_an_id_that_is_given_to_another_product_loses_its_old_neighbors_for_good(tmp_path):
    """Even items are televisions and odd ones are drills, and users keep to one kind. Then item 0 becomes a drill."""
    rng = np.random.default_rng(0)
    visits = [user % 2 + 2 * rng.permutation(20)[:5] for user in range(200)]
    kinds = [["Television"], ["Drill"]] * 20
    items = Catalog([f"i{number}" for number in range(40)], [None] * 40, kinds)
    settings = make_settings(width=16, lanes=8, epochs=4)
    write_bundle(Fitting(histories_from(visits), settings, items).run(), tmp_path / "0")
    items = replace(items, categories=[["Drill"], *kinds[1:]])
    for night in (1, 2):
        start = open_bundle(tmp_path / str(night - 1))
        histories = histories_from(visits + [[1, 3, 5], [2, 4, 6]] * 10 * night)
        histories = later(later(histories, 200), 220)
        trained = WarmFitting(start, histories, warm_settings(start.manifest.settings, {}), items).run()
        write_bundle(trained, tmp_path / str(night))
        similar = similar_to(trained.pipeline, "i0", 8)
        assert [int(entry.item[1:]) % 2 for entry in similar] == [1] * 8
