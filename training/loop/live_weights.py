"""Fitting the live weights, on a replay of events that the network has not learned from."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from splitrec.model.arrays import Ints
from splitrec.model.bundle.catalog import Catalog
from splitrec.model.live.trends import DAYS_7, HOURS_12, MINUTES_30, PAIR_HALF_LIVES_S
from splitrec.model.live.weights import RECENT_EVENTS, LiveWeights, cautious_weights
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.ranking.rules import RuleContext, search_params
from splitrec.model.retrieval.topk import best
from splitrec.model.times import SECOND_US
from splitrec.training.data.splits import Split
from splitrec.training.evaluation.live_replay import LiveCases, LiveReplay
from splitrec.training.evaluation.metrics import DEPTH
from splitrec.training.progress import SILENT, Progress

# A case's candidates are the best so many by the model, by each of three counts, and among the followers. Some of the
# user's own items join them, so that the crowd's score stays on the scale of the repeats'.
_BY_MODEL, _BY_COUNT, _BY_PAIRS, _SEEN = 40, {MINUTES_30: 30, HOURS_12: 30, DAYS_7: 20}, 60, 10
_COLUMNS = _BY_MODEL + sum(_BY_COUNT.values()) + _BY_PAIRS + _SEEN
FEWEST_CASES = 300
_STEPS, _CASES_AT_ONCE, _RATE = 500, 128, 0.05
_PRIOR = 0.5  # what a weight costs, per unit squared, against the sum of the cases' losses
_LEAST_GAIN = 10  # in the sum of the cases' NDCG. Weights that fit only noise gain less
_NDCG_WEIGHT = 10
_FAR = 1e4


class _Examples(NamedTuple):
    """N cases of C candidates each. One case's arrays lack the first axis."""

    model: Any  # [N, C] the model's scores, less the logsumexp of the user's gates
    counts: Any  # [N, C, half-lives]
    is_new: Any  # [N, C]
    is_seen: Any  # [N, C]
    is_filler: Any  # [N, C]
    shares: Any  # [N, C, RECENT_EVENTS, 2, half-lives] of what followed and preceded each of the user's newest items
    age_s: Any  # [N, RECENT_EVENTS]
    target: Any  # [N] its column


def fit_live_weights(
    pipeline: Pipeline,
    split: Split,
    items: Catalog | None,
    start: LiveWeights | None = None,
    progress: Progress = SILENT,
) -> LiveWeights:
    """Gives `start`, or the cautious weights, unless the split's targets show that others are better."""
    start, found, totals, done = start or cautious_weights(), list[_Examples](), [], 0
    for cases in LiveReplay(pipeline, split, items).cases(RecommendRequest(None, 0)):
        found += _examples(pipeline, cases)
        totals += [pipeline.live.counts.sum(0)] * len(cases.events)
        progress.advance((done := done + len(cases.events)) / len(split.targets))
    if len(found) < FEWEST_CASES:
        return start
    examples = _Examples(*(torch.from_numpy(np.stack(column)) for column in zip(*found, strict=True)))
    first = _as_tensors(start) if start.is_fitted else _first_guess(examples)
    fitted = _optimized(first, examples)
    before = _scores(first, examples) if start.is_fitted else examples.model - _FAR * examples.is_filler
    if _ndcg_sum(_scores(fitted, examples), examples) < _ndcg_sum(before, examples) + _LEAST_GAIN:
        return start
    arrays = {name: values.numpy() for name, values in asdict(fitted).items()}
    return replace(LiveWeights(**arrays), usual_totals=np.median(totals, 0).astype(np.float32))


def _examples(pipeline: Pipeline, cases: LiveCases) -> Iterator[_Examples]:
    """A case whose target is not among its candidates is left out."""
    live, ranker, requests = pipeline.live, pipeline.ranker, [own._replace(include_seen=True) for own in cases.requests]
    live.set_clock(min(request.at_us for request in requests))
    batch = pipeline.queries(requests, cases.states, cases.histories)._replace(with_shifts=False)
    contexts = [
        RuleContext(request, pipeline.catalog, own)
        for request, own in zip(cases.requests, cases.histories, strict=True)
    ]
    params = [search_params(context)._replace(length=_BY_MODEL) for context in contexts]
    tops, users = ranker.top(batch, params, [False] * len(params)), ranker.score.prepare(batch, [True] * len(params))
    events, followers, counts, scales = live.follower_shares(batch)
    shares, owners = counts * scales[:, :, None], batch.history.rows[events]
    depth = max(len(own.hidden) for own in params)
    leaders = {at: live.item_rows[best(live.counts[:, at], count + depth)] for at, count in _BY_COUNT.items()}
    for row, (user, top, own, target) in enumerate(zip(users, tops, params, cases.targets.tolist(), strict=True)):
        barred, mine = {*own.hidden.tolist(), ranker.score.rows.blank}, np.flatnonzero(owners == row)[::-1]
        by_pairs = followers[mine].ravel()[(-shares[mine].sum(-1).ravel()).argsort(kind="stable")]
        seen = np.unique(user.query.seen)
        chosen = {
            *top.items.tolist(),
            *_first(by_pairs, barred, _BY_PAIRS),
            *seen[best(ranker.score(user, seen).total, _SEEN)].tolist(),
        }
        for at, count in _BY_COUNT.items():
            chosen.update(_first(leaders[at], barred, count))
        if target not in chosen:
            continue
        items = np.array(sorted(chosen))
        columns = items.searchsorted(followers[mine]).clip(max=len(items) - 1)
        event, direction, place = np.nonzero(items[columns] == followers[mine])
        own_shares = np.zeros((_COLUMNS, RECENT_EVENTS, 2, len(PAIR_HALF_LIVES_S)), np.float32)
        own_shares[columns[event, direction, place], event, direction] = shares[mine][event, direction, place]
        model = ranker.score(user, items).total - np.logaddexp.reduce(user.query.gates)
        filled, age_s = np.resize(items, _COLUMNS), batch.history.age_us[events[mine]] / SECOND_US
        yield _Examples(
            np.resize(model, _COLUMNS),
            live.counts[live.trend_rows[filled]],
            (filled >= pipeline.catalog.trained).astype(np.float32),
            np.isin(filled, seen).astype(np.float32),
            (np.arange(_COLUMNS) >= len(items)).astype(np.float32),
            own_shares,
            np.resize(age_s, RECENT_EVENTS).astype(np.float32),
            items.searchsorted(target),
        )


