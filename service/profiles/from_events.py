"""Events whose type has the role of an impression. They are stored as lists, and take no place in a history."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import repeat
from operator import attrgetter

from splitrec.model.impressions import lists_of_rows, of_events
from splitrec.service.engine import Engine
from splitrec.service.errors import UnavailableError
from splitrec.service.events import IncomingEvent, context_of
from splitrec.service.history.outcomes import Outcome
from splitrec.service.profiles.impressions import Impressions, IncomingList

_TYPE = attrgetter("type")


async def store_events(
    engine: Engine,
    ingest: Callable[[Sequence[IncomingEvent]], Awaitable[list[Outcome]]],
    events: Sequence[IncomingEvent],
    list_ids: Iterable[str | None],
) -> list[Outcome]:
    """Each event's outcome. `ingest` takes those that are no impressions, and they go first."""
    shown_types = {kind for kind in set(map(_TYPE, events)) if engine.roles.of(kind) == "impression"}
    others = [event for event in events if event.type not in shown_types] if shown_types else events
    outcomes = await ingest(others)
    engine.impressions.note_events(others)
    if not shown_types:
        return outcomes
    pairs = [pair for pair in zip(events, list_ids, strict=False) if pair[0].type in shown_types]
    try:
        of_shown = iter(await _add(engine.impressions, *zip(*pairs, strict=True)))
    except UnavailableError as error:
        if not others:
            raise
        # A refusal would have the sender hold back its next events.
        of_shown = repeat(Outcome("expired", None, f"the impression is not stored, as {error}"))
    of_others = iter(outcomes)
    return [next(of_shown if event.type in shown_types else of_others) for event in events]


async def _add(
    impressions: Impressions, events: Sequence[IncomingEvent], list_ids: Sequence[str | None]
) -> list[Outcome]:
    """Those of one user, time and `recommendation` make a list, in their order."""
    keys = [(event.user, event.time_us, list_id) for event, list_id in zip(events, list_ids, strict=True)]
    groups, lists = lists_of_rows(keys), []
    for rows in groups:
        first, items = events[rows[0]], [events[row].item for row in rows]
        shown = of_events(first.id, first.time_us or 0, items, list_ids[rows[0]], context_of(first.fields))
        lists.append(IncomingList(first.user, shown, first.by_token))
    verdicts = {keys[rows[0]]: verdict for rows, verdict in zip(groups, await impressions.add(lists), strict=True)}
    return [Outcome(verdicts[key]) for key in keys]
