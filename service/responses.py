"""The bodies of the service's responses. They are dataclasses, which both pydantic and orjson write without a copy."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from splitrec.model.ranking.explain import Attributes, Reason, Recommendation, Row
from splitrec.model.segment import Cause

Status = Literal["allocated", "stored", "duplicate", "expired"]
Source = Literal["threads", "recent", "popular", "trending", "bestsellers", "newest", "own", "similar", "together"]
Total = Annotated[int | None, Field(description="With a `query`: how many items match it, and pass the rules")]
Warnings = Annotated[list[str], Field(description="What the caller should know, though the request succeeded")]
User = Annotated[str | None, Field(description="Null for an anonymous visitor")]


@dataclass
class EventResult:
    status: Status
    thread: str | None
    new_thread: bool


@dataclass
class EventsReply:
    accepted: Annotated[int, Field(description="How many events were stored by this request")]
    duplicates: int
    expired: int
    model: str
    results: Annotated[list[EventResult], Field(description="In input order")]
    warnings: Warnings = field(default_factory=list)


@dataclass
class ImpressionsReply:
    accepted: Annotated[int, Field(description="How many lists were stored by this request")]
    duplicates: int
    expired: Annotated[
        int, Field(description="Those from before the user's erasure, or before the lists that are kept")
    ]
    warnings: Warnings = field(default_factory=list)


@dataclass
class ImportReply:
    accepted: Annotated[int, Field(description="How many events were stored by this request")]
    unusable: Annotated[
        int, Field(description="Of those, how many have an unknown item or an ignored type, or are negative")
    ]
    duplicates: int
    expired: int
    model: str
    warnings: Warnings = field(default_factory=list)


@dataclass
class Refusal:
    position: Annotated[int, Field(description="The message's in the request, from 0")]
    cause: Cause


@dataclass
class MessagesReply:
    success: bool
    accepted: Annotated[int, Field(description="How many events and lists were stored by this request")]
    unusable: Annotated[int, Field(description="As for `POST /events/import`")]
    duplicates: int
    expired: int
    refused: list[Refusal]
    warnings: Warnings = field(default_factory=list)


@dataclass(kw_only=True)
class ListReply:
    id: Annotated[str, Field(description="For the `recommendation` of the events that the list leads to")] = ""
    scenario: str | None = None
    variant: Annotated[str | None, Field(description="Null unless the scenario has variants")] = None


@dataclass
class RecommendReply(ListReply):
    user: User
    model: str
    source: Source
    at: str
    items: list[Recommendation]
    warnings: Warnings = field(default_factory=list)
    total: Total = None


@dataclass
class RowsReply(ListReply):
    user: User
    model: str
    source: Source
    at: str
    rows: Annotated[list[Row], Field(description="One for each active thread, the likeliest first")]
    warnings: Warnings = field(default_factory=list)


@dataclass
class PageReply:
    lists: Annotated[list[RecommendReply], Field(description="In the request's order. No product is in two")]
    warnings: Warnings = field(default_factory=list)


@dataclass
class FacetValue:
    value: str | float | bool
    score: Annotated[float, Field(description="About the chance that the user's next item has this value")]
    items: list[Recommendation]


@dataclass
class FacetsReply(ListReply):
    user: User
    model: str
    source: Source
    at: str
    values: Annotated[list[FacetValue], Field(description="The likeliest first")]
    warnings: Warnings = field(default_factory=list)
    total: Total = None


@dataclass
class Neighbor:
    item: str
    score: Annotated[float, Field(description="The cosine of the two items' vectors, less for another price or kind")]
    title: str | None
    attributes: Attributes = None
    reason: Annotated[Reason, Field(description="It is `similar` for an alternative")] = "similar"


@dataclass
class SimilarReply(ListReply):
    item: str
    model: str
    items: list[Neighbor]
    warnings: Warnings = field(default_factory=list)


@dataclass
class StoredEvent:
    id: str
    item: str
    title: str | None
    categories: list[str]
    type: str | None
    timestamp: str
    position: Annotated[int, Field(description="Its place in the whole history, from 0")]
    value: float | None


@dataclass
class ThreadEvent(StoredEvent):
    probability: Annotated[float, Field(description="What the policy gave this allocation")]


@dataclass
class ThreadMatch:
    thread: str
    similarity: float
    tau: Annotated[float, Field(description="The decay for the time since the thread's latest event")]
    coherence: Annotated[float, Field(description="The product of the two")]


@dataclass
class Decision:
    epsilon: Annotated[float | None, Field(description="A thread opens if no coherence reaches it")]
    threads: Annotated[list[ThreadMatch], Field(description="Those that the event could have joined")]


@dataclass
class ExplainedEvent(ThreadEvent):
    explain: Decision


@dataclass
class Thread:
    id: str
    active: Annotated[bool, Field(description="False once the thread has been retired to make room for another")]
    events: list[ExplainedEvent | ThreadEvent]
    name: Annotated[str | None, Field(description="From its items' categories or titles; null if they have none")] = (
        None
    )


@dataclass
class ThreadsReply:
    user: User
    model: str
    threads: list[Thread]
    unallocated: list[StoredEvent]
    warnings: Warnings = field(default_factory=list)


@dataclass(slots=True)
class UserEventReply:
    id: str
    item: str
    type: str | None
    timestamp: str
    value: float | None
    context: dict[str, str] = field(default_factory=dict)


@dataclass
class Enrollment:
    scenario: Annotated[str | None, Field(description="Null once the experiment has been deleted")]
    variant: str | None
    since: str
    lists: int
    clicks: int
    goals: int
    value: float


@dataclass
class ShownList:
    timestamp: str
    items: list[str]


@dataclass
class ImpressionReply:
    id: str
    timestamp: str
    items: list[str]
    positions: list[int]
    recommendation: str | None
    context: dict[str, str]
    clicked: list[str]


@dataclass
class AttributesReply:
    user: str
    attributes: Annotated[dict[str, str], Field(description="All that the user now has")]


@dataclass
class UserReply:
    user: str
    events: Annotated[list[UserEventReply], Field(description="The history's and the archive's, oldest first")]
    experiments: list[Enrollment]
    shown: Annotated[list[ShownList], Field(description="The lists that are remembered for `rotate`")]
    impressions: Annotated[list[ImpressionReply], Field(description="The reported lists that are kept, oldest first")]
    attributes: dict[str, str]
    warnings: Warnings = field(default_factory=list)


@dataclass
class DeleteReply:
    user: str
    status: Literal["deleted"] = "deleted"


@dataclass
class MergeReply:
    user: Annotated[str, Field(description="The user who now has both histories")]
    moved: Annotated[int, Field(description="How many events they gained by this request")]


@dataclass
class Item:
    item: str
    title: str | None
    categories: list[str]
    available: bool
    in_model: bool
    attributes: dict[str, Any] = field(default_factory=dict)
    group: str | None = None
    url: str | None = None
    image: str | None = None
    added_at: str | None = None


@dataclass
class ItemsPage:
    items: list[Item]
    next: Annotated[str | None, Field(description="Send it as `after` for the next page. Null on the last")]
    warnings: Warnings = field(default_factory=list)


@dataclass
class DeleteItemReply:
    item: str
    status: Literal["deleted"] = "deleted"


@dataclass
class ItemsReply:
    updated: int
    not_in_model: Annotated[int, Field(description="How many of them the bundle lacks. Those are served as live items")]


@dataclass
class ScenarioReply:
    name: str
    version: Annotated[str, Field(description="Send it back with an edit, which then fails if another came first")]
    started_at: Annotated[str, Field(description="When its variants last changed, and its results began")]
    settings: dict[str, Any]
    variants: list[dict[str, Any]]
    warnings: Warnings = field(default_factory=list)


@dataclass
class ScenariosReply:
    scenarios: list[ScenarioReply]


@dataclass
class DeleteScenarioReply:
    name: str
    status: Literal["deleted"] = "deleted"


@dataclass
class ModelReply:
    id: str
    device: str
    items: Annotated[int, Field(description="How many the bundle has")]
    size_bytes: int
    settings: dict[str, Any]
    training: Annotated[dict[str, Any], Field(description="The log's events, users and items, and the epochs")]
    validation: dict[str, Any]
    live_items: Annotated[int, Field(description="How many more items are served, which the bundle lacks")]
    roles: Annotated[dict[str, list[str]], Field(description="The event types that have each role")]
    retention_s: Annotated[int | None, Field(description="How long an idle user is kept. Null is for ever")]


@dataclass
class Problem:
    loc: list[str | int]
    msg: str
    type: str


@dataclass
class InvalidReply:
    detail: list[Problem]


@dataclass
class ErrorReply:
    detail: str


@dataclass
class HealthReply:
    model: str
    status: Literal["ok"] = "ok"
