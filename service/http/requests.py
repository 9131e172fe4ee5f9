"""Reading requests, within their limits."""

import secrets
from codecs import BOM_UTF8
from typing import Annotated, Any

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import (
    BaseModel,
    ConfigDict,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
)
from pydantic_core import from_json

from model.ids import MAX_ID_LENGTH, derived_id, parse_id, timed_event_id
from model.times import format_time, parse_time
from service.events import Incoming

MAX_BODY_BYTES = 4 * 2**20
MAX_EVENTS = 10_000
NDJSON = "application/x-ndjson"

Id = Annotated[
    str,
    PlainValidator(parse_id),
    WithJsonSchema({"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_ID_LENGTH}),
]
Time = Annotated[
    int,
    PlainValidator(parse_time),
    WithJsonSchema({"type": ["string", "number"], "description": "ISO 8601, or Unix seconds or milliseconds"}),
]


class EventBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    user: Id
    item: Id
    timestamp: Time | None = None
    id: Id | None = None
    type: Id | None = None

    @field_validator("timestamp")
    @classmethod
    def _not_in_the_future(cls, time_us: int | None, info: ValidationInfo) -> int | None:
        if time_us and info.context and time_us > info.context["latest_us"]:
            raise ValueError(f"{format_time(time_us)} is too far in the future")
        return time_us

    def event_id(self, idempotency_key: str | None, position: int) -> str:
        if self.id:
            return self.id
        if self.timestamp:
            return timed_event_id(self.item, self.type, self.timestamp)
        return derived_id(idempotency_key, position) if idempotency_key else secrets.token_hex(8)


_EVENTS = TypeAdapter(list[EventBody])


def invalid(error: ValidationError, part: str) -> RequestValidationError:
    problems = error.errors(include_url=False, include_input=False, include_context=False)
    return RequestValidationError([{**problem, "loc": (part, *problem["loc"])} for problem in problems])


def too_long(*location: str) -> RequestValidationError:
    problem = {"loc": location, "msg": f"is longer than {MAX_ID_LENGTH} characters", "type": "string_too_long"}
    return RequestValidationError([problem])


async def read_events(request: Request, latest_us: int) -> list[Incoming]:
    idempotency_key = request.headers.get("idempotency-key")
    if idempotency_key and len(idempotency_key) > MAX_ID_LENGTH:
        raise too_long("header", "idempotency-key")
    body = (await _read_body(request)).removeprefix(BOM_UTF8)
    if request.headers.get("content-type", "").lower().startswith(NDJSON):
        lines = [line for line in body.splitlines() if line.strip()]
        _check_count(lines)
        values = [_parse_json(line, "body", position) for position, line in enumerate(lines)]
    else:
        value = _parse_json(body, "body")
        values = value if isinstance(value, list) else [value]
        _check_count(values)
    try:
        events = _EVENTS.validate_python(values, context={"latest_us": latest_us})
    except ValidationError as error:
        raise invalid(error, "body") from None
    return [
        Incoming(event.user, event.event_id(idempotency_key, position), event.item, event.type, event.timestamp)
        for position, event in enumerate(events)
    ]


async def _read_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"a request body may be at most {MAX_BODY_BYTES // 2**20} MiB")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body)


def _check_count(events: list[Any]) -> None:
    if len(events) > MAX_EVENTS:
        raise HTTPException(413, f"a request may have at most {MAX_EVENTS:,} events")


def _parse_json(source: bytes, *location: str | int) -> Any:
    try:
        return from_json(source, allow_inf_nan=False)
    except ValueError as error:
        raise RequestValidationError(
            [{"loc": location, "msg": f"invalid JSON: {error}", "type": "json_invalid"}]
        ) from None
