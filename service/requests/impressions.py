"""The pydantic model of a list that was shown, with its limits."""

import secrets
from typing import Annotated, Self

from fastapi import Body
from pydantic import BeforeValidator, Field, model_validator

from splitrec.model.context_values import NO_CONTEXT
from splitrec.model.ids import derived_id
from splitrec.model.impressions import MAX_LIST_ITEMS, MAX_POSITION, Impression
from splitrec.service.requests.common import Context, Id, StrictBody
from splitrec.service.requests.schemas import MAX_BATCH, EventTime, as_batch

_FEW = Field(max_length=MAX_LIST_ITEMS, fail_fast=True)


class ShownItems(StrictBody):
    user: Id
    items: Annotated[list[Id], _FEW] = Field(description="In the order in which they stood")
    positions: Annotated[list[Annotated[int, Field(ge=0, le=MAX_POSITION)]], _FEW] | None = Field(
        None, description="For a part of a list: each item's, from 1, or 0 if that is not known"
    )
    timestamp: EventTime | None = None
    id: Id | None = Field(None, description="A list that is sent again with it counts once")
    recommendation: Id | None = Field(None, description="The reply's `id`, if the list is one of splitrec's")
    context: Context | None = None

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.positions is not None and len(self.positions) != len(self.items):
            raise ValueError("positions must have one entry for each item")
        return self

    def impression(self, idempotency_key: str, position: int) -> Impression:
        if self.id:
            list_id = self.id
        elif self.timestamp:
            list_id = derived_id(*self.items)
        else:
            list_id = derived_id(idempotency_key, position) if idempotency_key else secrets.token_hex(8)
        further = self.positions or (), self.recommendation, self.context or NO_CONTEXT
        return Impression(list_id, self.timestamp or 0, self.items, *further).in_order()


ShownLists = Annotated[list[ShownItems], Field(max_length=MAX_BATCH, fail_fast=True)]
ShownBatch = Annotated[ShownLists, BeforeValidator(as_batch, ShownLists | ShownItems), Body()]
