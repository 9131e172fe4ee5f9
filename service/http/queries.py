"""Reading a request for recommendations. FastAPI's own reading of these parameters costs as much as the scoring."""

from typing import Any, Self
from urllib.parse import parse_qsl

from fastapi import Request
from pydantic import BaseModel, Field, ValidationError, model_validator

from model.ids import MAX_ID_LENGTH
from service.http.requests import Id, Time, invalid, too_long
from service.recommend import Ask
from service.scoring.base import MAX_RANK
from service.selections import MAX_CATEGORIES, MAX_EXCLUDED


class _Query(BaseModel):
    k: int = Field(10, ge=1, le=MAX_RANK, description="How many items")
    offset: int = Field(0, ge=0, description=f"How many to skip. With k, at most {MAX_RANK}")
    at: Time | None = Field(None, description="The time to recommend for; now by default")
    include_seen: bool = Field(False, description="Whether items in the history may be recommended")
    exclude: tuple[Id, ...] = Field((), max_length=MAX_EXCLUDED, description="Items to leave out")
    category: tuple[str, ...] = Field((), max_length=MAX_CATEGORIES, description="Only items with one of these")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.k + self.offset > MAX_RANK:
            raise ValueError(f"k and offset may add up to at most {MAX_RANK}")
        return self


_USER = {"type": "string", "maxLength": MAX_ID_LENGTH}
ASK_PARAMETERS = [
    {"name": "user", "in": "path", "required": True, "schema": _USER, "description": "Percent-encoded"},
    *(
        {"name": name, "in": "query", "schema": schema, "description": schema["description"]}
        for name, schema in _Query.model_json_schema()["properties"].items()
    ),
]


def read_ask(request: Request, now_us: int) -> Ask:
    user = request.scope["path_params"]["user"]
    if len(user) > MAX_ID_LENGTH:
        raise too_long("path", "user")
    fields: dict[str, Any] = {}
    for name, value in parse_qsl(request.scope["query_string"].decode("latin-1"), keep_blank_values=True):
        if name in ("exclude", "category"):
            fields.setdefault(name, []).append(value)
        else:
            fields[name] = value
    try:
        query = _Query.model_validate(fields)
    except ValidationError as error:
        raise invalid(error, "query") from None
    return Ask(user, query.at or now_us, query.k, query.offset, query.include_seen, query.exclude, query.category)
