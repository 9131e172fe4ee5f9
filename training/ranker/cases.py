"""The cases that the ranker is fitted on. No case's answer is known to anything that scores it.

- The log's *tail* is replayed in time order, through a network that has learned only from what came before.
- The events before the tail are replayed with no network at all. Counts only ever know the past, so they can give many
  more cases than the network can spare.
- The validation events are asked for with no live counts, as a service would be that has had no events yet. The network
  has not learned from them, though it may have from other users' later events.

A click on one of our own lists is a case only against that list's other items. Against the whole catalog, it would
teach the ranker to go on listing what it has listed.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.content import ContentModel
from splitrec.model.catalog.tables import blank_tables
from splitrec.model.inference.event_inputs import KnownTypes
from splitrec.model.inference.graphs import Graphs
from splitrec.model.inference.runtime import Runtime
from splitrec.model.ranker.features import GROUPS, LOG_GROUPS
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import RecommendRequest
from splitrec.model.settings import Settings
from splitrec.model.state_layout import FIELDS
from splitrec.training.data.histories import Histories
from splitrec.training.data.splits import Split, shuffled
from splitrec.training.evaluation.live_replay import LiveReplay
from splitrec.training.evaluation.ranking import batches, by_length
from splitrec.training.features.clicks import ClickedLists
from splitrec.training.progress import SILENT, Progress
from splitrec.training.ranker.examples import Collector, Examples

TAIL_CASES, EARLIER_CASES = 10_000, 20_000
_GOAL_CASES = 1500  # of each type
_CASES_AT_ONCE = 8  # the counts catch up after about so many


def tail_examples(
    pipeline: Pipeline,
    histories: Histories,
    start_us: int,
    items: Catalog | None,
    progress: Progress = SILENT,
    most: int = TAIL_CASES,
    at_once: int = _CASES_AT_ONCE,
) -> Examples | None:
    """Of the events after `start_us`, which the pipeline's network must not have learned from."""
    return _replayed(Collector(pipeline), pipeline, histories, start_us, most, items, progress, at_once)


