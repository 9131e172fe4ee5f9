"""The pydantic models of queries and bodies, with their limits."""

import secrets
from itertools import repeat
from typing import Annotated, Any, Self

from fastapi import Body, HTTPException, Path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from splitrec.model.event_types import MAX_VALUE
from splitrec.model.ids import MAX_ID_LENGTH, derived_id, parse_id, timed_event_id
from splitrec.model.ranking.request import (
    ITEM_STRATEGIES,
    MAX_CANDIDATES,
    MAX_CATEGORIES,
    MAX_EXCLUDED,
    MAX_ITEMS,
    MAX_TYPES,
    Filters,
    RecommendRequest,
    Strategy,
)
from splitrec.model.retrieval.base import MAX_RANK
from splitrec.model.times import format_time, parse_time
from splitrec.service.history.events import IncomingEvent, fields_of

MAX_BATCH = 10_000  # events or items
MAX_VISITOR_EVENTS = 1000
MAX_TITLE_LENGTH = 4096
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
UserInPath = Annotated[str, Path(min_length=1, max_length=MAX_ID_LENGTH, examples=["u1"])]
ItemInPath = Annotated[str, Path(min_length=1, max_length=MAX_ID_LENGTH, examples=["tent"])]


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


def _list(limit: int, description: str) -> Any:
    return Field(default_factory=list, max_length=limit, fail_fast=True, description=description)


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, value: object) -> object:
        """Refuses a huge object early, as each unknown field would cost an error of its own."""
        if isinstance(value, dict) and len(value) > MAX_FIELDS:
            raise ValueError(f"has more than {MAX_FIELDS} fields")
        return value


class VisitorEvent(_Body):
    item: Id
    timestamp: Time | None = None
    id: Id | None = None
    type: Id | None = None
    value: Value | None = None

    def incoming(self, user: str, idempotency_key: str, position: int) -> IncomingEvent:
        if self.id:
            event_id = self.id
        elif self.timestamp:
            event_id = timed_event_id(self.item, self.type, self.timestamp)
        else:
            event_id = derived_id(idempotency_key, position) if idempotency_key else secrets.token_hex(8)
        return IncomingEvent(user, event_id, self.item, self.type, self.timestamp, fields_of(self.value))


class UserEvent(VisitorEvent):
    timestamp: EventTime | None = None
    user: Id


class ItemChange(_Body):
    """A field that is left out stays as it is."""

    item: Id
    title: Annotated[str, Field(max_length=MAX_TITLE_LENGTH)] | None = Field(None, description="Null clears it")
    categories: list[Id] = _list(MAX_CATEGORIES, "They replace the item's")
    available: bool = Field(default_factory=lambda: True, description="False hides the item from every list")


_FEW = Field(max_length=MAX_BATCH, fail_fast=True)
Events = Annotated[list[UserEvent], _FEW]
ItemChanges = Annotated[list[ItemChange], _FEW]
EventBatch = Annotated[Events, BeforeValidator(as_batch, Events | UserEvent), Body()]
ItemBatch = Annotated[ItemChanges, BeforeValidator(as_batch, ItemChanges | ItemChange), Body()]


class EventColumns(_Body):
    """Events as a table. Each column has one entry for each event."""

    user: Annotated[list[Id], _FEW]
    item: Annotated[list[Id], _FEW]
    timestamp: Annotated[list[EventTime], _FEW]
    id: Annotated[list[Id | None], _FEW] | None = Field(None, description="A null one is derived, as in `POST /events`")
    type: Annotated[list[Id | None], _FEW] | None = None
    value: Annotated[list[Value | None], _FEW] | None = None

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name, column in vars(self).items():
            if column is not None and len(column) != len(self.user):
                raise ValueError(f"the column {name} has {len(column):,} entries, and user has {len(self.user):,}")
        return self

    def incoming(self, start: int, stop: int) -> list[IncomingEvent]:
        """The events at these positions."""
        rows = slice(start, stop)
        ids, types = (column[rows] if column else repeat(None) for column in (self.id, self.type))
        fields = map(fields_of, self.value[rows]) if self.value else repeat("")
        return [
            IncomingEvent(user, event_id or timed_event_id(item, kind, time_us), item, kind, time_us, own)
            for user, item, time_us, event_id, kind, own in zip(
                self.user[rows], self.item[rows], self.timestamp[rows], ids, types, fields, strict=False
            )
        ]


class Merge(_Body):
    source: Id = Field(alias="from")
    into: Id


class _Filtered(BaseModel):
    exclude: list[Id] = _list(MAX_EXCLUDED, "Items to leave out")
    category: list[Id] = _list(MAX_CATEGORIES, "Only items with one of these")
    variety: float = Field(0, ge=0, le=1, description="How far to avoid items like those already listed")

    def filters(self) -> Filters:
        return Filters(self.exclude, self.category)


