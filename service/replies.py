"""The shapes of the service's answers."""

from typing import Literal

from pydantic import BaseModel, Field

from service.ingest import Status


class EventResult(BaseModel):
    status: Status
    thread: str | None
    new_thread: bool


class EventsReply(BaseModel):
    accepted: int = Field(description="How many events were stored by this request")
    duplicates: int
    expired: int
    model: str
    results: list[EventResult] = Field(description="In input order")


class Recommendation(BaseModel):
    item: str
    score: float = Field(description="Comparable within one reply only")
    thread: str | None = Field(description="The thread that contributes most; null for general taste")
    because: str | None = Field(description="That thread's latest item")
    title: str | None


class RecommendReply(BaseModel):
    user: str
    model: str
    source: Literal["threads", "popular"]
    at: str
    items: list[Recommendation]


class StoredEvent(BaseModel):
    id: str
    item: str
    title: str | None
    type: str | None
    timestamp: str


class ThreadEvent(StoredEvent):
    probability: float = Field(description="What the policy gave this allocation")


class Thread(BaseModel):
    id: str
    active: bool = Field(description="False once the thread has been retired to make room for another")
    events: list[ThreadEvent]


class ThreadsReply(BaseModel):
    user: str
    model: str
    threads: list[Thread]
    unallocated: list[StoredEvent]


class DeleteReply(BaseModel):
    user: str
    status: Literal["deleted"] = "deleted"


class HealthReply(BaseModel):
    status: Literal["ok"] = "ok"
    model: str
