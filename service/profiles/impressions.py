"""Storing the lists that users were shown, and finding the clicks on them, whichever of the two is reported first.

They have a queue of their own, and change no history, so they never hold up or crowd out an event.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

from splitrec.model.context_values import with_defaults
from splitrec.model.counts.counting import CountedList, ImpressionBatch
from splitrec.model.impressions import CLICK_WINDOW_S, Impression, insert, note_clicks
from splitrec.model.ranking.pipeline import Pipeline
from splitrec.model.times import DAY_US, HOUR_US, SECOND_US
from splitrec.service import metrics
from splitrec.service.batching import Batcher, NodeBatchers
from splitrec.service.events import IncomingEvent
from splitrec.service.history.markers import Remembered
from splitrec.service.history.recorder import TrendRecorder
from splitrec.service.history.snapshot import Snapshots
from splitrec.service.profiles.records import StoredLists, unpack_attributes
from splitrec.service.state import event_index
from splitrec.service.state.item_codes import ItemCodes
from splitrec.service.stores.base import Profile, ProfileChange, Store, retry_on_conflict

Verdict = Literal["stored", "duplicate", "expired"]

_USERS_AT_ONCE = 64
_LISTS_OF_A_USER_AT_ONCE = 50
_QUEUE: dict[str, Any] = {"keys": _USERS_AT_ONCE, "lanes": 2, "limit": 2**12}
_MOST_USERS_WAITING = 50_000  # to have their clicks looked for


class IncomingList(NamedTuple):
    user: str
    impression: Impression  # its time is 0 if none was given
    by_token: bool = False


class _Delivery(NamedTuple):
    user: str
    lists: list[IncomingList]
    had: set[str]  # the items of new events, which may be clicks


class _Plan(NamedTuple):
    verdicts: list[Verdict]
    counted: ImpressionBatch
    change: ProfileChange | None


class Impressions:
    def __init__(
        self,
        store: Store,
        snapshots: Snapshots,
        items: ItemCodes,
        pipeline: Pipeline,
        recorder: TrendRecorder,
        max_wait_s: float,
        now_us: Callable[[], int],
    ) -> None:
        self._store = store
        self._snapshots = snapshots
        self._items = items
        self._counts = pipeline.live
        self._find = pipeline.catalog.find
        self._recorder = recorder
        self._now_us = now_us
        self._queue: NodeBatchers[_Delivery, list[Verdict]] = NodeBatchers(
            store.node_of, partial(Batcher, "impressions", self._write, max_wait_s=max_wait_s, cost=_cost, **_QUEUE)
        )
        self._had: dict[str, set[str]] = defaultdict(set)
        self._has_stored = False

    async def add(self, lists: Sequence[IncomingList]) -> list[Verdict]:
        """What became of each, in input order. A user's go in time order, so that all of an old log's are counted."""
        places, verdicts = defaultdict[str, list[int]](list), list[Verdict](["stored"]) * len(lists)
        for place in sorted(range(len(lists)), key=lambda at: lists[at].impression.time_us or float("inf")):
            places[lists[place].user].append(place)
        while places:
            group = {user: some[:_LISTS_OF_A_USER_AT_ONCE] for user, some in islice(places.items(), _USERS_AT_ONCE)}
            deliveries = {user: _Delivery(user, [lists[at] for at in some], set()) for user, some in group.items()}
            for (user, some), found in zip(group.items(), await self._queue.do_all(deliveries), strict=True):
                for place, verdict in zip(some, found, strict=True):
                    verdicts[place] = verdict
                if rest := places.pop(user)[len(some) :]:
                    places[user] = rest
        for verdict in set(verdicts):
            metrics.IMPRESSIONS_BY_OUTCOME[verdict].inc(verdicts.count(verdict))
        return verdicts

    def note_events(self, events: Iterable[IncomingEvent]) -> None:
        """For `look_for_clicks`, once they are stored. Where nothing reports impressions, it does nothing."""
        if (self._has_stored or self._counts.trends.clicks) and len(self._had) < _MOST_USERS_WAITING:
            for event in events:
                self._had[event.user].add(event.item)

    async def look_for_clicks(self) -> None:
        waiting, self._had = iter(self._had.items()), defaultdict(set)
        while group := list(islice(waiting, _USERS_AT_ONCE)):
            await self._queue.do_all({user: _Delivery(user, [], items) for user, items in group})

    async def _write(self, deliveries: list[_Delivery]) -> list[list[Verdict]]:
        waiting, done = {user: _Delivery(user, [], set()) for user, _, _ in deliveries}, {}
        for user, lists, had in deliveries:
            waiting[user].lists.extend(lists)
            waiting[user].had.update(had)

        async def attempt() -> bool | None:
            plans = await self._plans(waiting)
            changes = [plan.change for plan in plans.values() if plan.change]
            made = iter(await self._store.write_profiles("impressions", changes) if changes else ())
            for user, plan in plans.items():
                if not plan.change or next(made):
                    self._recorder.record_impressions(plan.counted)
                    done[user] = iter(plan.verdicts)
                    del waiting[user]
            self._has_stored |= bool(changes)
            return None if waiting else True

        await retry_on_conflict(attempt)
        return [list(islice(done[user], len(lists))) for user, lists, _ in deliveries]

    async def _plans(self, by_user: Mapping[str, _Delivery]) -> dict[str, _Plan]:
        entries = await self._snapshots.entries_of(list(by_user))
        # A history remembers an erasure. For someone with none, only their marker does.
        with_lists = ((user, entry) for user, entry in entries.items() if by_user[user].lists)
        unknown = [user for user, entry in with_lists if not (entry.head or entry.profile.impressions)]
        markers = dict(zip(unknown, await self._store.read_markers(unknown), strict=True)) if unknown else {}
        plans = {}
        for user, delivery in by_user.items():
            entry = entries.get(user)
            if not entry or not (delivery.lists or entry.profile.impressions):
                plans[user] = _Plan(list[Verdict](["expired"]) * len(delivery.lists), ImpressionBatch([], []), None)
                continue
            version = Remembered.unpack(markers[user]).version if markers.get(user) else entry.version
            index = entry.state.event_index if entry.state else (await self._snapshots.read(user, entry)).event_index
            plans[user] = self._plan(delivery, entry.profile, version.refused_until_us, index)
        return plans

    def _plan(self, delivery: _Delivery, profile: Profile, erased_us: int, index: bytes) -> _Plan:
        stored, now_us = StoredLists.unpack(profile.impressions), self._now_us()
        stored.trimmed_us = max(stored.trimmed_us, erased_us)
        items = delivery.had.union(*(incoming.impression.items for incoming in delivery.lists))
        lists = stored.take([*items, *(incoming.impression.id for incoming in delivery.lists)])
        unmatched_us = [shown.time_us for shown in lists] if delivery.had else []
        before, attributes = list(lists), unpack_attributes(profile.attributes)
        counted, verdicts = ImpressionBatch([], []), []
        for _, shown, by_token in delivery.lists:
            verdicts.append(verdict := _verdict_on(shown, lists, stored.trimmed_us))
            if verdict != "stored":
                continue
            shown = shown._replace(time_us=shown.time_us or now_us)
            if by_token:  # anyone can get one, so it adds to the counts about as many lists in a day as are kept
                has_room = stored.trimmed_us == erased_us or stored.trimmed_us < now_us - DAY_US
                shown = shown._replace(is_counted=has_room and shown.time_us > now_us - HOUR_US)
            unmatched_us.append(shown.time_us)
            if found := insert(lists, shown, with_defaults(shown.context, attributes)):
                counted.shown.append(self._from_token(found) if by_token else found)
        events = [event for event in self._events_after(index, unmatched_us) if event[1] in items]
        counted.clicks.extend(click.counted for click in note_clicks(lists, events) if click.counted)
        if lists == before:
            return _Plan(verdicts, counted, None)
        stored.put(lists)
        return _Plan(verdicts, counted, ProfileChange(delivery.user, profile.impressions, stored.pack()))

    def _from_token(self, shown: CountedList) -> CountedList:
        """A token can neither fill the counts with ids of its own, nor make an item lead for a context."""
        places = [place for place, item in enumerate(shown.items) if self._find(item) is not None]
        return CountedList(shown.time_s, [shown.items[at] for at in places], [shown.positions[at] for at in places], [])

    def _events_after(self, index: bytes, times_us: Sequence[int]) -> list[tuple[int, str]]:
        """The times and items of the events that could be clicks on lists of these times."""
        if not times_us:
            return []
        start_us, end_us = min(times_us) // SECOND_US * SECOND_US, max(times_us) + (CLICK_WINDOW_S + 1) * SECOND_US
        if event_index.newest_us(index) < start_us:
            return []
        records = event_index.records_of(index)
        records = records[slice(*records["time_us"].searchsorted([start_us, end_us]))]
        pairs = zip(records["time_us"].tolist(), records["item"].tolist(), strict=True)
        return [(time_us, self._items.id_of(code)) for time_us, code in pairs if code >= 0]


def _verdict_on(shown: Impression, lists: Sequence[Impression], trimmed_us: int) -> Verdict:
    """Lists may share an id if they have different times."""
    if any(other.id == shown.id and shown.time_us in (0, other.time_us) for other in lists):
        return "duplicate"
    return "expired" if 0 < shown.time_us <= trimmed_us else "stored"


def _cost(delivery: _Delivery) -> float:
    return 1 + len(delivery.lists) / 4
