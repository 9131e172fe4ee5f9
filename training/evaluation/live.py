"""Measuring a model by a live replay, beside live counters."""

from collections.abc import Sequence

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import Filters, RecommendRequest
from splitrec.model.times import HOUR_US
from splitrec.training.data.histories import Histories
from splitrec.training.data.splits import Case, Split, split_for_validation
from splitrec.training.evaluation import metrics
from splitrec.training.evaluation.evaluate import (
    MODEL,
    Evaluation,
    LiveFacts,
    add_given,
    groups_of,
    leads,
    model_metrics,
)
from splitrec.training.evaluation.given_lists import Given
from splitrec.training.evaluation.judge import Judge
from splitrec.training.evaluation.live_baselines import VARIANTS, rival_lists
from splitrec.training.evaluation.live_replay import CATCH_UP_EVENTS, LiveReplay
from splitrec.training.evaluation.ranking import Ranked, listed_ids
from splitrec.training.evaluation.reason_metrics import ReasonMetrics, reason_metrics
from splitrec.training.evaluation.thread_metrics import thread_metrics
from splitrec.training.features.clicks import ClickedLists
from splitrec.training.features.content import describe
from splitrec.training.progress import SILENT, Progress


def live_lists(
    pipeline: Pipeline,
    split: Split,
    items: Catalog | None,
    keep_seen: bool,
    goal: str | None = None,
    progress: Progress = SILENT,
    catch_up_events: int = CATCH_UP_EVENTS,
    depth: int = metrics.DEPTH,
    clicked: ClickedLists | None = None,
) -> list[Ranked]:
    """A list for each target, as indexes of the histories' items. Any other item is numbered after those.

    Given the `clicked` lists, the list for a click on one of ours has only that one's items.
    """
    index, ranked = {item: at for at, item in enumerate(split.whole.item_ids)}, {}
    like = RecommendRequest(None, 0, depth, include_seen=keep_seen, goal=goal)
    for cases in LiveReplay(pipeline, split, items, catch_up_events, clicked).cases(like):
        for row, event in enumerate(cases.events.tolist()):
            if clicked and (shown := clicked.our_list_of(event)):
                cases.requests[row] = cases.requests[row]._replace(filters=Filters(candidates=shown.items))
        lists = listed_ids(pipeline, cases.requests, cases.states, cases.histories)
        for event, ids, history in zip(cases.events.tolist(), lists, cases.histories, strict=True):
            listed = np.array([index.setdefault(item, len(index)) for item in ids], np.int64)
            ranked[event] = Ranked(listed, np.asarray(history.threads, np.int64))
        progress.advance(len(ranked) / len(split.targets))
    return [ranked[event] for event in split.targets.tolist()]


def evaluate_live(
    pipeline: Pipeline,
    split: Split,
    items: Catalog | None,
    keep_seen: bool,
    goal: str | None = None,
    known_threads: Ints | None = None,
    progress: Progress = SILENT,
    given: Given | None = None,
) -> Evaluation:
    whole, targets = split.whole, split.whole.items[split.targets]
    # Reasons are judged for the model as it was trained, before the replay gives the pipeline its live items.
    reasons = _reasons(pipeline, split.early)
    top, threads = zip(*live_lists(pipeline, split, items, keep_seen, goal, progress), strict=True)
    cases = [_case(split, event, len(own)) for event, own in zip(split.targets.tolist(), threads, strict=True)]
    progress.stage("Replaying the counters")
    by_event = {own.event: own for own in rival_lists(split, keep_seen)}
    rivals = [by_event[event] for event in split.targets.tolist()]
    lists: dict[str, Sequence[Ints]] = {MODEL: top}
    half_lives = {}
    for name, variants in {
        "trending": [r.trending for r in rivals],
        "followers": [r.followers for r in rivals],
    }.items():
        by_variant = list(zip(*variants, strict=True))
        best = np.argmax(
            [metrics.means(metrics.target_ranks(own, targets.tolist()))[metrics.HEADLINE] for own in by_variant]
        )
        lists[name], half_lives[name] = by_variant[best], VARIANTS[best]
    if keep_seen:
        lists["own recent"] = [own.own_recent for own in rivals]
    add_given(lists, given, cases, whole.item_ids, keep_seen)
    is_new = ~np.isin(whole.item_ids, pipeline.runtime.catalog.ids)[targets]
    groups = {name: members for name, members in {"trained item": ~is_new, "new item": is_new}.items() if members.any()}
    groups |= groups_of(cases, by_repeats=keep_seen)
    size = len({*whole.item_ids, *pipeline.runtime.catalog.ids})
    hours = float(whole.time_us.max() - split.early.time_us.max()) / HOUR_US
    return Evaluation(
        cases=len(cases),
        unknown_targets=0,
        repeated_targets=int(whole.is_repeat[split.targets].sum()),
        keep_seen=keep_seen,
        groups={name: int(members.sum()) for name, members in groups.items()},
        models={name: model_metrics(own, cases, groups, size) for name, own in lists.items()},
        threads=thread_metrics(describe(whole.item_ids, items), cases, threads, known_threads),
        live=LiveFacts(hours=hours, events=len(whole) - len(split.early), goal=goal, half_lives=half_lives),
        reasons=reasons,
        split="live",
        leads=leads(lists, cases),
    )


def _reasons(pipeline: Pipeline, early: Histories) -> ReasonMetrics | None:
    catalog = pipeline.runtime.catalog
    if not len(early := early.where(np.isin(early.item_ids, catalog.ids)[early.items]).compacted()):
        return None
    cases = split_for_validation(early).cases_for(catalog.ids)
    return reason_metrics(pipeline, Judge(catalog, early), cases, with_recall=False)


def _case(split: Split, event: int, length: int) -> Case:
    whole, past = split.whole, slice(event - length, event)
    user = whole.user_ids[whole.users[event]]
    return Case(user, whole.events.take(past), whole.rows[past], split.asked_us(event), int(whole.items[event]))
