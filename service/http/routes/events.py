"""The routes that take events and impressions."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Annotated, TypeVar

from fastapi import Header, HTTPException
from pydantic import TypeAdapter

from splitrec.model.ids import MAX_ID_LENGTH
from splitrec.service.event_notes import note_events
from splitrec.service.events import IncomingEvent
from splitrec.service.history.outcomes import warnings_of
from splitrec.service.http import examples
from splitrec.service.http.errors import validated
from splitrec.service.http.request import LimitedRequest
from splitrec.service.http.routing import fast_path, guarded_router, ready_engine, takes_tokens, writing_engine
from splitrec.service.http.token_rules import checked_events
from splitrec.service.http.tokens import MAX_TOKEN_EVENTS
from splitrec.service.low_priority import GROUP_SIZE
from splitrec.service.profiles.from_events import store_events
from splitrec.service.profiles.impressions import IncomingList
from splitrec.service.requests.impressions import ShownBatch, ShownItems, ShownLists
from splitrec.service.requests.schemas import EventBatch, EventColumns, Events, UserEvent
from splitrec.service.responses import EventResult, EventsReply, ImportReply, ImpressionsReply

router = guarded_router("write")

Entry = TypeVar("Entry")
IdempotencyKey = Annotated[str, Header(alias="Idempotency-Key", max_length=MAX_ID_LENGTH)]
_EVENTS: TypeAdapter[list[UserEvent]] = TypeAdapter(Events)
_LISTS: TypeAdapter[list[ShownItems]] = TypeAdapter(ShownLists)
_COLUMNS = TypeAdapter(EventColumns)
_KEY: TypeAdapter[str] = TypeAdapter(IdempotencyKey)


async def _read_batch(
    shape: TypeAdapter[list[Entry]], request: LimitedRequest
) -> tuple[LimitedRequest, list[Entry], str]:
    engine = await (ready_engine if request.grant else writing_engine)(request)
    key = request.raw_headers.get(b"idempotency-key", b"").decode("latin-1")
    key = key and validated(_KEY, key, "header", "idempotency-key")
    engine.ingestion.check_room()
    return request, await request.load_batch(shape, engine.latest_us()), key


@router.post("/events", **examples.docs(examples.EVENTS_REPLY, body=examples.EVENTS))
@fast_path(partial(_read_batch, _EVENTS))
@takes_tokens
async def send_events(request: LimitedRequest, events: EventBatch, key: IdempotencyKey = "") -> EventsReply:
    """Store events. After a 503, send the whole request again."""

    def with_ids(group: Sequence[UserEvent], start: int) -> list[IncomingEvent]:
        return [event.incoming(event.user, key, position) for position, event in enumerate(group, start)]

    engine = request.engine
    incoming = await request.pacer.in_groups(events, with_ids)
    if request.grant:
        incoming = _from_token(request, incoming)
    outcomes = await store_events(engine, engine.ingestion.ingest, incoming, (event.recommendation for event in events))
    await note_events(engine, incoming, (event.recommendation for event in events), outcomes)
    results = [
        EventResult(outcome.status, outcome.assignment.thread, outcome.assignment.opened)
        if outcome.assignment
        else EventResult(outcome.status, None, False)
        for outcome in outcomes
    ]
    statuses = [result.status for result in results]
    duplicates, expired = statuses.count("duplicate"), statuses.count("expired")
    accepted = len(results) - duplicates - expired
    reply = EventsReply(accepted, duplicates, expired, engine.bundle.id, results, warnings_of(outcomes))
    return request.with_warnings(reply)


def _from_token(request: LimitedRequest, events: Sequence[IncomingEvent]) -> list[IncomingEvent]:
    _check_users(request, [event.user for event in events], "events")
    checked = checked_events(events, request.engine)
    if events:
        request.check_user(events[0].user, len(events))
    return checked


def _check_users(request: LimitedRequest, users: Sequence[str], noun: str) -> None:
    if len(users) > MAX_TOKEN_EVENTS:
        raise HTTPException(413, f"with a token, a request may have at most {MAX_TOKEN_EVENTS} {noun}")
    for user in users:
        request.check_user(user)


async def _read_columns(request: LimitedRequest) -> tuple[LimitedRequest, EventColumns]:
    engine = await writing_engine(request)
    return request, await request.load_table(_COLUMNS, engine.latest_us())


@router.post("/events/import", **examples.docs(examples.IMPORT_REPLY, body=examples.COLUMNS))
@fast_path(_read_columns)
async def import_events(request: LimitedRequest, columns: EventColumns) -> ImportReply:
    """Store past events in bulk, as `POST /events` would. States are built when first needed. Safe to repeat."""
    engine, events = request.engine, list[IncomingEvent]()
    for start in range(0, len(columns.user), GROUP_SIZE):
        await engine.import_pacer.wait()
        events += columns.incoming(start, start + GROUP_SIZE)
    outcomes = await store_events(engine, engine.ingestion.import_events, events, repeat(None))
    await engine.import_pacer.wait()
    await note_events(engine, events, repeat(None), outcomes, is_live=False)
    counts, warnings = Counter(map(attrgetter("status"), outcomes)), warnings_of(outcomes)
    await engine.import_pacer.wait()  # freeing the events is a step too
    unusable = counts["stored"] - sum(map(attrgetter("is_archived"), outcomes))
    totals = counts["allocated"] + counts["stored"], unusable, counts["duplicate"], counts["expired"]
    return request.with_warnings(ImportReply(*totals, engine.bundle.id, warnings))


@router.post("/impressions", **examples.docs(examples.IMPRESSIONS_REPLY, body=examples.IMPRESSIONS))
@fast_path(partial(_read_batch, _LISTS))
@takes_tokens
async def send_impressions(request: LimitedRequest, lists: ShownBatch, key: IdempotencyKey = "") -> ImpressionsReply:
    """Report lists that were shown. After a 503, send the whole request again."""

    def with_ids(group: Sequence[ShownItems], start: int) -> list[IncomingList]:
        return [IncomingList(shown.user, shown.impression(key, at)) for at, shown in enumerate(group, start)]

    incoming = await request.pacer.in_groups(lists, with_ids)
    if request.grant and incoming:
        _check_users(request, [shown.user for shown in incoming], "lists")
        request.check_user(incoming[0].user, len(incoming))
        incoming = [shown._replace(by_token=True) for shown in incoming]
    verdicts = await request.engine.impressions.add([shown for shown in incoming if shown.impression.items])
    duplicates, expired = verdicts.count("duplicate"), verdicts.count("expired")
    return request.with_warnings(ImpressionsReply(len(incoming) - duplicates - expired, duplicates, expired))
