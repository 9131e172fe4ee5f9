"""Fitting the weights of the neighbor and trend terms, so that validation targets rank high."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from splitrec.model.arrays import Floats, Ints
from splitrec.model.bundle.tables import TREND
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.score import neighbor_amounts, neighbor_gain
from splitrec.model.network.blend import PULL_KINDS, Blend
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.retrieval.base import SearchParams
from splitrec.model.times import SECOND_US
from splitrec.training.data.splits import Case
from splitrec.training.evaluation.metrics import DEPTH
from splitrec.training.evaluation.ranking import Batch, batches, by_length

_NEGATIVES = 60  # the network's best wrong items, and as many each that the neighbors and the trends favor
_COLUMNS = 1 + 3 * _NEGATIVES
_SOFTNESS = 0.2
# A weight must win back about this many hits per unit squared, so that few cases leave it near zero.
_PRIOR = 1.0


def fit_blend(blend: Blend, pipeline: Pipeline, cases: Sequence[Case], keep_seen: bool, use_trend: bool) -> None:
    """Maximises a smooth NDCG of each target against its hardest negatives. The weights must be zero before."""
    eligible = [cases[at] for at in by_length(cases) if keep_seen or not cases[at].is_repeat]
    examples = [
        example
        for batch in batches(pipeline.runtime, eligible)
        for example in _examples(blend, pipeline, batch, keep_seen)
    ]
    if not examples:
        return
    base, kinds, trend = (torch.from_numpy(np.stack(column)) for column in zip(*examples, strict=True))
    scale = kinds.square().mean((0, 1)).sqrt().clamp(min=1e-3)
    kinds, trend = kinds / scale, trend * use_trend
    weights = torch.zeros(PULL_KINDS + 1, requires_grad=True)
    optimizer = torch.optim.Adam([weights], 0.03)
    for _ in range(80):
        scores = base + (neighbor_gain(kinds @ weights[:-1]) + trend * weights[-1])
        ranks = 1 + torch.sigmoid((scores[:, 1:] - scores[:, :1]) / _SOFTNESS).sum(1)
        gains = torch.sigmoid((DEPTH - ranks) / 4) / torch.log2(1 + ranks)
        optimizer.zero_grad()
        (_PRIOR * weights.square().sum() - gains.sum()).backward()
        optimizer.step()
    blend.pull_weights.copy_(weights.detach()[:-1] / scale)
    blend.trend_weight.copy_(weights.detach()[-1])


def _examples(blend: Blend, pipeline: Pipeline, batch: Batch, keep_seen: bool) -> Iterator[tuple[Floats, ...]]:
    """For each case: the scores, pulls and trends of the target, and then of its negatives."""
    score, queries = pipeline.ranker.score, batch.queries(pipeline.runtime)
    tables, history = score.tables, queries.history
    when = (torch.tensor(x).float() for x in (history.age_us / SECOND_US, history.events_ago, history.length))
    pulls = blend.pull_kinds(*when).numpy()
    freshness = blend.freshness(torch.tensor([case.at_us for case in batch.cases], device=blend.end_us.device)).tolist()
    by_trend = queries.term_weights.copy()
    by_trend[:, TREND] = 2 * np.array(freshness)
    favoring = [queries, queries._replace(pulls=100 * pulls.sum(1)), queries._replace(term_weights=by_trend)]
    candidates = _candidates(pipeline.ranker, batch.cases, favoring, keep_seen)

    users, totals = score.prepare(queries, [keep_seen] * len(batch.cases)), np.zeros(len(tables.vectors), np.float32)
    by_user = np.split(pulls, history.rows.searchsorted(np.arange(1, len(batch.cases))))
    for user, items, by_kind, own_freshness in zip(users, candidates, by_user, freshness, strict=True):
        # In a tiny catalog the negatives run out. What fills up has a score that cannot win.
        scores = np.full(_COLUMNS, -np.inf, "f4")
        kinds = np.zeros((_COLUMNS, PULL_KINDS), "f4")
        trend = np.zeros(_COLUMNS, "f4")
        scores[: len(items)], trend[: len(items)] = score(user, items)[0], own_freshness * tables.terms[items, TREND]
        for kind, weights in enumerate(by_kind.T):
            pulled, amounts = neighbor_amounts(score, user.query._replace(pulls=weights))
            np.add.at(totals, pulled, amounts)
            kinds[: len(items), kind], totals[pulled] = totals[items], 0
        yield scores, kinds, trend


def _candidates(ranker: Ranker, cases: Sequence[Case], favoring: list[QueryBatch], keep_seen: bool) -> list[Ints]:
    """Each case's target, and then its best other items under each of the queries."""
    chosen = [np.array([case.target]) for case in cases]
    seen = [case.history.items[: 0 if keep_seen else None] for case in cases]
    for queries in favoring:
        params = [SearchParams(_NEGATIVES, np.concatenate(hidden)) for hidden in zip(chosen, seen, strict=True)]
        tops = ranker.top(queries, params, [keep_seen] * len(cases))
        chosen = [np.concatenate([items, top.items]) for items, top in zip(chosen, tops, strict=True)]
    return chosen
