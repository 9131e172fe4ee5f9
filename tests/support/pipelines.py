"""Pipelines with live items and counts, on each retriever."""

from dataclasses import replace

import numpy as np

from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.counts.counting import CountBatch, CountedEvent
from splitrec.model.gpu.link import CardLink, in_this_process
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import NO_HISTORY, RecommendRequest
from splitrec.training.export.refresh import write_with_items
from tests.support.data import SHOP_ITEMS, T0

RETRIEVERS = ["scan", "indexed", "device"]
NEW = [f"new-{number}" for number in range(90)]
NOW_US = T0 * 10**6


def with_counts(bundle, **policy):
    """The shared bundle, with the built-in ranker, which takes live counts."""
    runtime = bundle.runtime.with_items(bundle.tables, bundle.catalog)
    runtime.settings = runtime.settings.model_copy(update={"live": True})
    runtime.policy = runtime.policy.model_copy(update=policy)
    return replace(bundle, runtime=runtime, ranker=None)


def fill(pipeline, rng):
    for number, item in enumerate(NEW):
        pipeline.catalog.put(item, None, [["Camping"], ["Coffee"], []][number % 3], available=number % 10 > 0)
    pipeline.catalog.put("tarp", None, ["Camping"], available=False)
    ids = SHOP_ITEMS[:40] + NEW
    events = [(T0 - int(rng.integers(9000)), rng.choice(ids), rng.choice(ids, 3).tolist()) for _ in range(900)]
    pipeline.live.trends.add(batch_of([(time_s, str(item), before) for time_s, item, before in events]))
    pipeline.live.catch_up()
    return pipeline


def on_cpu_tensors(pipeline, bundle, device="cpu"):
    """Has the GPU's code run the pipeline's jobs. A failure is raised, where a service would turn to the CPU."""
    link = CardLink(pipeline, in_this_process(device), bundle)
    pipeline.ranker.run = lambda job: link.start(job).result()
    return pipeline


def live_pipeline(retriever, bundle, tmp_path_factory, **policy):
    rng = np.random.default_rng(0)
    if retriever == "indexed":
        write_with_items(bundle, bundle.catalog, bundle.tables, out := tmp_path_factory.mktemp("indexed") / "bundle", 0)
        bundle = open_bundle(out)
    pipeline = Pipeline.of(with_counts(bundle, **policy))
    if retriever == "device":
        on_cpu_tensors(pipeline, bundle)
    return fill(pipeline, rng)


def batch_of(events):
    """Each event is (time_s, item, the items before it), and may end with whether a token sent it."""
    return CountBatch.of([CountedEvent(*event) for event in events])


def similar_to(pipeline, item, k=10, **fields):
    request = RecommendRequest(None, 0, k, strategy="similar", items=[item], **fields)
    ((row,),) = pipeline.recommend([request], pipeline.runtime.blank, [NO_HISTORY])
    return row.items
