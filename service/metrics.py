"""Prometheus metrics. docs/operations.md says how to read them.

With several workers, each writes its values to a shared folder, and whichever is asked adds them up.
"""

import os
from pathlib import Path
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from splitrec.service.responses import Source

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_OWN = CollectorRegistry()
_MOST_NAMED_VARIANTS, _named_variants = 200, set[tuple[str, str]]()
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


def _counter(name: str, text: str, *labels: str) -> Counter:
    return Counter(f"splitrec_{name}", text, labels, registry=_OWN)


def _gauge(name: str, text: str, *labels: str) -> Gauge:
    return Gauge(f"splitrec_{name}", text, labels, registry=_OWN, multiprocess_mode="livesum")


def _histogram(name: str, text: str, label: str, buckets: tuple[float, ...]) -> Histogram:
    return Histogram(f"splitrec_{name}", text, [label], registry=_OWN, buckets=buckets)


REQUESTS = _counter("requests", "Requests answered", "route", "status")
REQUEST_SECONDS = _histogram("request_seconds", "Time to answer a request", "route", _SECONDS)
BATCH_SIZE = _histogram("batch_size", "Jobs that shared a batch", "queue", (1, 2, 4, 8, 16, 32, 64))
QUEUE_DEPTH = _gauge("queue_depth", "Users or requests waiting for a batch", "queue")
REPLAYS = _counter("replays", "Histories replayed", "cause")
DAMAGED_EVENTS = _counter("damaged_events", "Stored events that were skipped as unreadable, each time they were met")
STORE_ERRORS = _counter("store_errors", "Store operations that failed")
_EVENTS = _counter("events", "Events received, by what became of them", "outcome")
_OUTCOMES = (
    "joined_thread",
    "new_thread",
    "unknown_item",
    "ignored_type",
    "negative",
    "archived",
    "imported",
    "duplicate",
    "expired",
)
EVENTS_BY_OUTCOME = {outcome: _EVENTS.labels(outcome) for outcome in _OUTCOMES}
_IMPRESSIONS = _counter("impressions", "Lists that were reported as shown, by what became of them", "outcome")
IMPRESSIONS_BY_OUTCOME = {outcome: _IMPRESSIONS.labels(outcome) for outcome in ("stored", "duplicate", "expired")}
_RECOMMENDATIONS = _counter("recommendations", "Requests for recommendations, by their source", "source")
LISTS_BY_SOURCE = {source: _RECOMMENDATIONS.labels(source) for source in get_args(Source)}
BY_VARIANT = {
    name: _counter(f"scenario_{name}", text, "scenario", "variant")
    for name, text in {"lists": "Lists served", "clicks": "Events that name a list", "goals": "Goal events"}.items()
}
_UNNAMED_VARIANTS = {name: counter.labels("*", "*") for name, counter in BY_VARIANT.items()}
NOTES_DROPPED = _counter("notes_dropped", "Lists, clicks and goals that no result counts, as the store took too long")
MESSAGES_REFUSED = _counter("messages_refused", "Segment's messages that could not be used", "cause")
MODEL_WORKERS = _gauge("model_workers", "Workers that serve a model", "model")
LIVE_ITEMS = Gauge(
    "splitrec_live_items", "Items that the model lacks, and that are served", registry=_OWN, multiprocess_mode="livemax"
)
WORKERS_BEHIND = _gauge("workers_behind", "Workers that could not load the published model")
RETRAINED_AT = Gauge(
    "splitrec_retraining_timestamp_seconds",
    "When the latest retraining with each verdict ended, or began if it has not ended. 0 if there is none",
    ["verdict"],
    registry=_OWN,
    multiprocess_mode="livemax",
)
LEARNED_UNTIL = Gauge(
    "splitrec_model_last_event_timestamp_seconds",
    "The time of the newest event that the serving model has learned from. 0 with no model",
    registry=_OWN,
    multiprocess_mode="livemin",
)


def count_for_variant(name: str, scenario: str, variant: str, amount: float) -> None:
    """Scenarios come and go, and a series stays, so a worker names only the first so many variants that it meets."""
    if len(_named_variants) < _MOST_NAMED_VARIANTS:
        _named_variants.add((scenario, variant))
    is_named = (scenario, variant) in _named_variants
    (BY_VARIANT[name].labels(scenario, variant) if is_named else _UNNAMED_VARIANTS[name]).inc(amount)


def exposition() -> bytes:
    return generate_latest(_of_all_workers())


def workers_behind() -> int:
    """How many of this server's workers could not load the published model."""
    return round(_of_all_workers().get_sample_value("splitrec_workers_behind") or 0)


def _of_all_workers() -> CollectorRegistry:
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return _OWN
    for pid in {int(path.stem.rpartition("_")[2]) for path in Path(folder).glob("gauge_live*.db")}:
        if not _is_running(pid):
            multiprocess.mark_process_dead(pid)
    everyone = CollectorRegistry()
    multiprocess.MultiProcessCollector(everyone)
    return everyone


def _is_running(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    return True
