"""Each worker's copy of the scenarios, and changing them. The store keeps them all as one value."""

import asyncio
import logging
from collections.abc import Callable

import orjson

from splitrec.model.errors import NotFoundError, quoted
from splitrec.service.errors import ConflictError
from splitrec.service.experiments.days import drop_days
from splitrec.service.experiments.edits import edited, keeping
from splitrec.service.experiments.scenario import Period, Scenario, Stored
from splitrec.service.experiments.schemas import ScenarioBody
from splitrec.service.experiments.totals import total_names
from splitrec.service.log_config import log
from splitrec.service.stores.base import Document, Store, retry_on_conflict

MAX_SCENARIOS = 100


class ScenarioReplica:
    def __init__(self, store: Store, now_us: Callable[[], int]) -> None:
        self._store, self._now_us, self._syncing = store, now_us, asyncio.Lock()
        self._stamp, self._stored = b"", dict[str, Stored]()
        self.by_name: dict[str, Scenario] = {}
        self.by_experiment: dict[str, Scenario] = {}
        self.periods: dict[str, Period] = {}  # by experiment, those that have ended too
        self._syncs_begun = self._syncs_ended = 0

    async def find(self, name: str) -> Scenario:
        """One that another worker has only just saved is found too."""
        if name not in self.by_name:
            await self.sync()
        if name not in self.by_name:
            raise NotFoundError(f"there is no scenario {quoted(name)}")
        return self.by_name[name]

    async def sync(self) -> None:
        """Callers that wait together share the next read."""
        begun = self._syncs_begun
        async with self._syncing:
            if self._syncs_ended <= begun:
                self._syncs_begun += 1
                stamp, packed = await self._store.read_document("scenarios", self._stamp)
                if stamp != self._stamp:
                    self._take(stamp, packed)
                self._syncs_ended = self._syncs_begun

    async def put(self, name: str, body: ScenarioBody, given: Stored, expected: str | None) -> list[str]:
        """`given` is the body's JSON. `expected` is the version to replace, "" for none, or None for any.

        Gives warnings.
        """

        def saved(old: Scenario | None) -> Stored:
            if old and old.given == given and not body.past:  # perhaps a retry
                return self._stored[name]
            _check_version(old, expected)
            if name not in self._stored and len(self._stored) >= MAX_SCENARIOS:
                raise ConflictError(f"there are {MAX_SCENARIOS} scenarios already. Delete one")
            stored = edited(old, body, given, self._now_us())
            if old and not body.restart and len(old.variants) > 1 and stored["experiment"][0] != old.experiment.id:
                raise ConflictError("this change would end the running experiment. Send it with `restart` true")
            return stored

        old, warnings = await self._change(name, saved), []
        if old and old.given != given and expected is None:
            warnings.append(
                f"it replaced the version {old.version} unseen. Send `version` to be stopped by another's edit"
            )
        if old and name in self.by_name and old.experiment.id != self.by_name[name].experiment.id:
            warnings.append("the variants changed, so the results start again. The earlier ones are under `previous`")
        return warnings

    async def finish(self, name: str, kept: str, expected: str | None) -> None:
        """Raises ValidationError if the variant's settings and the scenario's are too much together."""

        def finished(old: Scenario | None) -> Stored:
            if not old:
                raise NotFoundError(f"there is no scenario {quoted(name)}")
            if not old.given["variants"] and old.ended and old.ended[0].kept == kept:  # perhaps a retry
                return self._stored[name]
            _check_version(old, expected)
            if not old.given["variants"]:
                raise ConflictError("this scenario has no variants, so there is no experiment to finish")
            old.variant_named(kept)
            given = keeping(old, kept)
            return edited(old, ScenarioBody.model_validate(given), given, self._now_us(), kept)

        await self._change(name, finished)

    async def delete(self, name: str, expected: str | None) -> None:
        await self._change(name, lambda old: _check_version(old, expected) if old else None)

    async def _change(self, name: str, changed: Callable[[Scenario | None], Stored | None]) -> Scenario | None:
        """Gives the scenario as it was."""

        async def attempt() -> list[Scenario | None] | None:
            await self.sync()
            old = self.by_name.get(name)
            stored = {key: fields for key, fields in (self._stored | {name: changed(old)}).items() if fields}
            document = Document.of(orjson.dumps(stored))
            return [old] if await self._store.write_document("scenarios", self._stamp, document) else None

        (old,) = await retry_on_conflict(attempt)
        await self.sync()
        for experiment, period in old.periods.items() if old else ():
            if experiment not in self.periods:
                await self._store.drop_totals(total_names(experiment, period.variants))
        if old and name not in self.by_name:
            await drop_days(self._store, [old.series], self._now_us(), kept=0)
        return old

    def _take(self, stamp: bytes, packed: bytes) -> None:
        """A scenario that cannot be read is kept in the store and is not served."""
        try:
            stored = dict(orjson.loads(packed or b"{}"))
        except (ValueError, TypeError):
            stored = {}
            log(logging.ERROR, "the stored scenarios are damaged, and count as none")
        found = {}
        for name, own in stored.items():
            try:
                is_same = name in self.by_name and own == self._stored[name]
                found[name] = self.by_name[name] if is_same else Scenario(name, own)
            except (ValueError, KeyError, TypeError):
                log(logging.ERROR, "a stored scenario cannot be read, and is not served", scenario=name)
        self._stamp, self._stored, self.by_name = stamp, stored, found
        self.by_experiment = {scenario.experiment.id: scenario for scenario in found.values()}
        self.periods = {key: period for scenario in found.values() for key, period in scenario.periods.items()}


def _check_version(old: Scenario | None, expected: str | None) -> None:
    if expected not in (None, old.version if old else ""):
        what = "deleted" if not old else "changed" if expected else "created"
        raise ConflictError(f"someone else has {what} this scenario. Read it again, and repeat your change")
