"""Doing what Segment's messages say: storing events and impressions, merging visitors and erasing users."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from splitrec.model.event_types import usual_role
from splitrec.model.impressions import UNKNOWN_POSITION, Impression
from splitrec.model.segment import Delete, Identify, Meaning, Track
from splitrec.service.engine import Engine
from splitrec.service.event_notes import note_events
from splitrec.service.events import BACKLOG_EVENTS, IncomingEvent, as_strangers, fields_of, read_events
from splitrec.service.history.markers import erased_until_us
from splitrec.service.history.outcomes import Outcome, warnings_of
from splitrec.service.profiles.changes import TooManyAttributesError, change_attributes
from splitrec.service.profiles.from_events import store_events
from splitrec.service.profiles.impressions import IncomingList
from splitrec.service.profiles.records import StoredLists
from splitrec.service.users.erasure import erase_user
from splitrec.service.users.merge import merge_users


class Intake:
    """One request's messages. All of it is safe to repeat."""

    def __init__(self, engine: Engine, is_trusted: bool) -> None:
        self._engine, self._is_trusted = engine, is_trusted
        self._outcomes: list[Outcome] = []
        self._list_verdicts = Counter[str]()

    @property
    def statuses(self) -> Counter[str]:
        """Of the events and the lists."""
        return self._list_verdicts + Counter(outcome.status for outcome in self._outcomes)

    @property
    def unusable(self) -> int:
        """How many of the stored events the model cannot use."""
        return sum(outcome.status == "stored" and not outcome.is_archived for outcome in self._outcomes)

    @property
    def warnings(self) -> list[str]:
        return warnings_of(self._outcomes)

    async def take(self, meanings: Sequence[Meaning]) -> None:
        for start, stop in _steps(meanings):
            step = meanings[start:stop]
            await self._store([meaning for meaning in step if isinstance(meaning, Track)])
            for meaning in step:
                if isinstance(meaning, Delete):
                    await erase_user(self._engine, meaning.user, meaning.time_us)
                elif isinstance(meaning, Identify):
                    await self._identify(meaning, meanings[stop:])

    async def _store(self, tracks: Sequence[Track]) -> None:
        engine, events, list_ids, lists = self._engine, [], [], []
        for track in tracks:
            await engine.pacer.wait()
            if usual_role(track.type) == engine.roles.of(track.type) == "impression":
                lists.append(IncomingList(track.user, _impression_of(track), not self._is_trusted))
            else:
                events += events_of(track)
                list_ids += [track.recommendation] * len(track.lines)
        if events:
            events = events if self._is_trusted else as_strangers(events, engine.pipeline.catalog.find)
            is_backlog = len(events) >= BACKLOG_EVENTS and all(event.time_us for event in events)
            ingest = engine.ingestion.import_events if is_backlog else engine.ingestion.ingest
            outcomes = await store_events(engine, ingest, events, list_ids)
            await note_events(engine, events, list_ids, outcomes)
            self._outcomes += outcomes
        if lists:
            self._list_verdicts.update(await engine.impressions.add(lists))

    async def _identify(self, meaning: Identify, later: Sequence[Meaning]) -> None:
        engine, (user, time_us, visitor, attributes) = self._engine, meaning
        if visitor and not await self._is_merged(visitor, user, time_us):
            # If this request is a retry, what the visitor did after logging out is stored already, and stays theirs.
            tracks = (track for track in later if isinstance(track, Track) and track.user == visitor)
            await merge_users(engine, visitor, user, {line.id for track in tracks for line in track.lines})
        if attributes and not (time_us and time_us <= await erased_until_us(engine.store, user)):
            with suppress(TooManyAttributesError):
                await change_attributes(engine.store, user, attributes)

    async def _is_merged(self, visitor: str, user: str, time_us: int | None) -> bool:
        """Many sites call `identify` on every page, and an old one may come again after the visitor has logged out."""
        store = self._engine.store
        (record,) = await store.read([visitor])
        if not (record.head or any(record.profile)):
            return await self._engine.tracker.has_merged(visitor, user)
        (stored,) = await store.read_histories([visitor])
        times_us = [event.time_us for event in read_events(stored.events).events]
        times_us += [shown.time_us for shown in StoredLists.unpack(record.profile.impressions).lists()]
        return bool(time_us and not stored.archive and min(times_us, default=0) > time_us)


def events_of(track: Track) -> list[IncomingEvent]:
    return [
        IncomingEvent(track.user, line.id, line.item, track.type, track.time_us, fields_of(line.value, track.context))
        for line in track.lines
    ]


def _impression_of(track: Track) -> Impression:
    items, positions = [line.item for line in track.lines], [line.position or UNKNOWN_POSITION for line in track.lines]
    shown = Impression(track.lines[0].id, track.time_us or 0, items, positions, track.recommendation, track.context)
    return shown.in_order()


def _steps(meanings: Sequence[Meaning]) -> Iterator[tuple[int, int]]:
    """Stretches whose events can be stored together and first, as none follows its user's merge or deletion."""
    start, emptied = 0, set[str | None]()
    for at, meaning in enumerate(meanings):
        if not isinstance(meaning, Track):
            emptied.add(meaning.user if isinstance(meaning, Delete) else meaning.visitor)
        elif meaning.user in emptied:
            yield start, at
            start, emptied = at, set()
    yield start, len(meanings)
