"""One run of the pipeline's middle stages: candidates, their features, their scores, and the best with their causes.

A job is arrays of fixed shapes, and so is its answer. A CPU and a GPU both run this code.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.counts.traffic import Traffic
from splitrec.model.entries import marks_for
from splitrec.model.inference.context import Context
from splitrec.model.inference.knowledge import Facts
from splitrec.model.inference.query import NO_SLOT, QueryBatch
from splitrec.model.inference.recent import Recent
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.scoring import Scorer
from splitrec.model.ranking.causes import causes_of
from splitrec.model.ranking.top_k import TASTE, TopK
from splitrec.model.retrieval.batch_rules import BatchRules, gains_of
from splitrec.model.retrieval.search import Search
from splitrec.model.retrieval.sources import Draw, candidates_for
from splitrec.model.topk import best_of_rows

FindNearest = Callable[[QueryBatch, Sequence[Search], BatchRules, int], Ints]


class Job(NamedTuple):
    batch: QueryBatch
    recent: Recent
    traffic: Traffic | None
    rules: BatchRules
    candidates: Ints | Draw  # [B, C] those to rank, or how to draw them
    length: int  # of the longest list
    best_sellers: Ints | None  # as `causes_of` takes them. With None, the items get no causes
    searches: Sequence[Search] = ()  # those that the rules were made of. A GPU is not sent them


def run(job: Job, facts: Facts, scorer: Scorer, find_nearest: FindNearest) -> TopK:
    """Each field is [B, length], with blanks where a list is shorter. The batch's queries must be finished."""
    context, items = Context(facts, job.batch, job.recent, job.traffic), job.candidates
    if isinstance(items, Draw):
        nearest = find_nearest(job.batch, job.searches, job.rules, items.size)
        items = candidates_for(context, items, job.rules, nearest, scorer.weights.is_learned)
    candidates = Candidates(context, items)
    features = scorer.features(candidates)
    scores = scorer.scores(candidates, features) + gains_of(items, job.rules, marks_for(facts.blank))
    best, scores, columns = best_of_rows(scores, items, facts.tie_breaks, job.length, facts.blank)
    if job.best_sellers is None:
        return TopK(best, scores, np.full_like(best, NO_SLOT), np.full_like(best, TASTE))
    return TopK(best, scores, *causes_of(candidates, features, columns, job.best_sellers))
