"""The last stage: naming each listed item, why it is there, and the interest that it serves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from splitrec.model.arrays import Bools, Floats, Ints
from splitrec.model.inference.query import QueryBatch
from splitrec.model.inference.score import Score
from splitrec.model.ranking.causes import NO_CAUSE, Causes, candidate_events
from splitrec.model.ranking.live_catalog import LiveCatalog
from splitrec.model.ranking.request import ALL_FIELDS, RecommendRequest, ThreadedHistory
from splitrec.model.ranking.top_k import EXPLORED, NEWEST, PINNED, POPULAR, TRENDING, TopK
from splitrec.model.state_layout import COUNT, FIRST_STEP

Reason = Literal[
    "history", "taste", "repeat", "trending", "popular", "new", "explore", "similar", "together", "pinned", "candidate"
]
Attributes = Annotated[dict[str, Any] | None, Field(description="Those of the request's `fields` that the item has")]

_BY_SLOT: dict[int, Reason] = {TRENDING: "trending", POPULAR: "popular", EXPLORED: "explore", NEWEST: "new"}
_TELLING_SHIFT = 1.0  # from here, live counts have about tripled an item's odds
_RETIRED = -99  # in place of the slot of an event whose thread has lost it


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

    counters: list[list[int]]  # of the user's state
    history: ThreadedHistory

    def slots(self) -> list[int]:
        return [slot for slot, own in enumerate(self.counters[:-1]) if own[COUNT]]

    def id(self, slot: int) -> str:
        return self.history.thread_id(self.counters[slot][FIRST_STEP])

    def events(self, slot: int) -> Bools:
        return self.history.in_thread(self.counters[slot][FIRST_STEP])


class Listed(NamedTuple):
    """A finished list, and whom it is for."""

    top: TopK
    request: RecommendRequest
    threads: Threads


class Explainer:
    def __init__(self, score: Score, catalog: LiveCatalog, sharpness: float) -> None:
        self._causes, self._live, self._catalog = Causes(score, sharpness), score.live, catalog

    def of_lists(self, lists: Sequence[Listed], batch: QueryBatch, counters: Ints) -> list[list[Recommendation]]:
        """Explains a list for each of a batch's users, whose states have these counters."""
        events = candidate_events(batch, counters)  # [B, E]
        threads = np.concatenate([own.threads.history.threads for own in lists])
        firsts = counters[:, None, :-1, FIRST_STEP].astype(threads.dtype)
        is_in = (threads.take(events)[..., None] == firsts) & (counters[:, None, :-1, COUNT] > 0)
        slots = np.where(is_in.any(2), is_in.argmax(2), _RETIRED)
        return self._by_history(lists, batch, events, slots)

    def of_rows(self, lists: Sequence[Listed], batch: QueryBatch, slots: Sequence[int]) -> list[list[Recommendation]]:
        """Explains a list for each of one user's threads, given the batch that `of_threads` made for these slots."""
        events = candidate_events(batch)
        return self._by_history(lists, batch, events, np.broadcast_to(np.array(slots)[:, None], events.shape))

    def without_threads(self, top: TopK, request: RecommendRequest, causes: Ints | None = None) -> list[Recommendation]:
        """Explains a list that has no threads. A list for the request's items has one of them as each one's cause."""
        ids, titles, items = self._catalog.ids, self._catalog.titles, []
        for at, (item, score, slot) in enumerate(
            zip(top.items.tolist(), _rounded(top.scores), top.slots.tolist(), strict=True)
        ):
            if causes is not None and slot >= 0:
                reason: Reason = "together" if request.strategy == "together" else "similar"
                because = ids[causes[at]]
            else:
                reason, because = self._other_reason(item, slot), None
            items.append(Recommendation(ids[item], score, None, because, titles[item], reason))
        return items

    def add_fields(self, entries: Sequence[Recommendation], request: RecommendRequest) -> None:
        table, names = self._catalog.fields, request.fields
        for entry in entries:
            is_withheld = entry.reason == "candidate" and request.is_by_token
            if is_withheld or (at := self._catalog.find(entry.item)) is None:
                entry.attributes = {}
            elif ALL_FIELDS in names:
                entry.attributes = table.of_item(at)
            else:
                entry.attributes = {name: value for name in names if (value := table.get(at, name)) is not None}

    def _by_history(
        self, lists: Sequence[Listed], batch: QueryBatch, events: Ints, slots: Ints
    ) -> list[list[Recommendation]]:
        """`events` [B, E] are those that may be causes, and `slots` has the slot of each."""
        by_thread = [own.request.diversity > 0 for own in lists]
        chosen = self._causes.of(batch, [own.top for own in lists], events, slots, by_thread)
        users = np.arange(len(lists))[:, None]
        items = np.where(chosen == NO_CAUSE, NO_CAUSE, batch.history.items.take(events[users, chosen]))
        return list(map(self._explained, lists, items.tolist(), slots[users, chosen].tolist()))

    def _explained(self, listed: Listed, causes: list[int], cause_slots: list[int]) -> list[Recommendation]:
        (top, request, threads), ids, titles, items = listed, self._catalog.ids, self._catalog.titles, []
        seen = set(threads.history.events.items.tolist()) if request.may_repeat else ()
        thread_ids: dict[int, str | None] = {len(threads.counters) - 1: None}  # the last slot is the general taste
        columns = top.items.tolist(), _rounded(top.scores), top.slots.tolist(), causes, cause_slots
        for item, score, slot, cause, cause_slot in zip(*columns, strict=False):
            reason: Reason
            if item in seen and slot != PINNED:
                reason, because = "repeat", None
            elif cause == NO_CAUSE:
                reason, because = self._other_reason(item, slot), None
            else:
                reason, because, slot = "history", ids[cause], cause_slot
            if slot not in thread_ids:
                thread_ids[slot] = threads.id(slot) if slot >= 0 else None
            items.append(Recommendation(ids[item], score, thread_ids[slot], because, titles[item], reason))
        return items

    def _other_reason(self, item: int, slot: int) -> Reason:
        """Why an item is listed that no one event accounts for."""
        if slot == PINNED:
            return "pinned"
        if slot == TRENDING or (slot >= 0 and self._live.shifts[item] >= _TELLING_SHIFT):
            return "trending"
        return "new" if item >= self._catalog.trained else _BY_SLOT.get(slot, "taste")


def _rounded(scores: Floats) -> list[float]:
    return (np.rint(scores * np.float64(1e5)) / 1e5).tolist()
