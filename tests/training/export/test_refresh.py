import shutil

import numpy as np
import pytest

from splitrec.model.bundle.bundle import FEATURES, FILES, new_bundle, open_bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.errors import SplitrecError
from splitrec.training.export.refresh import refresh_bundle
from tests.support.workers import Worker


def test_a_new_item_is_placed_by_its_category(bundle, next_bundle_path, sqlite_url, user):
    new = open_bundle(next_bundle_path)
    assert new.id != bundle.id
    assert new.catalog.ids == [*bundle.catalog.ids, "hammock"]
    assert np.array_equal(new.runtime.tables.vectors[:-1], bundle.runtime.tables.vectors)
    with Worker(new, sqlite_url) as worker:
        tent, _, hammock = worker.send(user, [(1, "tent", 0), (2, "capo", 1), (3, "hammock", 2)])
        assert hammock.assignment.thread == tent.assignment.thread
        worker.send(user + "2", [(1, "tent", 0)])
        assert "hammock" in [item.item for item in worker.recommend(user + "2", k=15).items]


def test_an_item_that_shares_nothing_is_counted_and_left_out(bundle_path, tmp_path):
    items = Catalog(["tent", "x", "y"], ["Tent", "Zzyzx", "Dog whistle"], [[], ["Unheard of"], []])
    assert refresh_bundle(bundle_path, items, tmp_path / "out") == (1, 1)
    assert open_bundle(tmp_path / "out").catalog.ids[-1] == "y"


def test_a_model_with_no_features_takes_no_new_items_but_gains_the_replay_graph(bundle, tmp_path):
    with new_bundle(tmp_path / "old", bundle.manifest.settings, {}) as draft:
        for name in FILES:
            shutil.copy(bundle.folder / name, draft)
        (draft / FEATURES).write_text("[]")
    with pytest.raises(SplitrecError, match="knows no categories"):
        refresh_bundle(tmp_path / "old", Catalog(["hammock"], [None], [["Camping"]]), tmp_path / "new")
    assert refresh_bundle(tmp_path / "old", Catalog(["tent"], [None], [[]]), tmp_path / "new") == (0, 0)
    assert "replay" in open_bundle(tmp_path / "new").runtime.graphs
