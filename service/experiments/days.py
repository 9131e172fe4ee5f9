"""Each day's figures, for a scenario or for the whole deployment."""

from collections.abc import Iterable

from splitrec.model.segment import CAUSES
from splitrec.model.times import DAY_US, format_time
from splitrec.service.experiments.reports import Attributed, Day, DeploymentDay
from splitrec.service.experiments.totals import (
    DAY_FIGURES,
    DAYS_KEPT,
    DEPLOYMENT,
    FAILURES,
    OUTCOMES,
    UNKNOWN_ITEMS,
    day_name,
    day_names,
)
from splitrec.service.stores.base import Store


async def read_days(store: Store, series: str, count: int, now_us: int, since_us: int = 0) -> list[Day]:
    """The last so many, with today."""
    days = range(max(now_us // DAY_US - count + 1, since_us // DAY_US), now_us // DAY_US + 1)
    names = day_names(series, days)
    totals = dict(zip(names, await store.read_totals(names), strict=True)) if names else {}
    found = []
    for time_us in (day * DAY_US for day in days):
        users, lists, clicks, goals, value, credited, worth = (
            totals[day_name(series, time_us, name)] for name in DAY_FIGURES
        )
        counts = round(users), round(lists), round(clicks), round(goals)
        day = Day(format_time(time_us)[:10], *counts, round(value, 6), Attributed(round(credited), round(worth, 6)))
        if series == DEPLOYMENT:
            events, refused, failed, unknown = (
                {name: round(totals[day_name(series, time_us, name)]) for name in names}
                for names in (OUTCOMES, CAUSES, FAILURES, [UNKNOWN_ITEMS])
            )
            day = DeploymentDay(
                **vars(day),
                events=events,
                refused=refused,
                unknown_items=unknown[UNKNOWN_ITEMS],
                failed_requests=failed,
            )
        found.append(day)
    return found


async def drop_days(store: Store, series: Iterable[str], now_us: int, kept: int = DAYS_KEPT) -> None:
    """Drops all but the last `kept`. It reaches back far enough for a service that was off for months."""
    end = now_us // DAY_US + 1 - kept
    for one in series:
        await store.drop_totals(day_names(one, range(end - 2 * DAYS_KEPT, end)))
