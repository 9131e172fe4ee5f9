"""Planning a write: which of a user's incoming events are stored, and which old ones are trimmed. It does no I/O."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from splitrec.model.arrays import Bools
from splitrec.model.history import retained
from splitrec.model.live.items import KEY_BITS
from splitrec.service.history.events import Event, IncomingEvent
from splitrec.service.state import event_index
from splitrec.service.state.event_index import FINGERPRINT_SIZE, RECORD, content_checksum
from splitrec.service.state.item_codes import NEGATIVE

# A `reused_id` is a duplicate too, but of an event that differs from it.
Refusal = Literal["duplicate", "reused_id", "expired"]

TRIMMED_IDS = 10_000  # how many trimmed events a user's record remembers, which covers the largest request


class Plan(NamedTuple):
    verdicts: list[Event | Refusal]  # for each incoming event: what will be stored, or why nothing will
    fresh: Sequence[Event]  # the events to store, in time order
    fingerprints: Sequence[bytes]  # of their ids


class Arrangement(NamedTuple):
    """A history with new events put in their places, and trimmed. Events are numbered with the old ones first."""

    event_index: bytes
    kept: list[int]  # the number of each event of the index
    trimmed_us: int  # for the head; 0 if nothing is trimmed
    trimmed_ids: bytes

    def positions_of(self, plan: Plan) -> dict[str, int]:
        """Where each of the plan's events is in the index, by its id. Those that are trimmed at once are left out."""
        old_count = len(self.kept) + len(self.trimmed_ids) // FINGERPRINT_SIZE - len(plan.fresh)
        return {plan.fresh[number - old_count].id: at for at, number in enumerate(self.kept) if number >= old_count}


class Planner:
    """Plans one write of `count` events. They may be added in parts, with other work between."""

    def __init__(self, index: bytes, trimmed_us: int, trimmed_ids: bytes, now_us: int, count: int) -> None:
        self._index, self._trimmed_us = index, trimmed_us
        self._find_stored = event_index.finder(index, count)
        self._find_trimmed = event_index.finder(trimmed_ids, count, FINGERPRINT_SIZE) if trimmed_ids else None
        self._stamp_us = max(now_us, event_index.newest_us(index))
        self._verdicts: list[Event | Refusal] = []
        self._admitted: dict[bytes, Event] = {}

    def add(self, incoming: Sequence[IncomingEvent]) -> None:
        """An event that ties with the newest trimmed one may be a trimmed one sent again, so it too has expired."""
        verdicts, admitted = self._verdicts, self._admitted
        for event in incoming:
            _, event_id, item, kind, time_us, fields = event
            fingerprint = event_index.fingerprint(event_id)
            if (offset := self._find_stored(fingerprint)) is not None:
                _, stored_us, *_, content = RECORD.unpack_from(self._index, offset)
                verdicts.append(_as_repeat(event, stored_us, content))
            elif earlier := admitted.get(fingerprint):
                verdicts.append(_as_repeat(event, earlier.time_us, content_checksum(earlier)))
            elif time_us is not None and time_us <= self._trimmed_us:
                verdicts.append("expired")
            elif self._find_trimmed and self._find_trimmed(fingerprint) is not None:
                verdicts.append("duplicate")
            else:
                if time_us and time_us > self._stamp_us:
                    self._stamp_us = time_us
                admitted[fingerprint] = fresh = Event(event_id, item, kind, time_us or self._stamp_us, fields)
                verdicts.append(fresh)

    def plan(self) -> Plan:
        admitted = self._admitted
        if len(admitted) > 1:
            admitted = dict(sorted(admitted.items(), key=lambda pair: pair[1].time_us))
        return Plan(self._verdicts, list(admitted.values()), list(admitted))


def plan_write(
    incoming: Sequence[IncomingEvent], index: bytes, trimmed_us: int, trimmed_ids: bytes, now_us: int
) -> Plan:
    planner = Planner(index, trimmed_us, trimmed_ids, now_us, len(incoming))
    planner.add(incoming)
    return planner.plan()


def is_append(plan: Plan, index: bytes, codes: Sequence[int], limit: int) -> bool:
    """Whether the plan's events all go at the end, and bring on no trim."""
    if plan.fresh and plan.fresh[0].time_us < event_index.newest_us(index):
        return False
    return not is_due_for_trim(plan, index, codes, limit)


def is_due_for_trim(plan: Plan, index: bytes, codes: Sequence[int], limit: int) -> bool:
    length = event_index.length(index) + len(plan.fresh)
    if retained(length, limit) == length or not plan.fresh:
        return False
    usable = int((np.concatenate([event_index.records_of(index)["item"], codes]) >= 0).sum())
    return any(retained(count, limit) < count for count in (usable, length - usable))


def arrange(plan: Plan, index: bytes, codes: Sequence[int], limit: int, goals: Sequence[int] = ()) -> Arrangement:
    """`codes` are those of the fresh events' items, and `goals` those of the goal types."""
    records = event_index.records_of(index + event_index.index_of(plan.fresh, codes, plan.fingerprints))
    order = records["time_us"].argsort(kind="stable")
    records = records[order]
    is_kept = _kept(records, limit, goals) if codes else np.ones(len(records), bool)
    cut = records[~is_kept]
    trimmed_us = int(cut["time_us"][cut["item"] >= 0].max(initial=1)) if len(cut) else 0
    return Arrangement(records[is_kept].tobytes(), order[is_kept].tolist(), trimmed_us, cut["fingerprint"].tobytes())


def newest_trimmed_ids(trimmed_ids: bytes) -> bytes:
    return trimmed_ids[-FINGERPRINT_SIZE * TRIMMED_IDS :]


def _kept(records: event_index.Records, limit: int, goals: Sequence[int]) -> Bools:
    """Events that the model can use have one budget and the others another, so neither kind evicts the other.

    Goals and negative events go last. Only the newer half of a budget is safe from them, so that new events get in.
    """
    is_kept, is_usable = np.ones(len(records), bool), records["item"] >= 0
    for kind in (is_usable, ~is_usable):
        (positions,) = kind.nonzero()
        if excess := len(positions) - retained(len(positions), limit):
            older = positions[: -((limit + 1) // 2)]
            goes_last = np.isin(records["type"][older], goals) | (records["item"][older] >> KEY_BITS == NEGATIVE)
            is_kept[older[goes_last.argsort(kind="stable")[:excess]]] = False
    return is_kept


def _as_repeat(event: IncomingEvent, time_us: int, content: int) -> Refusal:
    return "duplicate" if content_checksum(event) == content and event.time_us in (None, time_us) else "reused_id"
