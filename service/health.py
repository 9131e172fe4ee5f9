"""What is wrong with the service, and what to do about it, in words for the person who runs it."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from splitrec.model.times import DAY_US, parse_time
from splitrec.service import metrics
from splitrec.service.engine import Engine
from splitrec.service.errors import UnavailableError
from splitrec.service.experiments.reports import DeploymentDay
from splitrec.service.runs import Retraining, Sync
from splitrec.service.stores.base import Document

_STALE_DAYS = 7  # as in deploy/monitoring/alerts.yml
_TOLERATED = 0.1  # the share of a day's events that may be lost or unusable
_ADVICE = {
    "wrong_key": "had no valid key or token. Check the sender's",
    "invalid": "were invalid. Each reply says which field is wrong",
    "over_rate": "were over a token's rate. Send fewer, or raise --token-rate",
    "unavailable": "came while the service was overloaded or its store was failing. The log says which",
}


@dataclass
class Trouble:
    problem: str
    advice: str


def unreadable(error: UnavailableError) -> Trouble:
    return Trouble(f"Lists and events fail: {error}.", "Start the store, or mend its address.")


async def troubles_of_store(engine: Engine) -> list[Trouble]:
    """A store that is full or locked still answers, so this writes to it."""
    try:
        stamp, _ = await engine.store.read_document("probe")
        await engine.store.write_document("probe", stamp, Document.of(b"{}"))
    except UnavailableError as error:
        advice = "If Redis is full, raise its maxmemory. If SQLite is locked, end the program that holds the lock."
        return [Trouble(f"Events cannot be stored: {str(error).rstrip('.')}.", advice)]
    return []


async def troubles_of_model(engine: Engine) -> list[Trouble]:
    found = []
    if behind := await asyncio.to_thread(metrics.workers_behind):
        found.append(Trouble(f"Workers that could not load the newest model: {behind}.", "The log says why."))
    last_event = engine.bundle.manifest.training.get("last_event")
    if last_event and (days := (engine.now_us() - parse_time(last_event)) // DAY_US) >= _STALE_DAYS:
        problem = f"The model is stale: the newest event that it has learned from is {days:,} days old."
        found.append(Trouble(problem, "Send new events, and run `splitrec retrain` every night."))
    return found


def troubles_of_jobs(retrainings: Sequence[Retraining], syncs: Sequence[Sync]) -> Iterator[Trouble]:
    if retrainings and retrainings[0].verdict == "failed":
        yield Trouble(f"The last retraining failed: {retrainings[0].message}.", "Mend that, and run it again.")
    if syncs and syncs[0].verdict == "failed":
        yield Trouble(f"The last catalog sync failed: {syncs[0].message}.", "Mend that, and run it again.")
    if syncs and syncs[0].verdict == "refused":
        advice = "Check the feed. If it is right, sync it with --force."
        yield Trouble(f"The last catalog sync changed nothing: {syncs[0].message}.", advice)


def troubles_of_events(today: DeploymentDay, has_catalog: bool) -> Iterator[Trouble]:
    """With no catalog, the events themselves name the items."""
    arrived = sum(today.events.values())
    for cause, count in today.failed_requests.items():
        if count > _TOLERATED * arrived:
            yield Trouble(f"Requests with events that failed today: {count:,}.", f"They {_ADVICE[cause]}.")
    if has_catalog and today.unknown_items > _TOLERATED * arrived:
        problem = f"{today.unknown_items:,} of today's {arrived:,} events named an item that was not in the catalog."
        yield Trouble(problem, "Check that events and the catalog use the same ids, or send the missing items.")
    if (refused := sum(today.refused.values()) - today.refused["no_item"]) > _TOLERATED * arrived:
        yield Trouble(f"Segment's messages that were unusable today: {refused:,}.", "The causes are listed below.")
    if not arrived and today.refused["no_item"]:
        advice = "If your messages name it by another property, give `serve` --segment-item-key."
        yield Trouble("None of today's messages from Segment named a product.", advice)
