"""How much of the exact top ten a search of the index finds."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from benchmarks.load.rules import RULES
from harness.catalogs import item_id
from splitrec.model.arrays import Ints
from splitrec.model.bundle.bundle import Bundle
from splitrec.model.counts.counting import CountBatch, CountedEvent
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import ThreadedHistory
from splitrec.model.times import DAY_US, SECOND_US
from splitrec.service.requests.list_requests import RecommendQuery

_USERS = 200


def recalls(bundle: Bundle, histories: Ints, now_us: int) -> dict[str, float]:
    """With no rules, in some categories, and under rules that want other items than the user's taste leads to."""

    def in_categories(count: int, user: int) -> dict[str, Any]:
        return {"category": [f"category-{(user + n) % 100}" for n in range(count)]}

    far = [{"filter": {"price": {"$gte": 200}}, "factor": 1000}]
    both = [{"filter": {"brand": "own"}, "factor": 30}, {"filter": {"rating": {"$gte": 4.8}}, "factor": 30}]
    asked = {
        "No rules": partial(_same, {}),
        "10% allowed": partial(in_categories, 10),
        "1% allowed": partial(in_categories, 1),
        "Those rules": partial(_same, RULES),
        "A strong boost": partial(_same, RULES | {"filter": {"stock": "DE"}, "boosts": far}),
        "Two boosts": partial(_same, RULES | {"boosts": both}),
    }
    return _recalls(bundle, histories, now_us, asked)


def _same(parameters: dict[str, Any], _: int) -> dict[str, Any]:
    return parameters


def _recalls(
    bundle: Bundle, histories: Ints, now_us: int, asked: Mapping[str, Callable[[int], dict[str, Any]]]
) -> dict[str, float]:
    """`asked` has functions from a user's number to a request's parameters."""
    runtime, pipeline = bundle.runtime, Pipeline.of(bundle)
    for start in range(0, len(histories), 100):  # the users' own events are what is trending
        events = [
            CountedEvent(now_us // SECOND_US - 600 * ago, item_id(item), ())
            for own in histories[start : start + 100].tolist()
            for ago, item in enumerate(own[::-1])
        ]
        pipeline.live.trends.add(CountBatch.of(events))
    pipeline.live.catch_up()
    found: dict[str, list[float]] = {}
    for user, items in enumerate(histories[:: len(histories) // _USERS][:_USERS]):
        history = History(items, now_us + DAY_US * np.arange(-len(items), 0))
        states, (allocations,) = runtime.advance(runtime.blank, [history])
        for name, parameters in asked.items():
            request, lists = RecommendQuery(**parameters(user)).request(None, now_us), []
            for pipeline.ranker.nearest.is_exhaustive in (True, False):
                (rows,) = pipeline.recommend([request], states, [ThreadedHistory(history, allocations.threads)])
                assert isinstance(rows, list)
                lists.append({entry.item for entry in rows[0].items})
            found.setdefault(name, []).append(len(lists[0] & lists[1]) / len(lists[0]))
    return {name: float(np.mean(shares)) for name, shares in found.items()}
