"""The network learns from the attributes that say something about taste, and new items are placed by them."""

from dataclasses import replace

import numpy as np
import pytest

from splitrec.model.arrays import unit
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.bundle.starter import starter_bundle
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import attribute_features, attribute_names_in
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.settings import make_settings
from splitrec.training.data.histories import Histories
from splitrec.training.export.onnx_export import write_bundle
from splitrec.training.export.refresh import refresh_bundle
from splitrec.training.features.attributes import informative_attributes
from splitrec.training.fit import Fitting
from splitrec.training.successor.warm_start import WarmFitting
from tests.support.data import T0
from tests.support.pipelines import similar_to

BRANDS, ITEMS, USERS, LENGTH = 6, 240, 400, 5
IDS = [f"item-{number}" for number in range(ITEMS)]


@pytest.fixture(scope="module")
def catalog():
    """An item's brand is its number's remainder, and each brand has its own range of prices."""
    rng, brands = np.random.default_rng(0), np.arange(ITEMS) % BRANDS
    fields = {
        "barcode": rng.integers(10**12, 10**13, ITEMS).tolist(),
        "brand": [f"Brand {brand}" for brand in brands],
        "color": rng.choice(["red", "blue"], ITEMS).tolist(),
        "group": [f"group-{brand}-{number // 12}" for number, brand in enumerate(brands)],
        "price": (3 * 5.0**brands * rng.uniform(1, 1.5, ITEMS)).tolist(),
        "taxable": [True] * ITEMS,
    }
    return Catalog(IDS, [None] * ITEMS, [[]] * ITEMS, fields)


def shoppers(are_loyal):
    rng = np.random.default_rng(1)
    brands = rng.integers(BRANDS, size=(USERS, 1 if are_loyal else LENGTH))
    items = BRANDS * rng.integers(ITEMS // BRANDS, size=(USERS, LENGTH)) + brands
    events = np.arange(USERS * LENGTH)
    return Histories(
        list(map(str, range(USERS))), IDS, events // LENGTH, items.ravel(), (T0 + 60 * events) * 10**6, events
    )


@pytest.fixture(scope="module")
def bundle(catalog, tmp_path_factory):
    trained = Fitting(shoppers(are_loyal=True), make_settings(width=16, epochs=8, live=False), catalog).run()
    write_bundle(trained, folder := tmp_path_factory.mktemp("attributes") / "bundle")
    return open_bundle(folder)


def test_near_numbers_share_a_feature_and_long_text_gives_none():
    def shared(first, second):
        return len(set(attribute_features({"a": first})) & set(attribute_features({"a": second})))

    assert [shared(100, other) for other in (100.0, 120, 130, 300, -100)] == [2, 2, 1, 0, 0]
    assert [shared("Nord", other) for other in ("NORD", ("Süd", "nord"), "Süd")] == [1, 1, 0]
    assert shared(True, 1) == shared("x" * 65, "x" * 65) == 0
    assert attribute_features({"url": "/tent", "group": "tents", "added_at": T0, "brand": None}) == []


def test_only_attributes_that_users_keep_to_are_chosen(catalog):
    assert informative_attributes(catalog, shoppers(are_loyal=True)) == ["brand", "price"]
    assert informative_attributes(catalog, shoppers(are_loyal=False)) == []


@pytest.mark.parametrize("attributes", [{"brand": "brand 2"}, {"price": 90}], ids=str)
def test_a_new_item_lies_among_its_kind_whether_it_is_sent_or_refreshed_in(bundle, tmp_path, attributes):
    pipeline = Pipeline.of(bundle)
    pipeline.catalog.put("new", None, [], True, attributes)
    nearest = similar_to(pipeline, "new", k=5)
    assert [IDS.index(entry.item) % BRANDS for entry in nearest] == [2] * 5
    refresh_bundle(bundle.folder, Catalog(["new"], [None], [[]]).with_fields([attributes]), tmp_path / "out")
    sent = pipeline.runtime.rows.directions(np.array([ITEMS]))
    np.testing.assert_allclose(unit(open_bundle(tmp_path / "out").tables.vectors[ITEMS:]), sent, atol=1e-5)


def test_only_a_change_of_a_learned_feature_gives_a_live_item_another_vector(bundle):
    def codes(model):
        catalog, found = Pipeline.of(model).catalog, []
        for attributes in ({"price": 80}, {"price": 82, "color": "red"}, {"price": 400}, {"price": 80}):
            catalog.put("new", "Tent", [], True, attributes)
            found.append(catalog.live_items.code_of("new"))
        return [found.index(code) for code in found]

    assert codes(bundle) == [0, 0, 2, 0]
    assert codes(starter_bundle()) == [0, 0, 0, 0]


def test_a_warm_start_keeps_to_the_bundles_attributes(bundle, catalog):
    later = replace(histories := shoppers(are_loyal=True), time_us=histories.time_us + 10**12)
    described = replace(catalog, fields={"maker": catalog.fields["brand"], "price": catalog.fields["price"]})
    trained = WarmFitting(bundle, later, bundle.manifest.settings.model_copy(update={"epochs": 1}), described).run()
    assert attribute_names_in(trained.features) == bundle.content.attribute_names == {"brand", "price"}
