"""Joining one user's history to another's.

The two may lie on different nodes, so the events are copied, and the source is then erased only if it has not
changed. A crash between the two leaves the events in both, and a repeat ends the merge.
"""

from collections.abc import Sequence

from model.ids import derived_id
from service import metrics
from service.backend import Backend
from service.conflicts import until_made
from service.events import Event, Head, Incoming, in_time_order
from service.plans import plan_replay
from service.stores.base import StoredHistory


async def merge_users(backend: Backend, source: str, target: str) -> int:
    """How many events the target gained."""
    store, gained = backend.store, 0

    async def attempt() -> int | None:
        nonlocal gained
        moving, staying = await store.read_histories([source, target])
        if moving.head is None:
            return gained
        Head.unpack(moving.head)  # it refuses a newer format
        (record,) = await store.read([target])
        _, slot = backend.cache.find(record, Head.unpack(record.head))
        incoming = _as_events_of(target, in_time_order(map(Event.unpack, moving.events)), staying)
        plan = plan_replay(target, incoming, staying, backend.now_us(), backend.settings.history_limit)
        metrics.REPLAYS.labels("merge").inc()
        # The target is written even if it gains nothing. Its new head stops a merge the other way from erasing it.
        if (outcomes := await backend.ingestion.commit(plan, slot)) is None:
            return None
        gained += sum(outcome.status in ("allocated", "stored") for outcome in outcomes)
        return gained if await store.delete(source, moving.head) else None

    return 0 if source == target else await until_made(attempt)


def _as_events_of(target: str, events: Sequence[Event], staying: StoredHistory) -> list[Incoming]:
    """Ids are unique only within a user. An event whose id the target has for a different one gets a new id.

    One that got its new id on the way out of the target is not brought back beside itself.
    """
    taken = {event.id: event for event in map(Event.unpack, staying.events)}
    sent_out = {derived_id(*event) for event in taken.values()}
    events = [event for event in events if event.id not in sent_out]
    return [
        Incoming(target, event.id if taken.get(event.id, event) == event else derived_id(*event), *event[1:])
        for event in events
    ]
