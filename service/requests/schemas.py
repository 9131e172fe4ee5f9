"""The pydantic models of the bodies that change what is stored, with their limits."""

import secrets
from itertools import repeat
from typing import Annotated, Any, Self

from fastapi import Body, HTTPException
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    model_validator,
)

from splitrec.model.attributes.values import MAX_URL_LENGTH
from splitrec.model.ids import derived_id, timed_event_id
from splitrec.model.ranking.request import (
    MAX_CATEGORIES,
)
from splitrec.model.times import format_time
from splitrec.service.events import IncomingEvent, fields_of
from splitrec.service.requests.common import Context, ContextChanges, Id, StrictBody, Time, Value, list_field
from splitrec.service.requests.merchandising import (
    Attributes,
)

MAX_BATCH = 10_000  # events or items
MAX_TITLE_LENGTH = 4096


def _not_in_the_future(time_us: int, info: ValidationInfo) -> int:
    """The validation's context is the latest time that is allowed."""
    if info.context and time_us > info.context:
        raise ValueError(f"{format_time(time_us)} is too far in the future")
    return time_us


EventTime = Annotated[Time, AfterValidator(_not_in_the_future)]


def check_batch_size(values: list[Any]) -> None:
    if len(values) > MAX_BATCH:
        raise HTTPException(413, f"a request may have at most {MAX_BATCH:,} events or items")


def as_batch(value: object) -> list[Any]:
    """One object stands for a list of one."""
    values = value if isinstance(value, list) else [value]
    check_batch_size(values)
    return values


class VisitorEvent(StrictBody):
    item: Id
    timestamp: Time | None = None
    id: Id | None = None
    type: Id | None = None
    value: Value | None = None
    recommendation: Id | None = Field(None, description="The `id` of the list that led to this event")
    context: Context | None = Field(None, description="Such as the country or the device")

    def incoming(self, user: str, idempotency_key: str, position: int) -> IncomingEvent:
        if self.id:
            event_id = self.id
        elif self.timestamp:
            event_id = timed_event_id(self.item, self.type, self.timestamp)
        else:
            event_id = derived_id(idempotency_key, position) if idempotency_key else secrets.token_hex(8)
        return IncomingEvent(user, event_id, self.item, self.type, self.timestamp, fields_of(self.value, self.context))


class UserEvent(VisitorEvent):
    timestamp: EventTime | None = None
    user: Id


class ItemChange(StrictBody):
    """A field that is left out stays as it is."""

    item: Id
    title: Annotated[str, Field(max_length=MAX_TITLE_LENGTH)] | None = Field(None, description="Null clears it")
    categories: list[Id] = list_field(MAX_CATEGORIES, "They replace the item's")
    available: bool = Field(default_factory=lambda: True, description="False hides the item from every list")
    attributes: Attributes = Field(default_factory=dict, description="Merged key by key. Null removes a key")
    group: Id | None = Field(None, description="It joins the variants of a product. Null clears it")
    url: Annotated[str, Field(max_length=MAX_URL_LENGTH)] | None = None
    image: Annotated[str, Field(max_length=MAX_URL_LENGTH)] | None = None
    added_at: Time | None = Field(None, description="For `strategy=newest`. By default, when the item was first sent")
    deleted: bool = Field(default_factory=bool, description="True does what `DELETE /items/{item}` does")

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}


_FEW = Field(max_length=MAX_BATCH, fail_fast=True)
Events = Annotated[list[UserEvent], _FEW]
ItemChanges = Annotated[list[ItemChange], _FEW]
EventBatch = Annotated[Events, BeforeValidator(as_batch, Events | UserEvent), Body()]
ItemBatch = Annotated[ItemChanges, BeforeValidator(as_batch, ItemChanges | ItemChange), Body()]


class EventColumns(StrictBody):
    """Events as a table. Each column has one entry for each event."""

    user: Annotated[list[Id], _FEW]
    item: Annotated[list[Id], _FEW]
    timestamp: Annotated[list[EventTime], _FEW]
    id: Annotated[list[Id | None], _FEW] | None = Field(None, description="A null one is derived, as in `POST /events`")
    type: Annotated[list[Id | None], _FEW] | None = None
    value: Annotated[list[Value | None], _FEW] | None = None
    context: Annotated[list[Context | None], _FEW] | None = None

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name, column in vars(self).items():
            if column is not None and len(column) != len(self.user):
                raise ValueError(f"the column {name} has {len(column):,} entries, and user has {len(self.user):,}")
        return self

    def incoming(self, start: int, stop: int) -> list[IncomingEvent]:
        """The events at these positions."""
        rows = slice(start, stop)
        optional: tuple[Any, ...] = self.id, self.type, self.value, self.context
        ids, types, *further = (column[rows] if column else repeat(None) for column in optional)
        fields = map(fields_of, *further) if self.value or self.context else repeat("")
        return [
            IncomingEvent(user, event_id or timed_event_id(item, kind, time_us), item, kind, time_us, own)
            for user, item, time_us, event_id, kind, own in zip(
                self.user[rows], self.item[rows], self.timestamp[rows], ids, types, fields, strict=False
            )
        ]


class UserChange(StrictBody):
    attributes: ContextChanges = Field(description="Defaults for `context`. Merged key by key. Null removes a key")


class Merge(StrictBody):
    source: Id = Field(alias="from")
    into: Id
