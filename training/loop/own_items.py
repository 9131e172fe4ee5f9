"""Fitting the network that says which of a user's own items a goal event will be on."""

import numpy as np
import torch

from splitrec.model.inference.event_inputs import KnownTypes
from splitrec.model.inference.own_items import HIDDEN, OwnItemWeights, feature_count, own_item_features
from splitrec.model.times import SECOND_US
from splitrec.training.data.histories import Histories
from splitrec.training.data.splits import DELAY_S

_EVENTS_OF_A_TYPE = 3000
_PAST_EVENTS, _ITEMS = 300, 60  # of a case's history, the newest so many
_STEPS, _CASES_AT_ONCE, _RATE = 400, 128, 0.05
_PRIOR = 1.0  # what a weight costs, per unit squared, against the sum of the cases' losses


def fit_own_items(histories: Histories, types: KnownTypes) -> OwnItemWeights:
    """It cannot learn an item by heart, so no events need be held out for it."""
    rng, (rows, values) = np.random.default_rng(0), types.encode(*histories.events.types_and_values())
    of_types = (np.flatnonzero((rows == row) & (histories.steps > 0)) for row in range(len(types)))
    events = np.concatenate([rng.permutation(own)[:_EVENTS_OF_A_TYPE] for own in of_types])
    features = np.zeros((len(events), _ITEMS, feature_count(len(types))), np.float32)
    # The last column is for an item that the user lacks, or had too long ago.
    barred, targets = np.zeros((len(events), _ITEMS), np.float32), np.full(len(events), _ITEMS)
    for case, event in enumerate(events.tolist()):
        past = slice(event - min(_PAST_EVENTS, histories.steps[event]), event)
        asked_us = max(histories.time_us[event], histories.time_us[event - 1] + DELAY_S * SECOND_US)
        items, age_s = histories.items[past], (asked_us - histories.time_us[past]) / SECOND_US
        newest, own = own_item_features(items, age_s, rows[past], values[past], len(types))
        newest, own = newest[:_ITEMS], own[:_ITEMS]
        features[case, : len(own)], barred[case, len(own) :] = own, -1e4
        if len(found := np.flatnonzero(items[newest] == histories.items[event])):
            targets[case] = found[0]
    return _optimized(len(types), rng, *map(torch.from_numpy, (features, barred, rows[events], targets)))


def _optimized(types: int, rng: np.random.Generator, *cases: torch.Tensor) -> OwnItemWeights:
    size, width = len(cases[0]), feature_count(types)
    shapes = (types, width), (types, HIDDEN), (types, HIDDEN), (width, HIDDEN)
    weights = OwnItemWeights(
        *(torch.tensor(0.1 * rng.standard_normal(shape, "f4"), requires_grad=True) for shape in shapes)
    )
    optimizer = torch.optim.Adam(weights, fused=True)
    for step in range(_STEPS):
        drawn = torch.from_numpy(rng.integers(size, size=_CASES_AT_ONCE))
        features, barred, kinds, targets = (column[drawn] for column in cases)
        logits = torch.nn.functional.pad(weights.logits(features, kinds, torch) + barred, (0, 1))
        loss = torch.nn.functional.cross_entropy(logits, targets)
        optimizer.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
        optimizer.zero_grad()
        (loss + _PRIOR * sum(weight.square().sum() for weight in weights) / size).backward()
        optimizer.step()
    return OwnItemWeights(*(weight.detach() for weight in weights))
