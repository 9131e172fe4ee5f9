"""Turning searches into jobs, and the jobs' answers into lists."""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.attributes.filters import AVAILABLE
from splitrec.model.counts.traffic import Traffic, TrafficMeter
from splitrec.model.inference.context import Context
from splitrec.model.inference.knowledge import Knowledge
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.recent import Recent
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.features import OPTIONAL_GROUPS, plain_item
from splitrec.model.ranker.scoring import PARTS, Scorer, focus_gains
from splitrec.model.ranker.weights import RankerWeights
from splitrec.model.ranking.causes import causes_of
from splitrec.model.ranking.job import Job, run
from splitrec.model.ranking.top_k import NO_TOP, TopK
from splitrec.model.retrieval.batch_rules import BatchRules
from splitrec.model.retrieval.draws import Draws
from splitrec.model.retrieval.index import Index
from splitrec.model.retrieval.nearest import Nearest
from splitrec.model.retrieval.search import Search, by_rules
from splitrec.model.retrieval.sources import Draw, candidates_for

Result = TypeVar("Result")
# Work that hands out jobs and is sent their answers, so that its caller decides where they run, and how to wait.
Steps = Generator[Job, TopK, Result]

_CANDIDATES_AT_ONCE = 4096  # for all of a batch's users, so that their features stay in the processor's cache
_COLUMN_STEP = 16  # a matrix product rounds all of its columns alike only if they come in such steps


