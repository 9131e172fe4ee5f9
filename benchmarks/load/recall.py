"""How much of the exact top ten a search of the index finds."""

import numpy as np

from benchmarks.catalogs import item_id
from splitrec.model.arrays import Ints
from splitrec.model.bundle.bundle import Bundle
from splitrec.model.history import History
from splitrec.model.live.counting import CountBatch
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.ranking.request import Filters, RecommendRequest, ThreadedHistory
from splitrec.model.ranking.rules import RuleContext, search_params
from splitrec.model.retrieval.exact import ExactRetriever, numpy_scan
from splitrec.model.times import DAY_US, SECOND_US

_USERS = 300


def recalls(bundle: Bundle, histories: Ints, now_us: int) -> dict[str, float]:
    """For the whole catalog, one category of the hundred, and ten of them."""
    runtime, pipeline = bundle.runtime, Pipeline.of(bundle)
    exact = Ranker(pipeline.ranker.score, ExactRetriever(pipeline.ranker.score, numpy_scan(bundle.tables.vectors)))
    for start in range(0, len(histories), 100):  # the users' own events are what is trending
        events = [
            (now_us // SECOND_US - 600 * ago, item_id(item), ())
            for own in histories[start : start + 100].tolist()
            for ago, item in enumerate(own[::-1])
        ]
        pipeline.live.trends.add(CountBatch.of(events))
    pipeline.live.catch_up()
    pipeline.live.set_clock(now_us)
    found: dict[str, list[float]] = {}
    for user, items in enumerate(histories[:: len(histories) // _USERS][:_USERS]):
        history = History(items, now_us + DAY_US * np.arange(-len(items), 0))
        batch = runtime.query(runtime.advance(runtime.blank, [history])[0], [history], np.array([now_us]))
        for name, count in {"all": 0, "10%": 10, "1%": 1}.items():
            filters = Filters(categories=[f"category-{(user + n) % 100}" for n in range(count)])
            params = search_params(
                RuleContext(
                    RecommendRequest(None, 0, filters=filters), pipeline.catalog, ThreadedHistory(history, items)
                )
            )
            (wanted,), (top,) = (ranker.top(batch, [params], [False]) for ranker in (exact, pipeline.ranker))
            found.setdefault(name, []).append(float(np.isin(wanted.items, top.items).mean()))
    assert bundle.index
    return {"depth": bundle.index.depth} | {name: float(np.mean(shares)) for name, shares in found.items()}
