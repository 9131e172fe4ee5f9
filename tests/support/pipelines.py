"""Pipelines with live items and counts, on each retriever."""

from dataclasses import replace

import numpy as np

from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.live.counting import CountBatch, CountedEvent
from splitrec.model.live.weights import LiveWeights
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.retrieval.gpu import GpuRetriever
from splitrec.training.export.refresh import write_with_items
from tests.support.data import SHOP_ITEMS, T0

RETRIEVERS = ["exact", "indexed", "exhaustive", "device"]
NEW = [f"new-{number}" for number in range(90)]
NOW_US = T0 * 10**6


def random_weights(rng):
    weights = {name: rng.normal(0, 0.4, own.shape).astype("f4") for name, own in vars(LiveWeights()).items()}
    return replace(LiveWeights(**weights), crowd_bias=np.full(1, 3, "f4"), usual_totals=np.ones(6, "f4"))


def fill(pipeline, rng):
    for number, item in enumerate(NEW):
        pipeline.catalog.put(item, None, [["Camping"], ["Coffee"], []][number % 3], available=number % 10 > 0)
    pipeline.catalog.put("tarp", None, ["Camping"], available=False)
    ids = SHOP_ITEMS[:40] + NEW
    events = [(T0 - int(rng.integers(9000)), rng.choice(ids), rng.choice(ids, 3).tolist()) for _ in range(900)]
    pipeline.live.trends.add(batch_of([(time_s, str(item), before) for time_s, item, before in events]))
    pipeline.live.catch_up()
    return pipeline


def live_pipeline(retriever, bundle, tmp_path_factory):
    rng = np.random.default_rng(0)
    if retriever == "indexed":
        write_with_items(bundle, bundle.catalog, bundle.tables, out := tmp_path_factory.mktemp("indexed") / "bundle", 0)
        bundle = open_bundle(out)
    scan = None if retriever == "exhaustive" else bundle.scan
    pipeline = Pipeline.of(replace(bundle, scan=scan, live_weights=random_weights(rng)))
    if retriever == "device":
        pipeline.ranker = Ranker(pipeline.ranker.score, GpuRetriever(pipeline.ranker.score, "cpu"))
    return fill(pipeline, rng)


def batch_of(events):
    """Each event is (time_s, item, the items before it), and may end with whether a token sent it."""
    return CountBatch.of([CountedEvent(*event) for event in events])
