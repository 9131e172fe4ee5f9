"""The routes. docs/api.md describes them."""

from typing import Annotated

import orjson
from fastapi import APIRouter, Path, Request, Response
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.routing import Route

from model.ids import MAX_ID_LENGTH
from model.times import SECOND_US
from service.backend import Backend
from service.http.queries import ASK_PARAMETERS, read_ask
from service.http.requests import NDJSON, EventBody, read_events
from service.replies import DeleteReply, EventResult, EventsReply, HealthReply, RecommendReply, ThreadsReply
from service.threads import describe_threads


class _AnyText(PathConvertor):
    """An id may hold slashes and newlines, which Starlette's own convertors do not match."""

    regex = r"[\s\S]+"


register_url_convertor("text", _AnyText())
router = APIRouter()

User = Annotated[str, Path(max_length=MAX_ID_LENGTH, description="The user's id, percent-encoded")]

_EVENT = EventBody.model_json_schema()
_EVENTS_BODY = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {"oneOf": [_EVENT, {"type": "array", "items": _EVENT}]},
            "example": [{"user": "u1", "item": "tent", "timestamp": "2026-01-05T10:00:00Z", "type": "view"}],
        },
        NDJSON: {"schema": {"type": "string", "description": "One event on each line"}},
    },
}
_IDEMPOTENCY_KEY = {"name": "Idempotency-Key", "in": "header", "schema": {"type": "string", "maxLength": MAX_ID_LENGTH}}
_EVENTS_REQUEST = {"requestBody": _EVENTS_BODY, "parameters": [_IDEMPOTENCY_KEY]}


def _backend(request: Request) -> Backend:
    return request.scope["state"]["backend"]


def _json(reply: EventsReply | RecommendReply | ThreadsReply) -> Response:
    return Response(orjson.dumps(reply), media_type="application/json")


@router.get("/recommend/{user:text}", response_model=RecommendReply, openapi_extra={"parameters": ASK_PARAMETERS})
async def get_recommend(request: Request) -> Response:
    """The user's best items, each with the interest that it serves."""
    backend = _backend(request)
    return _json(await backend.recommendations.recommend(read_ask(request, backend.now_us())))


@router.post("/events", response_model=EventsReply, openapi_extra=_EVENTS_REQUEST)
async def post_events(request: Request) -> Response:
    """Store events. After a 503, send the whole request again."""
    backend = _backend(request)
    latest_us = backend.now_us() + backend.settings.max_future_s * SECOND_US
    outcomes = await backend.ingestion.ingest(await read_events(request, latest_us))
    results = [
        EventResult(status, placed.thread, placed.opened) if placed else EventResult(status, None, False)
        for status, placed in outcomes
    ]
    statuses = [result.status for result in results]
    duplicates, expired = statuses.count("duplicate"), statuses.count("expired")
    return _json(EventsReply(len(results) - duplicates - expired, duplicates, expired, backend.bundle.id, results))


# The same two as plain routes, which spare a request FastAPI's search for parameters. They are matched first.
BUSIEST = [Route("/recommend/{user:text}", get_recommend), Route("/events", post_events, methods=["POST"])]


@router.get("/threads/{user:text}", response_model=ThreadsReply)
async def get_threads(request: Request, user: User) -> Response:
    """The user's history, split into interest threads."""
    return _json(await describe_threads(_backend(request), user))


@router.delete("/users/{user:text}")
async def delete_user(request: Request, user: User) -> DeleteReply:
    """Erase the user's events and state. Safe to repeat."""
    await _backend(request).store.delete(user)
    return DeleteReply(user=user)


@router.get("/health/live")
async def live(request: Request) -> HealthReply:
    """200 while the worker runs."""
    return HealthReply(model=_backend(request).bundle.id)


@router.get("/health/ready")
async def ready(request: Request) -> HealthReply:
    """200 while the store answers too."""
    backend = _backend(request)
    await backend.store.check()
    return HealthReply(model=backend.bundle.id)
