"""The routes that show, describe, merge and erase users."""

import asyncio
from functools import partial
from typing import Annotated

from fastapi import Depends, HTTPException, Query

from splitrec.service.history.rebuild import Replay
from splitrec.service.http import examples
from splitrec.service.http.admission import MERGES, THREADS
from splitrec.service.http.errors import invalid, json_response
from splitrec.service.http.request import JSON, LimitedRequest
from splitrec.service.http.routing import CurrentEngine, WritingEngine, guarded_router, takes_tokens
from splitrec.service.profiles.changes import TooManyAttributesError, change_attributes
from splitrec.service.requests.common import UserInPath
from splitrec.service.requests.list_requests import ThreadsBody, ThreadsQuery, UserOrVisitor
from splitrec.service.requests.schemas import Merge, UserChange
from splitrec.service.responses import AttributesReply, DeleteReply, MergeReply, ThreadsReply, UserReply
from splitrec.service.users.erasure import erase_user
from splitrec.service.users.merge import merge_users
from splitrec.service.users.threads import describe_threads
from splitrec.service.users.user_data import read_user

router, write_router = guarded_router("admin"), guarded_router("write")

_MAX_EVENTS_IN_A_STEP = 2000
_MERGE_COST = 10  # against a token's rate


@router.get("/threads/{user:text}", **examples.docs(examples.THREADS, 422))
async def threads(
    request: LimitedRequest, engine: CurrentEngine, user: UserInPath, query: Annotated[ThreadsQuery, Query()]
) -> ThreadsReply:
    """The user's history, split into interest threads."""
    await request.queue_for(THREADS, engine.store.node_of(user))
    return await described_threads(request, user, await engine.replays.replay(user), query.explain)


@router.post("/threads", **examples.docs(examples.THREADS, body=examples.VISIT))
async def threads_by_body(request: LimitedRequest, body: ThreadsBody) -> ThreadsReply:
    """The threads of a user or an anonymous visitor."""
    return await described_threads(request, body.user, await replay_of(request, body), body.explain)


async def replay_of(request: LimitedRequest, who: UserOrVisitor) -> Replay:
    engine = request.engine
    await request.queue_for(THREADS, engine.store.node_of(who.user or ""))
    return await (engine.replays.replay(who.user) if who.user else engine.visit(who.visit()))


async def described_threads(request: LimitedRequest, user: str | None, replay: Replay, explain: bool) -> ThreadsReply:
    """A history far beyond the usual `--history-limit` would hold the event loop too long, so a thread describes it."""
    describe = partial(describe_threads, request.engine, user, replay, explain)
    reply = await asyncio.to_thread(describe) if len(replay.events) > _MAX_EVENTS_IN_A_STEP else None
    await request.pacer.wait()
    return request.with_warnings(reply or describe())


async def _require_json(request: LimitedRequest) -> None:
    """Any web page can make a browser post plain text to a service that has no keys."""
    if request.content_type != JSON:
        raise HTTPException(415, f"send 'Content-Type: {JSON}'")


@router.post(
    "/users/merge", dependencies=[Depends(_require_json)], **examples.docs(examples.MERGED, body=examples.MERGE)
)
@takes_tokens
async def merge(request: LimitedRequest, engine: WritingEngine, body: Merge) -> MergeReply:
    """Move one user's events into another's history. Safe to repeat."""
    request.check_user(body.into, _MERGE_COST)
    if request.grant and body.source != request.grant.merge_from:
        raise HTTPException(403, "a token can merge only the user in its `merge_from`")
    await request.queue_for(MERGES, engine.store.node_of(body.into))
    return MergeReply(body.into, await merge_users(engine, body.source, body.into))


@router.get("/users/{user:text}", response_model=UserReply, **examples.docs(examples.USER, 422))
async def get_user(request: LimitedRequest, engine: CurrentEngine, user: UserInPath) -> object:
    """All that is stored about the user. For one who is unknown, the lists are empty."""
    await request.queue_for(THREADS, engine.store.node_of(user))
    await engine.tracker.try_flush()
    return json_response(request.with_warnings(await read_user(engine.store, engine.tracker.scenarios, user)))


@write_router.put("/users/{user:text}", **examples.docs(examples.ATTRIBUTES, body=examples.USER_CHANGE))
async def put_user(engine: WritingEngine, user: UserInPath, body: UserChange) -> AttributesReply:
    """Set some of the user's attributes, which are the defaults of their `context`."""
    try:
        return AttributesReply(user, dict(await change_attributes(engine.store, user, body.attributes)))
    except TooManyAttributesError as error:
        raise invalid(["body", "attributes"], str(error), "value_error") from None


@router.delete("/users/{user:text}", **examples.docs(examples.DELETED, 422))
async def delete_user(request: LimitedRequest, engine: CurrentEngine, user: UserInPath) -> DeleteReply:
    """Erase all that is stored about the user. Events from before now stay out. Safe to repeat."""
    await request.queue_for(MERGES, engine.store.node_of(user))
    await erase_user(engine, user)
    return DeleteReply(user)
