"""The outcomes of the latest retrainings. The job writes them to the store, and workers report them."""

import logging
from collections.abc import Callable
from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from splitrec.service import metrics
from splitrec.service.log_config import log
from splitrec.service.stores.base import Document, Store, retry_on_conflict

Verdict = Literal["running", "published", "not_better", "too_few_events", "failed"]

_KEPT = 60


class Retraining(BaseModel):
    started_at: datetime
    ended_at: datetime | None = None
    verdict: Verdict = "running"
    message: str = ""
    start: Literal["afresh", "warm"] | None = None
    reason: str = Field("", description="Why it started so")
    model: str | None = Field(None, description="The model that it trained")
    serving: str | None = Field(None, description="The model that was serving")
    users: int | None = Field(None, description="On whose events the two were compared")
    ndcg: float | None = Field(None, description="Its NDCG@50")
    serving_ndcg: float | None = None
    margin: float | None = Field(None, description="The two may be this far apart by chance")


_RUNS = TypeAdapter(list[Retraining])


async def read_retrainings(store: Store) -> list[Retraining]:
    """The newest first."""
    return _unpack((await store.read_document("retrainings")).packed)


async def record_retraining(store: Store, run: Retraining) -> None:
    """Adds a run, or replaces what was recorded of it. An earlier one that is still running must have been killed."""

    def changed(runs: list[Retraining]) -> list[Retraining]:
        others = [_as_killed(own, run) for own in runs if own.started_at != run.started_at]
        return sorted([run, *others], key=lambda own: own.started_at, reverse=True)[:_KEPT]

    await _change(store, changed)


class RetrainingMetrics:
    """Keeps a worker's gauges in step with the store."""

    def __init__(self, store: Store) -> None:
        self._store, self._stamp = store, b""
        for verdict in get_args(Verdict):
            metrics.RETRAINED_AT.labels(verdict).set(0)

    async def sync(self) -> None:
        stamp, packed = await self._store.read_document("retrainings", self._stamp)
        if stamp == self._stamp:
            return
        self._stamp, runs = stamp, _unpack(packed)
        for verdict in get_args(Verdict):
            times_s = [(run.ended_at or run.started_at).timestamp() for run in runs if run.verdict == verdict]
            metrics.RETRAINED_AT.labels(verdict).set(max(times_s, default=0))


def _as_killed(run: Retraining, later: Retraining) -> Retraining:
    if run.verdict != "running" or run.started_at > later.started_at:
        return run
    message = "it had not ended when the next run began. It may have run out of memory"
    return run.model_copy(update={"verdict": "failed", "message": message})


async def _change(store: Store, change: Callable[[list[Retraining]], list[Retraining]]) -> None:
    async def attempt() -> bool | None:
        stamp, packed = await store.read_document("retrainings")
        document = Document.of(_RUNS.dump_json(change(_unpack(packed))))
        return await store.write_document("retrainings", stamp, document) or None

    await retry_on_conflict(attempt)


def _unpack(packed: bytes) -> list[Retraining]:
    try:
        return _RUNS.validate_json(packed or b"[]")
    except ValidationError:
        log(logging.ERROR, "the stored outcomes of retrainings are damaged, so they start anew")
        return []
