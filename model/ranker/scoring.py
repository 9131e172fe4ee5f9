"""The score of a candidate, and its parts. This is the score's only definition."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.lookalikes import log_prices
from splitrec.model.elementwise import rectified
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.features import ABOUT_USER, GROUPS, LIVE_GROUPS, features_of
from splitrec.model.ranker.names import Names
from splitrec.model.ranker.weights import Layers, RankerWeights

PARTS = list(GROUPS)[1:]  # the user's own features are in every part

Keys = tuple[tuple[str, tuple[str | Names, ...]], ...]  # each group that a batch has, with its features' names


class _Layout(NamedTuple):
    """Where a batch's features go in its matrix: first those about the user, and then each part's together."""

    names: list[str]
    places: list[int | slice]  # for each array of features, in the order in which they come
    parts: list[slice]  # the first, and those of the others that have features
    latest_parts: Ints  # [1 + parts] the place among those of each part, or else of the last one before it
    live: list[slice]
    layers: Layers
    linear_by_part: Floats  # for each of `parts`, the linear weights of its features and of those before it
    plain_item: Floats  # [F] the features of an item of middling popularity, which has nothing to do with the user


class FeatureMatrix(NamedTuple):
    values: Floats  # [B, F, C]
    layout: _Layout

    def scores(self) -> Floats:
        """[B, C]"""
        return self.layout.layers.scores(self.values.mT, rectified)

    def has(self, part: int) -> bool:
        """Whether there are features in this one of `PARTS`."""
        return self.layout.latest_parts.item(1 + part) > self.layout.latest_parts.item(part)

    def totals(self, columns: Ints) -> Floats:
        """[1 + parts, B, N] the scores of a plain item, as it is given these columns' features part by part.

        The differences are a score's parts.
        """
        layout, (users, count) = self.layout, columns.shape
        changes = self.values[np.arange(users)[:, None], :, columns].reshape(users * count, -1) - layout.plain_item
        layers = layout.layers
        sums = np.empty((len(layout.parts), users * count, len(layers.first_bias)), np.float32, like=changes)
        total = layout.plain_item @ layers.first
        for at, part in enumerate(layout.parts):
            added = changes[:, part] @ layers.first[part] if part.stop > part.start else 0
            total = np.add(added, total, out=sums[at])
        linear = layout.linear_by_part @ changes.mT + float(layout.plain_item @ layers.linear)
        hidden = layers.of_sums(sums.reshape(linear.size, len(layers.first_bias)), rectified)
        return (linear.ravel() + hidden).reshape(-1, users, count).take(layout.latest_parts, 0)


class Scorer:
    def __init__(self, weights: RankerWeights, takes_counts: bool, plain_item: Mapping[str, float]) -> None:
        self.weights = weights
        self.groups = set(weights.groups) - set(() if takes_counts else (*LIVE_GROUPS, "context", "clicks"))
        self.takes_counts = not self.groups.isdisjoint(LIVE_GROUPS)
        self._plain_item = plain_item
        self._layouts: dict[Keys, _Layout] = {}

    def features(self, candidates: Candidates) -> FeatureMatrix:
        context, (users, count) = candidates.context, candidates.items.shape
        is_unused = context.batch.focus and not context.batch.focus.weight
        groups = features_of(candidates, () if is_unused else self.groups)
        keys = tuple((name, tuple(features)) for name, features in groups.items())
        layout = self._layouts.get(keys) or self._layouts.setdefault(keys, self._layout(keys))
        values = np.empty((users, len(layout.names), count), np.float32, like=candidates.items)
        arrays = (array for features in groups.values() for array in features.values())
        for place, array in zip(layout.places, arrays, strict=True):
            values[:, place] = array
        if context.traffic and not context.traffic.is_trusted:
            for span in layout.live:
                values[:, span] *= context.traffic.trust[:, None, None]
        return FeatureMatrix(values, layout)

    def scores(self, candidates: Candidates, features: FeatureMatrix) -> Floats:
        """[B, C]"""
        focus = candidates.context.batch.focus
        if focus is None:
            return features.scores()
        return focus_gains(candidates) + focus.weight * features.scores() if focus.weight else focus_gains(candidates)

    def _layout(self, keys: Keys) -> _Layout:
        blocks = [
            [f"{group}: {name}" for name in ([key] if isinstance(key, str) else key)]
            for group, own in keys
            for key in own
        ]
        parts = [_part_of(block[0]) for block in blocks]
        names = [name for at in np.argsort(parts, kind="stable") for name in blocks[at]]
        spans = [slice(start := names.index(block[0]), start + len(block)) for block in blocks]
        is_single = [isinstance(key, str) for _, own in keys for key in own]
        bounds = np.searchsorted(list(map(_part_of, names)), np.arange(len(GROUPS) + 1)).tolist()
        parts_used = [slice(*pair) for at, pair in enumerate(pairwise(bounds)) if not at or pair[1] > pair[0]]
        is_live = np.array([False, *(name.startswith(LIVE_GROUPS) for name in names), False])
        layers = self.weights.with_features(names).layers
        return _Layout(
            names=names,
            places=[span.start if alone else span for span, alone in zip(spans, is_single, strict=True)],
            parts=parts_used,
            latest_parts=np.append(0, (np.diff(bounds[1:]) > 0).cumsum()),
            live=[slice(*pair) for pair in np.diff(is_live).nonzero()[0].reshape(-1, 2).tolist()],
            layers=layers,
            linear_by_part=layers.linear * (np.arange(len(names)) < np.array([[part.stop] for part in parts_used])),
            plain_item=np.array([self._plain_item.get(name, 0) for name in names], np.float32),
        )


def _part_of(name: str) -> int:
    return 0 if name.startswith(ABOUT_USER) else list(GROUPS).index(name.partition(":")[0])


def focus_gains(candidates: Candidates) -> Floats:
    """[B, C] what a batch's focus adds to the ranker's scores."""
    context, focus = candidates.context, candidates.context.batch.focus
    assert focus
    gains = candidates.cosines_to(focus.toward[:, None])[:, 0]
    if focus.prices is not None and (by_item := context.facts.descriptions.prices) is not None:
        prices, policy = log_prices(by_item, candidates.items), context.policy
        penalties = np.minimum(policy.price_penalty * np.square(prices - focus.prices), policy.most_price_penalty)
        gains = gains - penalties * (prices * focus.prices > 0)
    if focus.gains is None:
        return gains
    items, amounts = focus.gains
    return gains + candidates.total(candidates.cells_of_padded(items), amounts.ravel())
