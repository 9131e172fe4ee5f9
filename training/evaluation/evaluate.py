"""Measuring a trained model on held-out events, beside the baselines."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from splitrec.model.arrays import Bools, Ints
from splitrec.model.errors import SplitrecError
from splitrec.training.data.splits import Case, Split, SplitKind
from splitrec.training.evaluation import metrics
from splitrec.training.evaluation.baselines import baseline_lists, baselines
from splitrec.training.evaluation.given_lists import Given, for_cases
from splitrec.training.evaluation.judge import Judge
from splitrec.training.evaluation.ranking import rank
from splitrec.training.evaluation.reason_metrics import ReasonMetrics, reason_metrics
from splitrec.training.evaluation.shown_and_first import Comparison
from splitrec.training.evaluation.thread_metrics import ThreadMetrics, thread_metrics
from splitrec.training.progress import SILENT, Progress
from splitrec.training.trained import Trained

MODEL = "splitrec"
_LENGTHS = ((0, 4), (5, 9), (10, 19), (20, 99), (100, None))


class ModelMetrics(BaseModel):
    """One recommender's results."""

    figures: dict[str, float]
    margins: dict[str, float]  # half the width of each figure's 95% confidence interval
    coverage: float  # the share of the catalog that is in someone's top ten
    groups: dict[str, float]  # NDCG@10 by history length, and for repeated and new targets


class LiveFacts(BaseModel):
    """What a live replay covered."""

    hours: float
    events: int
    goal: str | None
    half_lives: dict[str, str]  # the best of each counter


class Lead(BaseModel):
    """The model's NDCG@10 less a baseline's, on the same events."""

    difference: float
    margin: float  # half the width of its 95% confidence interval
    beyond_noise: bool


class Evaluation(BaseModel):
    cases: int
    unknown_targets: int  # items that the model lacks; they count as misses
    repeated_targets: int
    keep_seen: bool
    groups: dict[str, int]
    models: dict[str, ModelMetrics]
    threads: ThreadMetrics
    live: LiveFacts | None = None
    reasons: ReasonMetrics | None = None
    split: SplitKind = "last"
    leads: dict[str, Lead] = {}  # by baseline
    # Only a live replay has these two: MRR where there are impressions, and NDCG@10 where there is context.
    reranking: Comparison | None = None
    first_lists: Comparison | None = None


def check_cases(split: Split) -> None:
    if not any(len(case.history) for case in split.cases):
        raise SplitrecError("too little data: no held-out event has an earlier one of its user to predict it from")


def evaluate(
    trained: Trained,
    split: Split,
    keep_seen: bool,
    known_threads: Ints | None = None,
    with_baselines: bool = True,
    progress: Progress = SILENT,
    given: Given | None = None,
) -> Evaluation:
    # The model's catalog is the early part's, followed by any items that it knows by their content alone.
    cases = split.cases_for(trained.catalog.ids)
    top, threads = zip(*rank(trained.pipeline, cases, keep_seen, progress=progress), strict=True)
    lists: dict[str, Sequence[Ints]] = {MODEL: top}
    for name, baseline in (baselines(split.early, trained.ease) if with_baselines else {}).items():
        lists[name] = baseline_lists(baseline, split.cases, keep_seen)
    add_given(lists, given, cases, trained.catalog.ids, keep_seen)
    groups = groups_of(cases)
    return Evaluation(
        cases=len(cases),
        unknown_targets=sum(case.target < 0 for case in cases),
        repeated_targets=sum(case.is_repeat for case in cases),
        keep_seen=keep_seen,
        groups={name: int(members.sum()) for name, members in groups.items()},
        models={name: model_metrics(top, cases, groups, len(trained.catalog)) for name, top in lists.items()},
        threads=thread_metrics(trained.catalog, cases, threads, known_threads),
        reasons=reason_metrics(trained.pipeline, Judge(trained.catalog, split.early), cases),
        split=split.kind,
        leads=leads(lists, cases),
    )


def add_given(
    lists: dict[str, Sequence[Ints]], given: Given | None, cases: Sequence[Case], ids: Sequence[str], keep_seen: bool
) -> None:
    for name, listed in for_cases(given or {}, cases, ids, keep_seen).items():
        lists[f"{name} (given)" if name in lists else name] = listed


def groups_of(cases: Sequence[Case], by_repeats: bool = True) -> dict[str, Bools]:
    lengths = np.array([len(case.history) for case in cases])
    groups = {
        f"history {low}-{high}" if high else f"history {low}+": (lengths >= low) & (lengths <= (high or np.inf))
        for low, high in _LENGTHS
    }
    if by_repeats:
        repeated = np.array([case.is_repeat for case in cases])
        groups |= {"new target": ~repeated, "repeated target": repeated}
    return {name: members for name, members in groups.items() if members.any()}


def model_metrics(lists: Sequence[Ints], cases: Sequence[Case], groups: dict[str, Bools], items: int) -> ModelMetrics:
    per_case = metrics.per_case(metrics.target_ranks(lists, [case.target for case in cases]))
    return ModelMetrics(
        figures={name: float(values.mean()) for name, values in per_case.items()},
        margins={name: metrics.margin(values) for name, values in per_case.items()},
        coverage=len(np.unique(np.concatenate(lists))) / items,
        groups={name: float(per_case[metrics.HEADLINE][members].mean()) for name, members in groups.items()},
    )


def leads(lists: Mapping[str, Sequence[Ints]], cases: Sequence[Case]) -> dict[str, Lead]:
    targets, users = [case.target for case in cases], np.unique([case.user for case in cases], return_inverse=True)[1]
    ndcgs = {
        name: metrics.per_case(metrics.target_ranks(own, targets))[metrics.HEADLINE] for name, own in lists.items()
    }
    own, found = ndcgs.pop(MODEL), {}
    for name, other in ndcgs.items():
        difference, margin = float((own - other).mean()), metrics.margin_by_user(own - other, users)
        found[name] = Lead(difference=difference, margin=margin, beyond_noise=abs(difference) > margin)
    return found
