"""Changing users' records in the store, each in one step with the totals that it adds to."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from splitrec.model.times import SECOND_US
from splitrec.service import metrics
from splitrec.service.experiments.activity import Activity, Total
from splitrec.service.experiments.counting import Counting
from splitrec.service.experiments.replica import ScenarioReplica
from splitrec.service.experiments.totals import total_name
from splitrec.service.stores.base import ActivityChange, Store, retry_on_conflict

Change = Callable[[Counting], None]


class Records:
    def __init__(self, store: Store, scenarios: ScenarioReplica, now_us: Callable[[], int]) -> None:
        self._store = store
        self._scenarios = scenarios
        self._now_us = now_us

    async def change(self, changes: Mapping[bytes, Change], is_erasure: bool = False) -> None:
        """The users' keys are of one shard. A change is run again if another writer came first."""
        keys = list(changes)

        async def attempt() -> bool | None:
            records = await self._store.read_activity(keys)
            prepared = [self._prepared(key, record, changes[key]) for key, record in zip(keys, records, strict=True)]
            made = await self._store.write_activity([change for change, _ in prepared], is_erasure)
            self._report(added for (_, added), is_made in zip(prepared, made, strict=True) if is_made)
            keys[:] = [key for key, is_made in zip(keys, made, strict=True) if not is_made]
            return None if keys else True

        if keys:
            await retry_on_conflict(attempt)

    def _prepared(self, key: bytes, record: bytes, change: Change) -> tuple[ActivityChange, dict[Total, float]]:
        periods, now_us = self._scenarios.periods, self._now_us()
        counting = Counting(Activity.unpack(record), periods, now_us)
        before = counting.activity.totals()
        change(counting)
        activity = counting.activity
        added = activity.totals()
        moved_in, moved_out = (moved.totals() if moved else {} for moved in (counting.moved_in, counting.moved_out))
        for sign, totals in ((-1, before), (-1, moved_in), (1, moved_out)):
            for total, amount in totals.items():
                added[total] = added.get(total, 0) + sign * amount
        added = {total: amount for total, amount in added.items() if amount}
        activity.tidy(periods, now_us)
        expires_s = now_us / SECOND_US + min(activity.lifetime_us / SECOND_US, self._store.retention_s or math.inf)
        increments = {total_name(*total): amount for total, amount in added.items()}
        increments |= {name: amount for name, amount in counting.increments.items() if amount}
        return ActivityChange(key, record, activity.pack(), expires_s, increments), added

    def _report(self, by_user: Iterable[dict[Total, float]]) -> None:
        sums = defaultdict[Total, float](float)
        for added in by_user:
            for (experiment, variant, name), amount in added.items():
                figure, _, band = name.partition("@")
                if figure in metrics.BY_VARIANT and "_" not in band:
                    sums[experiment, variant, figure] += amount
        for (experiment, variant, figure), amount in sums.items():
            if amount > 0 and (scenario := self._scenarios.by_experiment.get(experiment)):
                metrics.count_for_variant(figure, scenario.name, scenario.experiment.variants[variant][0], amount)
