"""The API's JSON. Replies may gain fields, and `status`, `source` and `reason` may gain values."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NotRequired, Protocol, TypedDict

Id = str | int
Time = datetime | str | int | float
Source = (
    Literal["threads", "recent", "popular", "trending", "bestsellers", "newest", "own", "similar", "together"] | str
)
Attribute = str | float | bool | Sequence[str]
Filter = Mapping[str, Any]  # such as {"price": {"$lte": 50}}
Context = Mapping[str, str | int | None]  # such as {"country": "DE"}


class Table(Protocol):
    """A pandas, polars or Arrow table, with a column for each field."""

    @property
    def columns(self) -> Any: ...


class VisitorEvent(TypedDict):
    item: Id
    timestamp: NotRequired[Time | None]
    id: NotRequired[Id | None]
    type: NotRequired[str | None]
    value: NotRequired[float | None]
    recommendation: NotRequired[str | None]
    context: NotRequired[Context | None]


class Impression(TypedDict):
    user: Id
    items: Sequence[Id]
    positions: NotRequired[Sequence[int] | None]
    timestamp: NotRequired[Time | None]
    id: NotRequired[Id | None]
    recommendation: NotRequired[str | None]
    context: NotRequired[Context | None]


class Event(VisitorEvent):
    user: Id


class EventColumns(TypedDict):
    user: Sequence[Id]
    item: Sequence[Id]
    timestamp: Sequence[Time]
    id: NotRequired[Sequence[Id | None] | None]
    type: NotRequired[Sequence[str | None] | None]
    value: NotRequired[Sequence[float | None] | None]
    context: NotRequired[Sequence[Context | None] | None]


class ItemChange(TypedDict):
    item: Id
    title: NotRequired[str | None]
    categories: NotRequired[list[str]]
    available: NotRequired[bool]
    attributes: NotRequired[Mapping[str, Attribute | None]]
    group: NotRequired[Id | None]
    url: NotRequired[str | None]
    image: NotRequired[str | None]
    added_at: NotRequired[Time | None]
    deleted: NotRequired[bool]


class Boost(TypedDict):
    filter: Filter
    factor: float


class Pin(TypedDict):
    item: Id
    position: int


class Candidate(TypedDict):
    item: Id
    score: NotRequired[float | None]


class _Rules(TypedDict, total=False):
    scenario: str | None
    variant: str | None
    k: int | None
    exclude: Sequence[Id]
    category: Sequence[str]
    variety: float
    filter: Filter | None
    boosts: Sequence[Boost]
    caps: dict[str, int] | None
    fields: Sequence[str]


class SimilarRequest(_Rules, total=False):
    offset: int
    pins: Sequence[Pin]


class _ForUser(_Rules, total=False):
    at: Time | None
    include_seen: bool
    strategy: str | None
    goal: str | None
    hide_type: Sequence[str]
    only_type: Sequence[str]
    explore: float
    rotate: float
    weigh_by: str | None
    weigh_power: float
    query: str
    context: Context | None
    item: Id | Sequence[Id]


class FacetsRequest(_ForUser, total=False):
    per_value: int


class RowsRequest(_ForUser, total=False):
    events: Sequence[VisitorEvent] | None
    candidates: Sequence[Id | Candidate] | None
    candidate_weight: float


class ListRequest(RowsRequest, SimilarRequest, total=False):
    thread: str | None
    diversity: float
    keep_candidates: bool


class Variant(TypedDict):
    name: str
    share: float
    settings: NotRequired[Mapping[str, Any]]


class Scenario(TypedDict):
    name: str
    version: str
    started_at: str
    settings: dict[str, Any]
    variants: list[Variant]
    warnings: list[str]


class Lift(TypedDict):
    estimate: float | None
    low: float | None
    high: float | None
    finding: str


class Attributed(TypedDict):
    goals: int
    value: float


class _Figures(TypedDict):
    users: int
    lists: int
    clicks: int
    goals: int
    value: float
    attributed: Attributed


class Day(_Figures):
    date: str


class DeploymentDay(Day):
    events: dict[str, int]
    refused: dict[str, int]
    unknown_items: int
    failed_requests: dict[str, int]


class Sync(TypedDict, total=False):
    started_at: str
    verdict: str
    message: str
    items: int
    new: int
    changed: int
    missing: int


class StatsReply(TypedDict):
    days: list[DeploymentDay]
    retrainings: list[dict[str, Any]]
    syncs: list[Sync]


class VariantResult(_Figures):
    name: str
    share: float
    lift: dict[str, Lift] | None


class Results(TypedDict):
    started_at: str
    variants: list[VariantResult]
    verdict: str
    warnings: list[str]


class Finished(Results):
    ended_at: str
    kept: str | None
    given: dict[str, Any] | None


class ResultsReply(Results):
    scenario: str
    previous: Finished | None
    finished: list[Finished]
    days: list[Day]


class _List(TypedDict):
    id: str
    scenario: str | None
    variant: str | None


class Verdict(TypedDict):
    item: str
    rank: int | None
    listed: bool
    removed_by: str | None
    explanation: str
    score: float | None
    parts: dict[str, float]


class EventResult(TypedDict):
    status: str
    thread: str | None
    new_thread: bool


class EventsReply(TypedDict):
    accepted: int
    duplicates: int
    expired: int
    model: str
    results: list[EventResult]
    warnings: list[str]


class ImportReply(TypedDict):
    accepted: int
    unusable: int
    duplicates: int
    expired: int
    model: str
    warnings: list[str]


class Refusal(TypedDict):
    position: int
    cause: str


class MessagesReply(TypedDict):
    success: bool
    accepted: int
    unusable: int
    duplicates: int
    expired: int
    refused: list[Refusal]
    warnings: list[str]


class Neighbor(TypedDict):
    reason: str
    item: str
    score: float
    title: str | None
    attributes: dict[str, Any] | None


class SimilarReply(_List):
    item: str
    model: str
    items: list[Neighbor]
    warnings: list[str]


class Recommendation(Neighbor):
    thread: str | None
    because: str | None


class _Personal(_List):
    user: str | None
    model: str
    source: Source
    at: str
    warnings: list[str]


class RecommendReply(_Personal):
    total: int | None
    items: list[Recommendation]


class Row(TypedDict):
    thread: str | None
    because: str | None
    because_title: str | None
    name: str | None
    strength: float
    items: list[Recommendation]


class RowsReply(_Personal):
    rows: list[Row]


class PageReply(TypedDict):
    lists: list[RecommendReply]
    warnings: list[str]


class FacetValue(TypedDict):
    value: str | float | bool
    score: float
    items: list[Recommendation]


class FacetsReply(_Personal):
    total: int | None
    values: list[FacetValue]


class StoredEvent(TypedDict):
    id: str
    item: str
    title: str | None
    categories: list[str]
    type: str | None
    timestamp: str
    position: int
    value: float | None


class Rival(TypedDict):
    thread: str
    similarity: float
    tau: float
    coherence: float


class Decision(TypedDict):
    epsilon: float | None
    threads: list[Rival]


class ThreadEvent(StoredEvent):
    probability: float
    explain: NotRequired[Decision]


class Thread(TypedDict):
    id: str
    active: bool
    name: str | None
    events: list[ThreadEvent]


class ThreadsReply(TypedDict):
    user: str | None
    model: str
    threads: list[Thread]
    unallocated: list[StoredEvent]
    warnings: list[str]


class Item(TypedDict):
    item: str
    title: str | None
    categories: list[str]
    available: bool
    in_model: bool
    attributes: dict[str, Any]
    group: str | None
    url: str | None
    image: str | None
    added_at: str | None


class ItemsReply(TypedDict):
    updated: int
    not_in_model: int


class UserEvent(TypedDict):
    id: str
    item: str
    type: str | None
    timestamp: str
    value: float | None
    context: dict[str, str]


class Enrollment(TypedDict):
    scenario: str | None
    variant: str | None
    since: str
    lists: int
    clicks: int
    goals: int
    value: float


class ShownList(TypedDict):
    timestamp: str
    items: list[str]


class StoredImpression(TypedDict):
    id: str
    timestamp: str
    items: list[str]
    positions: list[int]
    recommendation: str | None
    context: dict[str, str]
    clicked: list[str]


class ImpressionsReply(TypedDict):
    accepted: int
    duplicates: int
    expired: int
    warnings: list[str]


class AttributesReply(TypedDict):
    user: str
    attributes: dict[str, str]


class UserReply(TypedDict):
    user: str
    events: list[UserEvent]
    experiments: list[Enrollment]
    shown: list[ShownList]
    impressions: list[StoredImpression]
    attributes: dict[str, str]
    warnings: list[str]


class MergeReply(TypedDict):
    user: str
    moved: int


class ModelReply(TypedDict):
    id: str
    device: str
    items: int
    size_bytes: int
    settings: dict[str, Any]
    training: dict[str, Any]
    validation: dict[str, Any]
    live_items: int
    roles: dict[str, list[str]]
    retention_s: int | None
