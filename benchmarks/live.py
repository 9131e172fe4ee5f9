"""Live replays, in process and over HTTP. docs/accuracy.md has the method."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import feature_groups
from benchmarks.results import Result
from harness.servers import Server, serving
from splitrec.model.arrays import Ints
from splitrec.model.bundle.bundle import open_bundle
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.settings import Settings
from splitrec.model.times import format_time
from splitrec.service.requests.schemas import MAX_BATCH
from splitrec.training.data.dataset import Dataset
from splitrec.training.data.splits import Split, live_start_us, split_at, split_for_test
from splitrec.training.evaluation import metrics
from splitrec.training.evaluation.live import evaluate_live, live_lists
from splitrec.training.evaluation.live_replay import CATCH_UP_EVENTS, in_time_order
from splitrec.training.export.onnx_export import exported_pipeline, write_bundle
from splitrec.training.train import known_by_then

_COUNTS_ARRIVE_S = 0.35
_HTTP_EVENTS = 1500


def replay(dataset: Dataset, settings: Settings, goals: Sequence[str], with_http: bool, with_groups: bool) -> Result:
    """What `evaluate --split live` gives, and then with the same model what `--goal` gives for each goal."""
    whole, items = dataset.histories, dataset.items
    live = split_for_test(whole, "live")
    started_s = time.process_time()
    fitting = feature_groups.KeepingExamples(live.early, settings, known_by_then(live.early, items))
    trained = fitting.run()
    result: Result = {"training_s": time.process_time() - started_s, "epochs": trained.report["epochs"], "goals": {}}
    result["replay"] = evaluate_live(exported_pipeline(trained), live, items, keep_seen=False).model_dump()
    if with_groups:
        result["features"] = feature_groups.measure(exported_pipeline(trained), live, items, fitting.examples)
    for goal in goals:
        split = split_at(whole, live_start_us(whole), with_repeats=True, goal=goal)
        found = evaluate_live(exported_pipeline(trained), split, dataset.items, keep_seen=True, goal=goal)
        result["goals"][goal] = found.model_dump()
    if with_http:
        with tempfile.TemporaryDirectory() as scratch:
            write_bundle(trained, bundle := Path(scratch, "bundle"))
            end_us = np.sort(whole.time_us)[len(live.early) + _HTTP_EVENTS]
            start = split_at(whole.where(whole.time_us < end_us).compacted(), live_start_us(whole))
            result["http"] = against_http(bundle, dataset, start, f"sqlite:///{scratch}/store.db")
    return result


def against_http(bundle: Path, dataset: Dataset, split: Split, store: str) -> Result:
    """Replays the same events in process and through a real server, and compares the lists."""
    own = [each.items for each in live_lists(Pipeline.of(open_bundle(bundle)), split, None, keep_seen=False)]
    with serving(bundle, store) as server:
        served = _served_lists(server, dataset, split)
    targets = split.whole.items[split.targets].tolist()
    ndcg = [metrics.means(metrics.target_ranks(lists, targets))[metrics.HEADLINE] for lists in (own, served)]
    shared = np.mean([np.isin(first, second).mean() for first, second in zip(own, served, strict=True)])
    return {"cases": len(targets), "in_process": ndcg[0], "over_http": ndcg[1], "shared_items": float(shared)}


def _served_lists(server: Server, dataset: Dataset, split: Split) -> list[Ints]:
    """The server counts within a quarter of a second, so it is given that long after every few events."""
    whole, (earlier, replayed) = split.whole, in_time_order(split)
    index, known = {item: at for at, item in enumerate(whole.item_ids)}, set(split.early.item_ids)
    lists, targets = {}, set(split.targets.tolist())

    def body(event: int) -> dict[str, Any]:
        user, item = whole.user_ids[whole.users[event]], whole.item_ids[whole.items[event]]
        kind, timestamp = dataset.log.types[whole.rows[event]], format_time(int(whole.time_us[event]))
        return {"user": user, "item": item, "timestamp": timestamp, "type": kind}

    for start in range(0, len(earlier), MAX_BATCH):
        rows = list(map(body, earlier[start : start + MAX_BATCH].tolist()))
        server.post("/events/import", json={name: [row[name] for row in rows] for name in rows[0]}).raise_for_status()
    time.sleep(10 * _COUNTS_ARRIVE_S)
    for number, event in enumerate(replayed.tolist(), 1):
        sent = body(event)
        if event in targets:
            asked = {"user": sent["user"], "at": format_time(split.asked_us(event))}
            items = server.post("/recommend", json=asked).raise_for_status().json()["items"]
            lists[event] = np.array([index.setdefault(each["item"], len(index)) for each in items])
        if sent["item"] not in known:
            known.add(sent["item"])
            server.put("/items", json={"item": sent["item"]}).raise_for_status()
        server.post("/events", json=sent).raise_for_status()
        if number % CATCH_UP_EVENTS == 0:
            time.sleep(_COUNTS_ARRIVE_S)
    return [lists[event] for event in split.targets.tolist()]
