"""Planning a write: which of a user's incoming events are stored, and which old ones are trimmed. It does no I/O."""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple

import numpy as np

from splitrec.model.arrays import Bools
from splitrec.model.catalog.live_items import KEY_BITS, KEY_MASK
from splitrec.model.event_types import Roles, type_code
from splitrec.model.history import retained
from splitrec.service.events import NO_VERSION, Event, HistoryVersion, IncomingEvent
from splitrec.service.state import event_index
from splitrec.service.state.event_index import FINGERPRINT_SIZE, NEGATIVE, RECORD

# A `reused_id` is a duplicate too, but of an event that differs from it.
Refusal = Literal["duplicate", "reused_id", "expired"]

TRIMMED_IDS = 10_000  # how many trimmed events a user's record remembers, which covers the largest request


class Past(NamedTuple):
    """What is known of the events that are no longer in a history."""

    version: HistoryVersion = NO_VERSION
    trimmed_ids: bytes = b""  # the fingerprints of those that were trimmed lately
    archived: Mapping[str, Event] = MappingProxyType({})  # by id: at least those at the times of the incoming events
    erased_ids: Collection[str] = ()  # those of the incoming events' ids that were erased


def needs_only_trimmed_ids(events: Sequence[IncomingEvent], version: HistoryVersion) -> bool:
    """Whether these events can be planned without the user's archive and marker."""
    if not (version.trimmed_us or version.refused_until_us):
        return True
    return all(
        event.time_us > version.trimmed_us if event.time_us else not version.refused_until_us for event in events
    )


class Plan(NamedTuple):
    verdicts: list[Event | Refusal]  # for each incoming event: what will be stored, or why nothing will
    fresh: Sequence[Event]  # the events to store, in time order
    fingerprints: Sequence[bytes]  # of their ids
    by_token: Collection[str]  # the ids of those that a user's token sent


class Arrangement(NamedTuple):
    """A history with new events put in their places, and trimmed. Events are numbered with the old ones first."""

    event_index: bytes
    kept: list[int]  # the number of each event of the index
    trimmed: list[int]  # the numbers of the others, in time order
    trimmed_records: event_index.Records

    def positions_of(self, plan: Plan) -> dict[str, int]:
        """Where each of the plan's events is in the index, by its id. Those that are trimmed at once are left out."""
        old_count = len(self.kept) + len(self.trimmed) - len(plan.fresh)
        return {plan.fresh[number - old_count].id: at for at, number in enumerate(self.kept) if number >= old_count}


class Planner:
    """Plans one write of `count` events. They may be added in parts, with other work between."""

    def __init__(self, index: bytes, past: Past, key_of: Callable[[str], int], now_us: int, count: int) -> None:
        self._index, self._past, self._key_of = index, past, key_of
        self._find_stored = event_index.finder(index, count)
        self._find_trimmed = event_index.finder(past.trimmed_ids, count, FINGERPRINT_SIZE) if past.trimmed_ids else None
        self._stamp_us = max(now_us, event_index.newest_us(index))
        self._verdicts: list[Event | Refusal] = []
        self._admitted: dict[bytes, Event] = {}
        self._by_token: set[str] = set()

    def add(self, incoming: Sequence[IncomingEvent]) -> None:
        verdicts, admitted = self._verdicts, self._admitted
        has_past = self._past.version.trimmed_us or self._past.version.refused_until_us
        for event in incoming:
            _, event_id, item, kind, time_us, fields, by_token = event
            fingerprint = event_index.fingerprint(event_id)
            if (offset := self._find_stored(fingerprint)) is not None:
                verdicts.append(self._as_repeat_of_stored(event, offset))
            elif earlier := admitted.get(fingerprint):
                verdicts.append(_as_repeat(event, earlier))
            elif has_past and (refusal := self._refusal_by_past(event, fingerprint)):
                verdicts.append(refusal)
            else:
                if time_us and time_us > self._stamp_us:
                    self._stamp_us = time_us
                admitted[fingerprint] = fresh = Event(event_id, item, kind, time_us or self._stamp_us, fields)
                verdicts.append(fresh)
                if by_token:
                    self._by_token.add(event_id)

    def plan(self) -> Plan:
        admitted = self._admitted
        if len(admitted) > 1:
            admitted = dict(sorted(admitted.items(), key=lambda pair: pair[1].time_us))
        return Plan(self._verdicts, list(admitted.values()), list(admitted), self._by_token)

    def _as_repeat_of_stored(self, event: IncomingEvent, offset: int) -> Refusal:
        _, time_us, item_code, stored_type, *_ = RECORD.unpack_from(self._index, offset)
        is_same = item_code & KEY_MASK == self._key_of(event.item) and stored_type == type_code(event.type)
        return "duplicate" if is_same and event.time_us in (None, time_us) else "reused_id"

    def _refusal_by_past(self, event: IncomingEvent, fingerprint: bytes) -> Refusal | None:
        past, time_us = self._past, event.time_us
        if earlier := past.archived.get(event.id):
            return _as_repeat(event, earlier)
        if time_us <= past.version.refused_until_us if time_us else event.id in past.erased_ids:
            return "expired"
        if time_us and time_us <= past.version.trimmed_us:
            return None  # the archive would have had it
        return "duplicate" if self._find_trimmed and self._find_trimmed(fingerprint) is not None else None


def plan_write(
    incoming: Sequence[IncomingEvent], index: bytes, past: Past, key_of: Callable[[str], int], now_us: int
) -> Plan:
    planner = Planner(index, past, key_of, now_us, len(incoming))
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


def arrange(
    plan: Plan, index: bytes, codes: Sequence[int], limit: int, roles: Roles, stored: Sequence[Event] = ()
) -> Arrangement:
    """`codes` are those of the fresh events' items. `stored` are the index's events, which only a trim needs."""
    records = event_index.records_of(index + event_index.index_of(plan.fresh, codes, plan.fingerprints))
    order = records["time_us"].argsort(kind="stable")
    records = records[order]
    goals = [type_code(name) for name in {event.type for event in (*stored, *plan.fresh)} if roles.is_goal(name)]
    is_kept = kept_records(records, limit, goals) if codes else np.ones(len(records), bool)
    return Arrangement(records[is_kept].tobytes(), order[is_kept].tolist(), order[~is_kept].tolist(), records[~is_kept])


def kept_records(records: event_index.Records, limit: int, goals: Sequence[int]) -> Bools:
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


def _as_repeat(event: IncomingEvent, earlier: Event) -> Refusal:
    is_same = (event.item, event.type) == (earlier.item, earlier.type) and event.time_us in (None, earlier.time_us)
    return "duplicate" if is_same else "reused_id"