def earlier_examples(
    like: Pipeline, histories: Histories, items: Catalog | None, progress: Progress = SILENT
) -> Examples | None:
    """Of these histories' newest events, with the settings and the types of a pipeline but none of its network."""
    runtime = _networkless_runtime(like.runtime.settings, like.runtime.types)
    features = like.catalog.live_items.content.features
    content = ContentModel(features, np.zeros((len(features), runtime.tables.vectors.shape[1] + 1), np.float32))
    pipeline = Pipeline(runtime, like.ranker.scorer.weights, content)
    # The first fifth of the log is left for the counts to fill up.
    times_us = np.sort(histories.time_us[histories.steps > 0])
    if not len(times_us):
        return None
    start_us = int(times_us[max(len(times_us) // 5, len(times_us) - 2 * EARLIER_CASES)])
    collector = Collector(pipeline, set(GROUPS) - set(LOG_GROUPS))
    return _replayed(collector, pipeline, histories, start_us, EARLIER_CASES, items, progress)


def held_out_examples(pipeline: Pipeline, split: Split) -> Examples | None:
    """Each event is asked for as it is and, unless it has the commonest type, with its type as the goal."""
    collector, types = Collector(pipeline), pipeline.runtime.types
    if split.whole.shown:
        split = replace(split, targets=split.targets[~ClickedLists(split.whole).are_on_our_lists(split.targets)])
    cases = split.cases_for(pipeline.runtime.catalog.ids)
    goals: list[str | None] = [None] * len(cases)
    if types:
        rows, _ = types.encode(*split.whole.events.take(split.targets).types_and_values())
        cases += [cases[at] for at in rows.nonzero()[0]]
        goals += [types.names[row] for row in rows if row]
    order = [at for at in by_length(cases) if len(cases[at].history)]
    asked = iter(order)
    for batch in batches(pipeline.runtime, [cases[at] for at in order]):
        requests = [RecommendRequest(case.user, case.at_us, goal=goals[next(asked)]) for case in batch.cases]
        collector.add(requests, batch.states, batch.histories, np.array([case.target for case in batch.cases]))
    return collector.examples()


def _networkless_runtime(settings: Settings, types: KnownTypes) -> Runtime:
    """A runtime whose states only count events, and whose queries are zeros. The ranker then has only the counts."""

    def init(user_rows: Ints) -> list[NDArray[Any]]:
        users = len(user_rows)
        return [
            np.zeros((users, 2), np.float32),
            np.zeros((users, 0, 1), np.float32),
            np.zeros((users, 1, FIELDS), np.int64),
        ]

    def query(user: Floats, *_: NDArray[Any]) -> list[NDArray[Any]]:
        return [np.zeros((len(user), 1, 1), np.float32), np.zeros((len(user), 1), np.float32)]

    graphs: Graphs = {"init": init, "query": query, "recall": lambda age_us, *_: [np.zeros(len(age_us), np.float32)]}
    return Runtime(graphs, blank_tables(width=1), Catalog([], [], []), settings, types=types)


def _replayed(
    collector: Collector,
    pipeline: Pipeline,
    histories: Histories,
    start_us: int,
    most: int,
    items: Catalog | None,
    progress: Progress,
    at_once: int = _CASES_AT_ONCE,
) -> Examples | None:
    is_late = histories.time_us > start_us
    clicked = ClickedLists(histories)
    is_free = is_late & ~clicked.are_on_our_lists(np.arange(len(histories)))
    possible = shuffled(is_free & (histories.steps > 0))
    firsts = shuffled(is_free & (histories.steps == 0) & histories.has_context)[: most // 3]
    lists = shuffled((clicked.first_clicks >= 0) & is_late[clicked.first_clicks])[: most // 2]
    if not (len(possible) or len(lists)):
        return None
    # Most lists hide what the user has had, so repeats are drawn less often than they occur.
    is_repeat = histories.is_repeat[possible]
    fresh, repeats = possible[~is_repeat][:most], possible[is_repeat][: most // 4]
    plain = np.concatenate([fresh, repeats, firsts])
    repeat_rate = ((len(repeats) + 1) / (is_repeat.sum() + 1)) / ((len(fresh) + 1) / ((~is_repeat).sum() + 1))
    goals = _goal_cases(histories, possible, pipeline)
    split = Split(histories, histories.where(~is_late), np.union1d(plain, np.array(list(goals), np.int64)), kind="live")
    catch_up = max(1, round(at_once * is_late.sum() / (count := len(split.targets) + len(lists))))
    is_plain, done = set(plain.tolist()), 0
    for cases in LiveReplay(pipeline, split, items, catch_up, clicked).cases(RecommendRequest(None, 0), lists):
        events = cases.events.tolist()
        progress.advance((done := done + len(events)) / count)
        if cases.lists:
            collector.add_lists(cases)
            continue
        asked: list[tuple[int, str | None]] = [(row, None) for row, event in enumerate(events) if event in is_plain]
        asked += [(row, goals[event]) for row, event in enumerate(events) if event in goals]
        rows = np.array([row for row, _ in asked])
        requests = [cases.requests[row]._replace(goal=goal) for row, goal in asked]
        collector.add(
            requests, cases.states.take(rows), [cases.histories[row] for row in rows], cases.targets[rows], repeat_rate
        )
    return collector.examples()


def _goal_cases(histories: Histories, possible: Ints, pipeline: Pipeline) -> dict[int, str]:
    """Some events of each type, which are asked for with that type as the goal. The commonest needs few."""
    types = pipeline.runtime.types
    if len(types) < 2:
        return {}
    rows, _ = types.encode(*histories.events.take(possible).types_and_values())
    most = min(_GOAL_CASES, 4 * _GOAL_CASES // len(types))
    return {
        event: name
        for row, name in enumerate(types.names)
        for event in possible[rows == row][: most if row else most // 5].tolist()
        if name
    }
