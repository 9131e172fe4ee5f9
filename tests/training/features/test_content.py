import torch

from splitrec.model.catalog.catalog import Catalog
from splitrec.training.features.content import content_of, shared_features, topics_of


def test_a_word_that_every_title_has_gives_finite_topics_in_a_catalog_of_any_size():
    for size in range(2, 130):
        catalog = Catalog(list(map(str, range(size))), [f"Acme thing{n}" for n in range(size)], [[]] * size)
        features = shared_features(catalog)
        assert topics_of(content_of(catalog, features, torch.device("cpu")), len(features)).isfinite().all(), size
