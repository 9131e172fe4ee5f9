"""A user's history, laid out by thread."""

from typing import Any

from model.runtime.catalog import Catalog
from model.times import format_time
from service.backend import Backend
from service.events import Event
from service.replies import StoredEvent, Thread, ThreadEvent, ThreadsReply


async def describe_threads(backend: Backend, user: str) -> ThreadsReply:
    events, profile, placements = await backend.replays.replay(user)
    active = backend.profiler.active_threads(profile)
    threads: dict[str, Thread] = {}
    unallocated = []
    for event, placement in zip(events, placements, strict=True):
        fields = _fields(event, backend.bundle.catalog)
        if placement is None:
            unallocated.append(StoredEvent(**fields))
            continue
        if placement.opened:
            threads[placement.thread] = Thread(id=placement.thread, active=placement.thread in active, events=[])
        threads[placement.thread].events.append(ThreadEvent(**fields, probability=round(placement.probability, 4)))
    return ThreadsReply(user=user, model=backend.bundle.id, threads=list(threads.values()), unallocated=unallocated)


def _fields(event: Event, catalog: Catalog) -> dict[str, Any]:
    title = catalog.titles[catalog.index[event.item]] if event.item in catalog.index else None
    return {
        "id": event.id,
        "item": event.item,
        "title": title,
        "type": event.type,
        "timestamp": format_time(event.time_us),
    }
