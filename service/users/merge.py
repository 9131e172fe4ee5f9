"""Merging one user's history, profile and part in experiments into another's.

The two may lie on different nodes, so the events are copied, and the source is then erased only if it has not
changed. A crash between the two leaves the events in both, and a repeat ends the merge.
"""

import asyncio
from collections.abc import Container, Sequence

from splitrec.model.ids import derived_id
from splitrec.service import metrics
from splitrec.service.engine import Engine
from splitrec.service.events import Event, IncomingEvent
from splitrec.service.history.markers import Remembered
from splitrec.service.profiles.changes import merge_profiles
from splitrec.service.stores.base import NO_HISTORY, retry_on_conflict


async def merge_users(engine: Engine, source: str, target: str, left_out: Container[str] = ()) -> int:
    """Gives how many events the target gained. The source's events and lists with `left_out` ids are only erased."""
    snapshots, gained = engine.snapshots, 0

    async def attempt() -> bool | None:
        nonlocal gained
        await merge_profiles(engine.store, source, target, left_out)
        moving = await snapshots.with_events(source)
        if moving.head is None:
            # This may be the retry of a merge whose erasure no replica got. Only a write can wait for one.
            return await engine.store.delete(source, NO_HISTORY) or None
        cached = engine.cache.find((await engine.store.read([target]))[0])
        staying = await snapshots.with_events(target, cached.slot, cached.state)
        incoming = await asyncio.to_thread(lambda: _as_events_of(target, moving.all_events(), staying.all_events()))
        incoming = [event for event in incoming if event.id not in left_out]
        metrics.REPLAYS.labels("merge").inc()
        # The target is written even if it gains nothing. Its new head stops a merge the other way from erasing it.
        if (outcomes := await engine.rewriter.try_write(target, incoming, staying, None)) is None:
            return None
        gained += sum(outcome.status == "stored" for outcome in outcomes)
        marker = Remembered.unpack(*await engine.store.read_markers([source])).after_merge(engine.now_us())
        return await engine.store.delete(source, moving.head, marker) or None

    if source != target:
        await retry_on_conflict(attempt)
        await engine.tracker.merge(source, target)
    return gained


def _as_events_of(target: str, events: Sequence[Event], staying: Sequence[Event]) -> list[IncomingEvent]:
    """Ids are unique only within a user. An event whose id the target has for a different one gets a new id.

    One that got its new id on the way out of the target is not brought back beside itself.
    """
    taken = {event.id: event for event in staying}
    sent_out = set(map(_new_id, staying))
    return [
        IncomingEvent(target, event.id if taken.get(event.id, event)[:4] == event[:4] else _new_id(event), *event[1:])
        for event in events
        if event.id not in sent_out
    ]


def _new_id(event: Event) -> str:
    return derived_id(event.id, event.item, event.type, event.time_us)
