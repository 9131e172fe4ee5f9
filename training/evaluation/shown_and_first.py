"""Judging, in a live replay, the re-ranking of lists that were shown, and users' first lists given their context."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from splitrec.model.arrays import Ints
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.context_values import MAX_KEYS
from splitrec.model.errors import quoted
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.times import SECOND_US
from splitrec.training.data.histories import Histories
from splitrec.training.data.splits import Split, drawn_cases
from splitrec.training.evaluation import metrics
from splitrec.training.evaluation.live_replay import LiveCases, LiveReplay
from splitrec.training.evaluation.ranking import listed_ids
from splitrec.training.features.clicks import ClickedLists
from splitrec.training.progress import SILENT, Progress

SHOWN_ORDER, COUNTS = "the order shown", "plain counts"


class Comparison(BaseModel):
    """One figure, for the model and for its baselines."""

    cases: int
    model: float
    baselines: dict[str, float]
    margin: float  # half the width of the 95% interval of its difference from the best of them

    @staticmethod
    def of(model: metrics.PerCase, baselines: dict[str, metrics.PerCase], users: Ints) -> "Comparison":
        means = {name: float(values.mean()) for name, values in baselines.items()}
        best = baselines[max(means, key=means.__getitem__)]
        margin = metrics.margin_by_user(model - best, np.unique(users, return_inverse=True)[1])
        return Comparison(cases=len(model), model=float(model.mean()), baselines=means, margin=margin)


def judge_reranking(
    pipeline: Pipeline, split: Split, items: Catalog | None, progress: Progress = SILENT
) -> Comparison | None:
    """The mean reciprocal rank of the first click, in the lists that were shown after the split."""
    whole, clicked = split.whole, ClickedLists(split.whole)
    is_late = np.array([shown.impression.time_us for shown in clicked.lists]) > split.early.time_us.max()
    numbers = drawn_cases(is_late & (clicked.first_clicks >= 0))
    if not len(numbers):
        return None
    ranks, places, events = [], [], []
    replay = LiveReplay(pipeline, replace(split, targets=split.targets[:0]), items, clicked=clicked)
    for cases in replay.cases(RecommendRequest(None, 0), numbers):
        answers = [whole.item_ids[item] for item in whole.items[cases.events]]
        ranks += _ranks(pipeline, cases, answers)
        places += [1 + shown.items.index(answer) for shown, answer in zip(cases.lists, answers, strict=True)]
        events += cases.events.tolist()
        progress.advance(len(events) / len(numbers))
    return Comparison.of(1 / np.array(ranks), {SHOWN_ORDER: 1 / np.array(places)}, whole.users[events])


def judge_first_lists(
    pipeline: Pipeline, split: Split, items: Catalog | None, progress: Progress = SILENT
) -> Comparison | None:
    """The NDCG@10 of users' first events after the split, beside plain counts in all and for each key's values."""
    whole = split.whole
    is_late = whole.time_us > split.early.time_us.max()
    targets = drawn_cases(is_late & (whole.steps == 0) & whole.has_context)
    if not len(targets):
        return None
    ranks: dict[int, float] = {}
    for cases in LiveReplay(pipeline, replace(split, targets=targets), items).cases(RecommendRequest(None, 0)):
        answers = [whole.item_ids[item] for item in whole.items[cases.events]]
        ranks.update(zip(cases.events.tolist(), _ranks(pipeline, cases, answers), strict=True))
        progress.advance(len(ranks) / len(targets))
    keys = Counter(key for event in targets.tolist() for key in whole.context_of(event)).most_common(MAX_KEYS)
    baselines = {COUNTS: _ranks_by_counts(whole, targets, None)}
    baselines |= {f"{COUNTS} by {quoted(key)}": _ranks_by_counts(whole, targets, key) for key, _ in keys}
    own = metrics.ndcgs(np.array([ranks[event] for event in targets.tolist()]), metrics.DEPTH)
    others = {name: metrics.ndcgs(found, metrics.DEPTH) for name, found in baselines.items()}
    return Comparison.of(own, others, whole.users[targets])


def _ranks(pipeline: Pipeline, cases: LiveCases, answers: Sequence[str]) -> list[float]:
    lists = listed_ids(pipeline, cases.requests, cases.states, cases.histories)
    return [1 + ids.index(answer) if answer in ids else np.inf for ids, answer in zip(lists, answers, strict=True)]


def _ranks_by_counts(histories: Histories, targets: Ints, key: str | None) -> metrics.PerCase:
    """By how many users have had each item with the key's value, in earlier seconds. Of equals, the newer wins."""
    counts: dict[Hashable, Counter[int]] = defaultdict(Counter)
    leaders: dict[Hashable, list[int]] = defaultdict(list)
    counted = np.flatnonzero(~histories.is_repeat)
    events = np.r_[targets, counted]
    ranks = np.full(len(targets), np.inf)
    for at in (histories.time_us[events] // SECOND_US).argsort(kind="stable").tolist():
        event = events.item(at)
        item, value = histories.items.item(event), key and histories.context_of(event).get(key)
        if at < len(targets):
            ranks[at] = 1 + leaders[value].index(item) if item in leaders[value] else np.inf
            continue
        counts[value][item] += 1
        others = (other for other in leaders[value] if other != item)
        leaders[value] = sorted([item, *others], key=counts[value].__getitem__, reverse=True)[: metrics.DEPTH]
    return ranks
