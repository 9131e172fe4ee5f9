"""The outcomes of the latest retrainings and catalog syncs, as the store keeps them."""

import logging
from datetime import datetime
from operator import attrgetter
from typing import Generic, Literal, TypeVar, get_args

from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter, ValidationError

from splitrec.service import metrics
from splitrec.service.log_config import log
from splitrec.service.stores.base import Document, DocumentName, Store, retry_on_conflict

Verdict = Literal["running", "published", "not_better", "too_few_events", "failed"]

LONGEST_MESSAGE = 300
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


class Sync(BaseModel, extra="forbid"):
    started_at: AwareDatetime = Field(description="A report with the same time replaces this one")
    verdict: Literal["running", "synced", "refused", "failed"] = Field(description="`refused` needed `--force`")
    message: str = Field("", max_length=LONGEST_MESSAGE)
    items: int = Field(0, ge=0, le=10**12, description="In the feed")
    new: int = Field(0, ge=0, le=10**12)
    changed: int = Field(0, ge=0, le=10**12)
    missing: int = Field(0, ge=0, le=10**12, description="Those that the feed has lost")


Run = TypeVar("Run", Retraining, Sync)


class RunLog(Generic[Run]):
    """The latest runs of one job, the newest first."""

    def __init__(self, name: DocumentName, shape: TypeAdapter[list[Run]]) -> None:
        self.name: DocumentName = name
        self._shape: TypeAdapter[list[Run]] = shape

    async def read(self, store: Store) -> list[Run]:
        return self.unpack((await store.read_document(self.name)).packed)

    async def record(self, store: Store, run: Run) -> None:
        """Adds a run, or replaces what was recorded of it."""

        async def attempt() -> bool | None:
            stamp, packed = await store.read_document(self.name)
            runs: list[Run] = [run]
            runs += (_as_killed(old, run) for old in self.unpack(packed) if old.started_at != run.started_at)
            runs.sort(key=attrgetter("started_at"), reverse=True)
            del runs[_KEPT:]
            return await store.write_document(self.name, stamp, Document.of(self._shape.dump_json(runs))) or None

        await retry_on_conflict(attempt)

    def unpack(self, packed: bytes) -> list[Run]:
        try:
            return self._shape.validate_json(packed or b"[]")
        except ValidationError:
            log(logging.ERROR, f"the stored outcomes of {self.name} are damaged, so they start anew")
            return []


RETRAININGS = RunLog("retrainings", TypeAdapter(list[Retraining]))
SYNCS = RunLog("syncs", TypeAdapter(list[Sync]))


class RetrainingMetrics:
    """Keeps a worker's gauges in step with the store."""

    def __init__(self, store: Store) -> None:
        self._store, self._stamp = store, b""
        for verdict in get_args(Verdict):
            metrics.RETRAINED_AT.labels(verdict).set(0)

    async def sync(self) -> None:
        stamp, packed = await self._store.read_document(RETRAININGS.name, self._stamp)
        if stamp == self._stamp:
            return
        self._stamp, runs = stamp, RETRAININGS.unpack(packed)
        for verdict in get_args(Verdict):
            times_s = [(run.ended_at or run.started_at).timestamp() for run in runs if run.verdict == verdict]
            metrics.RETRAINED_AT.labels(verdict).set(max(times_s, default=0))


def _as_killed(run: Run, later: Run) -> Run:
    """An earlier run that is still running must have been killed."""
    if run.verdict != "running" or run.started_at > later.started_at:
        return run
    message = "it had not ended when the next run began. It may have run out of memory"
    return run.model_copy(update={"verdict": "failed", "message": message})
