"""A history, laid out by thread."""

from model.times import format_time
from service.backend import Backend
from service.events import Event
from service.profiles import Placement
from service.replay import Replay
from service.replies import Decision, ExplainedEvent, Rival, StoredEvent, Thread, ThreadEvent, ThreadsReply

_DIGITS = 4


def describe_threads(backend: Backend, user: str | None, replay: Replay, explain: bool = False) -> ThreadsReply:
    active, settings = backend.profiler.active_threads(replay.profile), backend.bundle.manifest.settings
    threads: dict[str, Thread] = {}
    opened_at: dict[int, str] = {}  # by step
    unallocated = []
    for position, (event, placement) in enumerate(zip(replay.events, replay.placements, strict=True)):
        stored = _described(backend, event, position)
        if placement is None:
            unallocated.append(stored)
            continue
        if placement.opened:
            threads[placement.thread] = Thread(placement.thread, placement.thread in active, [])
            opened_at[position - len(unallocated)] = placement.thread
        placed = ThreadEvent(**vars(stored), probability=round(placement.probability, _DIGITS))
        if explain:
            decision = Decision(None if settings.fixed_threads else settings.epsilon, _rivals(placement, opened_at))
            placed = ExplainedEvent(**vars(placed), explain=decision)
        threads[placement.thread].events.append(placed)
    return ThreadsReply(user, backend.bundle.id, list(threads.values()), unallocated)


def _described(backend: Backend, event: Event, position: int) -> StoredEvent:
    at, shelf = backend.bundle.catalog.index.get(event.item), backend.shelf
    title, categories = (None, []) if at is None else (shelf.titles[at], shelf.categories[at])
    return StoredEvent(event.id, event.item, title, categories, event.type, format_time(event.time_us), position)


def _rivals(placement: Placement, opened_at: dict[int, str]) -> list[Rival]:
    return [
        Rival(opened_at[int(first)], *(round(value, _DIGITS) for value in (similarity, tau, similarity * tau)))
        for first, similarity, tau in sorted(placement.weighing.tolist())
        if first >= 0
    ]
