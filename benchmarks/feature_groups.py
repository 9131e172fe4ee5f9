"""What each group of the ranker's features adds in a live replay. README.md has the method."""

from collections.abc import Iterator

import numpy as np

from benchmarks.results import Result
from splitrec.model.arrays import Floats
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.features import LOG_GROUPS
from splitrec.model.ranker.weights import RankerWeights, built_in_weights
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest
from splitrec.training.data.splits import Split
from splitrec.training.evaluation.live_replay import LiveReplay
from splitrec.training.evaluation.metrics import DEPTH
from splitrec.training.fit import Fitting
from splitrec.training.ranker.examples import Examples
from splitrec.training.ranker.learning import learn
from splitrec.training.trained import Trained

LEFT_OUT = {
    **{group: (group,) for group in ("interests", "history", "popularity", "trend", "covisitation", "content")},
    "the training log": LOG_GROUPS,
}
_EXHAUSTIVE_EVERY = 25  # groups of cases


class KeepingExamples(Fitting):
    examples: list[Examples]

    def ranker_examples(self, early: Trained) -> list[Examples | None]:
        found = super().ranker_examples(early)
        self.examples = [examples for examples in found if examples]
        return found


def measure(pipeline: Pipeline, split: Split, items: Catalog | None, examples: list[Examples]) -> Result:
    """The candidates stay the same, and the ranker is fitted afresh without each group."""
    weights, recalls = pipeline.ranker.scorer.weights, list[float]()
    judged = list(_judged(pipeline, split, items, recalls))

    def ndcg(other: RankerWeights) -> float:
        layers = other.with_features(weights.names).layers
        ranks = np.array(
            [1 + (scores > scores[at]).sum() for rows, at in judged for scores in [layers.scores(rows.astype("f4"))]]
        )
        return float(((ranks <= DEPTH) / np.log2(1 + ranks)).sum() / len(split.targets))

    def without(groups: tuple[str, ...]) -> RankerWeights:
        names = [name for name, group in zip(weights.names, weights.groups, strict=True) if group not in groups]
        return learn([some.with_features(names) for some in examples])

    return {
        "all": ndcg(weights),
        "built in": ndcg(built_in_weights()),
        "without": {
            name: ndcg(without(groups)) for name, groups in LEFT_OUT.items() if set(groups) & set(weights.groups)
        },
        "candidate_recall": len(judged) / len(split.targets),
        "top_ten_recall": float(np.mean(recalls)),
    }


def _judged(
    pipeline: Pipeline, split: Split, items: Catalog | None, recalls: list[float]
) -> Iterator[tuple[Floats, int]]:
    """The candidates' features and the answer's place among them, for each case whose answer is one.

    For some cases, it adds to `recalls` the share of the top ten of all eligible items that are candidates.
    """
    ranker, rows, names = pipeline.ranker, pipeline.runtime.rows, pipeline.ranker.scorer.weights.names
    for number, cases in enumerate(LiveReplay(pipeline, split, items).cases(RecommendRequest(None, 0))):
        batch = pipeline.queries(cases.requests, cases.states, cases.histories)
        searches = list(map(pipeline.search, cases.requests, cases.histories))
        context = ranker.context(batch)
        candidates = ranker.candidates(context, searches, pipeline.runtime.policy.tiers[0][1])
        matrix = ranker.scorer.features(Candidates(context, candidates))
        places = [matrix.layout.names.index(name) if name in matrix.layout.names else -1 for name in names]
        features = np.pad(matrix.values, ((0, 0), (0, 1), (0, 0)))[:, places].mT
        for row, column in zip(*(candidates == cases.targets[:, None]).nonzero(), strict=True):
            yield features[row, candidates[row] < rows.blank].astype(np.float16), int(column)
        if number % _EXHAUSTIVE_EVERY == 0:
            eligible = np.setdiff1d(searches[0].mask.items, searches[0].hidden)
            scores = ranker.scores(batch.take([0]), eligible[None])[0]
            recalls.append(float(np.isin(eligible[np.argsort(-scores)[:DEPTH]], candidates[0]).mean()))
