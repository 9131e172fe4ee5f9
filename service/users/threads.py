"""A user's history grouped by thread, as `/threads` shows it."""

import math

from splitrec.model.ranking.names import thread_name
from splitrec.model.times import format_time
from splitrec.service.engine import Engine
from splitrec.service.events import Event
from splitrec.service.history.rebuild import Replay
from splitrec.service.responses import (
    Decision,
    ExplainedEvent,
    StoredEvent,
    Thread,
    ThreadEvent,
    ThreadMatch,
    ThreadsReply,
)
from splitrec.service.state.user_state import Assignment

_DIGITS, _PLACES_NAMED = 4, 20


def describe_threads(engine: Engine, user: str | None, replay: Replay, explain: bool = False) -> ThreadsReply:
    active, settings = engine.updater.active_threads(replay.state), engine.bundle.manifest.settings
    threads: dict[str, Thread] = {}
    opened_at: dict[int, str] = {}  # by step
    unallocated = []
    for position, (event, assignment) in enumerate(zip(replay.events, replay.assignments, strict=True)):
        stored = _described(engine, event, position)
        if assignment is None:
            unallocated.append(stored)
            continue
        if assignment.opened:
            threads[assignment.thread] = Thread(assignment.thread, assignment.thread in active, [])
            opened_at[position - len(unallocated)] = assignment.thread
        placed = ThreadEvent(**vars(stored), probability=round(assignment.probability, _DIGITS))
        if explain:
            decision = Decision(None if settings.fixed_threads else settings.epsilon, _matches(assignment, opened_at))
            placed = ExplainedEvent(**vars(placed), explain=decision)
        threads[assignment.thread].events.append(placed)
    catalog = engine.pipeline.catalog
    for thread in threads.values():
        name = thread_name(catalog.indexes([event.item for event in reversed(thread.events)]).tolist(), catalog)
        thread.name = name.text if name else None
    return ThreadsReply(user, engine.bundle.id, list(threads.values()), unallocated, _damage(replay))


def _damage(replay: Replay) -> list[str]:
    if not replay.damaged:
        return []
    places = ", ".join(map(str, replay.damaged[:_PLACES_NAMED]))
    return [f"damaged stored events are left out: {len(replay.damaged)}. Their places in order of arrival: {places}"]


def _described(engine: Engine, event: Event, position: int) -> StoredEvent:
    catalog = engine.pipeline.catalog
    at = catalog.find(event.item)
    title, categories = (None, []) if at is None else (catalog.titles[at], catalog.categories[at])
    return StoredEvent(
        event.id, event.item, title, categories, event.type, format_time(event.time_us), position, event.value
    )


def _matches(assignment: Assignment, opened_at: dict[int, str]) -> list[ThreadMatch]:
    return [
        ThreadMatch(opened_at[int(first)], *map(_floor, (similarity, tau, similarity * tau)))
        for first, similarity, tau in sorted(assignment.weighing.tolist())
        if first >= 0
    ]


def _floor(value: float) -> float:
    """Rounds down, so that a coherence just short of ε never reads as reaching it."""
    return math.floor(value * 10**_DIGITS) / 10.0**_DIGITS
