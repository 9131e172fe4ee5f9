"""Routes that write, show, join and erase users' histories."""

from typing import Annotated

from fastapi import HTTPException
from pydantic import Field, TypeAdapter

from model.times import SECOND_US
from service.http.call import MAX_BATCH, Call
from service.http.operations import operation
from service.http.shapes import Merge, ThreadsBody, ThreadsQuery, UserEvent
from service.merge import merge_users
from service.replies import DeleteReply, EventResult, EventsReply, MergeReply, ThreadsReply
from service.threads import describe_threads

_EVENTS: TypeAdapter[list[UserEvent]] = TypeAdapter(
    Annotated[list[UserEvent], Field(max_length=MAX_BATCH, fail_fast=True)]
)
_THREADS, _MERGE = TypeAdapter(ThreadsBody), TypeAdapter(Merge)


@operation("POST /events", "write", body=_EVENTS, headers=["Idempotency-Key"])
async def send_events(call: Call) -> EventsReply:
    """Store events. After a 503, send the whole request again."""
    backend, key = call.backend, call.header("idempotency-key")
    backend.ingestion.check_room()
    events = [
        event.incoming(event.user, key, position)
        for position, event in enumerate(
            await call.batch(_EVENTS, latest_us=backend.now_us() + backend.settings.max_future_s * SECOND_US)
        )
    ]
    results = [
        EventResult(status, placed.thread, placed.opened) if placed else EventResult(status, None, False)
        for status, placed in await backend.ingestion.ingest(events)
    ]
    statuses = [result.status for result in results]
    duplicates, expired = statuses.count("duplicate"), statuses.count("expired")
    return EventsReply(len(results) - duplicates - expired, duplicates, expired, backend.bundle.id, results)


@operation("GET /threads/{user}", "admin", query=ThreadsQuery)
async def threads(call: Call) -> ThreadsReply:
    """The user's history, split into interest threads."""
    backend, user, query = call.backend, call.path("user"), call.query(ThreadsQuery)
    return describe_threads(backend, user, await backend.replays.replay(user), query.explain)


@operation("POST /threads", "admin", body=_THREADS)
async def threads_by_body(call: Call) -> ThreadsReply:
    """The threads of a user or an anonymous visitor."""
    backend, body = call.backend, await call.body(_THREADS)
    replay = await (backend.replays.replay(body.user) if body.user else backend.visit(body.visit()))
    return describe_threads(backend, body.user, replay, body.explain)


@operation("POST /users/merge", "admin", body=_MERGE, errors=[415])
async def merge(call: Call) -> MergeReply:
    """Move one user's events into another's history. Safe to repeat."""
    # Any web page can make a browser post plain text to a service that has no keys.
    if call.content_type != "application/json":
        raise HTTPException(415, "send 'Content-Type: application/json'")
    body = await call.body(_MERGE)
    return MergeReply(body.into, await merge_users(call.backend, body.source, body.into))


@operation("DELETE /users/{user}", "admin")
async def delete_user(call: Call) -> DeleteReply:
    """Erase the user's events and state. Safe to repeat."""
    user = call.path("user")
    await call.backend.store.delete(user)
    return DeleteReply(user)
