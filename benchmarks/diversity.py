"""Measures what `diversity` and `variety` cost in NDCG@10, and what they give for it."""

from collections.abc import Sequence

import numpy as np

from benchmarks.results import Result
from splitrec.model.catalog.content import title_words
from splitrec.model.errors import NotFoundError
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest
from splitrec.training.data.splits import Case
from splitrec.training.evaluation import metrics
from splitrec.training.evaluation.ranking import batches, rows_for

LEVELS = (0, 0.25, 0.5, 0.75, 1)
VARIETIES = (0, 0.1, 0.25, 0.5, 1)


def by_diversity(pipeline: Pipeline, cases: Sequence[Case]) -> Result:
    replayed, figures = list(batches(pipeline.runtime, cases)), {}
    for level in LEVELS:
        lists, served = [], []
        for batch in replayed:
            requests = [RecommendRequest(None, case.at_us, diversity=level) for case in batch.cases]
            for at, rows in enumerate(pipeline.recommend(requests, batch.states, batch.histories)):
                assert not isinstance(rows, NotFoundError)
                lists.append(pipeline.catalog.indexes([entry.item for entry in rows[0].items]))
                if (active := len(batch.states.active_threads(at))) > 1:
                    served.append(len({entry.thread for entry in rows[0].items} - {None}) / active)
        ndcg = metrics.per_case(metrics.target_ranks(lists, [case.target for case in cases]))[metrics.HEADLINE]
        figures[str(level)] = {metrics.HEADLINE: float(ndcg.mean()), "threads_served": float(np.mean(served))}
    return {"levels": figures}


def by_variety(pipeline: Pipeline, cases: Sequence[Case], keep_seen: bool) -> Result:
    """`twins` is the share of listed items whose title has over half of its words in common with one before it."""
    cases, figures = cases[:: -(-len(cases) // 5000)], {}
    for level in VARIETIES:
        like = RecommendRequest(None, 0, include_seen=keep_seen, variety=level)
        listed = [rows[0].items for rows in rows_for(pipeline, cases, like)]
        lists = [pipeline.catalog.indexes([entry.item for entry in own]) for own in listed]
        ndcg = metrics.means(metrics.target_ranks(lists, [case.target for case in cases]))[metrics.HEADLINE]
        titles = ([set(title_words(entry.title)) for entry in own] for own in listed)
        twins = [
            any(2 * len(words & other) > len(words) for other in own[:at])
            for own in titles
            for at, words in enumerate(own)
        ]
        figures[str(level)] = {metrics.HEADLINE: ndcg, "twins": float(np.mean(twins))}
    return figures
