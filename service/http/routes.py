"""The routes. docs/api.md describes them."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Header, Path, Query, Request
from starlette.convertors import PathConvertor, register_url_convertor

from model.ids import MAX_ID_LENGTH
from model.times import SECOND_US
from service.backend import Backend
from service.http.requests import MAX_K, NDJSON, EventBody, Time, read_events
from service.ingest import ingest
from service.recommend import recommend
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


def _backend(request: Request) -> Backend:
    return request.state.backend


@router.post("/events", openapi_extra={"requestBody": _EVENTS_BODY})
async def post_events(
    request: Request, idempotency_key: Annotated[str | None, Header(max_length=MAX_ID_LENGTH)] = None
) -> EventsReply:
    """Store events. After a 503, send the whole request again."""
    backend = _backend(request)
    latest_us = backend.now_us() + backend.settings.max_future_s * SECOND_US
    outcomes = await ingest(backend, await read_events(request, idempotency_key, latest_us))
    counts = Counter(outcome.status for outcome in outcomes)
    return EventsReply(
        accepted=counts["allocated"] + counts["stored"],
        duplicates=counts["duplicate"],
        expired=counts["expired"],
        model=backend.bundle.id,
        results=[
            EventResult(
                status=status,
                thread=placed.thread if placed else None,
                new_thread=bool(placed and placed.opened),
            )
            for status, placed in outcomes
        ],
    )


@router.get("/recommend/{user:text}")
async def get_recommend(
    request: Request,
    user: User,
    k: Annotated[int, Query(ge=1, le=MAX_K)] = 10,
    at: Annotated[Time | None, Query(description="The time to recommend for; now by default")] = None,
    include_seen: bool = False,
) -> RecommendReply:
    """The user's best items, each with the interest that it serves."""
    backend = _backend(request)
    return await recommend(backend, user, k, at or backend.now_us(), include_seen)


@router.get("/threads/{user:text}")
async def get_threads(request: Request, user: User) -> ThreadsReply:
    """The user's history, split into interest threads."""
    return await describe_threads(_backend(request), user)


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
