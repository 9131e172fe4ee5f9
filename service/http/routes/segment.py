"""The routes of Segment's and RudderStack's protocol. Their SDKs drop or resend a batch on any status but 200."""

import base64
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import Body, HTTPException

from splitrec.model import segment
from splitrec.model.segment import Meaning, Track, UnusableError
from splitrec.service import metrics
from splitrec.service.http import examples
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routing import fast_path, guarded_router, ready_engine, writing_engine
from splitrec.service.http.token_rules import objection_to
from splitrec.service.http.tokens import MAX_TOKEN_EVENTS
from splitrec.service.intake import Intake, events_of
from splitrec.service.requests.schemas import check_batch_size
from splitrec.service.responses import MessagesReply, Refusal

router = guarded_router(None)  # a key may be in the body, so the route checks it

_CALLS = ("batch", "track", "identify", "alias", "page", "screen", "group")
_DOCS = examples.docs(examples.MESSAGES_REPLY, 401, 403, 429, 503, body=examples.MESSAGES)
_UNCHECKED_BYTES = 2**19  # Segment's own limit, for a body that is read before its key is known


async def _read(request: LimitedRequest) -> tuple[LimitedRequest, object]:
    request.takes_nan = True  # Python's SDKs send it for a missing price, which must not cost the whole batch
    key = _key_in(request.raw_headers.get(b"authorization", b""))
    if key or not request.api_keys.is_locked:
        request.is_public = _is_public(request, key)
        return request, await request.load()
    request.most_bytes = _UNCHECKED_BYTES
    body = await request.load()
    request.is_public = _is_public(request, str(body.get("writeKey")).encode() if isinstance(body, dict) else b"")
    return request, body


@fast_path(_read)
async def take_messages(request: LimitedRequest, body: Annotated[Any, Body()]) -> MessagesReply:
    """Take one message, an array of them or a `batch`. One that cannot be used is counted, and the others are stored.

    Scope: `write` or `public`, as the user name of Basic authentication or as `writeKey` in the body.
    """
    engine = await (ready_engine if request.is_public else writing_engine)(request)
    engine.ingestion.check_room()
    messages = _messages_in(body, request.scope["path"].rpartition("/")[2])
    if request.is_public and len(messages) > MAX_TOKEN_EVENTS:
        raise HTTPException(413, f"with a public key, a request may have at most {MAX_TOKEN_EVENTS} messages")
    found = await request.pacer.in_groups(messages, partial(_meanings, request))
    meanings = [meaning for meaning in found if not isinstance(meaning, Refusal)]
    if request.is_public:
        for user, count in Counter(meaning.user for meaning in meanings).items():
            request.rate_limit.take(user, count)
    await (intake := Intake(engine, is_trusted=not request.is_public)).take(meanings)
    refused = [meaning for meaning in found if isinstance(meaning, Refusal)]
    for cause, count in Counter(refusal.cause for refusal in refused).items():
        metrics.MESSAGES_REFUSED.labels(cause).inc(count)
        engine.tracker.note_outcomes(cause, count, engine.tracker.now_us())
    counts = intake.statuses
    totals = counts["allocated"] + counts["stored"], intake.unusable, counts["duplicate"], counts["expired"]
    return request.with_warnings(MessagesReply(True, *totals, refused, intake.warnings))


for _call in _CALLS:
    router.post(f"/v1/{_call}", name=f"{_call}_call", **_DOCS)(take_messages)
    router.post(f"/v1/{_call[0]}", include_in_schema=False)(take_messages)  # as analytics.js calls it


def _key_in(authorization: bytes) -> bytes:
    scheme, _, key = authorization.partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return base64.b64decode(key).removesuffix(b":")
    return key.strip()


def _is_public(request: LimitedRequest, key: bytes) -> bool:
    if not request.api_keys.is_locked:
        return False
    scopes = request.api_keys.scopes_of(key)
    if not scopes:
        raise HTTPException(401, "send a write key as the user name of Basic authentication, or as `writeKey`")
    if "public" in scopes:
        return True
    if scopes == ["read"]:
        raise HTTPException(403, "this route needs a key with the scope 'write' or 'public'")
    if b"origin" in request.raw_headers:
        raise HTTPException(403, "anyone can read a page's key. Replace this one, and use one of --public-keys")
    return False


def _messages_in(body: Any, call: str) -> list[Any]:
    """A message takes what it lacks from its batch, and its type from the route."""
    shared = {"type": next((name for name in _CALLS[1:] if name.startswith(call)), None)}
    if isinstance(body, dict) and isinstance(body.get("batch"), list):
        shared |= {name: body[name] for name in ("sentAt", "context") if name in body}
        body = body["batch"]
    check_batch_size(messages := body if isinstance(body, list) else [body])
    return [shared | message if isinstance(message, dict) else message for message in messages]


def _meanings(request: LimitedRequest, messages: Sequence[Any], start: int) -> list[Meaning | Refusal]:
    engine, found = request.engine, list[Meaning | Refusal]()
    now_us, item_key = engine.now_us(), engine.settings.segment_item_key
    latest_us = engine.latest_us()
    for position, message in enumerate(messages, start):
        try:
            meaning = segment.meaning_of(message, (item_key,) if item_key else segment.ITEM_KEYS, now_us)
            if isinstance(meaning, Track) and (meaning.time_us or 0) > latest_us:
                raise UnusableError("bad_time")
            if request.is_public and not _may_be_public(meaning, request):
                raise UnusableError("not_allowed")
            found.append(meaning)
        except UnusableError as error:
            found.append(Refusal(position, error.cause))
    return found


def _may_be_public(meaning: Meaning, request: LimitedRequest) -> bool:
    """Whoever has a public key can name any user, so they may add only what a token may."""
    if not isinstance(meaning, Track) or len(meaning.lines) > MAX_TOKEN_EVENTS:
        return False
    return not any(objection_to(event, request.engine) for event in events_of(meaning))