class Ranker:
    """A list is filled in the policy's tiers. No tier depends on how many items are wanted, so pages agree."""

    def __init__(self, knowledge: Knowledge, weights: RankerWeights, index: Index | None = None) -> None:
        runtime = knowledge.runtime
        self.knowledge = knowledge
        self.scorer = Scorer(weights, runtime.settings.live, plain_item(runtime.tables))
        self.nearest = Nearest(knowledge, index)
        self.draws = Draws(knowledge)
        self._meter = TrafficMeter(knowledge.counts, runtime.policy, weights.usual_totals)
        self.run: Callable[[Job], TopK] = self.run_on_cpu
        self.candidates_at_once = _CANDIDATES_AT_ONCE
        self._catalog = knowledge.catalog
        self._tiers = runtime.policy.tiers

    def run_on_cpu(self, job: Job) -> TopK:
        job = job._replace(batch=self.knowledge.runtime.finished(job.batch))
        return run(job, self.knowledge.facts(), self.scorer, self.nearest.find)

    def finish(self, steps: Steps[Result]) -> Result:
        try:
            job = next(steps)
            while True:
                job = steps.send(self.run(job))
        except StopIteration as end:
            return end.value

    def top(self, batch: QueryBatch, searches: Sequence[Search], with_causes: bool = True) -> list[TopK]:
        """Each user's best eligible items, with their gains in their scores."""
        return self.finish(self.steps(batch, searches, with_causes))

    def steps(self, batch: QueryBatch, searches: Sequence[Search], with_causes: bool = True) -> Steps[list[TopK]]:
        """Those of `top`."""
        tops = [NO_TOP] * batch.size
        pending = list(range(batch.size))
        is_small = self._catalog.matches.of(AVAILABLE).count <= self._tiers[1][1]
        while pending:
            by_tier: dict[tuple[int, int, bool], list[int]] = {}
            for row in sorted(pending):
                if tier := self._tier(searches[row], len(tops[row].items), is_small):
                    by_tier.setdefault(tier, []).append(row)
            pending = []
            for (places, count, is_drawn), rows in by_tier.items():
                step = max(1, self.candidates_at_once // count)
                for some in (rows[start : start + step] for start in range(0, len(rows), step)):
                    further = [_after(searches[row], tops[row], places) for row in some]
                    own = batch if len(some) == batch.size else batch.take(some)
                    answer = yield self._job(own, further, count, is_drawn, with_causes)
                    for row, search, top in zip(some, further, self._lists(answer, further), strict=True):
                        tops[row] = _extended(tops[row], top)
                        if is_drawn and len(top.items) == search.length and len(tops[row].items) < searches[row].length:
                            pending.append(row)
        return tops

    def scoring_steps(self, batch: QueryBatch, items: Sequence[Ints], searches: Sequence[Search]) -> Steps[list[TopK]]:
        """Each user's own items, the best first, with their gains and without causes."""
        count = _in_steps(max(1, *map(len, items)))
        given = np.full((batch.size, count), self._catalog.rows.blank)
        for row, own in zip(given, items, strict=True):
            row[: len(own)] = own
        answer = yield Job(
            batch, self._recent(batch), self._traffic(batch), BatchRules.of(searches), given, count, None
        )
        return self._lists(answer, [search._replace(length=count) for search in searches])

    def context(self, batch: QueryBatch, meter: TrafficMeter | None = None) -> Context:
        """For work on the CPU. With a `meter`, it has the live counts even if this ranker takes none."""
        traffic = meter.at(batch.at_s) if meter else self._traffic(batch)
        return Context(self.knowledge.facts(), self.knowledge.runtime.finished(batch), self._recent(batch), traffic)

    def candidates(self, context: Context, searches: Sequence[Search], count: int) -> Ints:
        """[B, count] those that a list would be drawn from."""
        batch, rules = context.batch, BatchRules.of(searches)
        draw = self.draws.of(batch, context.recent, searches, count, bool(context.traffic))
        return candidates_for(context, draw, rules, self.nearest.find(batch, searches, rules, count))

    def scored(self, batch: QueryBatch, items: Ints) -> TopK:
        """These distinct items, as they are given, with their scores for a batch's one user."""
        if not len(items):
            return NO_TOP
        candidates = Candidates(self.context(batch), items[None])
        features = self.scorer.features(candidates)
        slots, causes = causes_of(
            candidates, features, np.arange(len(items))[None], self.draws.best_sellers(bool(candidates.context.traffic))
        )
        return TopK(items, self.scorer.scores(candidates, features)[0], slots[0], causes[0])

    def scores(self, batch: QueryBatch, items: Ints) -> Floats:
        """[B, N] for each user's own items [B, N]."""
        candidates = Candidates(self.context(batch), items)
        return self.scorer.scores(candidates, self.scorer.features(candidates))

    def parts(self, batch: QueryBatch, item: int) -> dict[str, float]:
        """One item's score for a batch's one user, as parts that add up to it."""
        candidates = Candidates(self.context(batch), np.array([[item]]))
        weight = batch.focus.weight if batch.focus else 1
        totals = weight * self.scorer.features(candidates).totals(np.zeros((1, 1), np.int64)).ravel()
        parts = dict(zip(PARTS, np.diff(totals).tolist(), strict=True)) | {"base": totals.item(0)}
        parts = {name: part for name, part in parts.items() if part or name not in OPTIONAL_GROUPS}
        return parts | {"focus": focus_gains(candidates).item()} if batch.focus else parts

    def _traffic(self, batch: QueryBatch) -> Traffic | None:
        return self._meter.at(batch.at_s) if self.scorer.takes_counts else None

    def _recent(self, batch: QueryBatch) -> Recent:
        return Recent.of(batch, self._catalog.rows.blank)

    def _tier(self, search: Search, listed: int, is_small: bool) -> tuple[int, int, bool] | None:
        """The place up to which the next items are taken, from how many candidates, and whether those are drawn."""
        eligible = search.mask.count
        tier = next((tier for tier in self._tiers if listed < tier[0]), None)
        if len(search.by_match) and tier and 0 < eligible <= tier[1]:  # few sizes, so that searches share their jobs
            count = _in_steps(next(size for size in (tier[1] // 4, tier[1]) if eligible <= size))
            return count, count, False
        if is_small or search.is_reranking or (tier and eligible <= tier[1]):
            return (count := _in_steps(eligible), count, False) if eligible else None
        return tier and (*tier, True)

    def _job(self, batch: QueryBatch, searches: Sequence[Search], count: int, is_drawn: bool, with_causes: bool) -> Job:
        recent, traffic = self._recent(batch), self._traffic(batch)
        candidates: Ints | Draw
        if is_drawn:
            candidates = self.draws.of(batch, recent, searches, count, bool(traffic))
        else:
            candidates = self._all_eligible(searches, count)
        length = max(search.length for search in searches)
        best_sellers = self.draws.best_sellers(bool(traffic)) if with_causes else None
        return Job(batch, recent, traffic, BatchRules.of(searches), candidates, length, best_sellers, searches)

    def _all_eligible(self, searches: Sequence[Search], count: int) -> Ints:
        """In the same order on every worker, as a score's rounding may depend on its column."""
        catalog_rows = self._catalog.rows
        items = np.full((len(searches), count), catalog_rows.blank)
        for (mask, _), rows in by_rules(searches).items():
            items[rows, : mask.count] = mask.items[catalog_rows.tie_breaks.take(mask.items).argsort(kind="stable")]
        return items

    def _lists(self, answer: TopK, searches: Sequence[Search]) -> list[TopK]:
        found = (answer.items < self._catalog.rows.blank).sum(1).tolist()
        tops = list(map(TopK, *answer))
        for row, (length, search) in enumerate(zip(found, searches, strict=True)):
            if min(length, search.length) < len(tops[row].items):
                tops[row] = tops[row].take(slice(min(length, search.length)))
        return tops


def _in_steps(count: int) -> int:
    return -(-count // _COLUMN_STEP) * _COLUMN_STEP


def _after(search: Search, top: TopK, places: int) -> Search:
    """The search for what follows `top`, up to this place."""
    if not len(top.items) and search.length <= places:
        return search
    return search.hiding(top.items)._replace(length=min(search.length, places) - len(top.items))


def _extended(top: TopK, further: TopK) -> TopK:
    """An item that an earlier tier has missed comes after that tier, so it is given no higher a score."""
    if not len(top.items):
        return further
    return TopK.join([top, further._replace(scores=np.minimum(further.scores, top.scores[-1]))])
