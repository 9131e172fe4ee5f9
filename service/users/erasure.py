"""Erasing a user so that it lasts."""

import asyncio

from splitrec.model.times import SECOND_US
from splitrec.service.engine import Engine
from splitrec.service.events import read_events
from splitrec.service.history.archive import all_events, read_archive
from splitrec.service.history.markers import Remembered
from splitrec.service.stores.base import Marker


async def erase_user(engine: Engine, user: str, asked_us: int | None = None) -> None:
    """Deletes their events, profile, state and part in experiments, and leaves a marker that keeps those events out.

    A request that has the time at which it was asked is done once, as a queue may bring it again after newer events.
    """
    (stored,) = await engine.store.read_histories([user])
    remembered = Remembered.unpack(*await engine.store.read_markers([user]))
    now_us = engine.now_us()
    if asked_us and asked_us <= remembered.version.refused_until_us:
        return

    def marker() -> Marker:
        events = all_events(read_archive(stored.archive), read_events(stored.events).events)
        # An event that comes just after the erasure may give its time in whole seconds.
        until_us = min(asked_us, now_us) if asked_us else now_us // SECOND_US * SECOND_US - 1
        newest_us = min(events[-1].time_us, engine.latest_us()) if events else 0
        return remembered.after_erasure(user, events, max(until_us, newest_us))

    await engine.tracker.erase(user)
    await engine.store.delete(user, marker=await asyncio.to_thread(marker))
