"""The routes that describe the service itself."""

import asyncio
from typing import cast

from fastapi import Depends
from fastapi.responses import PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from splitrec.model.times import SECOND_US
from splitrec.service.experiments.days import read_days
from splitrec.service.experiments.reports import DeploymentDay
from splitrec.service.experiments.schemas import USUAL_DAYS, DayCount
from splitrec.service.experiments.totals import DEPLOYMENT
from splitrec.service.http import examples
from splitrec.service.http.admission import SCRAPES
from splitrec.service.http.errors import invalid
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routing import CurrentEngine, ReadyEngine, admitted_apart, guarded_router
from splitrec.service.metrics import exposition
from splitrec.service.responses import HealthReply, ModelReply
from splitrec.service.runs import RETRAININGS, SYNCS, Retraining, Sync

router, admin_router, open_router = guarded_router("read"), guarded_router("admin"), guarded_router(None)


@router.get("/model", **examples.docs(examples.MODEL))
async def model(engine: CurrentEngine) -> ModelReply:
    """The bundle that is being served."""
    bundle = engine.bundle
    settings, training = bundle.manifest.settings.model_dump(), dict(bundle.manifest.training)
    validation = training.pop("validation", {})
    return ModelReply(
        id=bundle.id,
        device=engine.device,
        items=len(bundle.catalog),
        size_bytes=bundle.size_bytes,
        settings=settings,
        training=training,
        validation=validation,
        live_items=len(engine.pipeline.catalog.live_items.row_of),
        roles={str(role): names for role, names in engine.roles.listed().items()},
        retention_s=engine.store.retention_s,
    )


class StatsReply(BaseModel):
    days: list[DeploymentDay]
    retrainings: list[Retraining]
    syncs: list[Sync]


@admin_router.get("/stats", **examples.docs(examples.STATS, 422))
async def stats(engine: CurrentEngine, days: DayCount = USUAL_DAYS) -> StatsReply:
    """The whole deployment's figures for each day, the oldest first, and the last 60 runs of each job."""
    await engine.tracker.try_flush()
    found = await read_days(engine.store, DEPLOYMENT, days, engine.tracker.now_us())
    retrainings, syncs = await RETRAININGS.read(engine.store), await SYNCS.read(engine.store)
    return StatsReply(days=cast(list[DeploymentDay], found), retrainings=retrainings, syncs=syncs)


@admin_router.post("/syncs", **examples.docs(examples.SYNC, body=examples.SYNC))
async def report_sync(engine: CurrentEngine, sync: Sync) -> Sync:
    """Note how a sync of the catalog went, for `GET /stats`. `import --replace` does so itself. Safe to repeat."""
    if sync.started_at.timestamp() * SECOND_US > engine.latest_us():
        raise invalid(["body", "started_at"], "is in the future", "value_error")
    await SYNCS.record(engine.store, sync)
    return sync


@open_router.head("/health/live", include_in_schema=False)
@open_router.get("/health/live", **examples.docs(examples.HEALTH))
async def live(engine: CurrentEngine) -> HealthReply:
    """200 while the worker runs, whatever the store does."""
    return HealthReply(engine.bundle.id)


async def _check_store(engine: CurrentEngine) -> None:
    await engine.store.check()


@open_router.head("/health/ready", dependencies=[Depends(_check_store)], include_in_schema=False)
@open_router.get("/health/ready", dependencies=[Depends(_check_store)], **examples.docs(examples.HEALTH, 503))
async def ready(engine: ReadyEngine) -> HealthReply:
    """200 while the worker has a warm model and the catalog, and the store answers."""
    return HealthReply(engine.bundle.id)


@router.head("/metrics", include_in_schema=False)
@router.get("/metrics", response_class=Response, responses={200: examples.METRICS})
@admitted_apart
async def metrics(request: LimitedRequest) -> PlainTextResponse:
    """Prometheus metrics, for all of this server's workers together."""
    await request.queue_for(SCRAPES)
    return PlainTextResponse(await asyncio.to_thread(exposition), media_type=CONTENT_TYPE_PLAIN_0_0_4)
