"""The last stage: naming each listed item, and the interest that it serves."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

from splitrec.model.arrays import Bools, Floats
from splitrec.model.history import History
from splitrec.model.ranking.live_catalog import LiveCatalog
from splitrec.model.ranking.request import ThreadedHistory
from splitrec.model.ranking.rules import TopK
from splitrec.model.retrieval.base import NO_ITEMS
from splitrec.model.state_layout import COUNT, FIRST_STEP, LAST_ITEM


@dataclass
class Recommendation:
    item: str
    score: Annotated[float, Field(description="Comparable within one reply only")]
    thread: Annotated[str | None, Field(description="The thread that contributes most; null for general taste")]
    because: Annotated[str | None, Field(description="That thread's latest item")]
    title: str | None


@dataclass
class Row:
    thread: Annotated[str | None, Field(description="Null in the one row of a user with no usable history")]
    because: Annotated[str | None, Field(description="The thread's latest item")]
    because_title: str | None
    items: list[Recommendation]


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


NO_THREADS = Threads([], ThreadedHistory(History(NO_ITEMS, NO_ITEMS), NO_ITEMS))


def explain(top: TopK, threads: Threads, catalog: LiveCatalog, row_of: int | None = None) -> Row:
    """An item is explained by the slot that contributes most to it. `row_of` is the slot that a whole row is for."""
    ids, titles, slots, counters = catalog.ids, catalog.titles, top.slots.tolist(), threads.counters
    # The last slot is the user's general taste, which is no thread.
    reasons: dict[int, tuple[str | None, str | None]] = {
        slot: (threads.id(slot), ids[counters[slot][LAST_ITEM]]) if 0 <= slot < len(counters) - 1 else (None, None)
        for slot in set(slots)
    }
    if counters and len(active := threads.slots()) == 1 and counters[active[0]][COUNT] == counters[-1][COUNT]:
        # All that the general taste is made of is in this one thread.
        reasons[len(counters) - 1] = (threads.id(active[0]), ids[counters[active[0]][LAST_ITEM]])
    scores = _rounded(top.scores)
    items = [
        Recommendation(ids[item], score, thread, because, titles[item])
        for item, score, (thread, because) in zip(
            top.items.tolist(), scores, map(reasons.__getitem__, slots), strict=True
        )
    ]
    if row_of is None:
        return Row(None, None, None, items)
    last_item = counters[row_of][LAST_ITEM]
    return Row(threads.id(row_of), ids[last_item], titles[last_item], items)


def _rounded(scores: Floats) -> list[float]:
    return [round(score * 1e5) / 1e5 for score in scores.tolist()]