def _first(items: Ints, barred: set[int], count: int) -> list[int]:
    return [item for item in dict.fromkeys(items.tolist()) if item not in barred][:count]


def _as_tensors(weights: LiveWeights) -> LiveWeights:
    return LiveWeights(**{name: torch.tensor(values) for name, values in asdict(weights).items()})


def _first_guess(examples: _Examples) -> LiveWeights:
    """The crowd starts level with the model's tenth item, so that each of the two has cases to learn from."""
    weights, rng = LiveWeights(), np.random.default_rng(0)
    weights.hidden[:] = 0.2 * rng.standard_normal(weights.hidden.shape)
    weights.output[:] = 0.03 * rng.standard_normal(weights.output.shape)
    unseen = examples.model - _FAR * (examples.is_filler + examples.is_seen)
    tenth = unseen.topk(DEPTH).values[:, -1]
    weights.crowd_bias[0] = float(tenth[tenth > -_FAR / 2].median().nan_to_num()) - 1
    weights.recency[0], weights.follower_power[0] = -1, 1
    return _as_tensors(weights)


def _scores(weights: LiveWeights, examples: _Examples, softness: float = 1e-3) -> Tensor:
    """What `Score` gives, but with a soft maximum, through which both the model's side and the crowd's learn."""
    shifts, crowd = weights.of_items(examples.counts, examples.is_new, torch)
    by_event = weights.of_events(1.0 + torch.arange(RECENT_EVENTS), examples.age_s, torch)
    amounts = examples.shares.flatten(2) @ (by_event[..., None, None] * weights.pairs.exp()).flatten(1)[..., None]
    crowd = crowd + weights.follower_gain(amounts[..., 0], torch) - _FAR * examples.is_seen
    model = examples.model + shifts * (1 - examples.is_seen)
    return softness * torch.logaddexp(model / softness, crowd / softness) - _FAR * examples.is_filler


def _optimized(first: LiveWeights, examples: _Examples) -> LiveWeights:
    """Cross-entropy finds the weights' rough place, and a smooth NDCG joins it as the maximum hardens."""
    tensors = {name: values.clone().requires_grad_() for name, values in asdict(first).items()}
    optimizer = torch.optim.Adam(tensors.values(), fused=True)
    rng = np.random.default_rng(0)
    size = len(examples.target)
    for step in range(_STEPS):
        drawn = torch.from_numpy(rng.integers(size, size=_CASES_AT_ONCE))
        part, done = _Examples(*(column.index_select(0, drawn) for column in examples)), step / _STEPS
        with_seen = _scores(LiveWeights(**tensors), part, softness=max(0.1, 1 - 1.6 * done))
        scores, is_fresh = _without_seen(with_seen, part)
        ranks = 0.5 + torch.sigmoid((scores - scores.gather(1, part.target[:, None])) / 0.4).sum(1)
        losses = torch.nn.functional.cross_entropy(scores, part.target, reduction="none")
        losses = losses - _NDCG_WEIGHT * (done > 0.5) * torch.sigmoid((DEPTH - ranks) / 4) / torch.log2(1 + ranks)
        loss = (losses * is_fresh).mean() + 0.3 * torch.nn.functional.cross_entropy(with_seen, part.target)
        prior = sum((values - getattr(first, name)).square().sum() for name, values in tensors.items())
        optimizer.param_groups[0]["lr"] = _RATE * (1 - done)
        optimizer.zero_grad()
        (loss + _PRIOR * prior / size).backward()
        optimizer.step()
    return LiveWeights(**{name: values.detach() for name, values in tensors.items()})


def _without_seen(scores: Tensor, examples: _Examples) -> tuple[Tensor, Tensor]:
    """The scores with the user's own items hidden, and whether each case's target is not one of those."""
    return scores - _FAR * examples.is_seen, 1 - examples.is_seen.gather(1, examples.target[:, None])[:, 0]


def _ndcg_sum(scores: Tensor, examples: _Examples) -> float:
    scores, is_fresh = _without_seen(scores, examples)
    ranks = (scores >= scores.gather(1, examples.target[:, None])).sum(1)
    return float((is_fresh * (ranks <= DEPTH) / torch.log2(1.0 + ranks)).sum())
