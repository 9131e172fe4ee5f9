"""The pydantic types that many queries and bodies share."""

from typing import Annotated, Any

from fastapi import Path
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from splitrec.model.context_values import MAX_KEY_LENGTH, MAX_KEYS, MAX_VALUE_LENGTH, parse_changes, parse_context
from splitrec.model.event_types import MAX_VALUE
from splitrec.model.ids import MAX_ID_LENGTH, parse_id
from splitrec.model.times import parse_time

MAX_FIELDS = 100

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
Value = Annotated[
    float, Field(ge=-MAX_VALUE, le=MAX_VALUE, allow_inf_nan=False, description="A price, a rating or a duration")
]
_FLAT_OBJECT = {
    "type": "object",
    "maxProperties": MAX_KEYS,
    "propertyNames": {"minLength": 1, "maxLength": MAX_KEY_LENGTH},
    "additionalProperties": {"type": ["string", "integer", "null"], "maxLength": MAX_VALUE_LENGTH},
    "examples": [{"country": "DE", "device": "phone"}],
}
Context = Annotated[dict[str, str], PlainValidator(parse_context), WithJsonSchema(_FLAT_OBJECT)]
ContextChanges = Annotated[dict[str, str | None], PlainValidator(parse_changes), WithJsonSchema(_FLAT_OBJECT)]
UserInPath = Annotated[str, Path(min_length=1, max_length=MAX_ID_LENGTH, examples=["u1"])]
ItemInPath = Annotated[str, Path(min_length=1, max_length=MAX_ID_LENGTH, examples=["tent"])]


def list_field(limit: int, description: str) -> Any:
    return Field(default_factory=list, max_length=limit, fail_fast=True, description=description)


class StrictBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, value: object) -> object:
        """Refuses a huge object early, as each unknown field would cost an error of its own."""
        if isinstance(value, dict) and len(value) > MAX_FIELDS:
            raise ValueError(f"has more than {MAX_FIELDS} fields")
        return value
