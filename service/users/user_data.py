"""Everything that is stored about one user, for handing over to them."""

import asyncio

from splitrec.model.impressions import Impression
from splitrec.model.times import format_time
from splitrec.service.events import HistoryVersion, read_events
from splitrec.service.experiments.activity import Activity
from splitrec.service.experiments.replica import ScenarioReplica
from splitrec.service.history.archive import all_events, read_archive
from splitrec.service.profiles.records import StoredLists, unpack_attributes
from splitrec.service.responses import Enrollment, ImpressionReply, ShownList, UserEventReply, UserReply
from splitrec.service.stores.base import Store, StoredHistory, key_of


async def read_user(store: Store, scenarios: ScenarioReplica, user: str) -> UserReply:
    """Their state is left out, as it is only computed from the events."""
    (stored,) = await store.read_histories([user])
    HistoryVersion.unpack(stored.head)  # it refuses a newer release's
    activity = Activity.unpack(*await store.read_activity([key_of(user)]))
    if not activity.entries.keys() <= scenarios.periods.keys():
        await scenarios.sync()
    events, damaged = await asyncio.to_thread(_events_of, stored)
    shown = [ShownList(format_time(time_us), list(items)) for time_us, items in activity.shown]
    warnings = [f"damaged stored events or blocks of them are left out: {damaged}"] if damaged else []
    profile = (await store.read([user]))[0].profile
    impressions = list(map(_impression_reply, StoredLists.unpack(profile.impressions).lists()))
    attributes = dict(unpack_attributes(profile.attributes))
    return UserReply(user, events, _enrollments(activity, scenarios), shown, impressions, attributes, warnings)


def _impression_reply(shown: Impression) -> ImpressionReply:
    return ImpressionReply(
        id=shown.id,
        timestamp=format_time(shown.time_us),
        items=list(shown.items),
        positions=list(shown.positions),
        recommendation=shown.recommendation,
        context=dict(shown.context),
        clicked=list(shown.clicked),
    )


def _events_of(stored: StoredHistory) -> tuple[list[UserEventReply], int]:
    archive, history = read_archive(stored.archive), read_events(stored.events)
    events = [
        UserEventReply(event.id, event.item, event.type, format_time(event.time_us), event.value, dict(event.context))
        for event in all_events(archive, history.events)
    ]
    return events, len(archive.damaged) + len(history.damaged)


def _enrollments(activity: Activity, scenarios: ScenarioReplica) -> list[Enrollment]:
    known = {
        experiment.id: (scenario.name, experiment)
        for scenario in scenarios.by_name.values()
        for experiment in (scenario.experiment, *scenario.ended)
    }
    found = []
    for experiment_id, entry in activity.entries.items():
        scenario, experiment = known.get(experiment_id, (None, None))
        variant = experiment.variants[entry.variant][0] if experiment else None
        figures = entry.lists, entry.clicks, entry.goals, entry.value
        found.append(Enrollment(scenario, variant, format_time(entry.first_us), *figures))
    return found
