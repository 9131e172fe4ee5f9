"""The item column of an event index, which says what an event is to one model.

A code's low 48 bits are the item's *key*: its row in the bundle or, for any other item, a hash of its id. An event that
the network takes has a code of 0 or more. For a live item, the high bits are then the stamp of its vector. Any other
event has a negative code, whose high bits give the reason.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.event_types import Roles, type_code
from splitrec.model.history import History
from splitrec.model.live.items import KEY_BITS, KEY_MASK, key_of
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import OtherEvents, ThreadedHistory
from splitrec.service.history.events import Event
from splitrec.service.state import event_index
from splitrec.service.state.event_index import Records

UNKNOWN_ITEM, IGNORED, NEGATIVE = -1, -2, -3  # the high bits of a code


class ItemCodes:
    def __init__(self, pipeline: Pipeline, roles: Roles) -> None:
        self.roles, self.goal_codes = roles, list(map(type_code, roles.goals))
        self._catalog, self._live, self._rows = pipeline.catalog, pipeline.catalog.live_items, pipeline.runtime.rows
        self._bundled = pipeline.runtime.catalog.index
        self._with_role = roles.ignored | roles.negatives | {name or None for name in roles.low_ratings}

    def of_events(self, events: Sequence[Event]) -> list[int]:
        return [self._code(event.item, event.type, event.value) for event in events]

    def of_columns(
        self, items: Sequence[str], types: Iterable[str | None], values: Iterable[float | None]
    ) -> list[int]:
        return list(map(self._code, items, types, values))

    def id_of(self, code: int) -> str:
        """The item of an event that the network takes."""
        at = self._live.row_of_key.get(code & KEY_MASK, code)
        return self._catalog.ids[at] if at < len(self._catalog.ids) else ""

    def are_current(self, index: bytes) -> bool:
        """Whether no item of the index has become live, ceased to be, or been given another vector."""
        if event_index.has_only_bundled_items(index):
            return True
        codes = event_index.records_of(index)["item"]
        if not self._live.current_codes.issuperset(codes[codes > self._rows.blank].tolist()):
            return False
        return self._live.row_of_key.keys().isdisjoint((codes[codes >> KEY_BITS == UNKNOWN_ITEM] & KEY_MASK).tolist())

    def events_of(self, steps: Records) -> History:
        """Records of events that the network takes, with this worker's rows for their items."""
        return History(self._rows_of(steps["item"]), steps["time_us"], steps["type"], steps["value"])

    def history_of(self, index: bytes, count: int) -> ThreadedHistory:
        """`count` is how many of the events the network has taken."""
        steps, others = event_index.usable(index, count), None
        records = event_index.records_of(steps)
        if steps is not index:
            rest = event_index.records_of(index)
            if len(rest := rest[rest["item"] >> KEY_BITS < UNKNOWN_ITEM]):
                rows = self._rows_of(rest["item"])
                rest, rows = rest[rows < self._rows.blank], rows[rows < self._rows.blank]
                others = OtherEvents(rows, rest["type"], rest["item"] >> KEY_BITS == NEGATIVE)
        items = records["item"] if event_index.has_only_bundled_items(steps) else self._rows_of(records["item"])
        events = History(items, records["time_us"], records["type"], records["value"])
        return ThreadedHistory(events, records["thread"], partial(event_index.thread_id, steps), others)

    def _code(self, item: str, kind: str | None, value: float | None) -> int:
        code = self._bundled.get(item)
        if code is None and (code := self._live.code_of(item)) is None:
            code = key_of(item) + (UNKNOWN_ITEM << KEY_BITS)
        if kind in self._with_role:
            if self.roles.is_negative(kind, value):
                return (code & KEY_MASK) + (NEGATIVE << KEY_BITS)
            if kind in self.roles.ignored:
                return (code & KEY_MASK) + (IGNORED << KEY_BITS)
        return code

    def _rows_of(self, codes: Ints) -> Ints:
        rows, blank, row_of = codes & KEY_MASK, self._rows.blank, self._live.row_of_key.get
        (hashed,) = np.nonzero(rows > blank)
        rows[hashed] = [row_of(key, blank) for key in rows[hashed].tolist()]
        return rows