class PageQuery(_Filtered):
    k: int = Field(10, ge=1, le=MAX_RANK, description="How many items")
    offset: int = Field(0, ge=0, lt=MAX_RANK, description=f"How many to skip. With k, at most {MAX_RANK}")

    @model_validator(mode="after")
    def _check_rank(self) -> Self:
        if self.k + self.offset > MAX_RANK:
            raise ValueError(f"k and offset may add up to at most {MAX_RANK}")
        return self

    def request(self, user: str | None, now_us: int) -> RecommendRequest:
        return RecommendRequest(user, now_us, self.k, self.offset, filters=self.filters(), variety=self.variety)


class _Personal(_Filtered):
    at: Time | None = Field(None, description="The time to recommend for; now by default")
    include_seen: bool = Field(False, description="Whether items in the history may be recommended")
    strategy: Strategy = Field(
        "personal",
        description="`trending` gives what many users have just had, `similar` alternatives to `item`, and `together` "
        "what is had with `item`",
    )
    item: list[Id] = _list(MAX_ITEMS, "The product on the page, or the cart's lines. They are never listed")
    goal: Id | None = Field(None, description="Rank by the chance of an event of this type")
    hide_type: list[Id] = _list(MAX_TYPES, "Only items that the user has had with these types count as seen")
    only_type: list[Id] = _list(MAX_TYPES, "Rank only items that the user has had with these types")
    explore: float = Field(0, ge=0, le=1, description="The share of places for items that few users have had")

    def _personal(self, user: str | None, now_us: int, **shape: Any) -> RecommendRequest:
        return RecommendRequest(
            user,
            self.at or now_us,
            include_seen=self.include_seen,
            filters=self.filters(),
            strategy=self.strategy,
            goal=self.goal,
            hide_types=self.hide_type,
            only_types=self.only_type,
            explore=self.explore,
            items=self.item,
            variety=self.variety,
            **shape,
        )


class RecommendQuery(_Personal, PageQuery):
    thread: Id | None = Field(None, description="Only for this active thread")
    diversity: float = Field(0, ge=0, le=1, description="The share of places that go to the threads in turn")

    @model_validator(mode="after")
    def _check_strategy(self) -> Self:
        if self.thread and self.strategy != "personal":
            raise ValueError(f"strategy={self.strategy} has no threads, so it takes no `thread`")
        if self.strategy in ITEM_STRATEGIES and not self.item:
            raise ValueError(f"strategy={self.strategy} needs `item`: the product on the page, or the cart's lines")
        return self

    def request(self, user: str | None, now_us: int) -> RecommendRequest:
        return self._personal(user, now_us, k=self.k, offset=self.offset, thread=self.thread, diversity=self.diversity)


class RowsQuery(_Personal):
    k: int = Field(10, ge=1, le=100, description="How many items in each row")

    @model_validator(mode="after")
    def _check_strategy(self) -> Self:
        if self.strategy in ITEM_STRATEGIES:
            raise ValueError(f"strategy={self.strategy} gives one list and no rows. Ask /recommend for it")
        return self

    def request(self, user: str | None, now_us: int) -> RecommendRequest:
        return self._personal(user, now_us, k=self.k, in_rows=True)


class ThreadsQuery(BaseModel):
    explain: bool = Field(False, description="Whether to give the figures behind each allocation")


class _UserOrVisitor(_Body):
    user: Id | None = Field(None, description="Whose stored history to use. Give this or `events`")
    events: Annotated[list[VisitorEvent], Field(max_length=MAX_VISITOR_EVENTS, fail_fast=True)] | None = Field(
        None, description="An anonymous visitor's history. Nothing is stored"
    )

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if (self.user is None) == (self.events is None):
            raise ValueError("give either user or events")
        return self

    def visit(self) -> list[IncomingEvent]:
        """The visitor's events. Their ids come from their positions, so a thread keeps its id as the history grows."""
        return [event.incoming("", "visitor", position) for position, event in enumerate(self.events or [])]


class _Candidates(_UserOrVisitor, _Filtered):
    candidates: Annotated[list[Id], Field(max_length=MAX_CANDIDATES, fail_fast=True)] | None = Field(
        None, description="Rank only these. Unknown ones are left out"
    )

    def filters(self) -> Filters:
        return Filters(self.exclude, self.category, self.candidates)


class RecommendBody(_Candidates, RecommendQuery):
    pass


class RowsBody(_Candidates, RowsQuery):
    pass


class ThreadsBody(_UserOrVisitor, ThreadsQuery):
    pass
