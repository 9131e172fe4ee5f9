"""The shapes of the service's answers. They are dataclasses, which orjson writes without a copy."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from service.ingest import Status

Source = Literal["threads", "popular"]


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


@dataclass
class Recommendation:
    item: str
    score: Annotated[float, Field(description="Comparable within one reply only")]
    thread: Annotated[str | None, Field(description="The thread that contributes most; null for general taste")]
    because: Annotated[str | None, Field(description="That thread's latest item")]
    title: str | None


@dataclass
class RecommendReply:
    user: str
    model: str
    source: Source
    at: str
    items: list[Recommendation]


@dataclass
class StoredEvent:
    id: str
    item: str
    title: str | None
    type: str | None
    timestamp: str


@dataclass
class ThreadEvent(StoredEvent):
    probability: Annotated[float, Field(description="What the policy gave this allocation")]


@dataclass
class Thread:
    id: str
    active: Annotated[bool, Field(description="False once the thread has been retired to make room for another")]
    events: list[ThreadEvent]


@dataclass
class ThreadsReply:
    user: str
    model: str
    threads: list[Thread]
    unallocated: list[StoredEvent]


@dataclass
class DeleteReply:
    user: str
    status: Literal["deleted"] = "deleted"


@dataclass
class HealthReply:
    model: str
    status: Literal["ok"] = "ok"
