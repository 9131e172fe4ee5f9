"""The last stage: naming each listed item, why it is there, and the interest that it serves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from splitrec.model.arrays import Floats
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.inference.runtime import States
from splitrec.model.ranking import top_k
from splitrec.model.ranking.request import ALL_FIELDS, RecommendRequest, ThreadedHistory
from splitrec.model.ranking.top_k import TopK
from splitrec.model.state_layout import COUNT, FIRST_STEP

Reason = Literal[
    "history",
    "taste",
    "repeat",
    "trending",
    "popular",
    "new",
    "explore",
    "similar",
    "together",
    "related",
    "pinned",
    "candidate",
    "search",
]
Attributes = Annotated[dict[str, Any] | None, Field(description="Those of the request's `fields` that the item has")]

_REASONS: dict[int, Reason] = {
    top_k.TASTE: "taste",
    top_k.REPEAT: "repeat",
    top_k.TRENDING: "trending",
    top_k.POPULAR: "popular",
    top_k.NEW: "new",
    top_k.EXPLORED: "explore",
    top_k.PINNED: "pinned",
    top_k.RELATED: "related",
}


@dataclass
class Recommendation:
    item: str
    score: Annotated[float, Field(description="Comparable within one reply only")]
    thread: Annotated[str | None, Field(description="The active thread that it serves, if any")]
    because: Annotated[str | None, Field(description="The past item, or the request's `item`, that did most for it")]
    title: str | None
    reason: Annotated[Reason, Field(description="Why it is listed")]
    attributes: Attributes = None


@dataclass
class Row:
    thread: Annotated[str | None, Field(description="Null in the one row of a user with no usable history")]
    because: Annotated[str | None, Field(description="The thread's latest item")]
    because_title: str | None
    items: list[Recommendation]
    name: Annotated[str | None, Field(description="From the thread's categories or titles; null if it has none")] = None
    strength: Annotated[float, Field(description="From 0 to 1: the user's interest in it, relative to the first")] = 1.0


class Threads(NamedTuple):
    """One user's active threads, by their slots."""

    steps: list[int]  # of each slot's first event, or -1 for a slot that is free
    history: ThreadedHistory

    @staticmethod
    def first_steps(states: States) -> list[list[int]]:
        slots = states.counters[:, :-1]
        return np.where(slots[..., COUNT], slots[..., FIRST_STEP], -1).tolist()

    def slots(self) -> list[int]:
        return [slot for slot, step in enumerate(self.steps) if step >= 0]

    def id(self, slot: int) -> str:
        return self.history.thread_id(self.steps[slot])


def explained(
    top: TopK, catalog: LiveCatalog, threads: Threads | None = None, with_cause: Reason = "history"
) -> list[Recommendation]:
    """`with_cause` is the reason of an item that has one."""
    ids, titles, slots = catalog.ids, catalog.titles, top.slots.tolist()
    # The slot after the last is the user's general taste, and no thread.
    thread_ids = {slot: threads.id(slot) for slot in set(slots) if 0 <= slot < len(threads.steps)} if threads else {}
    return [
        Recommendation(ids[item], score, thread_ids.get(slot), ids[cause], titles[item], with_cause)
        if cause >= 0
        else Recommendation(ids[item], score, thread_ids.get(slot), None, titles[item], _REASONS[cause])
        for item, score, slot, cause in zip(
            top.items.tolist(), _rounded(top.scores), slots, top.causes.tolist(), strict=True
        )
    ]


def add_fields(entries: Sequence[Recommendation], request: RecommendRequest, catalog: LiveCatalog) -> None:
    table, names = catalog.fields, request.fields
    for entry in entries:
        is_withheld = entry.reason == "candidate" and request.is_by_token
        if is_withheld or (at := catalog.find(entry.item)) is None:
            entry.attributes = {}
        elif ALL_FIELDS in names:
            entry.attributes = table.of_item(at)
        else:
            entry.attributes = {name: value for name in names if (value := table.get(at, name)) is not None}


def _rounded(scores: Floats) -> list[float]:
    return (np.rint(scores * np.float64(1e5)) / 1e5).tolist()
