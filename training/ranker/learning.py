"""Learning the ranker's weights from examples, by a softmax over each case's items."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from splitrec.model.ranker.features import LIVE_GROUPS, LOG_GROUPS
from splitrec.model.ranker.weights import Layers, RankerWeights, built_in_weights, network_alone
from splitrec.training.ranker.examples import MISSED_WEIGHT, PADDING, Examples

_FEWEST_CASES = 30
_FEWEST_TAIL_CASES = 1500  # to start afresh. With fewer, the built-in weights know more of the network's worth
_HIDDEN = 48, 16
_CASES_AT_ONCE = 96
_EPOCHS, _MOST_EPOCHS, _FEWEST_UPDATES = 6, 30, 300
_RATE = 0.008
_FADED_SHARE = 0.1  # of the cases have their live features faded, as in a service that has had few events
# What a hidden weight costs, per unit squared. The features that come from the training log cost more: in a short
# tail they single out the few items that were in fashion, and would be learned by heart.
_PENALTY, _LOG_PENALTY = 0.0003, 0.004
_CHANGE_PENALTY = 10  # for any change to weights that it goes on from, against the sum of the cases' losses


def fit_ranker(
    held_out: Examples | None, tail: Examples | None, earlier: Examples | None, seed: int = 0
) -> RankerWeights | None:
    """None if there are too few cases to improve on the weights that it would start from."""
    sets = [examples for examples in (held_out, tail, earlier) if examples]
    if sum(examples.is_found.sum() for examples in sets) < _FEWEST_CASES:
        return None
    if tail and tail.is_found.sum() >= _FEWEST_TAIL_CASES:
        return learn(sets, seed=seed)
    return learn(sets, _mixed_with_network(built_in_weights(), sets), seed)


def update_ranker(start: RankerWeights, examples: Examples | None, seed: int = 0) -> RankerWeights | None:
    """A small step toward a few new cases. A full fit would learn them by heart, and forget all the earlier ones."""
    if not examples or examples.is_found.sum() < _FEWEST_CASES:
        return None
    return learn([examples], start, seed, _FEWEST_UPDATES // 5, 10 * _CHANGE_PENALTY)


def _mixed_with_network(start: RankerWeights, sets: Sequence[Examples]) -> RankerWeights:
    """The best mix of these weights' score and the network's own. Even a few cases can tell which to rely on."""
    alone = network_alone()
    start = start.with_features(sorted({*start.names, *alone.names}))
    parts = start.layers, alone.with_features(start.names).layers
    some = [examples.take(np.arange(0, examples.size, 1 + examples.size // 2000)) for examples in sets]
    joined = Examples.join(some, start.names)
    features = joined.features.astype(np.float32)
    scores = torch.from_numpy(np.stack([layers.scores(features) for layers in parts], -1))
    offsets, is_found = torch.from_numpy(joined.offsets), torch.from_numpy(joined.is_found)
    usual = torch.tensor([1.0, 0.0])
    mix = usual.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([mix], line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = (
            _losses(scores @ mix + offsets, is_found).mean()
            + _CHANGE_PENALTY / len(scores) * (mix - usual).square().sum()
        )
        total.backward()
        return total

    optimizer.step(loss)
    own, network = mix.tolist()
    layers = start.layers._replace(
        linear=own * parts[0].linear + network * parts[1].linear, output=own * parts[0].output
    )
    return replace(start, layers=layers)


def _losses(scores: Tensor, is_found: Tensor) -> Tensor:
    return (scores.logsumexp(1) - scores[:, 0]) * torch.where(is_found, 1, MISSED_WEIGHT)


def learn(
    sets: Sequence[Examples],
    start: RankerWeights | None = None,
    seed: int = 0,
    fewest_updates: int = _FEWEST_UPDATES,
    change_penalty: float = _CHANGE_PENALTY,
) -> RankerWeights:
    generator = torch.Generator().manual_seed(seed)
    names = sorted({name for examples in sets for name in examples.names} | set(start.names if start else ()))
    joined = Examples.join(sets, names)
    features, offsets, is_found = map(torch.from_numpy, (joined.features, joined.offsets, joined.is_found))
    groups = np.array([name.partition(":")[0] for name in names])
    is_live = torch.from_numpy(np.isin(groups, LIVE_GROUPS))
    every = slice(None, None, 1 + len(features) // 2000)
    learner = _Learner(
        features[every][offsets[every] > PADDING / 2].float(), start and start.with_features(names), generator
    )
    costs = torch.from_numpy(_PENALTY + _LOG_PENALTY * np.isin(groups, LOG_GROUPS)).float()

    batches = -(-len(features) // _CASES_AT_ONCE)
    epochs = min(max(_EPOCHS, fewest_updates // batches), _MOST_EPOCHS)
    optimizer = torch.optim.AdamW(learner.changes, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, total_steps=epochs * batches, pct_start=0.15)
    for _ in range(epochs):
        for cases in torch.randperm(len(features), generator=generator).split(_CASES_AT_ONCE):
            values = features.index_select(0, cases).float()
            faded = values[: round(_FADED_SHARE * len(cases))]
            faded *= torch.where(is_live, (2 * torch.rand(len(faded), 1, 1, generator=generator) - 1).clamp(min=0), 1)
            losses = _losses(learner.layers().scores(values) + offsets[cases], is_found[cases])
            changes = learner.changes
            penalty = costs @ changes.first.square().sum(1) + _PENALTY * changes.second.square().sum()
            if start:
                penalty = penalty + change_penalty / len(features) * sum(change.square().sum() for change in changes)
            optimizer.zero_grad()
            (losses.mean() + penalty).backward()
            optimizer.step()
            schedule.step()

    totals = joined.totals[joined.totals.any(1)]
    usual = np.median(totals, 0) if len(totals) else np.zeros(totals.shape[1], np.float32)
    return RankerWeights(names, Layers(*(weight.detach().numpy() for weight in learner.layers())), usual)


class _Learner:
    """It learns changes to some weights, or to zeros, in terms of features that have been standardized."""

    def __init__(self, sample: Tensor, start: RankerWeights | None, generator: torch.Generator) -> None:
        """`sample` [N, F] has some items' features."""
        deviations, self._means = torch.std_mean(sample, 0, correction=0)
        self._deviations = deviations.clamp(min=0.25)
        if start:
            self._base = Layers(*map(torch.tensor, start.layers))
            self.changes = Layers(*map(torch.zeros_like, self._base))
        else:
            self.changes = _random_layers(sample.shape[1], generator)
            self._base = Layers(*map(torch.zeros_like, self.changes))
        for change in self.changes:
            change.requires_grad_()

    def layers(self) -> Layers:
        """The weights for the features as they are."""
        changes = self.changes
        first = changes.first / self._deviations[:, None]
        changes = changes._replace(
            linear=changes.linear / self._deviations, first=first, first_bias=changes.first_bias - self._means @ first
        )
        return Layers(*(weight + change for weight, change in zip(self._base, changes, strict=True)))


def _random_layers(features: int, generator: torch.Generator) -> Layers:
    def random(inputs: int, outputs: int) -> Tensor:
        return torch.randn(inputs, outputs, generator=generator) / inputs**0.5

    wide, narrow = _HIDDEN
    return Layers(
        linear=torch.zeros(features),
        first=random(features, wide) / 2,
        first_bias=torch.zeros(wide),
        second=random(wide, narrow),
        second_bias=torch.zeros(narrow),
        output=random(narrow, 1)[:, 0] / 4,
    )
