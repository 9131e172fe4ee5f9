"""Routes that describe the service itself."""

import asyncio

from fastapi import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from service.http.call import Call
from service.http.operations import operation
from service.metrics import exposition
from service.replies import HealthReply, ModelReply


@operation("GET /model", "read")
async def model(call: Call) -> ModelReply:
    """The bundle that is being served."""
    bundle, device = call.backend.bundle, call.backend.scorer.device
    settings, training = bundle.manifest.settings.model_dump(), dict(bundle.manifest.training)
    validation = training.pop("validation", {})
    return ModelReply(bundle.id, device, len(bundle.catalog), bundle.size_bytes, settings, training, validation)


@operation("GET /health/live", None)
async def live(call: Call) -> HealthReply:
    """200 while the worker runs, whatever the store does."""
    return HealthReply(call.backend.bundle.id)


@operation("GET /health/ready", None, errors=[503])
async def ready(call: Call) -> HealthReply:
    """200 while the worker has a warm model and the catalog, and the store answers."""
    await call.backend.store.check()
    return HealthReply(call.stocked.bundle.id)


@operation("GET /metrics", None)
async def metrics(_: Call) -> Response:
    """Prometheus metrics, for all of this server's workers together."""
    return Response(await asyncio.to_thread(exposition), media_type=CONTENT_TYPE_PLAIN_0_0_4)
