"""The item column of an event index, which says what an event is to one model.

A code's low 48 bits are the item's *key*: its row in the bundle or, for any other item, a hash of its id. An event that
the network takes has a code of 0 or more. For a live item, the high bits are then the stamp of its vector. Any other
event has a negative code, whose high bits give the reason.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from splitrec.model.arrays import Ints
from splitrec.model.catalog.live_items import KEY_BITS, KEY_MASK, key_of
from splitrec.model.event_types import Roles
from splitrec.model.history import History
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.ranking.request import OtherEvents, ThreadedHistory
from splitrec.service.events import Event
from splitrec.service.state import archived_items, event_index
from splitrec.service.state.event_index import IGNORED, NEGATIVE, UNKNOWN_ITEM, Records


class ItemCodes:
    def __init__(self, pipeline: Pipeline, roles: Roles) -> None:
        self.roles = roles
        self._catalog, self._live, self._rows = pipeline.catalog, pipeline.catalog.live_items, pipeline.runtime.rows
        self._bundled = pipeline.runtime.catalog.index

    def of_events(self, events: Sequence[Event]) -> list[int]:
        return [self._code(event.item, event.type, event.value) for event in events]

    def of_columns(
        self, items: Sequence[str], types: Iterable[str | None], values: Iterable[float | None]
    ) -> list[int]:
        return list(map(self._code, items, types, values))

    def key_of(self, item: str) -> int:
        row = self._bundled.get(item)
        return key_of(item) if row is None else row

    def archived_of(self, events: Sequence[Event]) -> bytes:
        """What a state holds of these archived events."""
        no_fingerprints = [b""] * len(events)
        index = event_index.index_of(events, self.of_events(events), no_fingerprints)
        return archived_items.extended(b"", event_index.records_of(index))

    def id_of(self, code: int) -> str:
        """The item of an event that the network takes."""
        if code < self._rows.trained:
            return self._catalog.ids[code]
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

    def history_of(self, index: bytes, count: int, archived: bytes = b"") -> ThreadedHistory:
        """`count` is how many of the events the network has taken."""
        steps = event_index.usable(index, count)
        records = event_index.records_of(steps)
        others = self._other_events(index, archived, records["time_us"]) if archived or steps is not index else None
        items = records["item"] if event_index.has_only_bundled_items(steps) else self._rows_of(records["item"])
        events = History(items, records["time_us"], records["type"], records["value"])
        return ThreadedHistory(events, records["thread"], partial(event_index.thread_id, steps), others)

    def _other_events(self, index: bytes, archived: bytes, step_times_us: Ints) -> OtherEvents | None:
        """Those on items that the model does not know are left out."""
        in_history, in_archive = event_index.records_of(index), archived_items.records_of(archived)
        has_role = in_history["item"] >> KEY_BITS < UNKNOWN_ITEM
        if not (archived or has_role.any()):
            return None
        codes, types, times_us = (
            np.concatenate([in_archive[name], in_history[name][has_role]]) for name in ("item", "type", "time_us")
        )
        steps_before = np.concatenate(
            [step_times_us.searchsorted(in_archive["time_us"]), (in_history["item"] >= 0).cumsum()[has_role]]
        )
        rows, order = self._rows_of(codes), times_us.argsort(kind="stable")
        order = order[rows[order] < self._rows.blank]
        is_negative, is_seen = codes[order] >> KEY_BITS == NEGATIVE, codes[order] >= 0
        return OtherEvents(rows[order], types[order], is_negative, is_seen, steps_before[order])

    def _code(self, item: str, kind: str | None, value: float | None) -> int:
        code = self._bundled.get(item)
        if code is None and (code := self._live.code_of(item)) is None:
            code = key_of(item) + (UNKNOWN_ITEM << KEY_BITS)
        if kind or value is not None:
            if self.roles.is_negative(kind, value):
                return (code & KEY_MASK) + (NEGATIVE << KEY_BITS)
            if self.roles.is_ignored(kind):
                return (code & KEY_MASK) + (IGNORED << KEY_BITS)
        return code

    def _rows_of(self, codes: Ints) -> Ints:
        rows, blank, row_of = codes & KEY_MASK, self._rows.blank, self._live.row_of_key.get
        (hashed,) = np.nonzero(rows > blank)
        rows[hashed] = [row_of(key, blank) for key in rows[hashed].tolist()]
        return rows
