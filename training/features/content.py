"""Categories, title words, attributes and a shop's own embeddings, as features of the item vectors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from hashlib import shake_128

import numpy as np
import torch

from splitrec.model.arrays import Floats, unit
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import attribute_features, attribute_names_in, feature_groups
from splitrec.model.network.items import Content

_TOPIC_WIDTH = 128
_EMBEDDING, _EMBEDDING_WIDTH = "embedding:", 96


def describe(ids: Sequence[str], items: Catalog | None) -> Catalog:
    """Build a catalog of these ids, with the titles, categories and fields that `items` has for them."""
    rows = [items.index.get(item) if items else None for item in ids]
    fields = items.fields if items else {}
    return Catalog(
        list(ids),
        [items.titles[row] if items and row is not None else None for row in rows],
        [items.categories[row] if items and row is not None else [] for row in rows],
        fields={name: [None if row is None else own[row] for row in rows] for name, own in fields.items()},
        unavailable=items.unavailable.intersection(ids) if items else frozenset(),
        embeddings={item: items.embeddings[item] for item in ids if item in items.embeddings} if items else {},
    )


def shared_features(catalog: Catalog) -> list[str]:
    """List the features that two or more items have. A feature of one item would only be a second id."""
    counts = Counter(feature for row in range(len(catalog)) for group in _groups(catalog, row) for feature in group)
    return sorted([*(feature for feature, count in counts.items() if count > 1), *embedding_features(catalog)])


def features_in_use(features: Sequence[str], catalog: Catalog) -> list[str]:
    """Those that some item has. A bundle keeps no shop's embeddings, so their features always count."""
    in_use = {feature for row in range(len(catalog)) for group in _groups(catalog, row) for feature in group}
    return [feature for feature in features if feature in in_use or feature.startswith(_EMBEDDING)]


def content_of(catalog: Catalog, features: Sequence[str], device: torch.device) -> Content:
    """Look up each item's features. Its categories, its title words and its attributes are normalized apart."""
    index = {feature: at for at, feature in enumerate(features)}
    names = attribute_names_in(features)
    catalog = replace(catalog, fields={name: values for name, values in catalog.fields.items() if name in names})
    of_embeddings = [index[feature] for feature in embedding_features(catalog) if feature in index]
    found: list[int] = []
    weights: list[float] = []
    offsets = []
    for row in range(len(catalog)):
        offsets.append(len(found))
        for group in _groups(catalog, row):
            known = [index[feature] for feature in group if feature in index]
            found += known
            weights += [len(known) ** -0.5 for _ in known]
        if of_embeddings and (embedding := catalog.embeddings.get(catalog.ids[row])) is not None:
            found += of_embeddings
            weights += _reduced(embedding).tolist()
    arrays = (np.array(found, np.int64), np.array(offsets, np.int64), np.array(weights, np.float32))
    return Content(*(torch.from_numpy(array).to(device) for array in arrays))


def topics_of(content: Content, features: int) -> torch.Tensor:
    """Return fixed unit vectors [V, ...] whose inner product measures shared content, weighting rare features more.

    They are a random projection of the items' IDF-weighted features.
    """
    if not features:
        return content.weights.new_zeros(len(content.offsets), 0)
    # For a feature that every item has, the logarithm can round to just below zero, which has no square root.
    rarity = (len(content.offsets) / content.features.bincount(minlength=features).clamp(min=1)).log().clamp(min=0)
    codes = torch.randn(features, _TOPIC_WIDTH, device=rarity.device) * rarity.sqrt()[:, None]
    return torch.nn.functional.normalize(content.add_up(codes))


def embedding_features(catalog: Catalog) -> list[str]:
    """Each number of a reduced embedding is a feature and its weight, so the network learns a linear map.

    The names have the embeddings' width, so that a model does not mistake those of another width for its own.
    """
    width = len(next(iter(catalog.embeddings.values()), ()))
    return [f"{_EMBEDDING}{width}:{at}" for at in range(min(width, _EMBEDDING_WIDTH))]


def _reduced(embedding: Floats) -> Floats:
    """At a length of 1, as a group of other features has."""
    return unit(embedding @ _projection(len(embedding)) if len(embedding) > _EMBEDDING_WIDTH else embedding)


@cache
def _projection(width: int) -> Floats:
    """Random signs keep the angles between embeddings. They come from a hash, so every release has the same."""
    bits = np.unpackbits(np.frombuffer(shake_128(b"splitrec").digest(width * _EMBEDDING_WIDTH // 8), np.uint8))
    return bits.reshape(width, _EMBEDDING_WIDTH).astype(np.float32) - np.float32(0.5)


def _groups(catalog: Catalog, row: int) -> list[list[str]]:
    groups = feature_groups(catalog.titles[row], catalog.categories[row])
    return [*groups, attribute_features(catalog.fields_of(row))] if catalog.fields else groups
