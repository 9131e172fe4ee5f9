"""Which of a request's events are clicks, goals and returns, and telling the tracker of those and of the rest."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter

from splitrec.model.attributes.values import GROUP
from splitrec.model.times import DAY_US, SECOND_US
from splitrec.service.engine import Engine
from splitrec.service.events import IncomingEvent, read_events, value_of
from splitrec.service.experiments.notes import EventNote, Kind
from splitrec.service.experiments.scenario import source_of
from splitrec.service.experiments.totals import UNKNOWN_ITEMS
from splitrec.service.history.outcomes import Outcome

_LATE_US = 30 * DAY_US  # an older event is history that is being loaded
_GIVES_BACK = re.compile("return|refund|cancel", re.IGNORECASE)  # unlike a dislike, such a type needs no value
_STATUS, _TYPE = attrgetter("status"), attrgetter("type")


async def note_events(
    engine: Engine,
    events: Sequence[IncomingEvent],
    list_ids: Iterable[str | None],
    outcomes: Sequence[Outcome],
    is_live: bool = True,
) -> None:
    """Live events also show that their users are active today."""
    tracker, now_us = engine.tracker, engine.tracker.now_us()
    for status, count in Counter(map(_STATUS, outcomes)).items() if len(events) != 1 else [(outcomes[0].status, 1)]:
        tracker.note_outcomes(status, count, now_us)
        if status == "stored":
            tracker.note_outcomes(UNKNOWN_ITEMS, _count_unknown_items(engine, events, outcomes), now_us)
    roles = {name: engine.roles.of(name) for name in set(map(_TYPE, events))}
    if not (is_live or any(roles.values())):
        return
    untimed = []
    for event, list_id, outcome in zip(events, list_ids, outcomes, strict=False):
        if (event.time_us or now_us) < now_us - _LATE_US or not (outcome.is_stored or outcome.is_retry):
            continue
        if is_live and outcome.is_stored:
            tracker.note_visit(event.user, now_us)
        role = roles[event.type]
        kind: Kind | None = "goal" if role == "goal" else "click" if list_id and not role else None
        if kind := "return" if role == "negative" and _is_return(event, engine) else kind:
            note = _note_of(event, kind, list_id, engine, now_us)._replace(is_duplicate=outcome.is_retry)
            if outcome.is_retry and not event.time_us:
                untimed.append((event.user, note))
            else:
                tracker.note_event(event.user, note)
    if untimed:
        await _note_at_stored_times(untimed, engine)
    await tracker.make_room()


def _count_unknown_items(engine: Engine, events: Sequence[IncomingEvent], outcomes: Sequence[Outcome]) -> int:
    unused = (event for event, outcome in zip(events, outcomes, strict=True) if outcome.status == "stored")
    return sum(engine.pipeline.catalog.find(event.item) is None for event in unused)


def _is_return(event: IncomingEvent, engine: Engine) -> bool:
    """A token can take back no money."""
    if event.by_token and not engine.settings.token_goals:
        return False
    return value_of(event.fields) is not None or bool(_GIVES_BACK.search(event.type or ""))


def _note_of(event: IncomingEvent, kind: Kind, list_id: str | None, engine: Engine, now_us: int) -> EventNote:
    happened_us, catalog = now_us, engine.pipeline.catalog
    if event.time_us:  # a goal or a return in whole seconds may be from any moment of its second
        is_rounded = kind != "click" and event.time_us % SECOND_US == 0
        happened_us = min(now_us, event.time_us + (SECOND_US - 1) * is_rounded)
    group = None if (at := catalog.find(event.item)) is None else catalog.fields.get(at, GROUP)
    note = EventNote(now_us, event.id, kind, happened_us, f"group {group}" if group else f"item {event.item}")
    if kind == "click":
        return note._replace(source=source_of(list_id or ""))
    value = value_of(event.fields)
    return note._replace(value=abs(value) if value and kind == "return" else value)


async def _note_at_stored_times(notes: Sequence[tuple[str, EventNote]], engine: Engine) -> None:
    """A duplicate that has no time of its own happened when it was first stored, which may be long ago."""
    users = list({user for user, _ in notes})
    histories = (read_events(stored.events).events for stored in await engine.store.read_histories(users))
    times_us = {
        (user, event.id): event.time_us for user, events in zip(users, histories, strict=True) for event in events
    }
    for user, note in notes:
        if (time_us := times_us.get((user, note.id), 0)) >= note.time_us - _LATE_US:
            engine.tracker.note_event(user, note._replace(happened_us=min(time_us, note.time_us)))
