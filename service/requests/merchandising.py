"""The pydantic types of attributes, filters, boosts, pins and caps. In a URL, each object is JSON text."""

from typing import Annotated, Any, cast

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
)
from pydantic_core import InitErrorDetails, PydanticCustomError, from_json

from splitrec.model.attributes import values
from splitrec.model.attributes.filters import MAX_CONDITIONS, Filter, FilterError, parse_filter
from splitrec.model.attributes.matching import Boost
from splitrec.model.errors import quoted
from splitrec.model.ids import parse_id
from splitrec.model.ranking.request import MAX_BOOSTS, MAX_CANDIDATES, MAX_CAPS, MAX_PINS, Pin
from splitrec.model.retrieval.search import MAX_RANK
from splitrec.service.requests.common import Context, Id, StrictBody, Value

MAX_FACTOR = 1e6


def _from_text(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return from_json(value, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"invalid JSON: {error}") from None


def _from_texts(value: object) -> object:
    """In a URL a list is a repeated parameter, and each may itself be a JSON list."""
    if not isinstance(value, list):
        return _from_text(value)
    parts = [_from_text(each) for each in value[: MAX_RANK + 1]]
    return [each for part in parts for each in (part if isinstance(part, list) else [part])]


def without_json_text(settings: dict[str, Any]) -> dict[str, Any]:
    """Valid settings, with each object that was given as JSON text in its decoded form."""
    found = settings | {name: _from_text(settings[name]) for name in settings.keys() & {"filter", "caps", "context"}}
    for name in settings.keys() & {"boosts", "pins"}:
        found[name] = list(map(without_json_text, cast(list[Any], _from_texts(settings[name]))))
    return found


def _parsed_filter(value: object) -> Filter:
    try:
        return parse_filter(_from_text(value))
    except FilterError as error:
        kind = PydanticCustomError("filter_invalid", "{problem}", {"problem": str(error)})
        problem = InitErrorDetails(type=kind, loc=error.place, input=None)
        raise ValidationError.from_exception_data("filter", [problem]) from None


_FILTER_HELP = (
    "Each key is an attribute, `category`, `group`, `item` or `added_at`, and all must hold. Its value is what that "
    "must equal, or an object of `$eq`, `$ne`, `$in`, `$nin`, `$gt`, `$gte`, `$lt`, `$lte` and `$exists`. `$and`, "
    '`$or` and `$not` combine filters. `{"$item": "price", "$times": 1.3}` and `{"$context": "country"}` stand for a '
    "value of the request's."
)
_FILTER_EXAMPLE = {"price": {"$lte": 50}, "$not": {"category": "Sale"}}

# Pydantic is not told that it holds a `Filter`, which it would describe as an array.
FilterJson = Annotated[
    Any,
    PlainValidator(_parsed_filter),
    WithJsonSchema({"type": "object", "x-help": _FILTER_HELP, "examples": [_FILTER_EXAMPLE]}),
]
FieldName = Annotated[str, Field(min_length=1, max_length=values.MAX_NAME_LENGTH)]


class BoostJson(StrictBody):
    filter: FilterJson
    factor: float = Field(ge=1 / MAX_FACTOR, le=MAX_FACTOR, description="It multiplies the odds of matching items")

    def parsed(self) -> Boost:
        return Boost(self.filter, self.factor)


class PinJson(StrictBody):
    item: Id
    position: int = Field(ge=1, le=MAX_RANK, description="Counted from 1, over all pages")

    def parsed(self) -> Pin:
        return Pin(self.item, self.position)


def _distinct(pins: list[PinJson]) -> list[PinJson]:
    for name in PinJson.model_fields:
        given = [getattr(pin, name) for pin in pins]
        if twice := [each for each in given if given.count(each) > 1]:
            raise ValueError(f"two pins have the {name} {quoted(twice[0])}")
    return pins


def _few_conditions(boosts: list[BoostJson]) -> list[BoostJson]:
    if sum(boost.filter.size for boost in boosts) > MAX_CONDITIONS:
        raise ValueError(f"the boosts' filters have at most {MAX_CONDITIONS} conditions together")
    return boosts


Boosts = Annotated[
    list[BoostJson],
    Field(max_length=MAX_BOOSTS, fail_fast=True),
    BeforeValidator(_from_texts),
    AfterValidator(_few_conditions),
]
Pins = Annotated[
    list[PinJson], Field(max_length=MAX_PINS, fail_fast=True), BeforeValidator(_from_texts), AfterValidator(_distinct)
]


def _at_most(limit: int) -> BeforeValidator:
    """Refuses a huge object before its entries are looked at."""

    def check(value: object) -> object:
        if isinstance(value, dict) and len(value) > limit:
            raise ValueError(f"has more than {limit} entries")
        return value

    return BeforeValidator(check)


Caps = Annotated[
    dict[FieldName, Annotated[int, Field(ge=1, strict=True)]], _at_most(MAX_CAPS), BeforeValidator(_from_text)
]

ContextJson = Annotated[Context, BeforeValidator(_from_text)]

Attributes = Annotated[
    dict[
        Annotated[str, AfterValidator(values.parse_name)],
        Annotated[
            Any,
            PlainValidator(lambda value: None if value is None else values.parse_value(value)),
            WithJsonSchema({"type": ["string", "number", "boolean", "array", "null"], "items": {"type": "string"}}),
        ],
    ],
    _at_most(values.MAX_ATTRIBUTES),
]


class Candidate(StrictBody):
    item: Id
    score: Value | None = Field(None, description="The caller's own, in any unit. Higher is better")


def _candidate(value: object) -> Candidate | str:
    return Candidate.model_validate(value) if isinstance(value, dict) else parse_id(value)


Candidates = Annotated[
    list[Annotated[Candidate | str, PlainValidator(_candidate, json_schema_input_type=Candidate | Id)]],
    Field(max_length=MAX_CANDIDATES, fail_fast=True),
]
